"""Counts the iterations of a dataset, including those that its copies in worker processes make."""

import fcntl
import json
import os
import tempfile
import threading
import weakref
from multiprocessing import context, reduction
from typing import Any


class EpochCounter:
    """Named counters that a process shares with its children, however they are started.

    A `DataLoader` gives each epoch's workers new copies of the dataset, so a count in an attribute would be lost with
    them. These counts are in a file without a name, which lasts as long as a process has it open.

    A copy that is pickled for any other purpose than starting a child has its own counters, with the current values.
    """

    def __init__(self) -> None:
        self.__setstate__({})

    def next(self, name: str) -> int:
        """Returns 0 on the first call with this name in any of the processes, then 1, and so on."""
        with self._thread_lock:  # The lock on the file only excludes other processes.
            fcntl.lockf(self._file, fcntl.LOCK_EX)
            try:
                counts = self._read()
                count = counts.get(name, 0)
                self._write(counts | {name: count + 1})
            finally:
                fcntl.lockf(self._file, fcntl.LOCK_UN)
        return count

    def __getstate__(self) -> Any:
        return self._read() if context.get_spawning_popen() is None else reduction.DupFd(self._file)

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            with tempfile.TemporaryFile() as file:
                self._file = os.dup(file.fileno())
            self._write(state)
        else:
            self._file = state.detach()
        self._thread_lock = threading.Lock()
        weakref.finalize(self, os.close, self._file)

    def _read(self) -> dict[str, int]:
        counts: dict[str, int] = json.loads(os.pread(self._file, os.fstat(self._file).st_size, 0))
        return counts

    def _write(self, counts: dict[str, int]) -> None:
        os.pwrite(self._file, json.dumps(counts).encode(), 0)  # The text never gets shorter.

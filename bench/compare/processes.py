"""Starts, talks to and ends worker processes and servers."""

import contextlib
import json
import os
import select
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).resolve().parent
# Far more than filling any table takes.
_REPLY_SECONDS = 900
_EXIT_SECONDS = 10


class ProcessError(Exception):
    """A process raised, died or stopped answering."""


class Process:
    """A child with pipes to its input and output."""

    def __init__(self, command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> None:
        self._child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment, cwd=FOLDER
        )

    def read_line(self) -> str:
        """Its next line. It must write only one at a time."""
        assert self._child.stdout
        if not select.select([self._child.stdout], [], [], _REPLY_SECONDS)[0]:
            raise ProcessError(f"no answer in {_REPLY_SECONDS} seconds")
        line: str = self._child.stdout.readline()
        if not line:
            raise ProcessError(f"the process ended with status {self._child.wait()}")
        return line.strip()

    def call(self, method: str, *arguments: object) -> Any:
        """Calls a method in a worker."""
        assert self._child.stdin
        with contextlib.suppress(BrokenPipeError):  # Reading says how it ended.
            os.write(self._child.stdin.fileno(), json.dumps([method, arguments]).encode() + b"\n")
        reply = json.loads(self.read_line())
        if "error" in reply:
            raise ProcessError(reply["error"])
        return reply["result"]

    def cpu_seconds(self) -> float:
        """Of all its threads. The clock's id is what Linux's clock_getcpuclockid gives."""
        return time.clock_gettime(~self._child.pid << 3 | 2)

    def terminate(self) -> None:
        self._child.terminate()

    def close(self) -> None:
        """Closes its input, which asks a worker to exit, and kills it if it doesn't."""
        try:
            self._child.communicate(timeout=_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()


@contextlib.contextmanager
def running(command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> Iterator[Process]:
    process = Process(command, environment)
    try:
        yield process
    finally:
        process.close()

"""Child processes that cannot outlive their parent, even if it is killed. Linux only."""

import ctypes
import os
import signal
import subprocess
import sys
from typing import Self

PR_SET_PDEATHSIG = 1


class ChildExited(Exception):
    pass


class Child:
    """A process that is meant to run until its `with` block ends. Start it from the main thread."""

    def __init__(self, name: str, *command: object) -> None:
        self.name = name
        self._process = subprocess.Popen(
            [sys.executable, __file__, str(os.getpid()), *map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C reaches only the parent, which then stops its children in order.
        )
        assert self._process.stdout is not None
        self._output = self._process.stdout
        os.set_blocking(self._output.fileno(), False)
        self._unfinished_line = b""

    def fileno(self) -> int:
        """For `select`: readable when there is output, or the process has exited."""
        return self._output.fileno()

    def lines(self) -> list[str]:
        """What it has printed since the last call, without waiting. Raises `ChildExited` if it is gone."""
        status = self._process.poll()
        if status is not None:
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            raise ChildExited(f"{self.name} {how}")
        *lines, self._unfinished_line = (self._unfinished_line + (self._output.read() or b"")).split(b"\n")
        return [line.decode() for line in lines]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.terminate()
        try:
            self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._output.close()


def exec_tied_to(parent: int, command: list[str]) -> None:
    """Runs in the child. Popen's preexec_fn could do this too, but isn't safe in a parent that has threads."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)) != 0:
        raise OSError(ctypes.get_errno(), "prctl failed")
    if os.getppid() == parent:  # Otherwise it died before the signal was set.
        os.execvp(command[0], command)


if __name__ == "__main__":
    exec_tied_to(int(sys.argv[1]), sys.argv[2:])

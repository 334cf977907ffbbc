"""A shard's server in a process of its own, which saves and ends when the process that started it is gone.

Ray ends its workers with SIGKILL, so a server inside one could not save. This process is not one of Ray's.
"""

import contextlib
import multiprocessing
import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from replayring._errors import Error, Unavailable
from replayring._server import Server
from replayring._table import Table


class ShardProcess:
    """Starts the process, and returns once its server listens. Raises the server's error if it cannot start."""

    def __init__(self, tables: Sequence[Table], options: Mapping[str, Any]) -> None:
        self._connection, other_end = multiprocessing.Pipe()
        with other_end:
            # Ray kills a worker's process group and its direct children. The new session and the fork in `_main` keep
            # the server out of both.
            subprocess.run(
                [sys.executable, "-P", "-m", __name__, str(other_end.fileno()), str(os.getppid())],
                stdin=subprocess.DEVNULL,
                pass_fds=[other_end.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
                check=True,
            )
        self._connection.send((tables, options))
        self.pid: int = self._receive()

    def has_ended(self, timeout: float) -> bool:
        """Waits up to `timeout` seconds for the process to die."""
        return self._connection.poll(timeout)

    def stop(self) -> None:
        """Has the server save, and waits for the process to end. Raises if the save failed."""
        with socket.socket(fileno=os.dup(self._connection.fileno())) as same_socket:
            same_socket.shutdown(socket.SHUT_WR)  # The server sees the same as when this process dies.
        self._receive()
        self._connection.poll(None)

    def _receive(self) -> Any:
        try:
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            raise Unavailable("the server's process died") from None
        if isinstance(answer, Error):
            raise answer
        return answer


def _serve(connection: Connection) -> None:
    tables, options = connection.recv()
    with Server(tables, **options), contextlib.suppress(EOFError, ConnectionError):
        connection.send(os.getpid())
        connection.recv()  # Nothing more is sent, so this waits for the other end to close.


def _main(descriptor: int, raylet: int) -> None:
    if os.fork() != 0:
        os._exit(0)
    # Ray marks its workers as the first for the kernel to kill when memory runs out, and children inherit that mark.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(Path(f"/proc/{raylet}/oom_score_adj").read_text())
    with Connection(descriptor) as connection:
        failure = None
        try:
            _serve(connection)
        except EOFError:
            return  # The other process died before it had sent the tables.
        except Error as error:
            failure = error
        try:
            connection.send(failure)
        except ConnectionError:
            if failure is not None:
                sys.exit(f"replayring: a shard failed after its Ray actor had ended: {failure}")


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))

"""A bare loopback TCP socket between two processes. Run as a module, this is the sender."""

import contextlib
import socket
import sys

import numpy as np

import steps
import timing
from processes import Process
from workloads import Workload

# More than the kernel buffers for one connection by default.
_BUFFERED_BYTES = 16 << 20


def _message(size: int) -> bytes:
    return np.random.default_rng(0).bytes(size)


class Receive(timing.Contender):
    """A call receives one message, from one reused buffer into another."""

    def __init__(self, workload: Workload, message_bytes: int) -> None:
        self.buffer = bytearray(message_bytes)
        self.sender = Process([sys.executable, "-m", __name__, str(message_bytes)])
        self.connection = socket.create_connection(("127.0.0.1", int(self.sender.read_line())))

    def receive(self) -> None:
        rest = memoryview(self.buffer)
        while rest:
            count = self.connection.recv_into(rest)
            steps.require(count, "the sender has gone")
            rest = rest[count:]

    def check(self) -> None:
        self.receive()
        steps.require(self.buffer == _message(len(self.buffer)), "the message differs")

    def round(self, seconds: float) -> list[float]:
        return timing.time_stream(self.receive, seconds, prefetched=_BUFFERED_BYTES // len(self.buffer) + 1)

    def close(self) -> None:
        self.connection.close()
        self.sender.close()


def _send(size: int) -> None:
    message = _message(size)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        print(listener.getsockname()[1], flush=True)
        connection, _ = listener.accept()
    with connection, contextlib.suppress(ConnectionError):
        while True:
            connection.sendall(message)


if __name__ == "__main__":
    _send(int(sys.argv[1]))

"""A slow link with a long queue, as `ssh -L` over a home connection is."""

import contextlib
import queue
import socket
import threading
import time

BLOCK = 1 << 14


class Tunnel:
    """Forwards TCP connections from `address` to a server, at `rate` bytes a second each way. A context manager.

    Attributes:
        connections: How many it has accepted.
    """

    def __init__(self, target, rate=500_000, queued=2_000_000):
        self._target, self._rate, self._queued = target.split(":"), rate, queued
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0
        self._start(self._accept)

    def _start(self, function, *arguments):
        def run():
            with contextlib.suppress(OSError):
                function(*arguments)

        threading.Thread(target=run, daemon=True).start()

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            self.connections += 1
            server = socket.create_connection(self._target)
            self._sockets += [client, server]
            for source, sink in ((client, server), (server, client)):
                blocks = queue.Queue(self._queued // BLOCK)
                self._start(self._fill, source, blocks)
                self._start(self._drain, blocks, sink)

    def _fill(self, source, blocks):
        try:
            while block := source.recv(BLOCK):
                blocks.put(block)
        finally:
            blocks.put(b"")

    def _drain(self, blocks, sink):
        while block := blocks.get():
            time.sleep(len(block) / self._rate)  # The time that the block spends on the wire.
            sink.sendall(block)
        sink.shutdown(socket.SHUT_WR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

"""Loopback sockets that fail on purpose."""

import contextlib
import socket
import threading


@contextlib.contextmanager
def reserved_address():
    """An address that refuses connections, and that the system gives to nobody else. A server may still bind it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def _shut_down(*sockets):
    for end in sockets:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


class Proxy:
    """Forwards TCP connections from `address` to a server. A context manager.

    Attributes:
        byte_limits: An iterator that gives each new connection the bytes after which it is cut, both ways counted.
        cuts: How many connections have reached their limit.
    """

    def __init__(self, target):
        host, port = target.rsplit(":", 1)
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.byte_limits = iter(())
        self.cuts = 0
        self._lock = threading.Lock()
        self._links = []
        self._threads = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def drop_replies(self):
        """The present connections deliver nothing more to their clients."""
        with self._lock:
            for link in self._links:
                link.deaf = True

    def go_silent(self):
        """The present connections carry nothing more either way, not even the news that one end has closed."""
        with self._lock:
            for link in self._links:
                link.silent = True

    def cut_after(self, count):
        """Gives the present connections a limit of `count` more bytes."""
        with self._lock:
            for link in self._links:
                link.bytes_left = count

    def cut(self):
        """Ends the present connections. Later ones work."""
        with self._lock:
            for link in self._links:
                _shut_down(link.client, link.server)

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            try:
                server = socket.create_connection(self._target)
            except OSError:
                client.close()
                continue
            link = _Link(client, server, next(self.byte_limits, float("inf")))
            with self._lock:
                self._links.append(link)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for source, sink in ((client, server), (server, client)):
                self._threads.append(threading.Thread(target=self._forward, args=(link, source, sink), daemon=True))
                self._threads[-1].start()

    def _forward(self, link, source, sink):
        with contextlib.suppress(OSError):
            while link.bytes_left > 0 and (data := source.recv(1 << 16)):
                with self._lock:
                    if link.silent or (link.deaf and sink is link.client):
                        continue
                    data = data[: min(len(data), link.bytes_left)]
                    link.bytes_left -= len(data)
                    self.cuts += bool(data) and link.bytes_left == 0
                sink.sendall(data)
        with self._lock:
            if not link.silent:
                _shut_down(source, sink)
            link.directions -= 1
            if link.directions == 0:
                self._links.remove(link)
                source.close()
                sink.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        _shut_down(self._listener)
        self._acceptor.join()
        self.cut()
        for thread in self._threads:
            thread.join()
        self._listener.close()


class _Link:
    def __init__(self, client, server, bytes_left):
        self.client = client
        self.server = server
        self.bytes_left = bytes_left
        self.deaf = False
        self.silent = False
        self.directions = 2  # That are still being forwarded.

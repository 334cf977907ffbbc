"""A server inside the caller's process."""

import os
from collections.abc import Iterable
from typing import Literal, Self

from replayring import _core
from replayring._arguments import as_bool, as_float, as_int, as_path, as_seconds, as_text
from replayring._client import Client
from replayring._errors import InvalidArgument
from replayring._table import Table, to_core


class Server:
    """Owns tables, and serves them on threads of its own until it is stopped. A context manager.

    Args:
        tables: Those to start with. Clients may create more.
        address: "HOST:PORT" to listen on. Port 0 picks a free one.
        memory_limit: Bytes for tables and published weights. Default: 80% of the cgroup's limit or of the
            machine's memory.
        threads: For one gather or append. Default: the CPUs that the process may use.
        lease_timeout: Seconds of silence after which a remote writer loses its environments.
        allow_unauthenticated: Needed to listen beyond loopback, where anyone who reaches the port has full access.
        shm_socket: The Unix socket through which learners on this host get shared memory. Default: a new name in
            /tmp.
        shm_access: Who may use that socket: the server's "user", its "group" too, "all", or "none" for no socket.
    """

    def __init__(
        self,
        tables: Iterable[Table] = (),
        *,
        address: str = "127.0.0.1:0",
        memory_limit: int | None = None,
        threads: int | None = None,
        lease_timeout: float = 30.0,
        allow_unauthenticated: bool = False,
        shm_socket: str | os.PathLike[str] | None = None,
        shm_access: Literal["user", "group", "all", "none"] = "user",
    ) -> None:
        if not isinstance(tables, Iterable):
            raise InvalidArgument(f"tables must be a list of replayring.Table, got {type(tables).__name__}")
        self._server = _core.start_server(
            [to_core(table) for table in tables],
            as_text("address", address),
            None if memory_limit is None else as_int("memory_limit", memory_limit),
            None if threads is None else as_int("threads", threads),
            as_float("lease_timeout", lease_timeout),
            as_bool("allow_unauthenticated", allow_unauthenticated),
            None if shm_socket is None else as_path("shm_socket", shm_socket),
            as_text("shm_access", shm_access),
        )

    @property
    def address(self) -> str:
        """The "HOST:PORT" to connect to, with the port that was really bound."""
        return self._server.address()

    def client(self, *, timeout: float | None = None) -> Client:
        """A client on the local transport: no sockets, and no copy after the gather."""
        return Client(self._server.client(as_seconds(timeout)), self)

    def stop(self) -> None:
        """Fails the requests that wait and frees the tables. Batches already delivered stay valid."""
        self._server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

"""A server inside the caller's process."""

from collections.abc import Iterable, Mapping
from typing import Literal, NoReturn, Self

from replayring import _core
from replayring._arguments import (
    PathArgument,
    as_bool,
    as_float,
    as_int,
    as_optional_int,
    as_path,
    as_seconds,
    as_text,
    as_token,
)
from replayring._client import Client
from replayring._endpoint import Endpoint
from replayring._errors import InvalidArgument
from replayring._exit import prepare_to_save
from replayring._table import Table, to_core


def _add_tokens(options: _core.ServerOptions, tokens: Mapping[str, str | Iterable[str]]) -> None:
    if not isinstance(tokens, Mapping) or not tokens:
        raise InvalidArgument('tokens must map "actor", "learner", "admin" or "monitor" to tokens, or be None')
    for role, given in tokens.items():
        secrets = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        for secret in secrets or [""]:  # An empty list must not leave the server open.
            options.add_token(as_token(role), as_token(secret))


class Server:
    """Owns tables, and serves them on threads of its own until it is stopped. A context manager.

    Args:
        tables: Those to start with. Clients may create more.
        address: "HOST:PORT" to listen on. Port 0 picks a free one.
        memory_limit: Bytes for tables and published weights. Default: up to 80% of the cgroup's limit or of
            the machine's memory.
        threads: For one gather or append. Default: the CPUs that the process may use.
        lease_timeout: Seconds of silence after which a remote writer loses its environments.
        allow_unauthenticated: Without tokens or `tls_client_ca`, a server listens on loopback and serves only its own
            user and root. This lifts both limits: anyone who reaches the port then has full access.
        shm_socket: The Unix socket through which learners on this host get shared memory. Default: a new name in
            /tmp.
        shm_access: Who may use that socket: the server's "user", its "group" too, "all", or "none" for no socket.
        checkpoint_dir: The server starts from this folder's newest whole checkpoint, and saves there: on request, on
            a timer, and when it stops or the process ends. A table that is given wins over the saved one's
            configuration.
        checkpoint_interval: Seconds between saves. None or 0 turns the timer off.
        checkpoint_keep: How many checkpoints without a name to keep.
        restore: The checkpoint to start from instead of the newest: a name in `checkpoint_dir`, or a path.
        tokens: "actor", "learner", "admin" or "monitor" to a token, or to several. With any, every request needs one.
            REPLAYRING_ACTOR_TOKEN, REPLAYRING_LEARNER_TOKEN and REPLAYRING_ADMIN_TOKEN add to them.
        token_file: More of them, in lines of `ROLE: TOKEN`.
        tls_cert: A PEM file with the server's certificate, for TLS.
        tls_key: One with its private key.
        tls_client_ca: One with authorities. A client then needs a certificate from one of them.
        max_connections: Streams and shared-memory connections. A writer has one, and a learner a few.
        transit_limit: Bytes for batches and appends in transit. Default: the memory that the tables leave.
        metrics_address: "HOST:PORT" on which to serve Prometheus metrics.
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
        shm_socket: PathArgument = None,
        shm_access: Literal["user", "group", "all", "none"] = "user",
        checkpoint_dir: PathArgument = None,
        checkpoint_interval: float | None = 600.0,
        checkpoint_keep: int = 3,
        restore: PathArgument = None,
        tokens: Mapping[str, str | Iterable[str]] | None = None,
        token_file: PathArgument = None,
        tls_cert: PathArgument = None,
        tls_key: PathArgument = None,
        tls_client_ca: PathArgument = None,
        max_connections: int = 16384,
        transit_limit: int | None = None,
        metrics_address: str | None = None,
    ) -> None:
        if not isinstance(tables, Iterable):
            raise InvalidArgument(f"tables must be a list of replayring.Table, got {type(tables).__name__}")
        options = _core.ServerOptions()
        options.address = as_text("address", address)
        options.memory_limit = as_optional_int("memory_limit", memory_limit)
        options.threads = as_optional_int("threads", threads)
        options.lease_timeout = as_float("lease_timeout", lease_timeout)
        options.allow_unauthenticated = as_bool("allow_unauthenticated", allow_unauthenticated)
        options.shm_socket = as_path("shm_socket", shm_socket)
        options.shm_access = as_text("shm_access", shm_access)
        options.checkpoint_dir = as_path("checkpoint_dir", checkpoint_dir)
        options.checkpoint_keep = as_int("checkpoint_keep", checkpoint_keep)
        options.restore = as_path("restore", restore)
        options.token_file = as_path("token_file", token_file)
        options.tls_cert = as_path("tls_cert", tls_cert)
        options.tls_key = as_path("tls_key", tls_key)
        options.tls_client_ca = as_path("tls_client_ca", tls_client_ca)
        options.max_connections = as_int("max_connections", max_connections)
        options.transit_limit = as_optional_int("transit_limit", transit_limit)
        options.metrics_address = None if metrics_address is None else as_text("metrics_address", metrics_address)
        options.checkpoint_interval = (
            0 if checkpoint_interval is None else as_float("checkpoint_interval", checkpoint_interval)
        )
        if tokens is not None:
            _add_tokens(options, tokens)
        if checkpoint_dir is not None:
            prepare_to_save()
        self._server = _core.start_server([to_core(table) for table in tables], options)

    @property
    def address(self) -> str:
        """The "HOST:PORT" to connect to, with the port that was really bound."""
        return self._server.address()

    @property
    def metrics_address(self) -> str | None:
        """The "HOST:PORT" that has /metrics, with the port that was really bound."""
        return self._server.metrics_address()

    def client(self, *, timeout: float | None = None, token: str | None = None) -> Client:
        """A client on the local transport: no sockets, and no copy after the gather.

        It may do anything, unless it is given a token.
        """
        secret = None if token is None else as_token(token)
        endpoint = Endpoint(self.address, as_seconds(timeout), token=secret, local=self._server)
        return Client(endpoint, endpoint.open())

    def stop(self) -> None:
        """Fails the requests that wait, saves if there is a `checkpoint_dir`, and frees the tables.

        Batches already delivered stay valid. If the save fails it raises, and the server has stopped all the same.
        """
        self._server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a replayring server cannot be pickled; pass its address or a client")

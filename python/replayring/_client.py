"""The entry point for actors and learners."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NoReturn, Self, TypeAlias

from replayring import _core
from replayring._arguments import (
    DEFAULT,
    TimeoutArgument,
    as_bool,
    as_field_names,
    as_int,
    as_seconds,
    as_seed,
    as_text,
    as_timeout,
)
from replayring._batch import Batch, Weights
from replayring._stream import Stream
from replayring._table import Table, TableInfo, from_core, to_core
from replayring._writer import Writer

Boundary: TypeAlias = Literal["episode", "cross", "pad"]


class Client:
    """A handle to one server, from `connect` or `Server.client`. Thread-safe, and a context manager.

    Every call that can block takes a `timeout` in seconds: omitted it is the client's, and None waits for ever.
    Calls ride out a lost server for that long, or for 30 seconds if it is None, and then raise `Unavailable`.
    """

    def __init__(self, core: _core.Client, server: object = None) -> None:
        self._client = core
        self._server = server  # Kept alive for a local client.

    @property
    def transport(self) -> str:
        """How batches arrive: "grpc", "shm" or "local"."""
        return self._client.transport()

    def create_table(self, table: Table, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Does nothing if an equal table exists, and raises `FailedPrecondition` if a different one has the name."""
        self._client.create_table(to_core(table), as_timeout(timeout))

    def delete_table(self, table: str, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Frees the table. Its writers, and the calls that wait on it, fail."""
        self._client.delete_table(as_text("table", table), as_timeout(timeout))

    def clear(self, table: str, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Empties the rings. Leases and step numbers carry on."""
        self._client.clear(as_text("table", table), as_timeout(timeout))

    def tables(self, *, timeout: TimeoutArgument = DEFAULT) -> list[str]:
        """The tables' names, sorted."""
        return self._client.tables(as_timeout(timeout))

    def info(self, table: str, *, timeout: TimeoutArgument = DEFAULT) -> TableInfo:
        """The table's configuration and counters."""
        config, steps, appended, sampled, writers = self._client.info(as_text("table", table), as_timeout(timeout))
        return TableInfo(from_core(config), steps, appended, sampled, writers)

    def writer(self, table: str, *, envs: Any, timeout: TimeoutArgument = DEFAULT) -> Writer:
        """Leases environments: `envs` is a count, for the lowest free ids, or a sequence of ids."""
        table = as_text("table", table)
        if isinstance(envs, Iterable) and getattr(envs, "ndim", 1) > 0:
            return Writer(self._client.writer_for(table, envs, as_timeout(timeout)), self)
        return Writer(self._client.writer(table, as_int("envs", envs), as_timeout(timeout)), self)

    def sample(
        self,
        table: str,
        *,
        batch_size: int,
        length: int = 1,
        boundary: Boundary = "episode",
        fields: Iterable[str] | None = None,
        time_major: bool = False,
        seed: int | None = None,
        out: Mapping[str, Any] | None = None,
        timeout: TimeoutArgument = DEFAULT,
    ) -> Batch:
        """Draws slices uniformly, with replacement, from all eligible starts. Waits while there is none.

        Args:
            table: The table's name.
            batch_size: How many slices: B.
            length: Rows in each: T.
            boundary: "episode" keeps a slice within one episode. "cross" lets it run on into the next. "pad" also
                starts at any row of a finished episode, and fills the tail with zeros.
            fields: The leaves or groups to gather, if not all.
            time_major: Gives [T, B, ...] rather than [B, T, ...], for the flags too.
            seed: The same seed on an unchanged table gives the same batch.
            out: The caller's own arrays, with any strides, for some or all of the fields.
            timeout: How long to wait for an eligible start.
        """
        return Batch(
            self._client.sample(
                as_text("table", table),
                as_int("batch_size", batch_size),
                as_int("length", length),
                as_text("boundary", boundary),
                as_field_names(fields),
                as_bool("time_major", time_major),
                as_seed(seed),
                out,
                as_timeout(timeout),
            )
        )

    def read(
        self,
        table: str,
        *,
        envs: Any,
        starts: Any,
        length: int = 1,
        fields: Iterable[str] | None = None,
        time_major: bool = False,
        out: Mapping[str, Any] | None = None,
        timeout: TimeoutArgument = DEFAULT,
    ) -> Batch:
        """The slices that begin at step `starts[i]` of `envs[i]`. They may cross episodes.

        Raises `NotFound` if any step is overwritten or not yet written. The other arguments are those of `sample`.
        """
        return Batch(
            self._client.read(
                as_text("table", table),
                envs,
                starts,
                as_int("length", length),
                as_field_names(fields),
                as_bool("time_major", time_major),
                out,
                as_timeout(timeout),
            )
        )

    def stream(
        self,
        table: str,
        *,
        batch_size: int,
        length: int = 1,
        boundary: Boundary = "episode",
        fields: Iterable[str] | None = None,
        time_major: bool = False,
        seed: int | None = None,
        prefetch: int = 2,
        timeout: TimeoutArgument = DEFAULT,
    ) -> Stream:
        """Batches as from `sample`, with up to `prefetch` drawn ahead. The timeout is for each batch.

        A seed gives one sequence of different batches, of which the first is that of `sample`.
        """
        core = self._client.stream(
            as_text("table", table),
            as_int("batch_size", batch_size),
            as_int("length", length),
            as_text("boundary", boundary),
            as_field_names(fields),
            as_bool("time_major", time_major),
            as_seed(seed),
            as_int("prefetch", prefetch),
            as_timeout(timeout),
        )
        return Stream(core, self)

    def publish(self, name: str, arrays: Mapping[str, Any], *, timeout: TimeoutArgument = DEFAULT) -> int:
        """Replaces the arrays published under `name`, such as a `state_dict()`. Returns their version, from 1."""
        return self._client.publish(as_text("name", name), arrays, as_timeout(timeout))

    def fetch(self, name: str, *, newer_than: int = 0, timeout: TimeoutArgument = DEFAULT) -> Weights:
        """Waits for a version above `newer_than`, and returns the newest."""
        return Weights(
            *self._client.fetch(as_text("name", name), as_int("newer_than", newer_than), as_timeout(timeout))
        )

    def close(self, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Closes this client's writers and streams, and ends the calls that wait in other threads."""
        self._client.close(as_timeout(timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a replayring client cannot be pickled; pass the server's address and connect there")


def connect(
    address: str, *, transport: Literal["auto", "grpc", "shm"] = "auto", timeout: float | None = None
) -> Client:
    """Connects to the server at "HOST:PORT", waiting for it if it isn't there yet.

    With "shm", batches arrive in shared memory, and a server that cannot share any is `FailedPrecondition`. "auto"
    takes shared memory where it works, and otherwise gRPC. `timeout` is for this call, and for each call of the
    client that gives none.
    """
    return Client(_core.connect(as_text("address", address), as_text("transport", transport), as_seconds(timeout)))

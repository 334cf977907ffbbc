"""The entry point for actors and learners."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NoReturn, Self

from replayring import _core, _ids
from replayring._arguments import (
    DEFAULT,
    PathArgument,
    TimeoutArgument,
    as_bool,
    as_field_names,
    as_float,
    as_int,
    as_optional_int,
    as_path,
    as_sampler,
    as_seconds,
    as_seed,
    as_stacks,
    as_text,
    as_timeout,
    as_token,
)
from replayring._batch import Batch, Transitions, Weights
from replayring._errors import InvalidArgument
from replayring._samplers import Boundary
from replayring._stream import Stream
from replayring._table import Table, TableInfo, from_core, to_core
from replayring._writer import Writer, close_on_exit


def _slice_arguments(
    batch_size: int,
    length: int | None,
    boundary: Boundary | None,
    sampler: str | None,
    min_batch_size: int | None,
    fields: Iterable[str] | None,
    time_major: bool,
    stack: Mapping[str, Any] | None,
    seed: int | None,
) -> Any:
    return (
        as_int("batch_size", batch_size),
        as_optional_int("length", length),
        None if boundary is None else as_text("boundary", boundary),
        as_sampler(sampler),
        as_optional_int("min_batch_size", min_batch_size),
        as_field_names(fields),
        as_bool("time_major", time_major),
        as_stacks(stack),
        as_seed(seed),
    )


def _transition_arguments(
    batch_size: int,
    n_step: int | None,
    gamma: float,
    reward: str,
    sampler: str | None,
    fields: Iterable[str] | None,
    stack: Mapping[str, Any] | None,
    seed: int | None,
) -> Any:
    return (
        as_int("batch_size", batch_size),
        as_optional_int("n_step", n_step),
        as_float("gamma", gamma),
        as_text("reward", reward),
        as_sampler(sampler),
        as_field_names(fields),
        as_stacks(stack),
        as_seed(seed),
    )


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

    @property
    def shards(self) -> list[str]:
        """The servers' addresses, in the order of their environment ids. Empty on the local transport."""
        return self._client.shards()

    def create_table(self, table: Table, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Does nothing if an equal table exists, and raises `FailedPrecondition` if a different one has the name."""
        self._client.create_table(to_core(table), as_timeout(timeout))

    def delete_table(self, table: str, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Frees the table. Its writers, and the calls that wait on it, fail."""
        self._client.delete_table(as_text("table", table), as_timeout(timeout))

    def clear(self, table: str, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Empties the rings and queues, and resets the limiter. Leases and step numbers carry on."""
        self._client.clear(as_text("table", table), as_timeout(timeout))

    def tables(self, *, timeout: TimeoutArgument = DEFAULT) -> list[str]:
        """The tables' names, sorted."""
        return self._client.tables(as_timeout(timeout))

    def info(self, table: str, *, timeout: TimeoutArgument = DEFAULT) -> TableInfo:
        """The table's configuration and counters."""
        config, *counters = self._client.info(as_text("table", table), as_timeout(timeout))
        return TableInfo(from_core(config), *counters)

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
        length: int | None = None,
        boundary: Boundary | None = None,
        sampler: str | None = None,
        min_batch_size: int | None = None,
        fields: Iterable[str] | None = None,
        time_major: bool = False,
        stack: Mapping[str, Any] | None = None,
        seed: int | None = None,
        out: Mapping[str, Any] | None = None,
        timeout: TimeoutArgument = DEFAULT,
    ) -> Batch:
        """Draws slices from a named sampler, or else uniformly, with replacement, from all eligible starts.

        Args:
            table: The table's name.
            batch_size: How many slices: B.
            length: Rows in each: T. Default: the sampler's, or else 1.
            boundary: "episode" keeps a slice within one episode. "cross" lets it run on into the next. "pad" also
                starts at any row of a finished episode, and fills the tail with zeros. Default: the sampler's, or
                else "episode".
            sampler: One of the table's, by name.
            min_batch_size: Lets a queue give fewer slices than `batch_size`. With 0, the call never waits.
            fields: The leaves or groups to gather, if not all.
            time_major: Gives [T, B, ...] rather than [B, T, ...], for the flags too.
            stack: Leaves or groups to a `Stack`, which makes them [B, T, frames, ...].
            seed: The same seed on an unchanged table gives the same batch.
            out: The caller's own arrays, with any strides, for some or all of the fields.
            timeout: How long to wait for eligible starts, or for the limiter.
        """
        arguments = _slice_arguments(
            batch_size, length, boundary, sampler, min_batch_size, fields, time_major, stack, seed
        )
        return Batch(self._client.sample(as_text("table", table), arguments, out, as_timeout(timeout)))

    def read(
        self,
        table: str,
        *,
        envs: Any,
        starts: Any,
        length: int = 1,
        fields: Iterable[str] | None = None,
        time_major: bool = False,
        stack: Mapping[str, Any] | None = None,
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
                as_stacks(stack),
                out,
                as_timeout(timeout),
            )
        )

    def stream(
        self,
        table: str,
        *,
        batch_size: int,
        length: int | None = None,
        boundary: Boundary | None = None,
        sampler: str | None = None,
        min_batch_size: int | None = None,
        fields: Iterable[str] | None = None,
        time_major: bool = False,
        stack: Mapping[str, Any] | None = None,
        seed: int | None = None,
        prefetch: int | None = None,
        timeout: TimeoutArgument = DEFAULT,
    ) -> Stream[Batch]:
        """Batches as from `sample`, with up to `prefetch` drawn ahead: by default 2, and from a queue none.

        The timeout is for each batch. A seed gives one sequence of different batches, of which the first is that of
        `sample`.
        """
        arguments = _slice_arguments(
            batch_size, length, boundary, sampler, min_batch_size, fields, time_major, stack, seed
        )
        core = self._client.stream(
            as_text("table", table), arguments, as_optional_int("prefetch", prefetch), as_timeout(timeout)
        )
        return Stream(core, Batch, self)

    def sample_transitions(
        self,
        table: str,
        *,
        batch_size: int,
        n_step: int | None = None,
        gamma: float = 0.99,
        reward: str = "reward",
        sampler: str | None = None,
        fields: Iterable[str] | None = None,
        stack: Mapping[str, Any] | None = None,
        seed: int | None = None,
        timeout: TimeoutArgument = DEFAULT,
    ) -> Transitions:
        """Draws transitions of up to `n_step` steps: by default the sampler's, or else 1.

        One starts at any row that is not last, and has n_step more rows of its episode, or its episode's end, stored.
        `reward` names the field to sum, which is in the batch whatever `fields` says. The other arguments are those
        of `sample`.
        """
        arguments = _transition_arguments(batch_size, n_step, gamma, reward, sampler, fields, stack, seed)
        core = self._client.sample_transitions(as_text("table", table), arguments, as_timeout(timeout))
        return Transitions(core, reward_field=reward)

    def stream_transitions(
        self,
        table: str,
        *,
        batch_size: int,
        n_step: int | None = None,
        gamma: float = 0.99,
        reward: str = "reward",
        sampler: str | None = None,
        fields: Iterable[str] | None = None,
        stack: Mapping[str, Any] | None = None,
        seed: int | None = None,
        prefetch: int | None = None,
        timeout: TimeoutArgument = DEFAULT,
    ) -> Stream[Transitions]:
        """Like `stream`, with batches as from `sample_transitions`."""
        arguments = _transition_arguments(batch_size, n_step, gamma, reward, sampler, fields, stack, seed)
        core = self._client.stream_transitions(
            as_text("table", table), arguments, as_optional_int("prefetch", prefetch), as_timeout(timeout)
        )
        return Stream(core, partial(Transitions, reward_field=reward), self)

    def update_priorities(
        self, table: str, ids: Any, priorities: Any, *, sampler: str | None = None, timeout: TimeoutArgument = DEFAULT
    ) -> None:
        """Sets the priority of each slice's start: [B] or one number, finite and not negative. The last duplicate wins.

        `sampler` may be left out if the table has just one prioritized sampler. An id whose start is gone is skipped,
        and counted in `info().stale_updates`.
        """
        if priorities is None or isinstance(priorities, Mapping):
            raise InvalidArgument("priorities must be an array or a number; name their sampler with sampler=")
        self._client.update_priorities(
            as_text("table", table), _ids.to_bytes(ids), priorities, as_sampler(sampler), as_timeout(timeout)
        )

    def update(
        self,
        table: str,
        ids: Any,
        values: Mapping[str, Any],
        *,
        offset: int = 0,
        reduce: Literal["replace", "add"] = "replace",
        timeout: TimeoutArgument = DEFAULT,
    ) -> None:
        """Writes `values`, which are [B, T', ...], to the stored rows of each slice from `offset` on.

        Padded and overwritten rows are skipped. Where slices overlap, the last one wins, or with "add" all are summed.
        An id whose rows are all gone is counted in `info().stale_updates`.
        """
        self._client.update(
            as_text("table", table),
            _ids.to_bytes(ids),
            values,
            as_int("offset", offset),
            as_text("reduce", reduce),
            as_timeout(timeout),
        )

    def publish(self, name: str, arrays: Mapping[str, Any], *, timeout: TimeoutArgument = DEFAULT) -> int:
        """Replaces the arrays published under `name`, such as a `state_dict()`. Returns their version, from 1."""
        return self._client.publish(as_text("name", name), arrays, as_timeout(timeout))

    def fetch(self, name: str, *, newer_than: int = 0, timeout: TimeoutArgument = DEFAULT) -> Weights:
        """Waits for a version above `newer_than`, and returns the newest."""
        return Weights(
            *self._client.fetch(as_text("name", name), as_int("newer_than", newer_than), as_timeout(timeout))
        )

    def checkpoint(self, *, name: str | None = None, timeout: TimeoutArgument = DEFAULT) -> str:
        """Has the server save all that it has stored, and returns the file's path there once it is on the disk.

        This client's writers first send their steps. Appends and samples go on during the save, and so does the save
        if the wait runs out.

        Args:
            name: A plain file name, such as "step-50000". The checkpoint is then kept until you remove it or save
                under that name again, and `Server(restore=name)` starts from it.
            timeout: How long to wait for the save.
        """
        named = None if name is None else as_text("name", name)
        return os.fsdecode(self._client.checkpoint(named, as_timeout(timeout)))

    def close(self, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Closes this client's writers and streams, and ends the calls that wait in other threads."""
        self._client.close(as_timeout(timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        close_on_exit(self.close, failed=kind is not None)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a replayring client cannot be pickled; pass the server's address and connect there")


def connect(
    address: str | Sequence[str],
    *,
    transport: Literal["auto", "grpc", "shm"] = "auto",
    timeout: float | None = None,
    token: str | None = None,
    token_file: PathArgument = None,
    tls: bool = False,
    tls_ca: PathArgument = None,
    tls_cert: PathArgument = None,
    tls_key: PathArgument = None,
    tls_server_name: str | None = None,
) -> Client:
    """Connects to the server at "HOST:PORT", waiting for it if it isn't there yet.

    Args:
        address: The server's, or a list of those of shards, which then act as one server. So do several servers
            behind one DNS name.
        transport: With "shm", batches arrive in shared memory, and a server that cannot share any is
            `FailedPrecondition`. "auto" takes shared memory where it works, and otherwise gRPC.
        timeout: For this call, and for each call of the client that gives none.
        token: For a server that has tokens. Default: REPLAYRING_TOKEN, or REPLAYRING_TOKEN_FILE.
        token_file: Instead, a file that holds just the token.
        tls: Whether to use TLS. Each of the arguments below implies it.
        tls_ca: A PEM file of the authorities that may vouch for the server. Default: the system's.
        tls_cert: One with the client's certificate.
        tls_key: One with its private key.
        tls_server_name: That the server's certificate must have. Default: the address's host.
    """
    options = _core.ClientOptions(as_seconds(timeout))
    options.transport = as_text("transport", transport)
    options.token = None if token is None else as_token(token)
    options.token_file = as_path("token_file", token_file)
    options.tls = as_bool("tls", tls)
    options.tls_ca = as_path("tls_ca", tls_ca)
    options.tls_cert = as_path("tls_cert", tls_cert)
    options.tls_key = as_path("tls_key", tls_key)
    options.tls_server_name = None if tls_server_name is None else as_text("tls_server_name", tls_server_name)
    if isinstance(address, Sequence) and not isinstance(address, str | bytes):
        return Client(_core.connect_shards([as_text("address", each) for each in address], options))
    return Client(_core.connect(as_text("address", address), options))

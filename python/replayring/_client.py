"""The entry point for actors and learners."""

import json
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self

from replayring import _core, _ids
from replayring._arguments import (
    DEFAULT,
    PathArgument,
    TimeoutArgument,
    as_bool,
    as_int,
    as_optional_int,
    as_path,
    as_seconds,
    as_text,
    as_timeout,
    as_token,
)
from replayring._batch import Batch, Transitions
from replayring._endpoint import Endpoint
from replayring._errors import FailedPrecondition, InvalidArgument
from replayring._hand_over import hand_over
from replayring._samplers import Boundary
from replayring._source import Source
from replayring._storage import Storage
from replayring._stream import Stream
from replayring._table import Table, TableInfo, from_core, to_core
from replayring._tree import flatten
from replayring._weights import Weights, flatten_weights
from replayring._writer import Writer, close_feeders, close_on_exit


def _slices(time_major: bool, out: Mapping[str, Any] | None, core: _core.Batch) -> Batch:
    source = Source(core, bool(time_major))
    if out is not None:
        for name, _ in flatten(out):
            source.fields.never_copy(name)
    return Batch(source)


def _transitions(reward: str, core: _core.Transitions) -> Transitions:
    return Transitions(Source(core, reward))


class Client:
    """A handle to one server, from `connect` or `Server.client`. Thread-safe, and a context manager.

    Every call that can block takes a `timeout` in seconds: omitted it is the client's, and None waits for ever.
    Calls ride out a lost server for that long, or for 30 seconds if it is None, and then raise `Unavailable`.

    A client can be pickled, for a worker process. The copy connects when it is first used. It holds no token, and takes
    one from its `token_file` or from the environment.
    """

    def __init__(self, endpoint: Endpoint, core: _core.Client | None = None) -> None:
        self._endpoint = endpoint
        self._cores = [] if core is None else [core]  # Of several threads that connect at once, the first one wins.
        self._writers: weakref.WeakSet[Writer] = weakref.WeakSet()
        self._closed = False

    def _link(self, timeout: float | None = None) -> _core.Client:
        if not self._cores:
            if self._closed:
                raise FailedPrecondition("the client is closed")
            self._cores.append(self._endpoint.open(timeout))
            del self._cores[1:]
        return self._cores[0]

    @property
    def transport(self) -> str:
        """How batches arrive: "grpc", "shm" or "local"."""
        return self._link().transport()

    @property
    def shards(self) -> list[str]:
        """The servers' addresses, in the order of their environment ids. Empty on the local transport."""
        return self._link().shards()

    def create_table(self, table: Table, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Does nothing if an equal table exists, and raises `FailedPrecondition` if a different one has the name."""
        seconds = as_timeout(timeout)
        self._link(seconds).create_table(to_core(table), seconds)

    def delete_table(self, table: str, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Frees the table. Its writers, and the calls that wait on it, fail."""
        seconds = as_timeout(timeout)
        self._link(seconds).delete_table(as_text("table", table), seconds)

    def clear(self, table: str, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Empties the rings and queues, and resets the limiter. Leases and step numbers carry on."""
        seconds = as_timeout(timeout)
        self._link(seconds).clear(as_text("table", table), seconds)

    def tables(self, *, timeout: TimeoutArgument = DEFAULT) -> list[str]:
        """The tables' names, sorted."""
        seconds = as_timeout(timeout)
        return self._link(seconds).tables(seconds)

    def info(self, table: str, *, timeout: TimeoutArgument = DEFAULT) -> TableInfo:
        """The table's configuration and counters."""
        seconds = as_timeout(timeout)
        config, *counters = self._link(seconds).info(as_text("table", table), seconds)
        return TableInfo(from_core(config), *counters)

    def writer(self, table: str, *, envs: Any, timeout: TimeoutArgument = DEFAULT) -> Writer:
        """Leases environments: `envs` is a count, for the lowest free ids, or a sequence of ids."""
        seconds = as_timeout(timeout)
        table = as_text("table", table)
        if isinstance(envs, Iterable) and getattr(envs, "ndim", 1) > 0:
            writer = Writer(self._link(seconds).writer_for(table, envs, seconds), self)
        else:
            writer = Writer(self._link(seconds).writer(table, as_int("envs", envs), seconds), self)
        self._writers.add(writer)
        return writer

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
        seconds = as_timeout(timeout)
        draw = self._link(seconds).sample
        # The extension module picks the sample options out of locals() by their names, and checks them.
        return hand_over(partial(_slices, time_major, out), draw, as_text("table", table), locals(), out, seconds)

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
        seconds = as_timeout(timeout)
        core = self._link(seconds).read(as_text("table", table), envs, starts, locals(), out, seconds)
        return _slices(time_major, out, core)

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
        seconds = as_timeout(timeout)
        core = self._link(seconds).stream(
            as_text("table", table), locals(), as_optional_int("prefetch", prefetch), seconds
        )
        return Stream(core, partial(_slices, time_major, None), self)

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
        `reward` names the field to sum, or a group whose fields are each summed. It is in the batch whatever `fields`
        says. The other arguments are those of `sample`.
        """
        seconds = as_timeout(timeout)
        draw = self._link(seconds).sample_transitions
        return hand_over(partial(_transitions, reward), draw, as_text("table", table), locals(), seconds)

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
        seconds = as_timeout(timeout)
        core = self._link(seconds).stream_transitions(
            as_text("table", table), locals(), as_optional_int("prefetch", prefetch), seconds
        )
        return Stream(core, partial(_transitions, reward), self)

    def update_priorities(
        self, table: str, ids: Any, priorities: Any, *, sampler: str | None = None, timeout: TimeoutArgument = DEFAULT
    ) -> None:
        """Sets the priority of each slice's start: [B] or one number, finite and not negative. The last duplicate wins.

        `sampler` may be left out if the table has just one prioritized sampler. An id whose start is gone is skipped,
        and counted in `info().stale_updates`.
        """
        seconds = as_timeout(timeout)
        if priorities is None or isinstance(priorities, Mapping):
            raise InvalidArgument("priorities must be an array or a number; name their sampler with sampler=")
        self._link(seconds).update_priorities(as_text("table", table), _ids.to_bytes(ids), priorities, sampler, seconds)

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
        seconds = as_timeout(timeout)
        self._link(seconds).update(
            as_text("table", table),
            _ids.to_bytes(ids),
            values,
            as_int("offset", offset),
            as_text("reduce", reduce),
            seconds,
        )

    def publish(self, name: str, arrays: Any, *, timeout: TimeoutArgument = DEFAULT) -> int:
        """Replaces the arrays published under `name`, and returns their version, counted from 1.

        `arrays` is a `state_dict()`, a JAX model's parameters, or any other nest of mappings, lists and tuples.
        """
        name, seconds = as_text("name", name), as_timeout(timeout)
        try:
            flat = flatten_weights(arrays)
        except InvalidArgument as error:
            raise InvalidArgument(f"weights {json.dumps(name, ensure_ascii=False)}: {error}") from None
        return self._link(seconds).publish(name, flat, seconds)

    def fetch(self, name: str, *, newer_than: int = 0, timeout: TimeoutArgument = DEFAULT) -> Weights:
        """Waits for a version above `newer_than`, and returns the newest."""
        seconds = as_timeout(timeout)
        version, arrays, structure = self._link(seconds).fetch(
            as_text("name", name), as_int("newer_than", newer_than), seconds
        )
        return Weights(version, Storage.of_core(arrays), structure)

    def checkpoint(self, *, name: str | None = None, timeout: TimeoutArgument = DEFAULT) -> str:
        """Has the server save all that it has stored, and returns the file's path there once it is on the disk.

        This client's writers first send their steps. Appends and samples go on during the save, and so does the save
        if the wait runs out.

        Args:
            name: A plain file name, such as "step-50000". The checkpoint is then kept until you remove it or save
                under that name again, and `Server(restore=name)` starts from it.
            timeout: How long to wait for the save.
        """
        seconds = as_timeout(timeout)
        named = None if name is None else as_text("name", name)
        return os.fsdecode(self._link(seconds).checkpoint(named, seconds))

    def close(self, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Closes this client's writers and streams, and ends the calls that wait in other threads."""
        self._closed = True
        seconds = as_timeout(timeout)
        try:
            close_feeders(list(self._writers), timeout)
        finally:
            if self._cores:
                self._cores[0].close(seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        close_on_exit(self.close, failed=kind is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._endpoint,)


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
    shards = isinstance(address, Sequence) and not isinstance(address, str | bytes)
    endpoint = Endpoint(
        [as_text("address", each) for each in address] if shards else as_text("address", address),
        as_seconds(timeout),
        transport=as_text("transport", transport),
        token=None if token is None else as_token(token),
        token_file=_as_full_path("token_file", token_file),
        tls=as_bool("tls", tls),
        tls_ca=_as_full_path("tls_ca", tls_ca),
        tls_cert=_as_full_path("tls_cert", tls_cert),
        tls_key=_as_full_path("tls_key", tls_key),
        tls_server_name=None if tls_server_name is None else as_text("tls_server_name", tls_server_name),
    )
    return Client(endpoint, endpoint.open())


def _as_full_path(name: str, value: PathArgument) -> str | None:
    """A pickled client may connect from another working directory."""
    path = as_path(name, value)
    return path and os.path.join(os.getcwd(), path)

"""One model's connection to its table."""

import hashlib
import threading
import warnings
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TypedDict, TypeVar

from replayring._client import Client
from replayring._errors import DataLoss, Error, FailedPrecondition, NotFound, PermissionDenied, ResourceExhausted
from replayring._exit import at_end
from replayring._table import Table
from replayring._tree import flatten
from replayring.integrations import _sb3_leases as leases
from replayring.integrations._extents import count_rings
from replayring.integrations._sb3_appender import Appender
from replayring.integrations._sb3_rings import Rings
from replayring.integrations._sb3_spaces import Spaces

_CLOSE_SECONDS = 30.0
_DROPPED_SECONDS = 5.0

T = TypeVar("T")


class Memory(TypedDict, total=False):
    """What a saved model or buffer remembers of the table that it has added to. It is empty if there is none."""

    name: str
    origin: str  # Tells the table from one of the same name on another server. It stays if the address changes.
    created: str  # The table's repr, if a buffer created it and the model had all of its rings.


@dataclass
class Settings:
    """What a buffer was asked to be, and what it keeps from one connection to the next."""

    connect: Callable[[], Client]
    table: str
    spaces: Spaces
    n_envs: int
    window: int  # How many transitions to keep for each environment.
    save_memory: bool
    claim: leases.Claim
    memory: Memory = field(default_factory=Memory)

    def new_table(self, client: Client) -> Table:
        """A transition takes two rows if it is a whole episode, and otherwise little more than one."""
        final_rows = self.window
        if self.save_memory or len(client.shards) > 1:  # With shards, the model draws from all that a ring holds.
            final_rows = min(final_rows, final_rows // 16 + 64)
        return Table(self.table, self.spaces.fields, num_envs=self.n_envs, capacity=self.window + final_rows)


class Link:
    """Owns a client, and from the first `add` on a lease. Hold `lock` while using it or its rings."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.lock = threading.RLock()
        with ExitStack() as stack:
            self.client = stack.enter_context(settings.connect())
            if settings.table not in self.client.tables():
                self.create(settings.new_table(self.client))
            self.read_table()
            stack.pop_all()
        self.appender: Appender | None = None
        self.inherited = False  # Whether the rings had steps when they were leased.
        self._on_drop: Callable[[], object] = lambda: None
        self._idle: tuple[tuple[int, int], Rings] | None = None

    def create(self, table: Table) -> None:
        try:
            self.client.create_table(table)
        except ResourceExhausted as error:
            hint = "" if self.settings.save_memory else ", or halve its memory with optimize_memory_usage=True"
            raise ResourceExhausted(f"{error}; lower buffer_size{hint}") from None

    def read_table(self) -> None:
        self.table: Table = self.client.info(self.settings.table).table
        found, wanted = dict(flatten(self.table.fields)), self.settings.spaces.fields
        if found != wanted:
            raise FailedPrecondition(f'table "{self.table.name}" has the fields {found}, but the model needs {wanted}')
        self.ring_count = count_rings(self.client, self.table)

    @property
    def has_other_rings(self) -> bool:
        return self.ring_count != self.settings.n_envs

    @property
    def memory(self) -> Memory:
        """What the model remembers of this table. A loaded model may have been given another."""
        return self.settings.memory if self.settings.memory.get("name") == self.settings.table else {}

    @property
    def origin(self) -> str:
        place = f"{leases.address_of(self.client)} {self.settings.table}"
        return self.memory.get("origin") or hashlib.sha256(place.encode()).hexdigest()

    @property
    def made_by_buffer(self) -> bool:
        """Whether the table is the one that this buffer would create, or that the saved model's did."""
        return self.table == self.settings.new_table(self.client) or repr(self.table) == self.memory.get("created")

    def remember(self, *, created: bool) -> None:
        self.settings.memory.update(
            {"name": self.table.name, "origin": self.origin, "created": repr(self.table) if created else ""}
        )

    @property
    def window(self) -> int:
        """How many of each ring's newest transitions count. Where others can write too, all do."""
        most = self.table.capacity
        return most if self.has_other_rings else min(self.settings.window, most)

    def lease(self) -> Appender:
        """The appender, with a new lease and index if it has none that can be trusted."""
        claim = self.settings.claim
        claim.check()
        if self.appender is not None and not self.appender.broken:
            return self.appender
        self.release()
        self.read_table()
        if self.table.capacity < 2:
            raise FailedPrecondition(f'table "{self.table.name}" needs a capacity of 2 to hold a transition')
        with ExitStack() as stack:
            writer = stack.enter_context(leases.lease(claim, self.client, self.table, self.settings.n_envs))
            try:
                rings = Rings(self.client, self.table, writer.envs, self.window)
            except PermissionDenied:  # A model that only collects may have an actor's token, and never reads.
                rings = Rings(self.client, self.table, writer.envs, self.window, scan=False)
            appender = Appender(writer, rings)
            stack.pop_all()
        self.appender, self._idle, claim.holder = appender, None, weakref.ref(self)
        self.remember(created=self.made_by_buffer and not self.has_other_rings)
        self.inherited = appender.rings.stored_rows > 0
        # This runs at exit too, and before the writer's own, so that the newest transitions get their final rows.
        self._on_drop = at_end(self, _close_dropped, self.client, appender)
        return appender

    def release(self) -> None:
        if self.appender is None:
            return  # Don't wait for the lock: its thread may be waiting for the caller to release a lease.
        with self.lock:
            appender, self.appender = self.appender, None
            if appender is not None:
                self._on_drop()
                self.settings.claim.holder = None
                appender.close(_CLOSE_SECONDS)

    def close(self) -> None:
        with self.client:
            self.release()

    def rings(self) -> Rings | None:
        """The model's own rings: those that it has leased, or those of its own table while nobody writes to it."""
        self.settings.claim.check()
        if self.appender is not None:
            appender = self.lease()
            appender.flush()
            return appender.rings
        if self.has_other_rings or not self.made_by_buffer:
            return None
        info = self.client.info(self.table.name)
        if info.writers or info.table != self.table:
            return None
        if self._idle is None or self._idle[0] != (info.appended, info.steps):
            rings = Rings(self.client, self.table, range(self.ring_count), self.window)
            self._idle = (info.appended, info.steps), rings
        return self._idle[1]

    def others_have_steps(self, rings: Rings) -> bool:
        if not self.has_other_rings:
            return False
        steps = self.client.info(self.table.name).steps
        if steps != rings.stored_rows:
            self.refresh(rings)  # The table may have been cleared.
        return steps > rings.stored_rows

    def refresh(self, rings: Rings) -> None:
        try:
            rings.refresh(leased=self.appender is not None)
        except DataLoss:
            if self.appender is not None:
                self.appender.broken = True
            raise

    def reading(self, read: Callable[[Rings | None], T]) -> T:
        """Calls `read` with the model's own rings, and again if their steps turn out to be gone."""
        with self.lock:
            while True:
                rings = self.rings()
                try:
                    return read(rings)
                except NotFound:
                    if rings is None:
                        raise
                    before = rings.index.counts.sum()
                    self.refresh(rings)
                    if rings.index.counts.sum() == before:
                        raise


def _close_dropped(client: Client, appender: Appender) -> None:
    try:
        client.tables(timeout=0)
    except Error:
        return  # A program often stops its server first. The writer itself reports any steps that it couldn't send.
    try:
        appender.close(_DROPPED_SECONDS)
    except Error as error:
        warnings.warn(f"a replay buffer was dropped without being closed: {error}", RuntimeWarning, stacklevel=1)

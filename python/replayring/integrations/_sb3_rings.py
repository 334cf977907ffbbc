"""Reads chosen transitions from some of a table's rings."""

import re
from collections.abc import Sequence

import numpy as np

from replayring._client import Client
from replayring._errors import DataLoss, FailedPrecondition, NotFound
from replayring._gpu import to_host
from replayring._table import Table
from replayring._tree import flatten
from replayring.integrations._sb3_index import Index
from replayring.integrations._sb3_steps import Array, Returns, Steps, ending_before
from replayring.integrations._spaces import Rows

_REQUEST_BYTES = 16 << 20
_REQUEST_ROWS = 1 << 16
_NEVER_WRITTEN = 1 << 62


class Rings:
    """The rings of the environments `envs`, with an index of the newest `window` transitions that each holds.

    A transition's next observation is in the row after its own. If that row is not written yet, it is in `next_obs`.
    """

    def __init__(self, client: Client, table: Table, envs: Sequence[int], window: int, *, scan: bool = True) -> None:
        self._client, self.table = client, table
        self.envs = np.array(envs, np.int64)
        self._fields = dict(flatten(table.fields))
        self._obs_names = [name for name in self._fields if name not in ("action", "reward")]
        self.next_obs: Rows = {name: self._zeros(name, len(envs)) for name in self._obs_names}
        row_bytes = sum(self._zeros(name, 1).nbytes for name in self._fields)
        self.rows_per_request = min(max(_REQUEST_BYTES // row_bytes, 1), _REQUEST_ROWS)
        self.index = Index(len(envs), window)
        # The index's row numbers plus these are the table's. A ring shows its numbering only once it holds a row.
        self._offsets = np.zeros(len(envs), np.int64)
        self._numbered = np.zeros(len(envs), bool)
        self._oldest = np.zeros(len(envs), np.int64)  # Each ring's oldest row, when the server was last asked.
        if scan:
            self._index_stored_rows()

    @property
    def stored_rows(self) -> int:
        return int(np.minimum(self.index.heads - self._oldest, self.table.capacity).sum())

    def catch_up(self) -> None:
        """Accounts for the rows that have been appended through the index. They must have been flushed."""
        index = self.index
        if self.table.capacity < 2 * index.window:  # Otherwise the window fits, however short the episodes are.
            index.overwritten |= index.forget_before(index.heads - self.table.capacity)
        if not self._numbered.all():
            self.refresh(leased=True)

    def refresh(self, *, leased: bool) -> None:
        """Asks the server what is left, after a clear or another writer's appends."""
        index = self.index
        oldest = index.heads.copy()
        for ring in range(len(self.envs)):
            stored = self._stored_steps(ring)
            if not stored:
                index.overwritten = False
                continue
            if not self._numbered[ring]:
                self._offsets[ring], self._numbered[ring] = stored.stop - index.heads[ring], True
            if leased and stored.stop != index.heads[ring] + self._offsets[ring]:
                raise DataLoss(f'table "{self.table.name}" no longer ends with the steps that this buffer added')
            oldest[ring] = stored.start - self._offsets[ring]
        self._oldest = oldest
        index.forget_before(oldest)

    def transitions(self, ages: Array, rings: Array, returns: Returns) -> Steps:
        """Raises `NotFound` if any of them has been cleared or overwritten since the last `refresh`."""
        index, count = self.index, len(ages)
        starts, spans = index.starts(ages, rings), index.spans(ages, rings, returns.n_steps)
        rows = self.rows(np.concatenate([starts, starts + spans]), np.concatenate([rings, rings]), list(self._fields))
        rewards = rows["reward"][:count, None]
        if returns.n_steps > 1:
            summed = starts[:, None] + np.minimum(np.arange(returns.n_steps), spans[:, None] - 1)
            rewards = self.rows(summed.ravel(), rings.repeat(returns.n_steps), ["reward"])["reward"]
        return Steps(
            {name: rows[name][:count] for name in self._obs_names},
            {name: rows[name][count:] for name in self._obs_names},
            rows["action"][:count],
            returns.sum(rewards.reshape(count, returns.n_steps), spans),
            index.endings(ages - spans + 1, rings),
            returns.discount(spans),
        )

    def rows(self, numbers: Array, rings: Array, names: list[str]) -> Rows:
        """Some fields of these rows. Of a ring's next row, only the observation has a meaning."""
        unwritten = numbers == self.index.heads[rings]
        rows = self._read(self.envs[rings], numbers - unwritten + self._offsets[rings], names)
        if unwritten.any():
            for name in self.next_obs.keys() & names:
                rows[name][unwritten] = self.next_obs[name][rings[unwritten]]
        return rows

    def _read(self, envs: Array, steps: Array, names: list[str]) -> Rows:
        if 0 < len(envs) <= self.rows_per_request:
            batch = self._client.read(self.table.name, envs=envs, starts=steps, fields=names)
            return {name: to_host(batch[name])[:, 0] for name in names}
        rows = {name: self._zeros(name, len(envs)) for name in names}
        for first in range(0, len(envs), self.rows_per_request):
            part = slice(first, first + self.rows_per_request)
            for name, array in self._read(envs[part], steps[part], names).items():
                rows[name][part] = array
        return rows

    def _index_stored_rows(self) -> None:
        found = [self._scan(ring) for ring in range(len(self.envs))]
        self.index.added = min(max(len(starts) for starts, _, _ in found), self.index.window)
        for ring, (starts, endings, head) in enumerate(found):
            self.index.fill(ring, starts, endings, head)

    def _scan(self, ring: int) -> tuple[Array, Array, int]:
        """The starts and endings of a ring's transitions, and its head, from the flags of its rows."""
        stored = self._stored_steps(ring)
        self._numbered[ring], self._oldest[ring] = bool(stored), stored.start
        oldest, first = max(stored.start, stored.stop - 2 * self.index.window), stored.stop
        parts = [np.zeros((2, 0), bool)]
        while first > oldest:  # The newest rows come first, because a writer may be overwriting the oldest.
            length = min(first - oldest, _REQUEST_ROWS)
            try:
                batch = self._client.read(
                    self.table.name, envs=[self.envs[ring]], starts=[first - length], length=length, fields=["reward"]
                )
            except NotFound:
                left = self._stored_steps(ring)
                oldest = max(left.start, oldest + 1) if left else first
            else:
                parts.append(np.concatenate([to_host(batch.is_last), to_host(batch.is_terminal)]))
                first -= length
        is_last, is_terminal = np.concatenate(parts[::-1], axis=1)
        starts = np.flatnonzero(~is_last[:-1])
        return first + starts, ending_before(is_last[starts + 1], is_terminal[starts + 1]), stored.stop

    def _stored_steps(self, ring: int) -> range:
        """The server says which steps a ring holds when it is asked for one that the ring lacks."""
        try:
            self._client.read(self.table.name, envs=[self.envs[ring]], starts=[_NEVER_WRITTEN], fields=["reward"])
        except NotFound as error:
            held = re.search(r"it holds (?:none|steps (\d+) to (\d+))$", str(error))
            if held is None:
                raise
            return range(int(held[1]), int(held[2]) + 1) if held[1] else range(0)
        raise FailedPrecondition(f'table "{self.table.name}" has step numbers beyond {_NEVER_WRITTEN}')

    def _zeros(self, name: str, count: int) -> Array:
        return np.zeros((count, *self._fields[name].shape), self._fields[name].dtype)

"""Which rows of some rings start a transition. It lets a buffer choose transitions as Stable-Baselines3's does."""

from bisect import bisect_left
from functools import partial

import numpy as np

from replayring.integrations._sb3_steps import Array


class Index:
    """The newest `window` transitions of each ring. A transition is named by its ring and its age: 0 is the newest."""

    def __init__(self, rings: int, window: int) -> None:
        self.window = window
        self.added = 0  # The newest transitions are in slot (added - 1) % window.
        self.heads = np.zeros(rings, np.int64)  # The number of each ring's next row.
        self.counts = np.zeros(rings, np.int64)
        self.overwritten = False  # Whether a ring has lost a transition before it left the window.
        self._starts = np.zeros((window, rings), np.int64)
        self._endings = np.zeros((window, rings), np.uint8)

    def starts(self, ages: Array | int, rings: Array | int) -> Array:
        starts: Array = self._starts[self._slots(ages), rings]
        return starts

    def endings(self, ages: Array, rings: Array) -> Array:
        endings: Array = self._endings[self._slots(ages), rings]
        return endings

    @property
    def newest_endings(self) -> Array:
        """A writable view."""
        endings: Array = self._endings[self._slots(0)]
        return endings

    def push(self, endings: Array) -> None:
        """Notes that each ring has had a row appended, which starts a transition."""
        slot = self.added % self.window
        self._starts[slot] = self.heads
        self._endings[slot] = endings
        self.added += 1
        self.heads += 1
        self.counts += self.counts < self.window

    def fill(self, ring: int, starts: Array, endings: Array, head: int) -> None:
        """Replaces one ring's transitions with these, which are given oldest first."""
        count = min(len(starts), self.window)
        slots = self._slots(np.arange(count))
        self._starts[slots, ring] = starts[::-1][:count]
        self._endings[slots, ring] = endings[::-1][:count]
        self.counts[ring], self.heads[ring] = count, head

    def forget_before(self, oldest: Array) -> bool:
        """Drops the transitions that start before each ring's `oldest` row, and returns whether there were any."""
        rings = np.arange(len(self.counts))
        behind = np.flatnonzero((self.starts(self.counts - 1, rings) < oldest) & (self.counts > 0))
        for ring in behind.tolist():
            is_gone = partial(self._starts_before, ring, oldest[ring])
            self.counts[ring] = bisect_left(range(self.counts[ring]), True, key=is_gone)
        return len(behind) > 0

    def spans(self, ages: Array, rings: Array, n_steps: int) -> Array:
        """How many steps each transition spans: up to `n_steps`, its episode's end or its ring's newest step."""
        if n_steps == 1:
            return np.ones_like(ages)
        later = ages[:, None] - np.arange(n_steps)
        stops = (self.endings(later, rings[:, None]) != 0) | (later == 0)
        stops[:, -1] = True
        spans: Array = stops.argmax(axis=1) + 1
        return spans

    def choose(self, count: int) -> tuple[Array, Array]:
        """The ages and rings of uniformly drawn transitions."""
        ends = self.counts.cumsum()
        chosen = np.random.randint(ends[-1], size=count)  # noqa: NPY002
        rings = np.searchsorted(ends, chosen, side="right")
        return ends[rings] - 1 - chosen, rings

    def _starts_before(self, ring: int, row: int, age: int) -> bool:
        return bool(self.starts(age, ring) < row)

    def _slots(self, ages: Array | int) -> Array | int:
        return (self.added - 1 - ages) % self.window

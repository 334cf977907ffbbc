"""Joins (obs, next_obs) pairs into episodes, which store each observation once."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, pairwise

import numpy as np

from replayring._errors import DataLoss, Error
from replayring._writer import Writer
from replayring.integrations._sb3_rings import Rings
from replayring.integrations._sb3_steps import CUT, Array, Steps, differ, is_terminal


class Appender:
    """Appends to leased rings, and keeps their index.

    A buffer isn't told of resets, so an episode also ends where an observation is not the last next observation.
    """

    def __init__(self, writer: Writer, rings: Rings) -> None:
        self._writer = writer
        self.rings = rings
        self._open = np.zeros(len(rings.envs), bool)  # The ring's newest next observation has no row yet.
        self._unflushed = False
        # Set during each write, so that it stays set if an interrupt leaves the index and the rings in disagreement.
        self.broken = False

    @property
    def unwritten(self) -> int:
        """How many transitions the server doesn't know yet, because their next observations have no rows."""
        return int(np.count_nonzero(self._open & (self.rings.index.counts > 0)))

    def add(self, steps: Steps) -> None:
        """Appends one transition to each ring."""
        rings = self.rings
        ended = differ(rings.next_obs, steps.obs) | (rings.index.newest_endings != 0)
        self.end_episodes(ended)
        row = {**steps.obs, "action": steps.action, "reward": steps.reward}
        self._write(lambda: self._writer.append(row))
        rings.index.push(steps.ending)
        rings.next_obs = steps.next_obs
        self._open[:] = True
        self.broken = False

    def end_episodes(self, ended: Array | bool = True) -> None:
        """Gives the newest next observations of these rings their final rows."""
        mask = self._open & ended
        if not np.count_nonzero(mask):
            return
        index = self.rings.index
        endings = index.newest_endings
        self._write(lambda: self._writer.end_episode(self.rings.next_obs, is_terminal=is_terminal(endings), mask=mask))
        endings[mask & (endings == 0)] = CUT
        index.heads += mask
        self._open &= ~mask
        self.broken = False

    def fill(self, ring: int, parts: Iterable[Steps]) -> None:
        """Writes transitions to an empty ring, oldest first. An episode ends only where their endings say so."""
        rings, index = self.rings, self.rings.index
        head, starts, endings = int(index.heads[ring]), [], []
        self.broken = self._unflushed = True
        for steps, following in pairwise(chain(parts, [None])):
            assert steps is not None
            ended = steps.ending != 0
            ended[-1] &= following is not None  # As after `add`, the newest transition has no final row yet.
            first_rows = np.arange(len(steps)) + ended.cumsum() - ended
            self._extend(ring, steps, first_rows, ended)
            starts.append(head + first_rows)
            endings.append(steps.ending)
            head += len(steps) + int(ended.sum())
            self._open[ring] = not ended[-1]
            for name, array in steps.next_obs.items():
                rings.next_obs[name][ring] = array[-1]
        if starts:
            index.fill(ring, np.concatenate(starts), np.concatenate(endings), head)
        self.broken = False

    def flush(self) -> None:
        """Makes every transition in the index readable."""
        if self._unflushed:
            try:
                self._writer.flush()
                self.rings.catch_up()
            except DataLoss:
                self.broken = True
                raise
            self._unflushed = False

    def close(self, timeout: float) -> None:
        """Ends the open episodes with their last observations, and releases the lease."""
        if self.broken:
            with suppress(Error):  # The failure has been raised already.
                self._writer.close(timeout=timeout)
        elif not self._writer.closed:
            try:
                self.end_episodes()
            finally:
                self._writer.close(timeout=timeout)

    def _extend(self, ring: int, steps: Steps, first_rows: Array, ended: Array) -> None:
        final_rows = first_rows[ended] + 1
        length = len(steps) + len(final_rows)
        rows = {}
        for name, array in {**steps.obs, "action": steps.action, "reward": steps.reward}.items():
            rows[name] = np.zeros((1, length, *array.shape[1:]), array.dtype)
            rows[name][0, first_rows] = array
            if name in steps.next_obs:
                rows[name][0, final_rows] = steps.next_obs[name][ended]
        is_last, terminal = np.zeros((2, 1, length), bool)
        is_last[0, final_rows], terminal[0, final_rows] = True, is_terminal(steps.ending[ended])
        self._writer.extend(rows, is_last=is_last, is_terminal=terminal, envs=[self.rings.envs[ring]])

    def _write(self, call: Callable[[], None]) -> None:
        """Leaves `broken` set on success, for the caller to clear once the index agrees."""
        self.broken = self._unflushed = True
        try:
            call()
        except Error as error:
            self.broken = isinstance(error, DataLoss)  # Any other failed call has changed nothing.
            raise

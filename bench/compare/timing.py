"""What a worker process can be asked to do, and the loops that time it."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import steps
from workloads import EPISODE_LENGTH, Workload

_MIN_CALLS = 3


def time_calls(call: Callable[[], object], seconds: float, before: Callable[[], object] | None = None) -> list[float]:
    """The seconds of each call, with the release of its result. `before` runs ahead of each, off the clock.

    The first call is left out, because it finds the caches as the previous contender left them.
    """
    clock = time.perf_counter
    times: list[float] = []
    deadline = clock() + seconds
    while len(times) <= _MIN_CALLS or clock() < deadline:
        if before:
            before()
        start = clock()
        call()
        times.append(clock() - start)
    return times[1:]


def time_flow(call: Callable[[], object], seconds: float, finish: Callable[[], object] | None = None) -> list[float]:
    """One figure: the mean seconds of back-to-back calls, with a final `finish` on the clock."""
    calls = 0
    start = time.perf_counter()
    while calls < _MIN_CALLS or time.perf_counter() < start + seconds:
        call()
        calls += 1
    if finish:
        finish()
    return [(time.perf_counter() - start) / calls]


def time_stream(call: Callable[[], object], seconds: float, prefetched: int) -> list[float]:
    """Like `time_flow`, once the batches that may have piled up since the last round are used up."""
    for _ in range(prefetched):
        call()
    return time_flow(call, seconds)


class Contender(ABC):
    """Lives in a worker process. Its constructor takes the workload and any options, and fills the table."""

    # How long its background work may go on after a round.
    settle_seconds = 0.02

    @abstractmethod
    def check(self) -> None:
        """Raises if the output is wrong."""

    @abstractmethod
    def round(self, seconds: float) -> list[float]:
        """Works for about that long. Returns figures in seconds per call."""

    def close(self) -> None:  # noqa: B027
        """Ends any threads and processes that it started."""


class Sampler(Contender):
    """Times one call that draws fresh indices and returns their batch."""

    workload: Workload
    within_episodes = False

    @abstractmethod
    def sample(self) -> Any: ...

    def check_batch(self, batch: Any) -> steps.Array:
        return steps.check_slices(self.workload, batch, within_episodes=self.within_episodes)

    def check(self) -> None:
        first, second = self.check_batch(self.sample()), self.check_batch(self.sample())
        steps.require(not np.array_equal(first, second), "two batches in a row are the same")

    def round(self, seconds: float) -> list[float]:
        return time_calls(self.sample, seconds)


class PrioritizedSampler(Sampler):
    """Times a prioritized draw of transitions, with importance weights, and the update of their priorities."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        draws = np.random.default_rng(0).uniform(0.1, 2, (64, workload.batch_size))
        self._priorities = itertools.cycle([self.convert(row.astype(np.float32)) for row in draws])

    def convert(self, priorities: steps.Array) -> Any:
        """To the library's own array type."""
        return priorities

    @abstractmethod
    def draw_and_update(self, priorities: Any) -> Any: ...

    def sample(self) -> Any:
        return self.draw_and_update(next(self._priorities))

    def check(self) -> None:
        super().check()
        huge = self.convert(np.full(self.workload.batch_size, 1e8, np.float32))
        favoured = self.check_batch(self.draw_and_update(huge))
        steps.require(np.isin(self.check_batch(self.sample()), favoured).mean() > 0.9, "an update had no effect")


class Appender(Contender):
    """Times one call that appends a step of every environment to full rings, from inputs that already exist."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        ordinary, last = self.prepare(0), self.prepare(EPISODE_LENGTH - 1)
        self._inputs = itertools.cycle([ordinary] * (EPISODE_LENGTH - 1) + [last])

    @abstractmethod
    def prepare(self, step: int) -> Any:
        """The argument of `append` for that step, in the library's own array type."""

    @abstractmethod
    def append(self, prepared: Any) -> None: ...

    @abstractmethod
    def newest(self) -> Mapping[str, Any]:
        """Reads back the first step that was appended to the full rings, as [E, ...]."""

    def append_next(self) -> None:
        self.append(next(self._inputs))

    def check(self) -> None:
        self.append(self.prepare(self.workload.capacity))
        steps.check_equal(self.newest(), steps.one_step(self.workload, self.workload.capacity)[0])

    def round(self, seconds: float) -> list[float]:
        return time_calls(self.append_next, seconds)

"""TorchRL's `SliceSampler`, with the settings that its reference gives for speed.

`compile=True` is left off because it gains nothing, and `fragmented=True` because it sorts the table after each append.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDict
from torchrl.data import (
    LazyTensorStorage,
    PrioritizedReplayBuffer,
    ReplayBuffer,
    SliceSampler,
    TensorStorage,
)

import steps
import timing
from workloads import ALPHA, BETA, THREADS, Workload

torch.set_num_threads(THREADS)


def _tensordict(arrays: steps.Arrays, ends: steps.Array) -> Any:
    tensors = {name: torch.from_numpy(array) for name, array in (arrays | {"done": ends[..., None]}).items()}
    return TensorDict(tensors, batch_size=ends.shape)


def _block(workload: Workload, start: int, count: int) -> Any:
    return _tensordict(steps.block(workload, start, count), steps.block_ends(workload, start, count))


def _buffer(workload: Workload, storage: Any) -> Any:
    """A plain `ReplayBuffer`, without the keys that `TensorDictReplayBuffer` and the sampler would add to a batch."""
    sampler = SliceSampler(
        slice_len=workload.length, end_key="done", cache_values=True, truncated_key=None, init_key=None
    )
    return ReplayBuffer(storage=storage, sampler=sampler, batch_size=workload.batch_steps)


def _per_env_buffer(workload: Workload) -> Any:
    """The layout that takes one step of many environments at a time."""
    buffer = _buffer(workload, LazyTensorStorage(workload.table_steps, ndim=2))
    for start, count in steps.chunks(workload):
        buffer.extend(_block(workload, start, count))
    return buffer


class _Slices(timing.Sampler):
    within_episodes = True
    buffer: Any

    def sample(self) -> Any:
        return self.buffer.sample()

    def check_batch(self, batch: Any) -> steps.Array:
        return super().check_batch(batch.reshape(-1, self.workload.length))


class Sample(_Slices):
    """Its best case: whole episodes end to end in a flat storage that never changes, so their bounds stay cached."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        ends = steps.block_ends(workload, 0, workload.capacity)
        ends[:, -1] = True
        self.buffer = _buffer(workload, TensorStorage(_tensordict(steps.whole_table(workload), ends).reshape(-1)))


class SampleAfterAppend(_Slices):
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.buffer = _per_env_buffer(workload)
        self.step_numbers = itertools.count(workload.capacity)

    def append(self) -> None:
        self.buffer.extend(_block(self.workload, next(self.step_numbers), 1))

    def check(self) -> None:
        self.append()
        super().check()

    def round(self, seconds: float) -> list[float]:
        return timing.time_calls(self.sample, seconds, before=self.append)


class Prioritized(timing.PrioritizedSampler):
    """Single transitions with their `next_obs`, as its tutorials store them."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.buffer = PrioritizedReplayBuffer(
            alpha=ALPHA, beta=BETA, storage=LazyTensorStorage(workload.table_steps), batch_size=workload.batch_size
        )
        for start, count in steps.chunks(workload):
            arrays = steps.block(workload, start, count) | {"next_obs": steps.block(workload, start + 1, count)["obs"]}
            self.buffer.extend(_tensordict(arrays, steps.block_ends(workload, start, count)).reshape(-1))

    def convert(self, priorities: steps.Array) -> Any:
        return torch.from_numpy(priorities)

    def draw_and_update(self, priorities: Any) -> Any:
        batch, info = self.buffer.sample(return_info=True)
        self.buffer.update_priority(info["index"], priorities)
        return batch

    def check_batch(self, batch: Any) -> steps.Array:
        return steps.check_transitions(self.workload, batch)


class Append(timing.Appender):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.buffer = _per_env_buffer(workload)

    def prepare(self, step: int) -> Any:
        return _block(self.workload, step, 1)

    def append(self, prepared: Any) -> None:
        self.buffer.extend(prepared)

    def newest(self) -> Mapping[str, Any]:
        return dict(self.buffer.storage[0])

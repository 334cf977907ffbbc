"""cpprb's `ReplayBuffer`, which holds single transitions."""

from collections.abc import Mapping
from typing import Any

import cpprb  # type: ignore[import-not-found]
import numpy as np

import steps
import timing
from workloads import ALPHA, BETA, TAG, Workload


def _transitions(workload: Workload, start: int, count: int, *, with_next: bool) -> steps.Arrays:
    arrays = steps.block(workload, start, count) | {"done": steps.block_ends(workload, start, count).astype(np.float32)}
    if with_next:
        arrays["next_obs"] = steps.block(workload, start + 1, count)["obs"]
    return {name: array.reshape(-1, *array.shape[2:]) for name, array in arrays.items()}


def _full_buffer(workload: Workload, *, with_next: bool) -> Any:
    example = _transitions(workload, 0, 1, with_next=with_next)
    layout = {name: {"shape": array.shape[1:] or 1, "dtype": array.dtype} for name, array in example.items()}
    if workload.prioritized:
        buffer = cpprb.PrioritizedReplayBuffer(workload.table_steps, layout, alpha=ALPHA)
    else:
        buffer = cpprb.ReplayBuffer(workload.table_steps, layout)
    for start, count in steps.chunks(workload):
        buffer.add(**_transitions(workload, start, count, with_next=with_next))
    return buffer


class Sample(timing.Sampler):
    """`next_obs` is a field of its own: `next_of` saves memory, but needs steps of one environment in order."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.buffer = _full_buffer(workload, with_next=True)

    def sample(self) -> Any:
        return self.buffer.sample(self.workload.batch_size)

    def check_batch(self, batch: Any) -> steps.Array:
        return steps.check_transitions(self.workload, batch | {TAG: batch[TAG][:, 0]})


class Prioritized(timing.PrioritizedSampler):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.buffer = _full_buffer(workload, with_next=True)

    def draw_and_update(self, priorities: Any) -> Any:
        batch = self.buffer.sample(self.workload.batch_size, beta=BETA)
        self.buffer.update_priorities(batch["indexes"], priorities)
        return batch

    def check_batch(self, batch: Any) -> steps.Array:
        return steps.check_transitions(self.workload, batch | {TAG: batch[TAG][:, 0]})


class Append(timing.Appender):
    """Without `next_obs`, so that it stores no more than replayring does."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.buffer = _full_buffer(workload, with_next=False)

    def prepare(self, step: int) -> Any:
        return _transitions(self.workload, step, 1, with_next=False)

    def append(self, prepared: Any) -> None:
        self.buffer.add(**prepared)

    def newest(self) -> Mapping[str, Any]:
        stored: steps.Arrays = self.buffer._encode_sample(np.arange(self.workload.num_envs))
        return stored | {TAG: stored[TAG][:, 0]}

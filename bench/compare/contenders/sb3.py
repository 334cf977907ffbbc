"""Stable-Baselines3's `ReplayBuffer`, which holds single transitions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

import steps
import timing
from workloads import TAG, THREADS, Workload

torch.set_num_threads(THREADS)


def _arguments(workload: Workload, step: int) -> tuple[Any, ...]:
    now, done = steps.one_step(workload, step)
    return now["obs"], steps.one_step(workload, step + 1)[0]["obs"], now["action"], now[TAG], done, []


def _full_buffer(workload: Workload) -> Any:
    """Without the handling of time limits, which is a Python loop over the environments in every `add`."""
    boxes = {field.name: spaces.Box(-np.inf, np.inf, field.shape, np.float32) for field in workload.fields}
    buffer = ReplayBuffer(
        workload.table_steps,
        boxes["obs"],
        boxes["action"],
        device="cpu",
        n_envs=workload.num_envs,
        handle_timeout_termination=False,
    )
    for step in range(workload.capacity):
        buffer.add(*_arguments(workload, step))
    return buffer


class Sample(timing.Sampler):
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.buffer = _full_buffer(workload)

    def sample(self) -> Any:
        return self.buffer.sample(self.workload.batch_size)

    def check_batch(self, batch: Any) -> steps.Array:
        arrays = {"obs": batch.observations, "next_obs": batch.next_observations, "action": batch.actions}
        return steps.check_transitions(self.workload, arrays | {TAG: batch.rewards[:, 0]})


class Append(timing.Appender):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.buffer = _full_buffer(workload)

    def prepare(self, step: int) -> Any:
        return _arguments(self.workload, step)

    def append(self, prepared: Any) -> None:
        self.buffer.add(*prepared)

    def newest(self) -> Mapping[str, Any]:
        return {"obs": self.buffer.observations[0], "action": self.buffer.actions[0], TAG: self.buffer.rewards[0]}

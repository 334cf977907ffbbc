"""Plain torch: indexing a local tensor, and the flat copy that no gather can beat by much."""

import random
from typing import Any

import numpy as np
import torch

import steps
import timing
from workloads import THREADS, Workload

torch.set_num_threads(THREADS)

# Beyond any cache, without the memory of one more table.
_COPY_SOURCE_BYTES = 512 << 20


class Index(timing.Sampler):
    """`buffer[env, idx]` for each field. The tensors wrap NumPy's memory, which asks for huge pages."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.buffers = {name: torch.from_numpy(array) for name, array in steps.whole_table(workload).items()}
        self.offsets = torch.arange(workload.length)

    def sample(self) -> Any:
        workload = self.workload
        env = torch.randint(workload.num_envs, (workload.batch_size, 1))
        idx = torch.randint(workload.capacity - workload.length + 1, (workload.batch_size, 1)) + self.offsets
        return {name: buffer[env, idx] for name, buffer in self.buffers.items()}


class FlatCopy(timing.Contender):
    """A batch's bytes in one run, from a fresh place into a reused output."""

    def __init__(self, workload: Workload, batch_bytes: int | None = None) -> None:
        batch_bytes = batch_bytes or workload.batch_bytes
        source_bytes = min(_COPY_SOURCE_BYTES, workload.table_steps * workload.step_bytes) + batch_bytes
        self.source = torch.from_numpy(np.random.default_rng(0).random(source_bytes // 4, np.float32))
        self.output = torch.from_numpy(np.empty(batch_bytes // 4, np.float32))
        self.count = len(self.output)
        self.starts = range(0, len(self.source) - self.count, 16)  # Whole cache lines apart.

    def copy(self) -> int:
        start = random.choice(self.starts)
        self.output.copy_(self.source[start : start + self.count])
        return start

    def check(self) -> None:
        start = self.copy()
        steps.require(torch.equal(self.output, self.source[start : start + self.count]), "the copy differs")

    def round(self, seconds: float) -> list[float]:
        return timing.time_calls(self.copy, seconds)

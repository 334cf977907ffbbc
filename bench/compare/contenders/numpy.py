"""Plain NumPy: indexing a view of all windows, which copies each slice as one run."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import steps
import timing
from workloads import Workload


class Windows(timing.Sampler):
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.generator = np.random.default_rng(0)
        self.windows = {
            name: np.moveaxis(sliding_window_view(array, workload.length, axis=1), -1, 2)
            for name, array in steps.whole_table(workload).items()
        }

    def sample(self) -> Any:
        workload = self.workload
        env = self.generator.integers(workload.num_envs, size=workload.batch_size)
        start = self.generator.integers(workload.capacity - workload.length + 1, size=workload.batch_size)
        return {name: windows[env, start] for name, windows in self.windows.items()}

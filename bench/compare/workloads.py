"""The tables and requests that are measured."""

import math
from dataclasses import dataclass, replace

import numpy as np

EPISODE_LENGTH = 1000
THREADS = 2
TABLE = "replay"
ALPHA = 0.6
BETA = 0.4
FRAMES = 4
# Every workload has this float32 field, whose bits say which step of which environment a row is.
TAG = "reward"


@dataclass(frozen=True)
class Field:
    name: str
    dtype: str
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class Workload:
    name: str
    num_envs: int
    capacity: int
    fields: tuple[Field, ...]
    batch_size: int
    length: int
    prioritized: bool = False

    @property
    def step_bytes(self) -> int:
        return sum(np.dtype(field.dtype).itemsize * math.prod(field.shape) for field in self.fields)

    @property
    def batch_steps(self) -> int:
        return self.batch_size * self.length

    @property
    def batch_bytes(self) -> int:
        return self.batch_steps * self.step_bytes

    @property
    def table_steps(self) -> int:
        return self.num_envs * self.capacity


_REWARD = Field(TAG, "float32")
_VECTOR = (Field("obs", "float32", (76,)), Field("action", "float32", (19,)), _REWARD)
_PIXELS = (Field("obs", "uint8", (84, 84)), Field("action", "int64"), _REWARD)
_WORKLOADS = (
    Workload("scalar", 40, 1_000_000, (_REWARD,), 5120, 100),
    Workload("vector", 64, 65_536, _VECTOR, 256, 64),
    Workload("transition", 64, 65_536, _VECTOR, 1024, 2),
    Workload("pixels", 16, 16_384, _PIXELS, 64, 80),
    Workload("prioritized", 64, 16_384, _VECTOR, 1024, 2, prioritized=True),
    Workload("stacked", 16, 16_384, _PIXELS, 256, 4),  # Transitions of 3 steps.
    Workload("ingest", 4096, 1024, _VECTOR, 256, 64),  # The request is that of the learner beside the writer.
)


def find(name: str, *, quick: bool) -> Workload:
    """A quick workload has the same request, on shorter rings."""
    workload = next(workload for workload in _WORKLOADS if workload.name == name)
    if quick:
        return replace(workload, capacity=128 if name == "ingest" else 2048)
    return workload

"""What a table holds, and what a server reports about one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

import numpy as np

from replayring import _core
from replayring._arguments import as_float, as_int, as_optional_int, as_text
from replayring._errors import InvalidArgument
from replayring._samplers import Prioritized, Queue, SamplesPerInsert
from replayring._tree import flatten, nest

_CorePrioritized: TypeAlias = tuple[str, int | None, int | None, str, int, int, float]
_CoreQueue: TypeAlias = tuple[str, int, int, str, int, str]
CoreTable: TypeAlias = tuple[
    str,
    Sequence[tuple[str, str, Sequence[int]]],
    int,
    int,
    str,
    int,
    Sequence[_CorePrioritized],
    Sequence[_CoreQueue],
    tuple[float, str, float] | None,
]


@dataclass(frozen=True, init=False)
class Field:
    """One array that every step has.

    Args:
        dtype: A name such as "float32", or a NumPy or torch dtype.
        shape: That of one step.
    """

    dtype: str
    shape: tuple[int, ...]

    def __init__(self, dtype: Any, shape: int | Iterable[int] = ()) -> None:
        name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else str(dtype).removeprefix("torch.")
        sizes = shape if isinstance(shape, Iterable) else (shape,)
        object.__setattr__(self, "dtype", _core.dtype_name(as_text("dtype", name)))
        object.__setattr__(self, "shape", tuple(as_int("each size of a shape", size) for size in sizes))


@dataclass(frozen=True)
class Table:
    """One ring of `capacity` steps for each of `num_envs` environments.

    Args:
        name: What clients call it by.
        fields: Names to a `Field`, or to a further mapping for a group.
        num_envs: How many rings there are.
        capacity: Steps in each ring. A new step then overwrites the oldest.
        device: Where the rings live: "cpu", or one of the server's GPUs, such as "cuda:0".
        min_steps: Sampling waits until the table holds this many steps.
        samplers: Names to a `Prioritized` or a `Queue`. Each is an index over the same steps.
        limiter: Holds actors or learners back, to keep their ratio.
    """

    name: str
    fields: Mapping[str, Any]
    _: KW_ONLY
    num_envs: int
    capacity: int
    device: str = "cpu"
    min_steps: int = 0
    samplers: Mapping[str, Prioritized | Queue] = field(default_factory=dict)
    limiter: SamplesPerInsert | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.fields, Mapping):
            raise InvalidArgument(f"fields must map names to replayring.Field, got {self.fields!r}")
        for name in ("num_envs", "capacity", "min_steps"):
            object.__setattr__(self, name, as_int(name, getattr(self, name)))
        if not isinstance(self.samplers, Mapping | None):
            raise InvalidArgument(f"samplers must map names to replayring.Prioritized or Queue, got {self.samplers!r}")
        object.__setattr__(self, "samplers", dict(self.samplers or {}))
        _core.check_table(to_core(self))
        object.__setattr__(self, "fields", nest(flatten(self.fields)))


@dataclass(frozen=True)
class TableInfo:
    """A table and its counters at one moment.

    Attributes:
        table: Its configuration.
        steps: Stored now.
        appended: Steps ever appended, overwritten and cleared ones included.
        sampled: Slices ever drawn. `read` is not counted.
        writers: How many hold a lease now.
        dropped: Slices that a queue lost to overwriting.
        stale_updates: Ids that an update skipped, because their steps were gone.
    """

    table: Table
    steps: int
    appended: int
    sampled: int
    writers: int
    dropped: int
    stale_updates: int


def _samplers_to_core(table: Table) -> tuple[list[_CorePrioritized], list[_CoreQueue]]:
    prioritized: list[_CorePrioritized] = []
    queues: list[_CoreQueue] = []
    for key, sampler in table.samplers.items():
        name = as_text("a sampler's name", key)
        if not isinstance(sampler, Prioritized | Queue):
            raise InvalidArgument(
                f"table {table.name!r}, sampler {name!r}: expected a replayring.Prioritized or Queue, got {sampler!r}"
            )
        boundary = as_text("boundary", sampler.boundary)
        period, history = as_int("period", sampler.period), as_int("history", sampler.history)
        if isinstance(sampler, Queue):
            on_full = as_text("on_full", sampler.on_full)
            queues.append((name, as_int("length", sampler.length), period, boundary, history, on_full))
        else:
            length, n_step = as_optional_int("length", sampler.length), as_optional_int("n_step", sampler.n_step)
            prioritized.append((name, length, n_step, boundary, period, history, as_float("alpha", sampler.alpha)))
    return prioritized, queues


def _limiter_to_core(limiter: SamplesPerInsert | None) -> tuple[float, str, float] | None:
    if limiter is None:
        return None
    if not isinstance(limiter, SamplesPerInsert):
        raise InvalidArgument(f"limiter must be a replayring.SamplesPerInsert, got {limiter!r}")
    return as_float("ratio", limiter.ratio), as_text("unit", limiter.unit), as_float("tolerance", limiter.tolerance)


def to_core(table: Table) -> CoreTable:
    if not isinstance(table, Table):
        raise InvalidArgument(f"expected a replayring.Table, got {table!r}")
    fields = []
    for name, leaf in flatten(table.fields):
        if not isinstance(leaf, Field):
            raise InvalidArgument(f"table {table.name!r}, field {name!r}: expected a replayring.Field, got {leaf!r}")
        fields.append((name, leaf.dtype, leaf.shape))
    return (
        as_text("a table's name", table.name),
        fields,
        table.num_envs,
        table.capacity,
        as_text("device", str(table.device)),
        table.min_steps,
        *_samplers_to_core(table),
        _limiter_to_core(table.limiter),
    )


def from_core(table: Any) -> Table:
    name, fields, num_envs, capacity, device, min_steps, prioritized, queues, limiter = table
    samplers: dict[str, Prioritized | Queue] = {}
    for key, length, n_step, boundary, period, history, alpha in prioritized:
        samplers[key] = Prioritized(
            length=length, n_step=n_step, boundary=boundary, period=period, history=history, alpha=alpha
        )
    for key, length, period, boundary, history, on_full in queues:
        samplers[key] = Queue(length=length, period=period, boundary=boundary, history=history, on_full=on_full)
    return Table(
        name,
        {leaf: Field(dtype, shape) for leaf, dtype, shape in fields},
        num_envs=num_envs,
        capacity=capacity,
        device=device,
        min_steps=min_steps,
        samplers=samplers,
        limiter=limiter and SamplesPerInsert(limiter[0], unit=limiter[1], tolerance=limiter[2]),
    )

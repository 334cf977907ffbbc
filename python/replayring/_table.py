"""What a table holds, and what a server reports about one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np

from replayring import _core
from replayring._arguments import as_int, as_text
from replayring._errors import InvalidArgument
from replayring._tree import flatten, nest

CoreTable: TypeAlias = tuple[str, Sequence[tuple[str, str, Sequence[int]]], int, int, str, int]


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
        device: Where the rings live: "cpu".
        min_steps: Sampling waits until the table holds this many steps.
    """

    name: str
    fields: Mapping[str, Any]
    _: KW_ONLY
    num_envs: int
    capacity: int
    device: str = "cpu"
    min_steps: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.fields, Mapping):
            raise InvalidArgument(f"fields must map names to replayring.Field, got {self.fields!r}")
        for name in ("num_envs", "capacity", "min_steps"):
            object.__setattr__(self, name, as_int(name, getattr(self, name)))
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
    """

    table: Table
    steps: int
    appended: int
    sampled: int
    writers: int


def to_core(table: Table) -> CoreTable:
    if not isinstance(table, Table):
        raise InvalidArgument(f"expected a replayring.Table, got {table!r}")
    fields = []
    for name, field in flatten(table.fields):
        if not isinstance(field, Field):
            raise InvalidArgument(f"table {table.name!r}, field {name!r}: expected a replayring.Field, got {field!r}")
        fields.append((name, field.dtype, field.shape))
    device = as_text("device", str(table.device))
    return as_text("a table's name", table.name), fields, table.num_envs, table.capacity, device, table.min_steps


def from_core(table: CoreTable) -> Table:
    name, fields, num_envs, capacity, device, min_steps = table
    leaves = {leaf: Field(dtype, shape) for leaf, dtype, shape in fields}
    return Table(name, leaves, num_envs=num_envs, capacity=capacity, device=device, min_steps=min_steps)

"""What a table holds, and what a server reports about one."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any

import numpy as np

from replayring import _core
from replayring._arguments import as_int, as_text
from replayring._errors import InvalidArgument
from replayring._samplers import Prioritized, Queue, SamplesPerInsert
from replayring._tree import flatten, nest

# These map a field of the messages Sampler and Table in replay.proto to the class that stands for its message.
SAMPLER_KINDS: dict[str, type] = {"prioritized": Prioritized, "queue": Queue}
TABLE_PARTS: dict[str, type] = {"limiter": SamplesPerInsert}


@dataclass(frozen=True, init=False)
class Field:
    """One array that every step has.

    Args:
        dtype: A name such as "float32", or a NumPy or torch dtype.
        shape: The shape of one step.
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
        name: The name that clients use for the table.
        fields: Maps each name to a `Field`, or to a further mapping for a group.
        num_envs: How many rings there are.
        capacity: How many steps each ring holds. In a full ring, a new step overwrites the oldest.
        device: Where the rings live: "cpu", or one of the server's GPUs, such as "cuda:0".
        min_steps: Sampling waits until the table holds this many steps.
        samplers: Maps each name to a `Prioritized` or a `Queue`. Each is an index over the same steps.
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
        for name in (setting.name for setting in fields(Table) if setting.type is int):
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
        table: The table's settings.
        steps: How many steps are stored now.
        appended: Steps ever appended, overwritten and cleared ones included.
        sampled: Slices ever drawn. `read` is not counted.
        writers: How many writers hold a lease now.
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


def _settings(value: Any, kind: Any, label: str) -> dict[str, Any]:
    """Returns the attributes of a `kind`, without those that are None by default and have been left so."""
    if not isinstance(value, kind):
        raise InvalidArgument(f"{label}: expected a replayring.{kind.__name__}, got {value!r}")
    attributes = ((setting, getattr(value, setting.name)) for setting in fields(kind))
    return {setting.name: given for setting, given in attributes if given is not None or setting.default is not None}


def _sampler_settings(sampler: Any, label: str) -> dict[str, Any]:
    for key, kind in SAMPLER_KINDS.items():
        if isinstance(sampler, kind):
            return {key: _settings(sampler, kind, label)}
    kinds = " or ".join(kind.__name__ for kind in SAMPLER_KINDS.values())
    raise InvalidArgument(f"{label}: expected a replayring.{kinds}, got {sampler!r}")


def to_core(table: Table) -> dict[str, Any]:
    """Returns the table in the form of its message in replay.proto. The extension module checks each value's type."""
    settings = _settings(table, Table, "table")
    label = "table " + repr(as_text("a table's name", table.name))
    settings["device"] = str(table.device)  # It may be a torch.device.
    settings["fields"] = [
        {"name": name} | _settings(leaf, Field, f"{label}, field {name!r}") for name, leaf in flatten(table.fields)
    ]
    settings["samplers"] = [
        {"name": as_text("a sampler's name", name)} | _sampler_settings(sampler, f"{label}, sampler {name!r}")
        for name, sampler in table.samplers.items()
    ]
    for key in TABLE_PARTS.keys() & settings.keys():
        settings[key] = _settings(settings[key], TABLE_PARTS[key], f"{label}, {key}")
    return settings


def from_core(settings: dict[str, Any]) -> Table:
    """The inverse of `to_core`. It uses `settings` up."""
    leaves = {leaf.pop("name"): Field(**leaf) for leaf in settings["fields"]}
    samplers = {}
    for sampler in settings["samplers"]:
        name = sampler.pop("name")
        key, own = sampler.popitem()
        samplers[name] = SAMPLER_KINDS[key](**own)
    parts = {key: kind(**settings[key]) for key, kind in TABLE_PARTS.items() if key in settings}
    return Table(**settings | parts | {"fields": leaves, "samplers": samplers})

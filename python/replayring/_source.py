"""The contents of a batch, which its views share.

They come from the extension module, or from a pickle or a pytree.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from replayring import _core, _ids
from replayring._gpu import to_host
from replayring._storage import Storage, Stored

# These have an entry for each slice. "least_probability" is [B, 2], and each of its rows holds the smallest probability
# in the batch and in the table.
PER_SLICE = ("env", "start", "probability", "ids", "least_probability")
PER_ROW = ("is_first", "is_last", "is_terminal", "is_interrupted", "mask", "steps")
_ATTRIBUTES = {
    _core.Batch: {name: name for name in (*PER_SLICE, *PER_ROW)},
    _core.Transitions: {name: name for name in (*PER_SLICE, "discount")},
}


class Parts(NamedTuple):
    """All that a batch holds."""

    fields: Storage
    attributes: Storage
    next: Storage | None
    layout: bool | str  # For slices, whether they are time-major. For transitions, the name of the reward field.
    leaves: tuple[Any, ...] | None = None  # If JAX has built the batch, what it built it from.


class Source:
    """Has the attributes of `Parts`, and makes each when it is first used."""

    __slots__ = ("_attributes", "_next", "core", "fields", "layout")

    def __init__(self, core: Any, layout: bool | str) -> None:
        self.core = core
        self.layout = layout
        self.fields = Storage.of_core(core.fields())
        self._attributes: Storage | None = None
        self._next: Storage | None = None

    @property
    def attributes(self) -> Storage:
        if self._attributes is None:
            make = partial(_make_attribute, self.core)
            self._attributes = Storage(_ATTRIBUTES[type(self.core)], make, self.fields.small_bytes)
        return self._attributes

    @property
    def next(self) -> Storage | None:
        if self._next is None and type(self.core) is _core.Transitions:
            self._next = Storage.of_core(self.core.next())
        return self._next


def _make_attribute(core: Any, name: str) -> Stored:
    if name == "ids":
        return _ids.from_bytes(core.ids()), False
    if name != "least_probability":
        return getattr(core, name)(), False
    chances = to_host(core.probability())
    return np.tile([chances.min(initial=1), core.least_probability()], (len(chances), 1)), False

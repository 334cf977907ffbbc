"""The contents of a batch, which its views share. They come from the extension module, or from a pickle or a pytree."""

from typing import Any, NamedTuple

import numpy as np

from replayring import _core, _ids
from replayring._storage import Storage

_OF_BOTH = ("env", "start", "probability")
_OF_SLICES = (*_OF_BOTH, "is_first", "is_last", "is_terminal", "is_interrupted", "mask", "steps")
_ATTRIBUTES = {
    _core.Batch: {name: name for name in _OF_SLICES},
    _core.Transitions: {name: name for name in (*_OF_BOTH, "discount")},
}


class Parts(NamedTuple):
    """All that a batch holds."""

    fields: Storage
    attributes: Storage
    next: Storage | None
    ids: Any
    least_probability: Any  # [B], all the same: the smallest probability of any start that could have been drawn.
    layout: Any  # For slices, whether they are time-major. For transitions, the name of the reward field.


class Source:
    """Has the same attributes as `Parts`, and makes each when it is first used."""

    __slots__ = ("_attributes", "_ids", "_next", "core", "fields", "layout")

    def __init__(self, core: Any, layout: bool | str) -> None:
        self.core = core
        self.layout = layout
        self.fields = Storage.of_core(core.fields())
        self._attributes: Storage | None = None
        self._next: Storage | None = None
        self._ids: Any = None

    @property
    def attributes(self) -> Storage:
        if self._attributes is None:
            core = self.core
            self._attributes = Storage(
                _ATTRIBUTES[type(core)], lambda name: (getattr(core, name)(), False), self.fields.small_bytes
            )
        return self._attributes

    @property
    def next(self) -> Storage | None:
        if self._next is None and type(self.core) is _core.Transitions:
            self._next = Storage.of_core(self.core.next())
        return self._next

    @property
    def ids(self) -> Any:
        if self._ids is None:
            self._ids = _ids.from_bytes(self.core.ids())
        return self._ids

    @property
    def least_probability(self) -> Any:
        return np.full(len(self.ids), self.core.least_probability())

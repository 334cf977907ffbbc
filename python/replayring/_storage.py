"""Where the arrays of a batch or of weights lie. All of an object's views, such as `torch()`, share one storage."""

from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

import numpy as np

from replayring import _core
from replayring._gpu import to_host
from replayring._tree import nest

Stored: TypeAlias = tuple[Any, bool]  # An array, and whether it holds the bits of bfloat16s as uint16.

# A batch's arrays lie in one block of memory, which lives as long as any of them does. So one that is this many times
# smaller than the largest gets memory of its own. A program can then keep rewards, say, without keeping the images.
_SMALL = 8


class Storage:
    """Arrays by their flat names. Each is made on first use. A pickle holds copies on the host."""

    __slots__ = ("_groups", "_made", "_make", "keys", "small_bytes")

    def __init__(self, keys: Mapping[str, Any], make: Callable[[Any], Stored], small_bytes: int = 0) -> None:
        self.keys = keys  # From each name to what `make` takes.
        self.small_bytes = small_bytes
        self._make = make
        self._made: dict[str, Stored] = {}
        self._groups: dict[str, Any] | None = None

    @classmethod
    def of_core(cls, arrays: _core.Arrays) -> Self:
        positions, largest = arrays.index()
        return cls(positions, arrays.at, largest // _SMALL)

    @classmethod
    def of(cls, stored: Mapping[str, Stored]) -> Self:
        return cls(stored, lambda each: each)

    def get(self, name: str) -> Stored:
        """Raises `KeyError` unless the name is that of a leaf."""
        stored = self._made.get(name)
        if stored is None:
            array, bfloat16 = stored = self._make(self.keys[name])
            if self.small_bytes and type(array) is np.ndarray and array.nbytes <= self.small_bytes:
                stored = array.copy(), bfloat16
            stored = self._made.setdefault(name, stored)
        return stored

    def never_copy(self, name: str) -> None:
        """For an array in the caller's own memory."""
        self._made[name] = self._make(self.keys[name])

    def groups(self) -> dict[str, Any]:
        """The names, nested as their parts say."""
        if self._groups is None:
            self._groups = nest((name, name) for name in self.keys)
        return self._groups

    def __reduce__(self) -> tuple[Any, ...]:
        stored = {name: self.get(name) for name in self.keys}
        return Storage.of, ({name: (to_host(array), bfloat16) for name, (array, bfloat16) in stored.items()},)

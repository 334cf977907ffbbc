"""Published weights, and the nesting that they were published with.

The server keeps arrays by flat names, such as "layers/0/w". Where those don't tell the nesting, as with lists or with
keys that contain "/", a description in JSON travels with them. In it, a number, a string or null stands for itself,
and anything else is a list that begins with its kind.
"""

import functools
import json
from collections import namedtuple
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from replayring import _core
from replayring._arguments import as_prefix
from replayring._array_tree import ArrayTree
from replayring._errors import InvalidArgument
from replayring._frameworks import View, plain_view
from replayring._storage import Storage

_MOST_AXES = 8


class Weights(ArrayTree):
    """One whole version of a published set of arrays, by name. They are the caller's own copy."""

    __slots__ = ("_structure", "version")

    def __init__(self, version: int, storage: Storage, structure: bytes, view: View = plain_view) -> None:
        super().__init__(storage, view)
        self.version = version
        self._structure = structure

    def tree(self) -> Any:
        """The dictionaries, lists and tuples that were published, with their own keys, around this object's arrays."""
        return self._rebuild(json.loads(self._structure)) if self._structure else dict(self)

    def __repr__(self) -> str:
        return f"Weights(version={self.version}, {self._describe()})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.version, self._storage, self._structure, self._view)

    def _viewed(self, view: View) -> Self:
        return type(self)(self.version, self._storage, self._structure, view)

    def _rebuild(self, node: Any) -> Any:
        if not isinstance(node, list):
            return node
        kind, *parts = node
        if kind == "array":
            return self[parts[0]]
        items = [self._rebuild(part) for part in parts]
        if kind == "dict":
            return dict(zip(items[::2], items[1::2], strict=True))
        if kind == "namedtuple":
            return _named_tuple(*items[:2])(*items[2:])
        return tuple(items) if kind == "tuple" else items


@functools.lru_cache(maxsize=256)  # So that each version has the same type, and JAX doesn't compile again.
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(name, fields, rename=True)


def flatten_weights(tree: Any) -> dict[str, Any]:
    """The arrays to publish, by their flat names."""
    tree = tree.tree() if isinstance(tree, Weights) else tree
    if not isinstance(tree, Mapping | list | tuple) or _is_numbers(tree):
        raise InvalidArgument(f"expected a mapping, list or tuple of arrays, got {type(tree).__name__}")
    flattener = _Flattener()
    structure = flattener.describe(tree, "")
    if flattener.arrays and not flattener.names_tell_all:
        flattener.add(_core.STRUCTURE_NAME, np.frombuffer(json.dumps(structure).encode(), np.uint8))
    return flattener.arrays


class _Flattener:
    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self.names_tell_all = True

    def add(self, name: str, array: Any) -> None:
        if name in self.arrays:
            raise InvalidArgument(f"two arrays would both be named {name!r}")
        self.arrays[name] = array

    def describe(self, value: Any, name: str) -> Any:
        """Adds the arrays within `value`, which is at `name`."""
        if isinstance(value, Mapping):
            prefix = name and as_prefix(name)
            node = ["dict"]
            for key, item in value.items():
                self.names_tell_all &= isinstance(key, str) and "/" not in key
                node += [_describe_plain(key), self.describe(item, prefix + _key_name(key))]
            self.names_tell_all &= len(value) > 0
            return node
        if value is not None and not isinstance(value, list | tuple):
            self.add(name, value)
            return ["array", name]
        self.names_tell_all = False
        if value is None:
            return None
        if _is_numbers(value):  # The mapping has it as one array, as it would be for a writer.
            self.add(name, value)
            return _describe_plain(value)
        prefix = name and as_prefix(name)
        keys = getattr(value, "_fields", range(len(value)))
        return _sequence(value, [self.describe(item, f"{prefix}{key}") for key, item in zip(keys, value, strict=True)])


def _is_numbers(value: Any, axes: int = _MOST_AXES) -> bool:
    """Whether it is a list or tuple of Python's own numbers, or of further such lists."""
    if type(value) not in (list, tuple) or not value or axes == 0:
        return False
    if all(type(item) in (bool, int, float) for item in value):
        return True
    return all(_is_numbers(item, axes - 1) and np.shape(item) == np.shape(value[0]) for item in value)


def _sequence(value: Any, items: list[Any]) -> list[Any]:
    if hasattr(value, "_fields"):
        return ["namedtuple", type(value).__name__, ["tuple", *value._fields], *items]
    return ["list" if isinstance(value, list) else "tuple", *items]


def _describe_plain(value: Any) -> Any:
    """For a key, or for a list of numbers."""
    return _sequence(value, [_describe_plain(item) for item in value]) if isinstance(value, list | tuple) else value


def _key_name(key: Any) -> str:
    if isinstance(key, tuple) and key:
        return "/".join(map(_key_name, key))
    if not isinstance(key, str | int) or key == "":
        raise InvalidArgument(f"a key must be a name, an integer or a tuple of these, got {key!r}")
    return str.__str__(key) if isinstance(key, str) else str(int(key))

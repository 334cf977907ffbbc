"""Gymnasium spaces as table fields, and their values as arrays for those fields."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from replayring._errors import InvalidArgument
from replayring._table import Field
from replayring.integrations._numbers import copy_numbers, to_numpy

Rows: TypeAlias = dict[str, NDArray[Any]]  # Leaf names, such as "obs/pixels", to arrays of shape [E, ...].


@dataclass(frozen=True)
class _Leaf:
    name: str
    keys: tuple[str | int, ...]  # They lead from a value of the whole space to this part of it.
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def find(self, value: Any) -> Any:
        try:
            for key in self.keys:
                value = value[key]
        except (LookupError, TypeError):
            raise InvalidArgument(f'"{self.name}" is in the space, but missing from the value') from None
        return value

    def copy(self, value: Any, count: int | None) -> NDArray[Any]:
        array = copy_numbers(self.name, self.find(value) if self.keys else value, self.dtype)
        shape = self.shape if count is None else (count, *self.shape)
        if array.shape != shape:
            raise InvalidArgument(f'"{self.name}": expected shape {shape}, from its space, got {array.shape}')
        return array[None] if count is None else array


class Layout:
    """The leaves of one environment's space, under the field name `root`."""

    def __init__(self, root: str, space: Space[Any]) -> None:
        self._leaves = list(_find_leaves(space, root, ()))

    def fields(self) -> Iterator[tuple[str, Field]]:
        for leaf in self._leaves:
            try:
                yield leaf.name, Field(leaf.dtype, leaf.shape)
            except InvalidArgument as error:
                raise InvalidArgument(f'cannot store the space at "{leaf.name}": {error}') from None

    def parts(self, value: Any) -> list[Any]:
        """Each leaf of `value`, not copied."""
        return [leaf.find(value) for leaf in self._leaves]

    def copy(self, value: Any, count: int | None) -> Rows:
        """Copies a batch of `count` values, or with None a single value, which becomes a batch of one.

        Refuses a value that has the wrong shape, or that doesn't fit the space's dtype.
        """
        return {leaf.name: leaf.copy(value, count) for leaf in self._leaves}


def _find_leaves(space: Space[Any], name: str, keys: tuple[str | int, ...]) -> Iterator[_Leaf]:
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiBinary | spaces.MultiDiscrete):
        yield _Leaf(name, keys, np.dtype(space.dtype), tuple(space.shape or ()))
    elif isinstance(space, spaces.Dict | spaces.Tuple) and len(space) > 0:
        if isinstance(space.spaces, Mapping):
            for key, part in space.spaces.items():
                if not isinstance(key, str) or not key or "/" in key:
                    raise InvalidArgument(f'the Dict space at "{name}" has the key {key!r}; use names without "/"')
                yield from _find_leaves(part, f"{name}/{key}", (*keys, key))
        else:
            for index, part in enumerate(space.spaces):
                yield from _find_leaves(part, f"{name}/{index}", (*keys, index))
    else:
        raise InvalidArgument(
            f'cannot store the space {space} at "{name}"; wrap the environment so that it uses Box, Discrete, '
            "MultiBinary or MultiDiscrete, or a non-empty Dict or Tuple of these"
        )


def copy_per_env(name: str, value: Any, count: int, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    """A reward or a flag for each environment, as an array of shape [count]. Its values must fit `dtype`, if given."""
    array = to_numpy(name, value) if dtype is None else copy_numbers(name, value, dtype)
    if array.size != count:
        raise InvalidArgument(f'"{name}": expected one value for each of {count} environments, got shape {array.shape}')
    return array.reshape(count)

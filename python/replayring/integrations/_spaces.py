"""Gymnasium spaces as table fields, and their values as arrays for those fields."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from replayring._errors import InvalidArgument
from replayring._gpu import GpuArray
from replayring._table import Field

Rows: TypeAlias = dict[str, NDArray[Any]]  # Leaf names, such as "obs/pixels", to arrays of shape [E, ...].


@dataclass(frozen=True)
class _Leaf:
    name: str
    keys: tuple[str | int, ...]  # They lead from a value of the whole space to this part of it.
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def copy(self, value: Any, count: int | None) -> NDArray[Any]:
        try:
            for key in self.keys:
                value = value[key]
        except (LookupError, TypeError):
            raise InvalidArgument(f'"{self.name}" is in the space, but missing from the value') from None
        array = np.array(value) if type(value) is np.ndarray else _to_numpy(value)
        shape = self.shape if count is None else (count, *self.shape)
        if array.shape != shape:
            raise InvalidArgument(f'"{self.name}": expected shape {shape}, from its space, got {array.shape}')
        # MultiBinary, for one, contains True and 1.0, which a writer would refuse for an integer field.
        if array.dtype.kind != self.dtype.kind and self.dtype.kind != "f":
            with np.errstate(invalid="ignore"):
                original, array = array, array.astype(self.dtype)
            if not np.array_equal(array, original):
                raise InvalidArgument(f'"{self.name}": expected {self.dtype} values, from its space, got {original}')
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

    def copy(self, value: Any, count: int | None) -> Rows:
        """Copies a batch of `count` values, or with None a single value, which becomes a batch of one."""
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


def _to_numpy(value: Any) -> NDArray[Any]:
    torch = sys.modules.get("torch")  # Only a program that has imported it can have tensors.
    if torch is not None and isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.array(value)


def copy_per_env(name: str, value: Any, count: int) -> NDArray[Any]:
    """A reward or a flag for each environment, as an array of shape [count]."""
    array = _to_numpy(value)
    if array.size != count:
        raise InvalidArgument(f'"{name}": expected one value for each of {count} environments, got shape {array.shape}')
    return array.reshape(count)


def to_host(array: Any) -> NDArray[Any]:
    """One of a batch's arrays, copied only if it is on a GPU."""
    host: NDArray[Any] = array.numpy() if isinstance(array, GpuArray) else array
    return host

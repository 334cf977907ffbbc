"""Stand-ins for the arrays of Stable-Baselines3's buffers, such as `rewards`, which read from the table on demand."""

from collections.abc import Callable
from typing import Any

import numpy as np

from replayring._errors import FailedPrecondition
from replayring.integrations._sb3_contents import Contents
from replayring.integrations._sb3_link import Link
from replayring.integrations._sb3_rings import Rings
from replayring.integrations._sb3_steps import Array

Read = Callable[[Rings, Array, Array], Array]  # From ages and rings to one value for each.


class Column(np.lib.mixins.NDArrayOperatorsMixin):
    """A read-only array of shape [buffer_size, n_envs, ...]. Indexing it fetches only the chosen transitions."""

    def __init__(self, link: Link, read: Read, shape: tuple[int, ...], dtype: Any) -> None:
        self._link, self._read, self._shape = link, read, shape
        self.dtype = np.dtype(dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return Contents(self._link).fill().buffer_size, self._link.settings.n_envs, *self._shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        unusual = any(part is None or part is Ellipsis or np.ndim(part) > 1 for part in keys[:2])
        basic = all(isinstance(part, int | np.integer | slice) for part in keys)
        if unusual or not (basic or all(isinstance(part, slice) for part in keys[2:])):
            return self[:][key]
        values = self._link.reading(lambda _: self._fetch(keys[:2]))
        return values[(slice(None),) * (values.ndim - len(self._shape)) + keys[2:]]

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("this buffer's steps are on the server, so its arrays are read-only; use add or load")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, Column) for out in options.get("out", ())):
            Column.__setitem__(self, None, None)
        return getattr(ufunc, method)(*(each[:] if isinstance(each, Column) else each for each in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)

    def _fetch(self, keys: tuple[Any, ...]) -> Array:
        rings, fill = Contents(self._link).positioned()
        grid = np.broadcast_arrays(*np.ogrid[: fill.buffer_size, : len(rings.envs)])
        positions, envs = (np.asarray(axis[keys]) for axis in grid)
        filled = positions < fill.size  # The rest is zeros, as in a buffer that is not full.
        ages, envs = fill.ages(positions[filled]), envs[filled]
        if (ages >= rings.index.counts[envs]).any():
            raise FailedPrecondition(
                "the environments hold different numbers of transitions, so some of these positions are empty; "
                "use sample()"
            )
        values = np.zeros((*positions.shape, *self._shape), self.dtype)
        values[filled] = self._read(rings, ages, envs).reshape(-1, *self._shape)
        values.flags.writeable = False  # A write to this copy would be lost without a sign.
        return values


class Dones(Column):
    """With `optimize_memory_usage`, `learn` sets the newest `dones` to stop the episodes that it is about to reset."""

    def __setitem__(self, key: Any, value: Any) -> None:
        link = self._link
        fill = Contents(link).fill()
        newest = isinstance(key, int) and key == (fill.pos - 1) % fill.buffer_size
        if not (link.settings.save_memory and newest and value is True):
            super().__setitem__(key, value)
        with link.lock:
            if link.appender is not None:
                link.lease().end_episodes()


def field(name: str, *, of_next_row: bool = False) -> Read:
    return lambda rings, ages, envs: rings.rows(rings.index.starts(ages, envs) + of_next_row, envs, [name])[name]


def ending_bit(bit: int) -> Read:
    return lambda rings, ages, envs: rings.index.endings(ages, envs) & bit != 0

"""The names of sampled slices: NumPy records, so that they can be indexed, joined and pickled."""

from typing import Any

import numpy as np

from replayring._errors import InvalidArgument

# C++'s SliceId.
_DTYPE = np.dtype([("table", "u8"), ("env", "i8"), ("start", "i8"), ("rows", "i8"), ("length", "i8")])


def from_bytes(data: bytearray) -> Any:
    return np.frombuffer(data, _DTYPE)


def to_bytes(ids: Any) -> bytes:
    array = np.asarray(ids) if isinstance(ids, np.ndarray | np.void | list | tuple) else None
    if array is None or array.ndim > 1 or (array.dtype != _DTYPE and array.size > 0):
        found = type(ids).__name__ if array is None else f"{array.dtype}{list(array.shape)}"
        raise InvalidArgument(f"ids must be a batch's `ids`, or some of them, got {found}")
    return array.tobytes()

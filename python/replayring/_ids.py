"""The names of sampled slices: NumPy records, so that they can be indexed, joined and pickled."""

from typing import Any

import numpy as np

from replayring._errors import InvalidArgument

# C++'s SliceId.
_DTYPE = np.dtype([("table", "u8"), ("env", "i8"), ("start", "i8"), ("rows", "i8"), ("length", "i8")])
_WORDS = _DTYPE.itemsize // 4


def from_bytes(data: bytearray) -> Any:
    return np.frombuffer(data, _DTYPE)


def as_words(ids: Any) -> Any:
    """uint32 [B, 10], a form that JAX keeps whole."""
    return ids.view(np.uint32).reshape(-1, _WORDS) if ids.dtype == _DTYPE else ids


def as_records(ids: Any) -> Any:
    """The inverse of `as_words`."""
    if isinstance(ids, np.ndarray) and ids.dtype == _DTYPE:
        return ids
    if getattr(ids, "dtype", None) != np.uint32 or ids.shape[-1:] != (_WORDS,):
        raise InvalidArgument("this batch has lost its ids, because a function was mapped over all of its leaves")
    try:
        return np.array(ids, order="C").view(_DTYPE)[..., 0]
    except TypeError:
        raise InvalidArgument("ids cannot be read while JAX traces a function; take them outside of it") from None


def to_bytes(ids: Any) -> bytes:
    array = np.asarray(ids) if isinstance(ids, np.ndarray | np.void | list | tuple) else None
    if array is None or array.ndim > 1 or (array.dtype != _DTYPE and array.size > 0):
        found = type(ids).__name__ if array is None else f"{array.dtype}{list(array.shape)}"
        raise InvalidArgument(f"ids must be a batch's `ids`, or some of them, got {found}")
    return array.tobytes()

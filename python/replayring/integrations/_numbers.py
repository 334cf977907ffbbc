"""Copies whatever an environment or a policy returns into a NumPy array, without changing a value."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayring._errors import InvalidArgument


def copy_numbers(name: str, value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A copy of `value` that a writer accepts for a field of `dtype`. A value that doesn't fit is refused.

    Floats are not rounded to `dtype`, because the table may have a wider field.
    """
    array = to_numpy(name, value)
    if array.dtype == dtype:
        return array
    if dtype.kind != "f" and array.dtype.kind == "f" and isinstance(value, list | tuple):
        array = np.array(value, object)  # NumPy makes floats of [2**63 + 1, 1], and rounds them.
    try:
        return _as_floats(array, dtype) if dtype.kind == "f" else _as_integers(array, dtype)
    except (ArithmeticError, TypeError, ValueError):
        raise InvalidArgument(f'"{name}": expected {dtype} values, got {_abridged(array)}') from None


def to_numpy(name: str, value: Any) -> NDArray[Any]:
    """A copy of a number, a list, or an array of any framework."""
    if type(value) is np.ndarray:
        return value.copy()
    torch = sys.modules.get("torch")  # Only a program that has imported it can have tensors.
    try:
        if torch is not None and isinstance(value, torch.Tensor):
            value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        return np.array(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgument(f'"{name}": cannot make an array of this {type(value).__name__}: {error}') from None


def _as_floats(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(over="raise", under="ignore", invalid="ignore"):
        if array.dtype.kind not in "biuf" or array.itemsize > 8:
            array = _to_float64(array)
        if array.dtype.kind != "f" or array.itemsize > dtype.itemsize:
            array.astype(dtype)  # Raises if a finite value would become infinite.
    return array


def _as_integers(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    # MultiBinary, for one, contains True and 1.0, which a writer would refuse for an integer field.
    if array.dtype.kind not in "biufO":
        array = _to_float64(array)
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype)
        if not (converted == array).all():
            raise ValueError
    return converted


def _to_float64(array: NDArray[Any]) -> NDArray[Any]:
    """Converts types such as bfloat16 and Fraction. NumPy alone would also parse text, and make NaN of None."""
    if array.dtype.kind != "O":
        return array.astype(np.float64, casting="same_kind")
    if not all(hasattr(item, "__float__") for item in array.flat):
        raise TypeError
    floats = array.astype(np.float64)
    if (np.isinf(floats) & (floats != array)).any():
        raise OverflowError
    return floats


def _abridged(array: NDArray[Any]) -> str:
    return np.array2string(array, threshold=20, separator=", ")

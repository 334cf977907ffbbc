"""Finds what a writer would refuse or change in an episode, before any episode is written."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayring._errors import InvalidArgument
from replayring._table import Field
from replayring.integrations._spaces import Rows

_BFLOAT16_OVERFLOW = 2.0**128 - 2.0**119  # The least number that rounds to infinity.


def check_fit(label: str, rows: Rows, fields: dict[str, Field], allow_rounding: bool) -> None:
    if extra := sorted(rows.keys() - fields.keys()):
        raise InvalidArgument(f"{label}: the table has no field for {extra}; add them, or use drop={extra}")
    if lacking := sorted(fields.keys() - rows.keys()):
        raise InvalidArgument(f"{label}: the episode has no values for the fields {lacking}")
    for name, array in rows.items():
        if problem := _find_problem(array, fields[name], allow_rounding):
            raise InvalidArgument(f'{label}: "{name}" {problem}')


def _find_problem(array: NDArray[Any], field: Field, allow_rounding: bool) -> str | None:
    dtype = field.dtype
    if array.shape[1:] != field.shape:
        return f"has the shape {array.shape[1:]}, but its field has {field.shape}"
    if array.dtype.name == dtype:
        return None
    if "float" not in dtype and (dtype == "bool" or array.dtype.kind not in "iu"):
        return f"is {array.dtype}, which is not converted to {dtype}; give the field another type"
    with np.errstate(over="ignore", invalid="ignore"):
        if (beyond := array[_out_of_range(array, dtype)]).size:
            return f"has the value {beyond[0]}, which does not fit {dtype}; give the field a wider type"
        if allow_rounding or "float" not in dtype or _is_exact(array, dtype):
            return None
    return f"is {array.dtype}, and would be rounded to {dtype}; use allow_rounding=True"


def _out_of_range(array: NDArray[Any], dtype: str) -> Any:
    """Values that already are infinite fit every float type."""
    if "float" not in dtype:
        return (array < np.iinfo(dtype).min) | (array > np.iinfo(dtype).max)
    if dtype == "bfloat16":
        return np.isfinite(array) & (np.abs(array.astype(np.float64)) >= _BFLOAT16_OVERFLOW)
    return np.isfinite(array) & np.isinf(array.astype(dtype))


def _is_exact(array: NDArray[Any], dtype: str) -> bool:
    if dtype == "bfloat16":  # It is the upper half of a float32.
        stored = (array.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)
    else:
        stored = array.astype(dtype)
    return np.array_equal(stored.astype(array.dtype), array, equal_nan=True)

"""Views of NumPy or GPU memory in each framework. Where `bfloat16` is set, a NumPy array holds their bits as uint16."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from replayring._bfloat16 import as_bfloat16
from replayring._core import GpuMemory
from replayring._errors import FailedPrecondition
from replayring._gpu import GpuArray, to_host

View: TypeAlias = Callable[[Any, bool], Any]

_WIDE = ("int64", "uint64", "float64")


def plain_view(array: Any, bfloat16: bool) -> Any:
    if type(array) is GpuMemory:
        return GpuArray(array)
    return as_bfloat16(array) if bfloat16 else array


def torch_view(array: Any, bfloat16: bool) -> Any:
    import torch

    if type(array) is GpuMemory:
        return torch.utils.dlpack.from_dlpack(GpuArray(array))
    if type(array) is not np.ndarray:  # JAX has rebuilt the batch. Its arrays must not be written to.
        return array if isinstance(array, torch.Tensor) else torch.utils.dlpack.from_dlpack(array).clone()
    if array.dtype.kind == "V":
        array, bfloat16 = array.view(np.uint16), True
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if bfloat16 else tensor


def jax_view(array: Any, bfloat16: bool) -> Any:
    import jax

    array = plain_view(array, bfloat16)
    if array.dtype in _WIDE and jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        _check_narrowing(to_host(array))
    # A batch keeps the array for later lookups, so it must be a real one even if this lookup is being traced.
    with jax.ensure_compile_time_eval():
        if isinstance(array, GpuArray):
            return array._to_jax()
        # Naming a device would commit the array to it, and every computation that it enters would follow it there.
        return jax.device_put(array, may_alias=True)


def _check_narrowing(array: Any) -> None:
    """Unless 64-bit types are enabled, JAX would silently wrap integers around, and make large floats infinite."""
    narrow = np.dtype(array.dtype.kind + "4")
    if array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            fits = np.array_equal(np.isinf(array.astype(narrow)), np.isinf(array))
    else:
        fits = array.size == 0 or np.iinfo(narrow).min <= array.min() <= array.max() <= np.iinfo(narrow).max
    if not fits:
        raise FailedPrecondition(f"the values do not fit JAX's {narrow}; enable jax_enable_x64")


def unchanged_view(array: Any, bfloat16: bool) -> Any:
    """For arrays that already belong to a framework."""
    return array

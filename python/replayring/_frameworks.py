"""Views of NumPy or GPU memory in each framework. Where `bfloat16` is set, a NumPy array holds their bits as uint16."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from replayring._bfloat16 import as_bfloat16
from replayring._core import GpuMemory
from replayring._errors import FailedPrecondition
from replayring._gpu import GpuArray

View: TypeAlias = Callable[[Any, bool], Any]


def plain_view(array: Any, bfloat16: bool) -> Any:
    if type(array) is GpuMemory:
        return GpuArray(array)
    return as_bfloat16(array) if bfloat16 else array


def torch_view(array: Any, bfloat16: bool) -> Any:
    import torch

    if type(array) is GpuMemory:
        return torch.utils.dlpack.from_dlpack(GpuArray(array))
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if bfloat16 else tensor


def jax_view(array: Any, bfloat16: bool) -> Any:
    import jax

    array = plain_view(array, bfloat16)
    if array.dtype in ("int64", "uint64") and jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        _check_narrowing(array.numpy() if isinstance(array, GpuArray) else array)
    if isinstance(array, GpuArray):
        return jax.dlpack.from_dlpack(array)
    return jax.device_put(array, jax.devices("cpu")[0], may_alias=True)


def _check_narrowing(array: Any) -> None:
    """Unless 64-bit types are enabled, JAX would wrap the values around without a word."""
    narrow = np.dtype(array.dtype.kind + "4")
    limits = np.iinfo(narrow)
    if array.size > 0 and (array.min() < limits.min or array.max() > limits.max):
        raise FailedPrecondition(f"the values do not fit JAX's {narrow}; enable jax_enable_x64")

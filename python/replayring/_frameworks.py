"""Views of a NumPy array in each framework. Where `bfloat16` is set, the array holds their bits as uint16."""

from collections.abc import Callable
from typing import Any, TypeAlias

from replayring._errors import FailedPrecondition

View: TypeAlias = Callable[[Any, bool], Any]


def numpy_view(array: Any, bfloat16: bool) -> Any:
    if not bfloat16:
        return array
    try:
        import ml_dtypes
    except ImportError as error:
        raise FailedPrecondition(
            "NumPy needs the ml_dtypes package for bfloat16; install it or use .torch()"
        ) from error
    return array.view(ml_dtypes.bfloat16)


def torch_view(array: Any, bfloat16: bool) -> Any:
    import torch

    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if bfloat16 else tensor


def jax_view(array: Any, bfloat16: bool) -> Any:
    import jax
    import numpy as np

    array = numpy_view(array, bfloat16)
    narrow = jax.dtypes.canonicalize_dtype(array.dtype)
    if narrow != array.dtype and array.dtype.kind in "iu" and array.size > 0:
        # Unless 64-bit types are enabled, JAX would wrap the values around without a word.
        limits = np.iinfo(narrow)
        if array.min() < limits.min or array.max() > limits.max:
            raise FailedPrecondition(f"the values do not fit JAX's {narrow}; enable jax_enable_x64")
    return jax.device_put(array, jax.devices("cpu")[0], may_alias=True)

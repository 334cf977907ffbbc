"""The inputs that the extension module cannot take as they are. It calls these functions."""

import sys
from typing import Any

import numpy as np


def prepare(value: Any, writable: bool) -> tuple[Any, bool] | str:
    """A NumPy array or a DLPack capsule, and whether it holds the bits of bfloat16s. A string says why there is none.

    What is `writable` must share the memory of `value`.
    """
    torch = sys.modules.get("torch")  # Only a program that has imported it can have tensors.
    if torch is not None and isinstance(value, torch.Tensor):
        if writable and value.requires_grad:
            return "a tensor that requires grad cannot be written to"
        if value.layout != torch.strided or value.is_meta:
            return f"expected a dense tensor with data, got one of layout {value.layout} on {value.device}"
        bfloat16 = value.dtype == torch.bfloat16
        try:
            return (value.resolve_neg().view(torch.uint16) if bfloat16 else value).numpy(force=not writable), bfloat16
        except (TypeError, RuntimeError):
            return describe_unusable(value, writable)
    if not isinstance(value, np.ndarray):
        if hasattr(value, "__dlpack__"):
            jax = sys.modules.get("jax")
            if writable and jax is not None and isinstance(value, jax.Array):
                return "a JAX array cannot be written to"
            return _export(value, writable)
        if writable:
            return f"expected a writable array, got {type(value).__name__}"
        try:
            value = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            return f"cannot make an array of this {type(value).__name__}: {error}"
    if value.dtype.name == "bfloat16":
        return value.view(np.uint16), True
    if not value.dtype.isnative and not writable:
        return value.astype(value.dtype.newbyteorder("=")), False
    return value, False


def _export(value: Any, writable: bool) -> tuple[Any, bool] | str:
    try:
        try:
            return value.__dlpack__(max_version=(1, 0)), False
        except TypeError:  # DLPack's own advice for a producer older than 1.0.
            return value.__dlpack__(), False
    except (BufferError, TypeError, RuntimeError):
        return describe_unusable(value, writable)


def describe_unusable(value: Any, writable: bool) -> str:
    """Why an array could not be used."""
    found = f"{type(value).__name__} of dtype {getattr(value, 'dtype', 'unknown')}"
    if writable and isinstance(value, np.ndarray) and not value.flags.writeable:
        return "the array is read-only"
    if str(getattr(value, "device", "cpu")) != "cpu":
        found += f" on {value.device}"
    return f"expected a CPU array of bools, of integers up to 64 bits or of floats, got {found}"

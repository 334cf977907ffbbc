"""The inputs that the extension module cannot take as they are. It calls these functions."""

import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from replayring import _core
from replayring._gpu import CUDA, DEFAULT_STREAM

_can_use_gpu = functools.cache(_core.can_use_gpu)


class Prepared(NamedTuple):
    memory: Any  # A NumPy array or a DLPack capsule.
    bfloat16: bool = False  # It holds their bits as uint16.
    stream: int = DEFAULT_STREAM  # On which GPU memory is in use.
    freed_in_order: bool = False  # Its owner doesn't reuse it before that stream is done with it.


def prepare(value: Any, writable: bool) -> Prepared | str:
    """The memory of an input, or why it cannot be had.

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
            # Otherwise torch copies it to the host itself, from an AMD GPU, say, or with an older driver.
            if value.is_cuda and torch.version.hip is None and _can_use_gpu(value.device.index):
                capsule = torch.utils.dlpack.to_dlpack((value if writable else value.resolve_neg()).detach())
                return Prepared(capsule, False, torch.cuda.current_stream(value.device).cuda_stream, True)
            bits = value.resolve_neg().view(torch.uint16) if bfloat16 else value
            return Prepared(bits.numpy(force=not writable), bfloat16)
        except (TypeError, RuntimeError, BufferError):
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
            value = _from_list(value)
        except (ValueError, TypeError, RuntimeError) as error:
            return f"cannot make an array of this {type(value).__name__}: {error}"
    if value.dtype.name == "bfloat16":
        return Prepared(value.view(np.uint16), True)
    if not value.dtype.isnative and not writable:
        return Prepared(value.astype(value.dtype.newbyteorder("=")))
    return Prepared(value)


def _from_list(value: Any) -> Any:
    """NumPy turns signed and unsigned 64-bit integers into floats if a list has both, as [2**63, 1] does."""
    array = np.asarray(value)
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if array.dtype != np.float64 or array.size < 2 or np.asarray(first).dtype.kind not in "iu":
        return array
    items = np.asarray(value, object)
    if not all(isinstance(item, int | np.integer) for item in items.flat):
        return array
    integers = [int(item) for item in items.flat]
    try:
        return np.array(integers, np.int64 if min(integers) < 0 else np.uint64).reshape(array.shape)
    except OverflowError:  # No integer type holds them all.
        return array


def _export(value: Any, writable: bool) -> Prepared | str:
    try:
        stream = DEFAULT_STREAM
        options = {}
        if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == CUDA:
            # DLPack has no way to ask for the producer's stream, which must wait for us before it writes again.
            options["stream"] = stream = getattr(value, "__cuda_array_interface__", {}).get("stream") or stream
        try:
            return Prepared(value.__dlpack__(max_version=(1, 0), **options), stream=stream)
        except TypeError:  # DLPack's own advice for a producer older than 1.0.
            return Prepared(value.__dlpack__(**options), stream=stream)
    except (BufferError, TypeError, RuntimeError):
        return describe_unusable(value, writable)


def describe_unusable(value: Any, writable: bool) -> str:
    """Why an array could not be used."""
    found = f"{type(value).__name__} of dtype {getattr(value, 'dtype', 'unknown')}"
    if writable and isinstance(value, np.ndarray) and not value.flags.writeable:
        return "the array is read-only"
    if str(getattr(value, "device", "cpu")) != "cpu":
        found += f" on {value.device}"
    return f"expected a CPU or CUDA array of bools, of integers up to 64 bits or of floats, got {found}"

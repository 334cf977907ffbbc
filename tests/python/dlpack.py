"""A consumer and a producer of DLPack's GPU arrays, which share no code with replayring's."""

import ctypes
import math
import weakref
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p, py_object

import numpy as np

from libcuda import gpu

CUDA = 2
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 6: "bool"}
_NAME, _USED_NAME = b"dltensor", b"used_dltensor"  # A capsule keeps only a pointer to its name.

_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_rename_capsule = ctypes.PYFUNCTYPE(c_int32, py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))


class _ManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("context", c_void_p),
        ("deleter", _Deleter),
    )


class Taken:
    """A contiguous array, handed to a stream. The producer gets it back when this object dies."""

    def __init__(self, array, stream=None):
        kind, index = array.__dlpack_device__()
        self.stream = stream or gpu(index).consumer
        capsule = array.__dlpack__(stream=self.stream.number, max_version=(1, 0))
        managed = _open_capsule(capsule, _NAME)
        _rename_capsule(capsule, _USED_NAME)
        tensor = _ManagedTensor.from_address(managed)
        weakref.finalize(self, tensor.deleter, managed)
        assert (kind, tensor.device_type, tensor.device_id, tensor.lanes) == (CUDA, CUDA, index, 1)
        self.address = (tensor.data or 0) + tensor.byte_offset
        self.dtype = "bool" if _KINDS[tensor.code] == "bool" else f"{_KINDS[tensor.code]}{tensor.bits}"
        self.shape = tuple(tensor.shape[: tensor.ndim])
        self.size = math.prod(self.shape) * tensor.bits // 8
        for axis, length in enumerate(self.shape):
            assert self.size == 0 or length == 1 or tensor.strides[axis] == math.prod(self.shape[axis + 1 :])

    def numpy(self):
        return self.stream.download(self.address, self.size).view(self.dtype).reshape(self.shape)

    def copy(self, stream=None):
        """Queues a copy, as a learner queues its work: on the stream that took the array, or on one that follows it."""
        if stream is not None:
            self.stream.precede(stream.number)
        stream = stream or self.stream
        copy = DeviceArray(np.zeros(self.shape, self.dtype), stream)
        stream.copy(copy.address, self.address, self.size)
        return copy


_exported = {}
_forget = _Deleter(lambda managed: _exported.pop(managed) and None)


class OnlyDLPack:
    """`values` in GPU memory with the same strides, in use on `stream`.

    When it dies its memory is overwritten at once, as by an allocator that gives it to another stream.
    """

    def __init__(self, values, stream=None):
        self.stream = stream or gpu().producer
        self.dtype, self.shape, self._strides = values.dtype, values.shape, values.strides
        reach = [stride * (length - 1) for length, stride in zip(self.shape, self._strides, strict=True)]
        self._offset = -sum(min(part, 0) for part in reach)
        self._size = sum(map(abs, reach)) + values.itemsize
        self._begin = self.stream.gpu.allocate(self._size)
        self.address = self._begin + self._offset
        spare = self.stream.gpu.spare
        memory = np.zeros(self._size, np.uint8)
        self._view(memory)[...] = values
        spare.upload(self._begin, memory)
        weakref.finalize(self, spare.upload, self._begin, np.full(self._size, 0x5A, np.uint8)).atexit = False

    def _view(self, memory):
        return np.ndarray(self.shape, self.dtype, memory, self._offset, self._strides)

    def numpy(self):
        return self._view(self.stream.download(self._begin, self._size))

    def _staged(self, memory):
        address = self.stream.gpu.allocate(self._size)
        self.stream.gpu.spare.upload(address, memory)
        return address

    def overwrite(self):
        """Queues the writing of zeros, as a simulator queues its next step."""
        self.stream.copy(self._begin, self._staged(np.zeros(self._size, np.uint8)), self._size)

    def late(self):
        """Turns the contents into zeros, until the stream gets to put them back."""
        spare = self.stream.gpu.spare
        contents = self._staged(spare.download(self._begin, self._size))
        spare.upload(self._begin, np.zeros(self._size, np.uint8))
        self.stream.delay()
        self.stream.copy(self._begin, contents, self._size)
        return self

    def __dlpack_device__(self):
        return CUDA, self.stream.gpu.index

    def __dlpack__(self, *, stream=None):
        if (stream or 1) != self.stream.number:
            self.stream.precede(stream or 1)
        code = next(code for code, kind in _KINDS.items() if self.dtype.name.startswith(kind))
        sizes = c_int64 * len(self.shape)
        tensor = _ManagedTensor(self.address, *self.__dlpack_device__(), len(self.shape), code, 8 * self.dtype.itemsize)
        tensor.lanes, tensor.deleter = 1, _forget
        tensor.shape = sizes(*self.shape)
        tensor.strides = sizes(*(stride // self.dtype.itemsize for stride in self._strides))
        _exported[ctypes.addressof(tensor)] = tensor, self
        return _new_capsule(ctypes.addressof(tensor), _NAME, None)


class DeviceArray(OnlyDLPack):
    """It also names its stream, as CuPy's arrays do."""

    @property
    def __cuda_array_interface__(self):
        layout = {"shape": self.shape, "strides": self._strides, "typestr": self.dtype.str}
        return layout | {"version": 3, "data": (self.address, False), "stream": self.stream.number}

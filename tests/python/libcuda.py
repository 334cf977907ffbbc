"""Just enough of NVIDIA's driver, real or simulated, to stand in for a framework."""

import contextlib
import ctypes
import functools
import threading
from ctypes import byref, c_int, c_size_t, c_uint, c_uint32, c_void_p

import numpy as np

from devices import GPU_INDEX


@functools.cache
def _library():
    library = ctypes.CDLL("libcuda.so.1")
    assert library.cuInit(0) == 0, "the NVIDIA driver does not start"
    return library


def _call(name, *arguments):
    """`name` is the symbol that cuda.h chooses. Those without a "_v2" that have one take 32-bit addresses."""
    result = getattr(_library(), name)(*arguments)
    assert result == 0, f"{name} failed with CUDA error {result}"


def _get(kind, name, *arguments, call=_call):
    value = kind()
    call(name, byref(value), *arguments)
    return value.value


def count_gpus():
    return _get(c_int, "cuDeviceGetCount")


@contextlib.contextmanager
def capturing():
    """On the simulated GPU, another thread captures a CUDA graph during the block. Fails if that capture is spoiled."""
    simulate = _library().SimulateCapture
    simulate.restype = ctypes.c_bool
    relaxed = c_int(2)  # The tests' own calls are not what is being judged.
    _call("cuThreadExchangeStreamCaptureMode", byref(relaxed))
    simulate(True)
    try:
        yield
    finally:
        intact = simulate(False)
        _call("cuThreadExchangeStreamCaptureMode", byref(relaxed))
    assert intact, "the capture was spoiled"


class Gpu:
    def __init__(self, index):
        self.index = index
        self._context = c_void_p(_get(c_void_p, "cuDevicePrimaryCtxRetain", _get(c_int, "cuDeviceGet", index)))
        self.default = Stream(self, 1)
        self.consumer, self.producer, self.spare = (self.new_stream() for _ in range(3))

    def new_stream(self):
        non_blocking = 1
        return Stream(self, self.get("cuStreamCreate", non_blocking))

    @contextlib.contextmanager
    def current(self):
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def call(self, name, *arguments):
        with self.current():
            _call(name, *arguments)

    def get(self, name, *arguments):
        return _get(c_void_p, name, *arguments, call=self.call)

    def allocate(self, size):
        """For good: freeing would wait for every stream, also one that is held."""
        return self.get("cuMemAlloc_v2", c_size_t(max(size, 1)))


_open = functools.cache(Gpu)


def gpu(index=GPU_INDEX):
    """It and its four streams last as long as the process."""
    return _open(index)


class Stream:
    def __init__(self, gpu, number):
        self.gpu = gpu
        self.number = number
        self._handle = c_void_p(number)
        portable_and_mapped = 3
        self._gate = c_uint32.from_address(gpu.get("cuMemHostAlloc", c_size_t(4), portable_and_mapped))
        self._gate.value = self._holds = 0

    def synchronize(self):
        self.gpu.call("cuStreamSynchronize", self._handle)

    def destroy(self):
        """As CuPy does when a stream object dies. What is queued still runs."""
        self.gpu.call("cuStreamDestroy_v2", self._handle)

    def _record(self):
        without_timing = 2
        event = c_void_p(self.gpu.get("cuEventCreate", without_timing))
        self.gpu.call("cuEventRecord", event, self._handle)
        return event

    def mark(self):
        """A function that says whether what is queued by now is done."""
        event = self._record()

        def done():
            with self.gpu.current():
                return _library().cuEventQuery(event) == 0

        return done

    def precede(self, other):
        """Makes the stream of that number wait for what is queued here."""
        event = self._record()
        self.gpu.call("cuStreamWaitEvent", c_void_p(other), event, 0)
        self.gpu.call("cuEventDestroy_v2", event)

    def _copy(self, direction, to, source, size):
        if size > 0:
            self.gpu.call(f"cuMemcpy{direction}Async_v2", c_void_p(to), c_void_p(source), c_size_t(size), self._handle)

    def copy(self, to, source, size):
        """Within the GPU. Unlike `upload` and `download`, it doesn't wait."""
        self._copy("DtoD", to, source, size)

    def upload(self, to, values):
        self._copy("HtoD", to, values.ctypes.data, values.nbytes)
        self.synchronize()

    def download(self, source, size):
        values = np.empty(size, np.uint8)
        self._copy("DtoH", values.ctypes.data, source, size)
        self.synchronize()
        return values

    def _hold(self, seconds):
        """Returns the timer that lets the stream go on."""
        self._holds += 1
        self.gpu.call("cuStreamWaitValue32_v2", self._handle, byref(self._gate), c_uint32(self._holds), c_uint(0))
        timer = threading.Timer(seconds, self._let_go, [self._holds])
        timer.daemon = True
        timer.start()
        return timer

    def _let_go(self, hold):
        self._gate.value = max(self._gate.value, hold)

    def delay(self):
        """What is queued next runs late, as it always does on the simulated GPU. The host may wait for it."""
        self._hold(0.02)

    @contextlib.contextmanager
    def held(self):
        """What is queued in the block runs only after it. Fails, rather than hangs, if the host waits for that."""
        timer = self._hold(10)
        try:
            yield self
            assert self._gate.value < self._holds, "the host waited for a stream that was held"
        finally:
            timer.cancel()
            self._let_go(self._holds)

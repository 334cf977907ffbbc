"""CuPy's arrays, and its streams, which are destroyed with their Python objects."""

import numpy as np
import pytest

from devices import GPU_INDEX
from gpu_tables import STEPS, expected, fill, read

pytestmark = pytest.mark.real_gpu


@pytest.fixture
def cupy():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Device(GPU_INDEX):
        yield cupy


@pytest.fixture
def keep_busy(cupy):
    """A function that occupies the current stream for a tenth of a second or so."""
    source = 'extern "C" __global__ void spin() { for (long long t = clock64(); clock64() - t < 200000000;) {} }'
    kernel = cupy.RawKernel(source, "spin")
    return lambda: kernel((1,), (1,), ())


@pytest.fixture(params=["local", "shm"])
def learner(request, server, serve, connect):
    client = connect(server if request.param == "local" else serve(), request.param)
    fill(client)
    return client


def test_a_busy_stream_may_be_destroyed_before_its_batch(cupy, keep_busy, learner):
    for start in range(3):  # The first round allocates and compiles, which may wait for the stream.
        with cupy.cuda.Stream(non_blocking=True):
            array = cupy.from_dlpack(read(learner, start)["x"])
            keep_busy()
            late = array.copy()
        del array
        for _ in range(20):  # These would take the memory if it were free.
            cupy.from_dlpack(read(learner, STEPS - 4)["x"])
        cupy.cuda.runtime.deviceSynchronize()
        np.testing.assert_array_equal(late.get(), expected(start))


def test_the_stream_of_an_input_and_of_an_out_array_may_be_destroyed_after_the_call(cupy, keep_busy, learner):
    with learner.writer("t", envs=1) as writer, cupy.cuda.Stream(non_blocking=True):
        steps = cupy.asarray(expected(0))
        keep_busy()
        writer.extend({"x": steps + STEPS})
    with cupy.cuda.Stream(non_blocking=True):
        keep_busy()
        batch = learner.read("t", envs=[0], starts=[STEPS], length=4, out={"x": cupy.zeros_like(steps)})
    np.testing.assert_array_equal(cupy.from_dlpack(batch["x"]).get(), expected(STEPS))

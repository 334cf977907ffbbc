"""JAX arrays on a GPU, in and out."""

import numpy as np
import pytest

import replayring as rr
from devices import GPU_INDEX
from dlpack import Taken
from gpu_tables import STEPS, expected, fill, on_host, read
from tables import DTYPES, new_writer, rows, write

pytestmark = pytest.mark.real_gpu


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX for CUDA")
    with jax.default_device(jax.devices()[GPU_INDEX]):
        yield jax


@pytest.fixture
def slowly(jax):
    """A function that returns its array, which it reads only after some tens of milliseconds of other work."""

    @jax.jit
    def slowly(x, ones):
        work = jax.lax.fori_loop(0, 50, lambda _, m: m @ m / len(m), ones, unroll=True)
        return x + (work[0, 0] < 0).astype(x.dtype)

    ones = jax.numpy.ones((4096, 4096), "float32")
    return lambda x: slowly(x, ones)


@pytest.fixture(params=["local", "shm"])
def learner(request, server, serve, connect):
    return connect(server if request.param == "local" else serve(), request.param)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if not dtype.endswith("64")])
def test_arrays_of_every_dtype_come_back_without_a_copy(jax, server, connect, dtype):
    client = connect(server, "local")
    values = np.array([[1, 0, 100]]).astype(dtype)
    with new_writer(client, {"odd": rr.Field("uint8"), "x": rr.Field(dtype, 3)}) as writer:
        writer.append({"odd": [1], "x": jax.device_put(values, jax.devices()[GPU_INDEX])})
    batch = rows(client, 1)
    back = batch.jax()["x"]
    assert (back.devices(), back.dtype) == ({jax.devices()[GPU_INDEX]}, values.dtype)
    assert np.asarray(back)[0].tolist() == values.tolist()
    assert back.unsafe_buffer_pointer() == Taken(batch["x"]).address


def test_integers_are_narrowed_only_if_they_fit(jax, learner):
    write(new_writer(learner), [2**40, 1])
    batch = rows(learner, 2).jax()
    assert (batch.steps.tolist(), batch.mask.tolist()) == ([[0, 1]], [[True, True]])
    with pytest.raises(rr.FailedPrecondition, match="jax_enable_x64"):
        batch["x"]


def test_a_dropped_batch_is_not_reused_before_jax_has_read_it(learner, slowly):
    fill(learner)
    results = []
    for start in range(10):
        results.append(slowly(read(learner, start).jax()["x"]))
        for _ in range(20):  # These would take the memory if it were free.
            read(learner, STEPS - 4)["x"].numpy()
    np.testing.assert_array_equal([np.asarray(result) for result in results], [expected(start) for start in range(10)])


def test_an_array_is_stored_once_it_is_computed_and_may_be_dropped(jax, client, slowly):
    with new_writer(client, {"x": rr.Field("int32", expected(0).shape[2:])}) as writer:
        for start in range(0, 20, 4):
            writer.extend({"x": slowly(jax.numpy.asarray(expected(start)))})
    np.testing.assert_array_equal(on_host(rows(client, 20)["x"]), expected(0, 20))

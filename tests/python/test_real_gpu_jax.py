"""JAX arrays on a GPU, in and out."""

import numpy as np
import pytest

import replayring as rr
from devices import GPU_INDEX
from dlpack import Taken
from gpu_tables import STEPS, expected, fill, on_host, read
from tables import DTYPES, new_writer, rows, write
from waiting import in_background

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


@pytest.mark.parametrize("way", ["batch.jax()", "from_dlpack"])
def test_a_dropped_batch_is_not_reused_before_jax_has_read_it(jax, learner, slowly, way):
    def take(start):
        batch = read(learner, start)
        return batch.jax()["x"] if way == "batch.jax()" else jax.dlpack.from_dlpack(batch["x"])

    fill(learner)
    results = []
    for start in range(10):
        results.append(slowly(take(start)))
        for _ in range(20):  # These would take the memory if it were free.
            take(STEPS - 4).block_until_ready()
    np.testing.assert_array_equal([np.asarray(result) for result in results], [expected(start) for start in range(10)])


def test_the_memory_of_dropped_batches_is_reused(learner):
    def address():
        x = read(learner, 0).jax()["x"]
        (x + 1).block_until_ready()
        return x.unsafe_buffer_pointer()

    fill(learner)
    assert len({address() for _ in range(600)}) < 300  # A pool keeps 256 blocks, which earlier tests may have left.


def test_one_thread_draws_while_xla_captures_graphs_on_another(jax, learner):
    @jax.jit
    def act(m):
        return jax.lax.fori_loop(0, 8, lambda _, m: jax.numpy.tanh(m @ m), m, unroll=True)

    fill(learner)
    # XLA captures its matrix products again whenever their addresses are new, as they are while the results are kept.
    actor = in_background(lambda: jax.block_until_ready([act(jax.numpy.ones((256, 256))) for _ in range(300)]))
    while not actor.done():
        np.testing.assert_array_equal(read(learner, 7).jax()["x"], expected(7))
    actor.result()


def test_an_array_is_stored_once_it_is_computed_and_may_be_dropped(jax, client, slowly):
    with new_writer(client, {"x": rr.Field("int32", expected(0).shape[2:])}) as writer:
        for start in range(0, 20, 4):
            writer.extend({"x": slowly(jax.numpy.asarray(expected(start)))})
    np.testing.assert_array_equal(on_host(rows(client, 20)["x"]), expected(0, 20))

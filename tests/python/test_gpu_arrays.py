"""What a GPU table's batches are made of."""

import pickle

import numpy as np
import pytest

import replayring as rr
from devices import DEVICE, GPU_INDEX
from dlpack import CUDA, Taken
from gpu_tables import WIDTH, expected, fill, read
from libcuda import gpu
from tables import DTYPES, new_writer, rows

pytestmark = pytest.mark.gpu

METADATA = ["is_first", "is_last", "is_terminal", "is_interrupted", "mask", "steps", "env", "start", "probability"]


@pytest.fixture(params=["local", "shm"])
def transport(request):
    return request.param


@pytest.fixture
def array(client):
    fill(client)
    return read(client, 7)["x"]


def test_an_array_describes_itself(client, array):
    assert isinstance(array, rr.GpuArray)
    assert (array.shape, len(array), array.dtype, array.device) == ((1, 4, WIDTH), 1, "int32", DEVICE)
    assert array.__dlpack_device__() == (CUDA, GPU_INDEX)
    assert repr(array) == f"GpuArray(int32[1, 4, {WIDTH}], device='{DEVICE}')"
    assert repr(read(client, 0)) == f"Batch({{'x': int32[1, 4, {WIDTH}]}})"


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_exported_aligned_and_copied_bit_for_bit(client, dtype):
    noise = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, (1, 24), np.uint8).view(dtype)
    with new_writer(client, {"odd": rr.Field("uint8"), "x": rr.Field(dtype, noise.size)}) as writer:
        writer.append({"odd": [1], "x": noise})
    array = rows(client, 1)["x"]
    taken = Taken(array)
    assert (array.dtype, taken.dtype, taken.address % 256) == (dtype, dtype, 0)
    for copy in (taken.numpy(), array.numpy()):
        assert (copy.dtype, copy.shape, copy.tobytes()) == (dtype, (1, *noise.shape), noise.tobytes())


def test_every_consumer_shares_the_same_memory(array):
    first, second = Taken(array), Taken(array, gpu().default)
    assert first.address == second.address
    gpu().consumer.upload(first.address, expected(100))
    np.testing.assert_array_equal(second.numpy(), expected(100))


@pytest.mark.parametrize("stream", [None, -1])
def test_a_consumer_may_name_no_stream(array, stream):
    class Unnamed:
        __dlpack_device__ = array.__dlpack_device__

        def __dlpack__(self, **_):
            return array.__dlpack__(stream=stream)

    taken = Taken(Unnamed(), gpu().default if stream is None else gpu().consumer)
    np.testing.assert_array_equal(taken.numpy(), expected(7))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs NumPy 2.1")
def test_a_consumer_may_ask_for_a_copy_on_the_cpu(array):
    np.testing.assert_array_equal(np.from_dlpack(array, device="cpu"), expected(7), strict=True)


def test_what_dlpack_cannot_give_is_refused(array):
    for options in ({"copy": True}, {"dl_device": (1, 0), "copy": False}, {"dl_device": (CUDA, GPU_INDEX + 1)}):
        with pytest.raises(BufferError, match=DEVICE):
            array.__dlpack__(**options)
    for stream in (-2, "default"):
        with pytest.raises(rr.InvalidArgument, match="stream"):
            array.__dlpack__(stream=stream)


def test_nothing_copies_an_array_to_the_host_unasked(array):
    for convert in (np.asarray, pickle.dumps):
        with pytest.raises(TypeError, match=r"numpy\(\)"):
            convert(array)


def test_a_capsule_that_nobody_takes_gives_its_memory_back(client):
    fill(client)
    array = read(client, 0)["x"]
    array.__dlpack__()
    address = Taken(array).address
    del array
    gpu().default.synchronize()
    gpu().consumer.synchronize()
    assert any(Taken(read(client, 0)["x"]).address == address for _ in range(300))  # More than a pool keeps.


def test_metadata_is_on_the_gpu_and_over_grpc_all_is_numpy(server, connect, client):
    with new_writer(client, {"reward": rr.Field("float32")}, num_envs=2, samplers={"per": rr.Prioritized()}) as writer:
        x = np.arange(40).reshape(2, 20)
        writer.extend({"reward": x}, is_last=x % 7 == 6, is_terminal=x % 14 == 6, priority=x)

    def arrays(client):
        batch = client.sample("t", batch_size=50, length=3, boundary="pad", seed=0)
        t = client.sample_transitions("t", batch_size=50, n_step=2, seed=0)
        weights = client.sample("t", batch_size=50, sampler="per", seed=0).weights()
        assert isinstance(batch.ids, np.ndarray)
        metadata = [getattr(batch, name) for name in METADATA]
        return [batch["reward"], *metadata, weights, t["reward"], t.next["reward"], t.discount, t.env, t.start]

    for on_gpu, on_host in zip(arrays(client), arrays(connect(server, "grpc")), strict=True):
        assert (type(on_gpu), on_gpu.device) == (rr.GpuArray, DEVICE)
        assert (type(on_host), on_host.flags.writeable) == (np.ndarray, True)
        np.testing.assert_array_equal(Taken(on_gpu).numpy(), on_host, strict=True)


def test_a_cpu_table_beside_it_gives_numpy(client):
    fill(client, device="cpu")
    np.testing.assert_array_equal(read(client, 7)["x"], expected(7), strict=True)

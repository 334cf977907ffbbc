"""Processes that lack a driver, a GPU or its memory, or that see other GPUs than the server."""

import os

import numpy as np
import pytest

import replayring as rr
from devices import DEVICE, GPU_INDEX
from gpu_tables import expected, fill, on_host, read
from libcuda import count_gpus
from tables import new_writer, rows, table, write

pytestmark = pytest.mark.gpu

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
MEGABYTE = {"x": rr.Field("uint8", 1 << 20)}


@pytest.fixture(params=["no driver", "no GPU"])
def lacking(request, tmp_path):
    """The environment of a process, and what it says for itself."""
    if request.param == "no GPU":
        return NO_GPU, "no CUDA-capable device"
    (tmp_path / "libcuda.so.1").touch()  # Hides the one that is installed.
    return {"LD_LIBRARY_PATH": f"{tmp_path}:{os.getenv('LD_LIBRARY_PATH', tmp_path)}"}, "no NVIDIA driver"


def check_serves(client, device):
    assert client.tables() == []
    fill(client, device=device)
    np.testing.assert_array_equal(on_host(read(client, 7)["x"]), expected(7))


def test_a_server_that_cannot_use_a_gpu_says_why_and_serves_cpu_tables(serve, connect, lacking):
    env, reason = lacking
    client = connect(serve(env=env), "shm")
    with pytest.raises(rr.FailedPrecondition, match=f'table "t" on {DEVICE}.*{reason}'):
        client.create_table(table())
    check_serves(client, "cpu")


def test_a_gpu_that_is_not_there_is_refused(client):
    with pytest.raises(rr.FailedPrecondition, match=f"no cuda:{count_gpus()}; the process sees {count_gpus()} GPU"):
        client.create_table(table(device=f"cuda:{count_gpus()}"))
    check_serves(client, DEVICE)


def test_a_table_larger_than_the_gpu_is_refused_with_both_sizes(client):
    with pytest.raises(rr.ResourceExhausted, match=f'table "t".*needs 1 TiB of GPU memory, but {DEVICE} has .* free'):
        client.create_table(table(MEGABYTE, capacity=1 << 20))
    check_serves(client, DEVICE)


def test_a_batch_larger_than_the_gpu_is_refused_and_draws_nothing(client):
    with new_writer(client, MEGABYTE, capacity=1) as writer:
        writer.append({"x": np.ones((1, 1 << 20), np.uint8)})
    with pytest.raises(rr.ResourceExhausted):
        client.sample("t", batch_size=1 << 20)
    assert client.info("t").sampled == 0
    assert on_host(rows(client, 1)["x"]).all()


def test_gpu_memory_does_not_count_against_the_memory_limit(connect):
    with rr.Server([table(MEGABYTE, capacity=256)], memory_limit=64 << 20) as server:
        assert connect(server, "local").tables() == ["t"]


@pytest.fixture
def queue(server, connect):
    """A local client of a table with six steps in a queue."""
    client = connect(server, "local")
    write(new_writer(client, samplers={"fifo": rr.Queue(length=1, period=1)}), range(6))
    return client


LEARNER = """
import sys
import replayring as rr
from gpu_tables import on_host

client = rr.connect(sys.argv[1], transport=sys.argv[2], timeout=60)
for _ in range(2):
    try:
        x = client.sample("t", batch_size=2, sampler="fifo")["x"]
        print(x.device if isinstance(x, rr.GpuArray) else "host", on_host(x).ravel().tolist())
    except rr.FailedPrecondition as error:
        print(error)
print(client.transport)
"""


def test_a_learner_may_number_the_gpus_differently(server, queue, python):
    if count_gpus() < 2:
        pytest.skip("needs two GPUs")
    names = os.getenv("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count_gpus())))).split(",")
    seen = [names[GPU_INDEX]] if GPU_INDEX > 0 else [names[1], names[0]]
    lines = python(LEARNER, server.address, "shm", env={"CUDA_VISIBLE_DEVICES": ",".join(seen)}).finish()
    assert lines == [f"cuda:{len(seen) - 1} [0, 1]", f"cuda:{len(seen) - 1} [2, 3]", "shm"]


def test_auto_warns_once_and_uses_grpc_if_the_learner_lacks_the_gpu(server, queue, python, lacking):
    env, reason = lacking
    learner = python(LEARNER, server.address, "auto", env=env)
    assert learner.finish() == ["host [0, 1]", "host [2, 3]", "grpc"]
    assert (learner.stderr.count("over gRPC"), learner.stderr.count(reason)) == (1, 1)


def test_shm_fails_if_the_learner_lacks_the_gpu_and_the_queue_loses_nothing(server, queue, python):
    *errors, transport = python(LEARNER, server.address, "shm", env=NO_GPU).finish()
    assert ['table "t" is on a GPU that this process cannot use' in error for error in errors] == [True, True]
    assert transport == "shm"
    assert queue.sample("t", batch_size=6, sampler="fifo")["x"].numpy().ravel().tolist() == list(range(6))


def test_an_actor_needs_no_gpu(server, connect, python):
    client = connect(server, "local")
    client.create_table(table())
    script = """
        import sys
        import replayring as rr

        with rr.connect(sys.argv[1], timeout=60).writer("t", envs=1) as writer:
            writer.extend({"x": [[1, 2]]})
    """
    actor = python(script, server.address, env=NO_GPU)
    assert (actor.finish(), actor.stderr) == ([], "")
    assert rows(client, 2)["x"].numpy().tolist() == [[1, 2]]


@pytest.mark.parametrize("transport", ["local", "shm"])
def test_a_forked_child_is_refused_its_parents_arrays_and_leaves_them_alone(python, transport):
    script = """
        import os, signal, sys
        import replayring as rr
        from gpu_tables import expected, fill, read

        server = rr.Server()
        client = server.client() if sys.argv[1] == "local" else rr.connect(server.address, transport="shm")
        fill(client)
        batch = read(client, 7)
        capsule = batch["x"].__dlpack__()
        if os.fork() == 0:
            signal.alarm(30)
            for call in (batch["x"].numpy, batch["x"].__dlpack__, lambda: batch.steps, lambda: read(client, 0)):
                try:
                    call()
                except rr.FailedPrecondition as error:
                    print("fork" in str(error))
            del batch, capsule
            sys.exit()
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        print(all((b["x"].numpy() == expected(start)).all() for b, start in [(read(client, 9), 9), (batch, 7)]))
    """
    assert python(script, transport).finish() == ["True"] * 4 + ["0", "True"]


@pytest.mark.skipif(os.environ["REPLAYRING_TEST_DEVICE"] != "simulated", reason="would starve the other tests of a GPU")
def test_a_full_gpu_does_not_stop_a_checkpoint(python, tmp_path):
    script = """
        import sys, numpy as np, libcuda, replayring as rr, tables
        with rr.Server(checkpoint_dir=sys.argv[1]) as server:
            with tables.new_writer(server.client(), {"x": rr.Field("uint8", 1000)}, capacity=5000) as writer:
                writer.append({"x": np.full((1, 1000), 7, np.uint8)})
            for shift in range(40, 10, -1):
                try:
                    while True:
                        libcuda.gpu(0).allocate(1 << shift)
                except AssertionError:
                    pass
    """
    python(script, tmp_path).finish()
    with rr.Server(checkpoint_dir=tmp_path) as server:
        assert (on_host(rows(server.client(), 1)["x"]) == 7).all()

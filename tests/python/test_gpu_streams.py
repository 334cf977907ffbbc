"""Streams that lag behind the host, and batches that outlive their server."""

import weakref

import numpy as np
import pytest

import replayring as rr
from dlpack import DeviceArray, Taken
from gpu_tables import WIDTH, expected, fill, free_dead_batches, read
from libcuda import gpu
from tables import new_writer
from waiting import wait_until

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def tidy():
    free_dead_batches()


@pytest.fixture(params=["local", "shm", "shm, from another process"])
def learner(request, server, serve, connect):
    client = connect(serve() if "process" in request.param else server, request.param.partition(",")[0])
    fill(client)
    return client


def draw_others(client):
    """These batches would take any memory that is free."""
    for _ in range(12):
        Taken(read(client, 400)["x"], gpu().spare).numpy()


def test_a_batch_is_not_reused_while_a_held_stream_has_yet_to_read_it(learner):
    copies = []
    with gpu().consumer.held():
        for start in range(20):
            batch = read(learner, start)
            copies.append((Taken(batch["x"]).copy(), Taken(batch.steps).copy()))
            del batch
            Taken(read(learner, 400)["x"], gpu().spare).numpy()  # This would take the memory if it were free.
    for start, (x, steps) in enumerate(copies):
        np.testing.assert_array_equal(x.numpy(), expected(start))
        assert steps.numpy().tolist() == [list(range(start, start + 4))]


def test_a_batch_waits_for_the_slower_of_two_streams(learner):
    with gpu().consumer.held():
        array = read(learner, 7)["x"]
        late = Taken(array).copy()
        Taken(array, gpu().producer).numpy()
        del array
        draw_others(learner)
    np.testing.assert_array_equal(late.numpy(), expected(7))


def test_a_batch_waits_for_a_stream_that_dlpack_was_never_told_of(learner):
    """JAX computes on such a stream, and so does torch when a tensor moves on to a second one."""
    with gpu().consumer.held():
        late = Taken(read(learner, 7)["x"], gpu().producer).copy(gpu().consumer)
        draw_others(learner)
    np.testing.assert_array_equal(late.numpy(), expected(7))


def test_a_busy_stream_may_be_destroyed_before_its_batch(learner):
    brief = gpu().new_stream()
    with gpu().consumer.held():
        gpu().consumer.precede(brief.number)
        taken = Taken(read(learner, 7)["x"], brief)
        late = taken.copy()
        brief.precede(gpu().consumer.number)
        brief.destroy()
        del taken
        draw_others(learner)
    late.stream = gpu().consumer
    np.testing.assert_array_equal(late.numpy(), expected(7))


def test_the_stream_of_an_out_array_may_be_destroyed_before_the_batch(learner):
    brief = gpu().new_stream()
    batch = learner.read("t", envs=[0], starts=[7], length=4, out={"x": DeviceArray(expected(0), brief).late()})
    brief.destroy()
    np.testing.assert_array_equal(Taken(batch["x"]).numpy(), expected(7))
    np.testing.assert_array_equal(batch["x"].numpy(), expected(7))
    del batch
    draw_others(learner)


def test_an_out_array_is_kept_while_any_stream_has_yet_to_read_it(learner):
    out = DeviceArray(expected(0))
    alive = weakref.ref(out)
    with gpu().consumer.held():
        batch = learner.read("t", envs=[0], starts=[7], length=4, out={"x": out})
        late = Taken(batch["x"], gpu().producer).copy(gpu().consumer)
        del batch, out
        for _ in range(12):
            Taken(learner.read("t", envs=[0], starts=[0], out={"x": DeviceArray(expected(0, 1))})["x"], gpu().spare)
    np.testing.assert_array_equal(late.numpy(), expected(7))
    writer = learner.writer("t", envs=1)
    wait_until(lambda: writer.flush() or alive() is None)


def test_the_stream_of_an_input_may_be_destroyed_as_soon_as_the_call_returns(learner):
    brief = gpu().new_stream()
    with learner.writer("t", envs=1) as writer:
        writer.extend({"x": DeviceArray(expected(500), brief).late()})
        brief.destroy()
    np.testing.assert_array_equal(read(learner, 500)["x"].numpy(), expected(500))


def test_a_held_consumer_holds_up_no_writer_and_keeps_the_overwritten_steps(learner):
    writer = learner.writer("t", envs=1)
    with gpu().consumer.held():
        late = Taken(read(learner, 7)["x"]).copy()
        writer.extend({"x": expected(500, 500)})
        writer.flush()
        np.testing.assert_array_equal(read(learner, 507)["x"].numpy(), expected(507))
    np.testing.assert_array_equal(late.numpy(), expected(7))


def test_memory_comes_back_once_the_stream_is_done(learner):
    def address():
        return Taken(read(learner, 0)["x"]).address

    with gpu().consumer.held():
        busy = {address() for _ in range(8)}
    assert len(busy) == 8
    gpu().consumer.synchronize()
    assert busy & {address() for _ in range(300)}


def test_a_learner_may_keep_more_batches_than_it_has_slots(learner):
    kept = [read(learner, start, 1) for start in range(270)]
    assert [Taken(batch["x"]).numpy().max() for batch in kept] == list(range(270))


@pytest.mark.parametrize("dtype", ["int32", "int16"])
def test_a_local_append_and_sample_queue_behind_a_held_producer_without_the_host(server, connect, dtype):
    client = connect(server, "local")
    writer = new_writer(client, {"x": rr.Field("int32", WIDTH)})
    values = expected(7).astype(dtype)
    source, step = DeviceArray(values), DeviceArray(0 * values)
    with gpu().producer.held():
        gpu().producer.copy(step.address, source.address, values.nbytes)
        writer.extend({"x": step})
        writer.flush()
        copy = Taken(read(client, 0)["x"]).copy()
    np.testing.assert_array_equal(copy.numpy(), expected(7))


def test_batches_survive_the_killing_of_their_server(serve, connect):
    server = serve()
    client = connect(server, "shm")
    fill(client)
    untouched, taken = read(client, 1), Taken(read(client, 2)["x"])
    with gpu().consumer.held():
        late = Taken(read(client, 3)["x"]).copy()
        server.kill()
    with pytest.raises((rr.Timeout, rr.Unavailable)):
        client.sample("t", batch_size=1, timeout=0.05)
    client.close()

    successor = connect(serve(), "shm")
    fill(successor)
    others = [read(successor, 400) for _ in range(5)]  # These would take the memory if it were free.
    np.testing.assert_array_equal(others[-1]["x"].numpy(), expected(400))

    np.testing.assert_array_equal(Taken(untouched["x"]).numpy(), expected(1))
    assert Taken(untouched.steps).numpy().tolist() == [[1, 2, 3, 4]]
    np.testing.assert_array_equal(taken.numpy(), expected(2))
    np.testing.assert_array_equal(late.numpy(), expected(3))

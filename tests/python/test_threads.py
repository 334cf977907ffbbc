"""Clients, writers and streams shared between threads."""

import itertools
import sys
import threading

import numpy as np
import pytest

import replayring as rr
from tables import new_writer, stored, table, write
from waiting import in_background


@pytest.mark.parametrize("width", [3, pytest.param(50_000, marks=pytest.mark.slow)])
def test_no_batch_is_torn_while_a_small_ring_is_overwritten(client, width):
    writer = new_writer(client, {"wide": rr.Field("int32", width), "x": rr.Field("int64")}, capacity=4)
    enough = threading.Event()

    def act():
        for k in itertools.count():
            writer.append({"wide": np.full((1, width), k, np.int32), "x": [k]})
            if enough.is_set():
                return

    def learn():
        newest = set()
        while len(newest) < 100:
            batch = client.sample("t", batch_size=4, length=3)
            np.testing.assert_array_equal(batch["x"], batch.start[:, None] + np.arange(3))
            assert (batch["wide"] == batch["x"][..., None]).all()
            newest.add(batch.start.max())

    actor = in_background(act)
    try:
        for learner in [in_background(learn) for _ in range(2)]:
            learner.result(120)
    finally:
        enough.set()
    actor.result()


def test_threads_share_a_writer_and_each_keeps_its_order(client):
    writer = new_writer(client, capacity=2000)

    def act(thread):
        for x in range(thread * 500, (thread + 1) * 500):
            writer.append({"x": [x]})
            if x % 100 == 99:
                writer.flush()

    for actor in [in_background(act, thread) for thread in range(4)]:
        actor.result()
    assert client.info("t").appended == 2000
    assert sorted(stored(client, 2000), key=lambda x: x // 500) == list(range(2000))


def test_threads_share_a_client_and_each_gets_its_own_answers(client):
    client.create_table(table(num_envs=12))

    everyone = threading.Barrier(12)

    def work():
        with client.writer("t", envs=1) as writer:
            (env,) = writer.envs
            for step in range(20):
                write(writer, [env * 100 + step], env=env)
                assert stored(client, 1, env=env, start=step) == [env * 100 + step]
            everyone.wait(60)
        return env

    assert sorted(worker.result() for worker in [in_background(work) for _ in range(12)]) == list(range(12))


def test_threads_share_a_stream_and_each_batch_goes_to_one(client):
    write(new_writer(client), range(100))

    def take(stream, count):
        return [batch["x"].ravel().tolist() for batch in itertools.islice(stream, count)]

    with client.stream("t", batch_size=8, seed=0) as shared, client.stream("t", batch_size=8, seed=0) as alone:
        learners = [in_background(take, shared, 25) for _ in range(4)]
        assert sorted(batch for learner in learners for batch in learner.result()) == sorted(take(alone, 100))


def test_a_gather_lets_other_threads_run(client):
    write(new_writer(client), range(100))
    ran, go = threading.Event(), threading.Event()
    in_background(lambda: (go.wait(), ran.set()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now only a call that lets go of the GIL gives another thread a turn.
    try:
        go.set()
        assert any(client.sample("t", batch_size=10_000, length=50) is not None and ran.is_set() for _ in range(200))
    finally:
        sys.setswitchinterval(interval)

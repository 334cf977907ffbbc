"""What batches in shared memory must survive, and that their memory comes back."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

import replayring as rr
from tables import new_writer
from waiting import blocked, wait_until

ROW = 256  # Elements of "x".
STEPS = 500


def fill(client):
    """Step k of table "t" holds k in every element."""
    with new_writer(client, {"x": rr.Field("int32", (ROW,))}, capacity=STEPS) as writer:
        writer.extend({"x": np.arange(STEPS, dtype=np.int32).repeat(ROW).reshape(1, STEPS, ROW)})


def draw(client, batch_size=8):
    return client.sample("t", batch_size=batch_size, length=4)


def is_right(batch):
    return bool((batch["x"] == batch.steps[..., None]).all())


def slots(pid="self"):
    """The address range of each slot that a process has mapped."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return [
        range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines if "replayring-batch" in line
    ]


def is_shared(array):
    return any(array.ctypes.data in slot for slot in slots())


def resources(pid):
    """Unix sockets, slots and memfds."""
    sockets = {f"socket:[{line.split()[6]}]" for line in Path(f"/proc/{pid}/net/unix").read_text().splitlines()[1:]}
    files = [os.path.realpath(fd).rpartition("/")[2] for fd in Path(f"/proc/{pid}/fd").iterdir()]
    return sum(name in sockets for name in files), len(slots(pid)), sum("memfd" in name for name in files)


@pytest.fixture
def process(serve):
    return serve()


@pytest.fixture
def learner(process, connect):
    client = connect(process, "shm")
    fill(client)
    return client


def test_a_batch_lies_in_the_memory_that_the_server_filled(learner):
    batch = draw(learner)
    assert is_shared(batch["x"])
    assert is_right(batch)


def test_a_kept_view_outlives_a_thousand_draws_and_the_server(process, learner):
    batch = draw(learner)
    expected = batch["x"][2:].copy()
    view = batch.torch()["x"][2:]
    del batch
    for _ in range(1000):
        draw(learner)
    process.kill()
    learner.close()
    assert torch.equal(view, torch.from_numpy(expected))


def test_a_loop_that_drops_its_batches_reuses_two_slots(process, learner):
    for _ in range(100):
        batch = draw(learner)
    assert is_right(batch)
    assert len(slots(process.pid)) == 2


def test_past_its_quota_a_learner_gets_copies_and_afterwards_slots_again(process, learner):
    held = [draw(learner) for _ in range(700)]
    assert [is_shared(held[i]["x"]) for i in (0, 255, 256, 699)] == [True, True, False, False]
    assert all(map(is_right, held))
    assert len(slots(process.pid)) == 257

    held.clear()
    assert is_shared(draw(learner)["x"])
    assert len(slots(process.pid)) <= 64 + 1


def test_slots_of_sizes_that_are_no_longer_asked_for_go_away_on_both_sides(process, learner):
    before = len(slots())
    for batch_size in np.unique(np.geomspace(1, 20_000, 150).astype(int)):
        draw(learner, batch_size)
    assert sum(map(len, slots(process.pid))) < 400 << 20
    assert len(slots()) - before <= len(slots(process.pid))


def test_what_a_learner_writes_into_a_batch_reaches_no_other(learner):
    for _ in range(5):
        batch = learner.sample("t", batch_size=8, length=100)
        assert is_right(batch)
        assert batch.mask.all()
        for array in (batch["x"], batch.env, batch.start, batch.probability):
            array[...] = -1


def test_killed_learners_leave_nothing_in_the_server(process, learner, python):
    script = """
        import sys, threading
        import replayring as rr
        client = rr.connect(sys.argv[1], transport="shm")
        held = [client.sample("t", batch_size=64) for _ in range(20)]
        threading.Thread(target=lambda: client.sample("t", batch_size=1, length=500, boundary="cross")).start()
        client.create_table(rr.Table("empty", {"x": rr.Field("int8")}, num_envs=1, capacity=1))
        threading.Thread(target=lambda: client.sample("empty", batch_size=1)).start()
        stream = client.stream("t", batch_size=512, length=16)
        print("ready")
        for batch in stream:
            pass
    """
    learner.close()
    listening_only = (1, 0, 0)
    wait_until(lambda: resources(process.pid) == listening_only)
    children = [python(script, process.address) for _ in range(3)]
    assert [child.read_line() for child in children] == ["ready"] * 3
    assert len(slots(process.pid)) >= 60
    for child in children:
        child.kill()
    wait_until(lambda: resources(process.pid) == listening_only)


def test_after_a_fork_each_process_has_a_batch_of_its_own(process, learner, python):
    script = """
        import os, sys
        import replayring as rr
        client = rr.connect(sys.argv[1], transport="shm")
        batch = client.sample("t", batch_size=64)
        expected = batch["x"].copy()
        wait, go = os.pipe()
        if (child := os.fork()) == 0:
            batch["x"][...] = -1
            os._exit(0)
        os.waitpid(child, 0)
        print((batch["x"] == expected).all())

        if (child := os.fork()) == 0:
            os.read(wait, 1)
            os._exit(0 if (batch["x"] == expected).all() else 1)
        batch["x"][...] = -1
        del batch
        for _ in range(20):
            client.sample("t", batch_size=64)
        os.write(go, b"!")
        print(os.waitpid(child, 0)[1])
    """
    assert python(script, process.address).finish() == ["True", "0"]


def test_a_killed_learners_forked_child_keeps_nothing_shared(process, learner, python):
    script = """
        import os, sys
        import replayring as rr
        client = rr.connect(sys.argv[1], transport="shm")
        held = [client.sample("t", batch_size=64) for _ in range(5)]
        if os.fork() == 0:
            print(os.getpid())
        sys.stdin.read()  # Ends with the test.
    """
    learner.close()
    parent = python(script, process.address)
    assert slots(parent.read_line()) == []
    parent.kill()
    wait_until(lambda: resources(process.pid) == (1, 0, 0))


def test_what_other_threads_drew_comes_back_when_only_one_goes_on(process, learner):
    learner.clear("t")
    waiting = [blocked(draw, learner) for _ in range(3)]
    with learner.writer("t", envs=1) as writer:
        writer.extend({"x": np.zeros((1, 4, ROW), np.int32)})
    assert all(is_shared(future.result()["x"]) for future in waiting)
    assert len(slots(process.pid)) == 3
    del waiting
    wait_until(lambda: draw(learner) and len(slots(process.pid)) <= 2)


def test_a_learner_without_free_file_descriptors_is_told_so_and_recovers(process, learner, python):
    script = """
        import contextlib, os, resource, sys
        import replayring as rr
        client = rr.connect(sys.argv[1], transport="shm", timeout=60)
        client.sample("t", batch_size=1)
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        files = []
        with contextlib.suppress(OSError):
            while True:
                files.append(os.dup(1))
        try:
            client.sample("t", batch_size=64)
        except rr.ResourceExhausted as error:
            print(error)
        for file in files:
            os.close(file)
        print(len(client.sample("t", batch_size=64).env))
    """
    error, size = python(script, process.address).finish()
    assert "too many open files" in error
    assert size == "64"

"""A checkpoint is whole, whatever happens to its table while a slow disk takes it."""

import os
import shutil

import numpy as np
import pytest

import replayring as rr
from checkpoints import name, running
from tables import table
from waiting import PATIENCE, blocked, in_background, wait_until

CAPACITY, WIDTH = 1000, 1024
CONFIG = table({"x": rr.Field("int64", WIDTH)}, num_envs=2, capacity=CAPACITY)


def extend(writer, first, count, **options):
    steps = np.broadcast_to(np.arange(first, first + count)[:, None], (2, count, WIDTH))
    writer.extend({"x": steps}, **options)
    writer.flush(**options)


class PausedSave:
    """The server's first save, which writes to a pipe, and so stands still after a few rows until `finish`."""

    def __init__(self, folder, client):
        os.mkfifo(folder / name(1, "partial"))
        self._saving = in_background(client.checkpoint)
        self._pipe = (folder / name(1, "partial")).open("rb")
        self._start = self._pipe.read(1 << 20)

    def abandon(self):
        self._pipe.close()

    def finish(self, path):
        with self._pipe, path.open("wb") as file:
            file.write(self._start)
            shutil.copyfileobj(self._pipe, file)
        with pytest.raises(rr.FailedPrecondition, match="Invalid argument"):  # A pipe cannot be synced.
            self._saving.result()


@pytest.fixture
def saving(tmp_path, connect, transport):
    """A client, its writer, and a paused save of their full table."""
    with rr.Server([CONFIG], checkpoint_dir=tmp_path / "folder") as server:
        client = connect(server, transport)
        writer = client.writer("t", envs=2)
        extend(writer, 0, CAPACITY + 500)
        save = PausedSave(tmp_path / "folder", server.client(timeout=PATIENCE))
        yield client, writer, save
        save.abandon()  # After a failure, the server could otherwise not stop.
        client.close()


def assert_full(path):
    with rr.Server(restore=path) as server:
        client = server.client()
        assert client.info("t").steps == 2 * CAPACITY
        batch = client.read("t", envs=[0, 1], starts=[500, 500], length=CAPACITY)
        assert (batch["x"] == np.arange(500, 500 + CAPACITY)[:, None]).all()


def test_appends_wait_for_the_save_and_learners_go_on(saving, tmp_path):
    client, writer, save = saving
    overwriting = blocked(extend, writer, CAPACITY + 500, 2 * CAPACITY)
    assert client.sample("t", batch_size=3)["x"].max() < CAPACITY + 500
    save.finish(tmp_path / "saved.rr")
    overwriting.result()
    assert_full(tmp_path / "saved.rr")


def test_an_append_that_times_out_says_that_it_waits_for_the_checkpoint(saving, tmp_path):
    _, writer, save = saving

    def refusal():
        try:
            extend(writer, CAPACITY + 500, CAPACITY // 4, timeout=0.2)
        except rr.Timeout as error:
            return str(error)
        return ""

    wait_until(lambda: "a checkpoint has still to save" in refusal())
    save.finish(tmp_path / "saved.rr")


def test_a_checkpoint_has_the_buffered_steps_that_an_earlier_save_was_holding(saving, tmp_path, transport):
    client, writer, save = saving
    appending = in_background(writer.extend, {"x": np.zeros((2, CAPACITY, WIDTH), int)})
    if transport != "local":
        appending.result()  # The steps are in the writer's buffer.
    second = blocked(lambda: appending.result() or client.checkpoint())
    save.finish(tmp_path / "saved.rr")
    with rr.Server(restore=second.result()) as server:
        assert server.client().info("t").appended == 2 * (2 * CAPACITY + 500)


@pytest.mark.parametrize("change", ["clear", "delete_table"])
def test_a_table_that_is_emptied_during_a_save_is_saved_whole(saving, tmp_path, change):
    client, writer, save = saving
    writer.close()
    getattr(client, change)("t")
    save.finish(tmp_path / "saved.rr")
    assert_full(tmp_path / "saved.rr")


@pytest.mark.parametrize("length", [1, 4, 19])  # The last leaves so few starts that they are drawn by rank.
def test_a_seed_gives_the_same_batch_after_a_restore(tmp_path, length):
    def draw(client):
        batch = client.sample("t", batch_size=64, length=length, seed=7)
        return batch.env.tolist(), batch.start.tolist()

    random = np.random.default_rng(0)
    with running(tmp_path, table(num_envs=5, capacity=300)) as client:
        with client.writer("t", envs=5) as writer:
            for episode in range(500):
                rows = random.integers(2, 21)
                writer.extend(
                    {"x": np.zeros((1, rows), int)}, is_last=[np.arange(rows) == rows - 1], envs=[episode % 5]
                )
        before = draw(client)
    with running(tmp_path) as client:
        assert draw(client) == before

"""When a server saves, and what it saves while appends go on."""

import itertools
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import replayring as rr
from checkpoints import drain, files, name, running
from processes import run
from tables import new_writer, rows, stored, table, write
from waiting import in_background, wait_until


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "made" / "by the server"


@pytest.fixture
def restored(tmp_path_factory):
    """Opens a copy of one checkpoint."""

    def restored(path):
        copy = tmp_path_factory.mktemp("copy")
        shutil.copy(path, copy)
        return running(copy)

    return restored


def test_a_checkpoint_has_what_was_flushed_before_it(folder, connect, transport, restored):
    with rr.Server(checkpoint_dir=folder) as server, connect(server, transport) as client:
        writer = new_writer(client)
        write(writer, [1, 2])
        path = client.checkpoint()
        write(writer, [3])
        assert not rows(client, 3).is_last.any()
    assert path == str(folder / name(1))
    with restored(path) as client:
        assert (client.info("t").steps, stored(client, 2)) == (2, [1, 2])


def test_the_command_saves_and_prints_the_path(folder, restored):
    with rr.Server([table()], checkpoint_dir=folder) as server:
        result = run("replayring", "checkpoint", server.address)
    assert (result.returncode, result.stdout) == (0, f"saved {folder / name(1)}\n")
    with restored(folder / name(1)) as client:
        assert client.tables() == ["t"]


def steps_in_newest(folder):
    for path in sorted(folder.glob("*.rr"))[-1:]:
        with rr.Server([table()], restore=path) as server:
            return server.client().info("t").steps
    return None


def test_the_timer_saves_each_change(folder, serve, connect):
    server = serve("--checkpoint-dir", folder, "--checkpoint-interval", "0.02", "--checkpoint-keep", 1000)
    writer = new_writer(connect(server, "grpc"))
    for value in (1, 2, 3):
        write(writer, [value])
        wait_until(lambda steps=value: steps_in_newest(folder) == steps)
    server.kill()
    with running(folder) as client:
        assert stored(client, 3) == [1, 2, 3]


@pytest.mark.parametrize("interval", [None, 0, float("inf")])
def test_without_a_timer_only_the_first_stop_saves(folder, interval):
    with rr.Server([table()], checkpoint_dir=folder, checkpoint_interval=interval) as server:
        server.stop()
    assert files(folder) == [name(1)]


def test_calls_at_the_same_time_each_get_their_own_steps_saved(folder, restored):
    def write_and_save(env):
        write(client.writer("t", envs=[env]), [env], env=env)
        return client.checkpoint()

    with running(folder, table(num_envs=4), checkpoint_keep=10) as client:
        paths = [call.result() for call in [in_background(write_and_save, env) for env in range(4)]]
    for env, path in enumerate(paths):
        with restored(path) as client:
            assert stored(client, 1, env=env) == [env]


def test_a_server_without_a_folder_says_how_to_give_it_one(client):
    with pytest.raises(rr.FailedPrecondition, match="checkpoint_dir"):
        client.checkpoint()


def test_the_command_fails_if_the_server_has_no_folder(server):
    result = run("replayring", "checkpoint", server.address)
    assert result.returncode == 1
    assert "--checkpoint-dir" in result.stderr


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        *[("checkpoint_keep", value) for value in (0, -1, 1.5)],
        *[("checkpoint_interval", value) for value in (-1, float("nan"), "soon")],
        *[("checkpoint_dir", value) for value in ("", "a\0b", 3)],
    ],
)
def test_a_bad_setting_is_refused_by_name(folder, setting, value):
    with pytest.raises(rr.InvalidArgument, match=setting):
        rr.Server(**{"checkpoint_dir": folder, setting: value})
    assert not folder.exists()


def test_a_file_in_the_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(rr.FailedPrecondition, match=re.escape(str(tmp_path / "file"))):
        rr.Server(checkpoint_dir=tmp_path / "file")


def test_rings_of_many_chunks_are_saved_full_while_appends_go_on(folder, restored):
    capacity, width = 300, 2048
    resting = [0, 1, 77, 451]  # The heads of the first rings. The writer goes on with the other two.
    fifo = {"fifo": rr.Queue(length=1, period=1, on_full="drop")}
    config = table(
        {"x": rr.Field("int64", width), "odd": rr.Field("uint8")}, num_envs=6, capacity=capacity, samplers=fifo
    )
    done = threading.Event()

    def extend(envs, first, count):
        k = np.broadcast_to(np.arange(first, first + count), (len(envs), count))
        x = np.broadcast_to((10 * k + np.array(envs)[:, None])[..., None], (*k.shape, width))
        writer.extend({"x": x, "odd": k % 251}, is_last=k % 37 == 36, envs=envs)

    def keep_writing():
        for first in itertools.count(capacity, 3):
            extend([4, 5], first, 3)
            if done.is_set():
                return

    with running(folder, config, checkpoint_keep=4) as client:
        writer = client.writer("t", envs=6)
        for env, head in list(enumerate([*resting, capacity, capacity]))[1:]:
            extend([env], 0, head)
        writing = in_background(keep_writing)
        try:
            paths = [Path(client.checkpoint()) for _ in range(3)]
        finally:
            done.set()
        writing.result()

    moving = set()
    for path in paths:
        assert path.stat().st_size > 4 << 20
        with restored(path) as client:
            info, batch = client.info("t"), drain(client)
            moving.add(head := (info.appended - sum(resting)) // 2)
            k = batch.start
            assert len(k) == info.steps
            assert (batch["x"][:, 0] == (10 * k + batch.env)[:, None]).all()
            heads = np.array([*resting, head, head])
            assert (batch["odd"][:, 0] == k % 251).all()
            assert (batch.is_first[:, 0] == (k % 37 == 0)).all()
            assert (batch.is_last[:, 0] == (k % 37 == 36) | (k == heads[batch.env] - 1)).all()
            for env, end in enumerate(heads):
                steps = k[batch.env == env].tolist()
                assert steps == list(range(max(0, end - capacity), end))
    assert len(moving) > 1


def test_more_rings_than_one_chunk_holds_come_back_into_a_smaller_capacity(folder):
    x = np.arange(100 * 30 * 512).reshape(100, 30, 512)
    config = {"fields": {"x": rr.Field("int64", 512)}, "num_envs": 100}
    with running(folder, table(capacity=27, **config)) as client:
        client.writer("t", envs=100).extend({"x": x}, is_last=np.broadcast_to(np.arange(30) == 5, (100, 30)))
    samplers = {"fifo": rr.Queue(length=1, period=7, boundary="episode")}
    with running(folder, table(capacity=20, samplers=samplers, **config)) as client:
        np.testing.assert_array_equal(client.read("t", envs=range(100), starts=[10] * 100, length=20)["x"], x[:, 10:])
        assert drain(client).start.tolist() == [13] * 100 + [20] * 100 + [27] * 100

"""Checkpoints that match a model: `checkpoint(name=)` and `restore=`."""

import os
import shutil

import numpy as np
import pytest

import replayring as rr
from checkpoints import files, name, probabilities, running
from processes import run
from shards import fill, join
from tables import new_writer, stored, table, write

TRAINING = """
    import sys
    from pathlib import Path
    import numpy as np
    import replayring as rr
    from checkpoints import probabilities
    from tables import table

    folder = Path(sys.argv[1])
    replay = table(num_envs=2, capacity=30, samplers={"per": rr.Prioritized(length=1)})
    server = rr.Server([replay], checkpoint_dir=folder / "replay", checkpoint_interval=0.01, checkpoint_keep=1)
    client = rr.connect(server.address)
    writer = client.writer("t", envs=2)
    random, model = np.random.default_rng(0), 0.0
    for step in range(10**9):
        writer.append({"x": [step, -step]})
        writer.flush()  # Or the newest steps might all arrive after the last update, with equal priorities.
        batch = client.sample("t", batch_size=4, sampler="per")
        model += batch["x"].mean()
        client.update_priorities("t", batch.ids, random.uniform(1, 3, 4))
        if step == 100:
            client.checkpoint(name="step-100")
            np.savez(folder / "model-100.npz", model=model, step=step, chances=sorted(
                (*start, chance) for start, chance in probabilities(client).items()))
        if step == 400:
            client.checkpoint()
            print("well past it")
"""


def steps_from(folder, **options):
    with running(folder, **options) as client:
        return client.info("t").steps


def test_a_killed_run_resumes_with_the_table_that_belongs_to_its_model(python, tmp_path):
    training = python(TRAINING, tmp_path)
    training.read_line()
    training.kill()
    saved = np.load(tmp_path / "model-100.npz")
    with running(tmp_path / "replay", restore=f"step-{saved['step']}") as client:
        assert client.info("t").appended == 2 * 101
        assert stored(client, 30, start=71) == list(range(71, 101))
        assert stored(client, 30, start=71, env=1) == list(range(-71, -101, -1))
        chances = sorted((*start, chance) for start, chance in probabilities(client).items())
    assert len({chance for _, _, chance in chances}) > 5
    np.testing.assert_allclose(chances, saved["chances"], rtol=1e-12)


def test_a_named_checkpoint_outlasts_rotation_and_is_replaced_under_its_name(start, connect, transport, tmp_path):
    server = start(checkpoint_dir=tmp_path, checkpoint_keep=1)
    client = connect(server, transport)
    writer = new_writer(client)
    for steps in (1, 2):
        writer.append({"x": [steps]})  # The checkpoint waits for it.
        path = client.checkpoint(name="best model.v1")
        for _ in range(2):
            client.checkpoint()
        assert path == str(tmp_path / "best model.v1.rr")
        assert steps_from(None, restore=path) == steps
    assert sorted(path.name for path in tmp_path.glob("*.rr")) == ["best model.v1.rr", name(6)]


def test_a_checkpoint_does_not_wait_for_steps_that_the_limiter_holds(start, connect, tmp_path):
    client = connect(start(checkpoint_dir=tmp_path), "grpc")
    writer = new_writer(client, limiter=rr.SamplesPerInsert(1, unit="slices", tolerance=0))
    for x in range(3):
        writer.append({"x": [x]})
    assert steps_from(None, restore=client.checkpoint(name="a")) == 1


@pytest.mark.parametrize("names", [["b", None], [None, "b"], ["b", "a"], ["a", "b", "a"]], ids=str)
def test_a_server_starts_from_the_newest_whatever_the_files_times_say(tmp_path, names):
    with running(tmp_path / "first") as client:
        writer = new_writer(client)
        for each in names:
            write(writer, [0])
            client.checkpoint(name=each)
        shutil.copytree(tmp_path / "first", tmp_path / "copy")
    for age, path in enumerate(sorted((tmp_path / "copy").iterdir())):
        os.utime(path, (1000 - age, 1000 - age))
    assert steps_from(tmp_path / "copy") == len(names)


@pytest.fixture
def folder(tmp_path):
    """Has "early" with one step, and then numbered checkpoints with two and three."""
    with running(tmp_path / "saved") as client:
        writer = new_writer(client)
        for each in ("early", None, None):
            write(writer, [0])
            client.checkpoint(name=each)
    return tmp_path / "saved"


@pytest.mark.parametrize(
    ("restore", "steps"), [("early", 1), ("early.rr", 1), ("{folder}/early.rr", 1), (name(2), 2), ("{copy}", 1)]
)
def test_restore_never_changes_its_file_and_deletes_no_newer_one(folder, restore, steps):
    copy = shutil.copy(folder / "early.rr", folder.parent)
    before = {path: path.read_bytes() for path in folder.glob("*.rr")}
    with running(folder, restore=restore.format(folder=folder, copy=copy), checkpoint_keep=1) as client:
        assert client.info("t").steps == steps
        for _ in range(3):
            client.checkpoint()
    assert steps_from(folder, checkpoint_keep=1) == steps
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(("restore", "steps"), [("early", 1), (name(2), 2), ("{copy}", 1)])
def test_a_crash_after_a_restore_does_not_lead_back_to_the_abandoned_run(folder, serve, restore, steps):
    copy = shutil.copy(folder / "early.rr", folder.parent)
    serve("--checkpoint-dir", folder, "--restore", restore.format(copy=copy)).kill()
    assert steps_from(folder) == steps


def test_a_checkpoint_that_was_copied_into_a_folder_counts_as_its_oldest(folder, tmp_path):
    (tmp_path / "new").mkdir()
    for each in (tmp_path / "new", folder):
        shutil.copy(folder / "early.rr", each / "copy.rr")
    assert (steps_from(tmp_path / "new"), steps_from(folder)) == (1, 3)


def test_the_command_and_the_config_file_take_names(folder, serve, connect, tmp_path):
    (tmp_path / "config.yaml").write_text(f"checkpoint_dir: {folder}\nrestore: early\n")
    server = serve("--config", tmp_path / "config.yaml")
    result = run("replayring", "checkpoint", server.address, "--name", "again")
    assert result.stdout == f"saved {folder}/again.rr\n"
    assert connect(serve("--restore", folder / "again.rr"), "grpc").info("t").steps == 1


def test_a_restore_that_cannot_be_done_is_refused_and_changes_nothing(folder):
    (folder / "early.rr").write_bytes((folder / "early.rr").read_bytes()[:-1])
    before = files(folder)
    for options, error, fact in [
        ({"checkpoint_dir": folder, "restore": "erly"}, rr.NotFound, '"erly".*"early"'),
        ({"restore": "early"}, rr.NotFound, "checkpoint_dir"),
        ({"restore": folder}, rr.InvalidArgument, "is a folder"),
        ({"restore": ""}, rr.InvalidArgument, "restore"),
        ({"checkpoint_dir": folder, "restore": "early"}, rr.DataLoss, "damaged"),
    ]:
        with pytest.raises(error, match=fact):
            rr.Server(**options)
    assert files(folder) == before


@pytest.mark.parametrize("bad", ["", "a/b", "../a", "..", "a\n", "a\0", "x" * 241, name(7), name(7)[:-3], 5], ids=repr)
def test_a_name_is_one_plain_file_name(tmp_path, bad):
    with running(tmp_path / "saved") as client:
        with pytest.raises(rr.InvalidArgument):
            client.checkpoint(name=bad)
        assert (files(tmp_path), files(tmp_path / "saved")) == (["saved"], [])


def test_a_save_that_was_cut_short_does_not_make_the_old_file_of_that_name_the_newest(folder):
    (folder / name(4, "partial")).write_bytes(b"half")
    (folder / name(4, "name")).write_text("early.rr")
    assert steps_from(folder) == 3


def test_each_shard_saves_under_the_name(start, cleanup, tmp_path):
    client = join(cleanup, [start(table(), checkpoint_dir=tmp_path / str(shard)) for shard in range(2)])
    for shard in range(2):
        fill(client, shard, range(shard + 1))
    paths = client.checkpoint(name="step-1").splitlines()
    assert paths == [f"{tmp_path}/{shard}/step-1.rr" for shard in range(2)]
    assert [steps_from(None, restore=path) for path in paths] == [1, 2]

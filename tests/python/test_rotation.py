"""Rotation never removes the only copy of something."""

import pytest

import replayring as rr
from checkpoints import files, name, probabilities, running
from tables import table, write
from waiting import wait_until

SAMPLERS = {"per": rr.Prioritized(length=1, alpha=1), "fifo": rr.Queue(length=1, period=1, on_full="drop")}
FULL = table(capacity=4, samplers=SAMPLERS)
LESSER = {
    "a smaller capacity": table(capacity=2, samplers=SAMPLERS),
    "no prioritized sampler": table(capacity=4, samplers={"fifo": SAMPLERS["fifo"]}),
    "no queue": table(capacity=4, samplers={"per": SAMPLERS["per"]}),
    "another queue": table(capacity=4, samplers=SAMPLERS | {"fifo": rr.Queue(length=2, period=2, on_full="drop")}),
    "an alpha of 0": table(capacity=4, samplers=SAMPLERS | {"per": rr.Prioritized(length=1, alpha=0)}),
}
CHANCES = pytest.approx({(0, step): (step + 1) / 10 for step in range(4)})


@pytest.fixture
def folder(tmp_path):
    with running(tmp_path, FULL) as client, client.writer("t", envs=1) as writer:
        writer.extend({"x": [[0, 1, 2, 3]]}, priority=[[1, 2, 3, 4]])
    return tmp_path


@pytest.mark.parametrize("change", LESSER)
def test_starting_and_stopping_with_lesser_settings_loses_nothing(folder, change):
    for _ in range(3):
        with running(folder, LESSER[change]):
            pass
    with running(folder, FULL) as client:
        assert probabilities(client) == CHANCES


@pytest.mark.parametrize("change", LESSER)
def test_a_checkpoint_that_was_not_loaded_whole_is_kept_and_the_log_names_it(folder, capfd, change):
    whole = (folder / name(1)).read_bytes()
    for _ in range(3):
        with running(folder, LESSER[change], checkpoint_keep=1) as client:
            write(client.writer("t", envs=1), [9])
    assert sorted(path.name for path in folder.glob("*.rr")) == [name(1), name(4)]
    assert (folder / name(1)).read_bytes() == whole
    assert f'{name(1)}" is kept until you remove it' in capfd.readouterr().err


def test_settings_that_lose_nothing_are_saved_and_keep_nothing_back(folder):
    larger = table(capacity=8, samplers=SAMPLERS | {"more": rr.Prioritized(length=1)})
    with running(folder, larger, checkpoint_keep=1):
        pass
    assert files(folder) == [name(2)]


def test_the_timer_and_a_stop_save_nothing_that_has_not_changed(folder, tmp_path_factory):
    busy_folder = tmp_path_factory.mktemp("busy")
    with running(folder, FULL, checkpoint_interval=0.01), running(busy_folder, checkpoint_interval=0.01) as busy:
        wait_until(lambda: busy.publish("clock", {"w": [0]}) and max(files(busy_folder), default="") > name(5))
    assert files(folder) == [name(1)]


def first_ids(client):
    return client.read("t", envs=[0], starts=[0]).ids


@pytest.mark.parametrize(
    "change",
    [
        lambda client: write(client.writer("t", envs=1), [9]),
        lambda client: client.sample("t", batch_size=1, sampler="fifo"),
        lambda client: client.update("t", first_ids(client), {"x": [[9]]}),
        lambda client: client.update_priorities("t", first_ids(client), [9]),
        lambda client: client.clear("t"),
        lambda client: client.delete_table("t"),
        lambda client: (client.delete_table("t"), client.create_table(FULL)),
        lambda client: client.create_table(table(name="other")),
        lambda client: client.publish("policy", {"w": [1]}),
    ],
)
def test_a_stop_saves_every_kind_of_change(folder, change):
    with running(folder) as client:
        change(client)
    assert files(folder) == [name(1), name(2)]


def test_a_stop_saves_again_if_the_newest_checkpoint_was_removed(folder):
    with running(folder):
        (folder / name(1)).unlink()
    with running(folder) as client:
        assert probabilities(client) == CHANCES

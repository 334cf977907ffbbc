"""Saving, loading and resuming with the Stable-Baselines3 buffer."""

# ruff: noqa: F811 - the fixtures are imported.

import copy
import gc
import pickle
import re
import tempfile
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from sb3_models import (  # noqa: F401
    BOX,
    FIELDS,
    MANY,
    TWO,
    add,
    chain,
    client,
    distinct,
    new_buffer,
    new_model,
    noise,
    pairs,
)
from stable_baselines3 import DQN
from stable_baselines3.common import buffers
from stable_baselines3.common.callbacks import CheckpointCallback

import replayring as rr
from replayring.integrations.sb3 import ReplayBuffer
from waiting import PATIENCE


def transitions(buffer):
    return {tuple(row) for row in distinct(buffer.sample(MANY))[1].tolist()}


def own_buffer(count, size=100, n_envs=1, **options):
    buffer = buffers.ReplayBuffer(size, BOX, TWO, "cpu", n_envs, **options)
    for number in range(count):
        add(buffer, number)
    return buffer


def test_a_checkpoint_callback_saves_steps_that_load_into_another_server(new_model, start, tmp_path):
    callback = CheckpointCallback(20, tmp_path, save_replay_buffer=True)
    model = new_model(noise(), learning_starts=0).learn(72, callback)
    assert model.num_timesteps == 72
    other = start()
    arguments = {"server": other.address, "table": "new"}
    loaded = DQN.load(tmp_path / "rl_model_60_steps.zip", env=noise(), replay_buffer_kwargs=arguments)
    for _ in range(2):
        loaded.load_replay_buffer(tmp_path / "rl_model_replay_buffer_60_steps.pkl")
        assert isinstance(loaded.replay_buffer, ReplayBuffer)
        assert len(transitions(loaded.replay_buffer)) == 57 == 3 * loaded.replay_buffer.size()
    assert transitions(loaded.replay_buffer) < transitions(model.replay_buffer)
    loaded.replay_buffer.close()
    with other.client() as there:
        assert there.sample_transitions("new", batch_size=1).probability[0] == 1 / 57


def test_a_saved_file_has_no_way_to_reach_the_server(new_buffer, start):
    token = "a-token-that-must-stay-out-of-files"
    guarded = start(tokens={"admin": token})
    buffer = new_buffer(server=partial(rr.connect, guarded.address, token=token))
    add(buffer, 1)
    saved = pickle.dumps(buffer)
    buffer.close()
    assert token.encode() not in saved
    assert guarded.address.encode() not in saved
    assert pairs(pickle.loads(saved)) == {(1, 2)}


def test_a_copy_is_independent(new_buffer):
    buffer = new_buffer()
    add(buffer, 1)
    twin = copy.deepcopy(buffer)
    add(twin, 5)
    assert (pairs(buffer), pairs(twin)) == ({(1, 2)}, {(1, 2), (5, 6)})


def test_an_ordinary_pickle_moves_into_the_table(new_model, client, tmp_path):
    ordinary = DQN("MlpPolicy", noise(), buffer_size=90, learning_starts=10_000, seed=0).learn(120)
    ordinary.save_replay_buffer(tmp_path / "buffer")
    model = new_model(noise())
    adapter = model.replay_buffer
    model.load_replay_buffer(tmp_path / "buffer")
    assert model.replay_buffer is adapter
    assert transitions(adapter) == transitions(ordinary.replay_buffer)
    assert client.info("t").steps >= 90


def test_a_model_saved_with_its_buffer_keeps_the_adapter(new_model, tmp_path, cleanup):
    model = new_model(noise()).learn(24)
    model.save(tmp_path / "model", include=["replay_buffer"])
    kept = transitions(model.replay_buffer)
    model.replay_buffer.reset()
    loaded = DQN.load(tmp_path / "model")
    cleanup.callback(loaded.replay_buffer.close)
    assert isinstance(loaded.replay_buffer, ReplayBuffer)
    assert transitions(loaded.replay_buffer) == kept


def test_a_pickle_made_with_optimize_memory_usage_loads(new_buffer):
    buffer = new_buffer()
    buffer.load(own_buffer(14, size=10, optimize_memory_usage=True, handle_timeout_termination=False))
    assert pairs(buffer) == chain(5, 14)


@pytest.mark.parametrize(("before", "after"), [(1, 4), (3, 2), (4, 1)])
def test_a_file_loads_whole_with_other_environments_and_a_smaller_size(new_buffer, before, after):
    own = own_buffer(13, n_envs=before)
    buffer = new_buffer(4, n_envs=after)
    buffer.load(own)
    assert pairs(buffer) == pairs(own)
    add(buffer, 500)
    assert (500, 501) in pairs(buffer)


def test_loading_joins_no_episodes_whose_observations_happen_to_match(new_buffer):
    own = buffers.ReplayBuffer(10, BOX, TWO, "cpu", 2)
    for _ in range(2):
        own.add(np.zeros((2, 2)), np.zeros((2, 2)), np.zeros(2), [1, 10], [False] * 2, [{}] * 2)
    buffer = new_buffer(n_steps=4, gamma=1)
    buffer.load(own)
    assert set(buffer.sample(MANY).rewards.flatten().tolist()) == {1, 2, 10, 20}


@pytest.mark.parametrize("changed", [{}, {"size": 400}, {"n_envs": 1}, {"n_envs": 4}])
def test_loading_rewinds_the_table_of_an_earlier_run(new_buffer, changed):
    first = new_buffer(40, n_envs=2)
    for number in range(5):
        add(first, number)
    saved, kept = copy.copy(first), pairs(first)
    add(first, 5)
    settings = {"size": 40, "n_envs": 2} | changed
    second = new_buffer(**settings)
    with pytest.warns(UserWarning, match="replaces the 14 rows"):
        second.load(saved)
    assert pairs(second) == kept
    assert second.buffer_size == settings["size"] // settings["n_envs"]


@pytest.mark.parametrize(("num_envs", "still_writing"), [(1, False), (2, False), (2, True)])
def test_loading_never_deletes_an_actors_steps(new_buffer, client, num_envs, still_writing):
    client.create_table(rr.Table("t", FIELDS, num_envs=num_envs, capacity=100))
    writer = client.writer("t", envs=1)
    writer.extend({"obs": [[[70, 70], [71, 71]]], "action": [[0, 0]], "reward": [[0, 0]]})
    writer.flush() if still_writing else writer.close()
    buffer = new_buffer()
    with pytest.raises(rr.FailedPrecondition, match=r"other writers.*reset"):
        buffer.load(own_buffer(3))
    assert pairs(buffer) == {(70, 71)}
    buffer.reset()
    buffer.load(own_buffer(3))
    assert pairs(buffer) == chain(0, 3)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (buffers.ReplayBuffer(5, spaces.Box(0, 1, (3,)), TWO), "the model needs"),
        ({}, "got dict"),
        (own_buffer(50), "needs 50"),
    ],
)
def test_a_source_that_does_not_fit_changes_nothing(new_buffer, client, source, message):
    client.create_table(rr.Table("t", FIELDS, num_envs=1, capacity=30))
    buffer = new_buffer()
    add(buffer, 1)
    with pytest.raises(rr.Error, match=message):
        buffer.load(source)
    assert pairs(buffer) == {(1, 2)}


@pytest.mark.parametrize("n_envs", [1, 3])
def test_a_full_table_takes_its_own_file_back(new_buffer, client, n_envs):
    client.create_table(rr.Table("t", FIELDS, num_envs=n_envs, capacity=12))
    buffer = new_buffer(12 * n_envs, n_envs=n_envs)
    rng = np.random.default_rng(0)
    for number in range(40):
        obs = (number + 1000.0 * np.arange(n_envs))[:, None].repeat(2, axis=1)
        done = rng.random(n_envs) < np.linspace(0.3, 0.9, n_envs)
        buffer.add(obs, obs + 1, np.zeros(n_envs, int), obs[:, 0], done, [{}] * n_envs)
        kept = transitions(buffer)
        buffer.load(copy.copy(buffer))
        assert transitions(buffer) == kept


@pytest.mark.parametrize("same_name", [False, True], ids=["other-table", "other-server"])
def test_another_experiments_file_leaves_a_live_model_alone(new_buffer, start, same_name):
    other = new_buffer(server=start().address) if same_name else new_buffer(table="other")
    add(other, 70)
    saved = copy.copy(other)
    other.close()
    live = new_buffer(n_steps=2)
    add(live, 0)
    assert live.size() == 1
    with pytest.raises(rr.FailedPrecondition, match="other writers or their steps"):
        new_buffer().load(saved)
    add(live, 1)
    assert pairs(live) == {(0, 2), (1, 2)}  # Its episode was not even cut.


def test_steps_saved_inside_a_model_wait_until_it_needs_them(new_model, cleanup, tmp_path):
    model = new_model(noise()).learn(24)
    model.save(tmp_path / "model", include=["replay_buffer"])
    early = transitions(model.replay_buffer)
    model.learn(24, reset_num_timesteps=False)
    loaded = DQN.load(tmp_path / "model")
    cleanup.callback(loaded.replay_buffer.close)
    assert (loaded.replay_buffer.size(), loaded.replay_buffer.pos) == (8, 8)
    assert transitions(copy.copy(loaded.replay_buffer)) == early
    assert len(transitions(model.replay_buffer)) == 48
    with pytest.warns(UserWarning, match="loading replaces"):
        assert transitions(loaded.replay_buffer) == early
    with pytest.raises(rr.FailedPrecondition, match="its own table"):
        model.replay_buffer.sample(1)


def test_a_model_saved_with_its_steps_loads_without_a_server(new_model, server, tmp_path):
    model = new_model(noise(), buffer={"server": partial(rr.connect, server.address, timeout=2)}).learn(24)
    model.save(tmp_path / "model", include=["replay_buffer"])
    model.replay_buffer.close()
    server.stop()
    assert DQN.load(tmp_path / "model").replay_buffer.size() == 8


@pytest.mark.parametrize(("count", "changed"), [(3, {}), (3, {"n_steps": 4, "buffer_size": 600}), (5, {}), (2, {})])
def test_a_loaded_model_resumes_while_the_first_is_alive(new_model, cleanup, tmp_path, count, changed):
    model = new_model(noise(), learning_starts=0, train_freq=1).learn(60)
    model.save(tmp_path / "model")
    before = set(model.replay_buffer.sample(MANY).observations[:, 0].tolist())
    loaded = DQN.load(tmp_path / "model", env=noise(count=count), **changed)
    cleanup.callback(loaded.replay_buffer.close)
    loaded.set_random_seed(100)  # With the saved one, it would take the same steps again.
    loaded.learn(60, reset_num_timesteps=False)
    after = set(loaded.replay_buffer.sample(MANY).observations[:, 0].tolist())
    assert before < after
    assert len(after) == 120 == loaded.replay_buffer.size() * count
    assert loaded.replay_buffer.n_steps == changed.get("n_steps", 1)


def test_another_writers_environments_are_not_taken(new_buffer, client):
    client.create_table(rr.Table("t", FIELDS, num_envs=1, capacity=100))
    with client.writer("t", envs=1):
        with pytest.raises(rr.FailedPrecondition, match="stop the other writers"):
            add(new_buffer(), 0)
        with pytest.raises(rr.FailedPrecondition, match=r"2 environments in place of 1.*other writers"):
            add(new_buffer(n_envs=2), 0)


def test_a_failed_rebuild_leaves_the_steps_in_a_file(new_buffer, start, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    small = start(memory_limit=1 << 20)
    first = new_buffer(server=small.address)
    for number in range(3):
        add(first, number)
    second = new_buffer(10**7, n_envs=2, server=small.address)
    with pytest.raises(rr.DataLoss, match="lower buffer_size") as failure:
        add(second, 0)
    first.load(re.search(r"\S+\.pkl", str(failure.value))[0])
    assert pairs(first) == chain(0, 3)
    first.close()


def test_a_dropped_buffer_stores_its_newest_transition(server, new_buffer):
    buffer = ReplayBuffer(10, BOX, TWO, server=server.address, table="t")
    add(buffer, 1, done=True)
    del buffer
    gc.collect()
    samples = new_buffer().sample(1)
    assert (samples.next_observations[0, 0], samples.dones[0, 0]) == (2, 1)


@pytest.mark.parametrize("lost", [0, 3])
def test_the_transitions_are_right_after_the_server_restarts(new_buffer, tmp_path, lost):
    with rr.Server(checkpoint_dir=tmp_path) as first:
        address = first.address
        buffer = new_buffer(100, server=partial(rr.connect, address, timeout=PATIENCE))
        for number in range(4):
            add(buffer, number)
        buffer.size()  # Flushes.
        with first.client() as local:
            local.checkpoint(name="early")
        for number in range(4, 4 + lost):
            add(buffer, number)
        buffer.size()
    with rr.Server(address=address, checkpoint_dir=tmp_path, restore="early" if lost else None):
        reported = False
        for number in range(20, 26):
            try:
                add(buffer, number)
                buffer.size()
            except rr.DataLoss:
                reported = True
        assert reported == bool(lost)
        assert chain(0, 3) | chain(22, 26) <= pairs(buffer) <= chain(0, 4) | chain(20, 26)
        buffer.close()

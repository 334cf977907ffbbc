"""The Stable-Baselines3 buffer, mostly against SB3's own when both are given the same steps."""

# ruff: noqa: F811 - the fixtures are imported.

import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_models import (  # noqa: F401
    BOX,
    DICT,
    FIELDS,
    MANY,
    TIME_LIMIT,
    TWO,
    Noise,
    add,
    assert_same_transitions,
    chain,
    client,
    distinct,
    mirror,
    new_buffer,
    new_model,
    noise,
    pairs,
)
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common import buffers
from stable_baselines3.common.vec_env import VecNormalize

import replayring as rr
from replayring.integrations.gymnasium import Recorder, fields_for
from waiting import PATIENCE, blocked


@pytest.mark.parametrize(
    ("algorithm", "observation_space", "action_space", "count"),
    [
        (DQN, BOX, TWO, 1),
        (DQN, spaces.Discrete(4), TWO, 3),
        (DQN, DICT, TWO, 3),
        (SAC, spaces.MultiDiscrete([3, 4]), spaces.Box(-2, 2, (2,)), 3),
        (TD3, spaces.Box(-1, 1, (2,), np.float64), spaces.Box(-2, 2, (1,), np.float64), 2),
    ],
    ids=["one-env", "discrete", "dict", "sac", "float64"],
)
def test_it_holds_the_same_transitions(new_model, algorithm, observation_space, action_space, count):
    model = new_model(noise(observation_space, action_space, count), algorithm, learning_starts=100)
    own = mirror(model, buffers.DictReplayBuffer if observation_space is DICT else buffers.ReplayBuffer)
    model.learn(120)
    assert model._n_updates > 0
    assert 0 < own.timeouts.sum() < own.dones.sum()
    assert_same_transitions(model, own)


def test_time_limits_can_count_as_terminations(new_model):
    model = new_model(noise(), buffer={"handle_timeout_termination": False})
    own = mirror(model, handle_timeout_termination=False)
    assert_same_transitions(model.learn(120), own)


def test_a_reset_in_mid_episode_joins_no_steps(new_model, client):
    model = new_model(noise(), train_freq=1)
    own = mirror(model)
    for _ in range(10):
        model.learn(12)  # Each call resets the environments.
    assert_same_transitions(model, own)
    model.replay_buffer.close()
    assert client.info("t").steps > 120 + own.dones.sum() + 3


@pytest.mark.parametrize("space", [BOX, DICT], ids=["box", "dict"])
def test_vec_normalize_applies_when_sampling(new_model, client, space):
    model = new_model(VecNormalize(noise(space), norm_obs_keys=["a"] if space is DICT else None, clip_reward=0.9))
    own = mirror(model, buffers.DictReplayBuffer if space is DICT else buffers.ReplayBuffer)
    assert_same_transitions(model.learn(120), own)
    assert client.info("t").steps <= 120 + own.dones.sum() + 3  # No episode was taken for reset.


@pytest.mark.parametrize("n_steps", [1, 4])
def test_training_may_start_at_once_with_a_tiny_buffer(new_model, n_steps):
    buffer = {"n_steps": n_steps, "gamma": 0.99}
    model = new_model(noise(count=1), buffer=buffer, learning_starts=0, train_freq=1, buffer_size=1)
    assert model.learn(40)._n_updates == 40


def test_a_seed_repeats_a_run(new_model):
    def weights(table, seed):
        model = new_model(noise(), buffer={"table": table}, learning_starts=0, seed=seed)
        return model.learn(120).policy.parameters_to_vector().tolist()

    assert weights("a", 0) == weights("b", 0) != weights("c", 1)


def test_a_model_samples_a_table_whose_environments_others_hold(new_model, client):
    env = gym.wrappers.TimeLimit(Noise(BOX, TWO), TIME_LIMIT)
    client.create_table(rr.Table("t", fields_for(env), num_envs=1, capacity=100, min_steps=20))
    seen = []
    with client.writer("t", envs=1) as writer:
        batch = blocked(new_model(noise()).replay_buffer.sample, MANY)
        env = Recorder(env, writer)
        obs, _ = env.reset(seed=0)
        for step in range(30):
            next_obs, reward, terminated, truncated, _ = env.step(step % 2)
            seen.append([*obs, step % 2, *next_obs, terminated, np.float32(reward)])
            obs = env.reset()[0] if terminated or truncated else next_obs
        env.close()
        assert len(batch.result(PATIENCE).rewards) == MANY
        writer.flush()
        np.testing.assert_array_equal(distinct(new_model(noise()).replay_buffer.sample(MANY))[1], sorted(seen))


def test_a_full_buffer_holds_the_newest_transitions(new_model):
    model = new_model(noise(), buffer_size=90)
    own = mirror(model)
    model.learn(300).replay_buffer.close()
    held = set(model.replay_buffer.sample(MANY).rewards.flatten().tolist())
    for rewards in own.rewards[: own.pos].T.tolist():  # One environment's, oldest first.
        kept = [reward in held for reward in rewards]
        assert kept == sorted(kept)
        assert sum(kept) == 30


def test_a_saved_model_predicts_without_its_server(new_model, server, tmp_path):
    model = new_model(noise(), buffer={"server": server.address}, learning_starts=0).learn(60)
    model.save(tmp_path / "model.zip")
    model.replay_buffer.close()
    server.stop()
    obs = np.random.default_rng(0).normal(size=(50, 2))
    loaded = DQN.load(tmp_path / "model.zip")
    np.testing.assert_array_equal(*(m.predict(obs, deterministic=True)[0] for m in (loaded, model)))


def test_reset_forgets_every_step(new_model):
    model = new_model(noise()).learn(60)
    model.replay_buffer.reset()
    with pytest.raises(rr.FailedPrecondition, match="is empty"):
        model.replay_buffer.sample(1)
    own = mirror(model)
    assert_same_transitions(model.learn(60, reset_num_timesteps=False), own)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"buffer": {"n_steps": 3, "gamma": 1.5}}, "from 0 to 1"),
        ({"buffer": {"n_steps": 0}}, "at least 1"),
        ({"buffer": {"server": None}}, "must be an address"),
    ],
)
def test_bad_arguments_are_refused(new_model, options, message):
    with pytest.raises(rr.InvalidArgument, match=message):
        new_model(noise(), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": {"x": rr.Field("int64")}}, "the model needs"),
        ({"capacity": 1}, "capacity of 2"),
        ({"min_steps": 50}, "for ever"),
        ({"limiter": rr.SamplesPerInsert(1, tolerance=100)}, "for ever"),
        ({"samplers": {"fifo": rr.Queue(length=2, period=1)}}, "for ever"),
    ],
)
def test_an_unsuitable_table_is_refused(new_model, client, options, message):
    client.create_table(rr.Table("t", **{"fields": FIELDS, "num_envs": 3, "capacity": 100} | options))
    with pytest.raises(rr.FailedPrecondition, match=message):
        new_model(noise()).learn(12)


def test_a_model_does_not_wait_for_itself_after_another_client_clears(new_model, client):
    model = new_model(noise(count=1), train_freq=1).learn(20)
    model.replay_buffer.sample(1)
    client.clear("t")
    with pytest.raises(rr.FailedPrecondition, match="empty"):
        model.replay_buffer.sample(1)
    model.learn(1, reset_num_timesteps=False)
    assert len(distinct(model.replay_buffer.sample(MANY))[1]) == 1


@pytest.mark.parametrize(
    ("algorithm", "observation_space", "action_space", "n_steps", "normalize"),
    [(DQN, BOX, TWO, 1, False), (DQN, DICT, TWO, 1, False), (SAC, BOX, BOX, 3, True), (TD3, BOX, BOX, 2, False)],
)
def test_a_model_learns_the_very_weights_that_it_does_with_its_own_buffer(
    new_model, algorithm, observation_space, action_space, n_steps, normalize
):
    def weights(make):
        env = noise(observation_space, action_space)
        options = {"buffer_size": 60, "learning_starts": 0, "batch_size": 8, "seed": 0, "train_freq": 1, "gamma": 0.8}
        model = make(VecNormalize(env, clip_reward=0.9) if normalize else env, n_steps=n_steps, **options)
        return model.learn(150).policy.parameters_to_vector().tolist()

    policy = "MultiInputPolicy" if observation_space is DICT else "MlpPolicy"
    ours = weights(partial(new_model, algorithm=algorithm))
    assert ours == weights(partial(algorithm, policy, policy_kwargs={"net_arch": [8]}))


def test_the_models_n_steps_and_gamma_apply(new_model):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*n_steps")  # Stable-Baselines3 would say that it is ignored.
        model = new_model(gym.make("CartPole-v1"), n_steps=3, gamma=0.5, train_freq=1).learn(5)
    samples = model.replay_buffer.sample(MANY)
    returns = set(zip(samples.rewards.flatten().tolist(), samples.discounts.flatten().tolist(), strict=True))
    assert returns == {(1.75, 0.125), (1.5, 0.25), (1, 0.5)}
    assert (model.replay_buffer.n_steps, model.replay_buffer.gamma) == (3, 0.5)


def test_the_buffers_own_arguments_override_the_models(new_model):
    buffer = new_model(noise(), buffer={"n_steps": 2}, n_steps=5, gamma=0.5).replay_buffer
    assert (buffer.n_steps, buffer.gamma) == (2, 0.5)


def test_models_with_other_buffers_are_left_alone(tmp_path):
    with pytest.warns(UserWarning, match="n_steps=3` is ignored"):
        model = DQN("MlpPolicy", noise(), replay_buffer_class=buffers.ReplayBuffer, n_steps=3, buffer_size=30)
    model.learn(12).save_replay_buffer(tmp_path / "buffer")
    before = model.replay_buffer
    model.load_replay_buffer(tmp_path / "buffer", truncate_last_traj=False)
    assert model.replay_buffer is not before
    assert model.replay_buffer.size() == 4


def test_a_cleanrl_style_add_is_stored(new_buffer):
    ours = new_buffer(handle_timeout_termination=False)
    own = buffers.ReplayBuffer(10, BOX, TWO, "cpu", handle_timeout_termination=False)
    for buffer in (ours, own):
        buffer.add(np.array([1.0, 2]), [3, 4], np.array(1), 0.5, False, {})
        buffer.add([[3, 4]], [[5, 6]], np.array([0]), [1], [True], {"final_info": np.array([None])})
        buffer.add(np.zeros(2), np.ones(2), np.array([[1]]), np.array([2]), np.array([0.0]), None)
    np.testing.assert_array_equal(*(distinct(buffer.sample(100))[1] for buffer in (ours, own)))


def test_a_dict_key_may_have_a_slash(new_buffer):
    buffer = new_buffer(observation_space=spaces.Dict({"arm/pos": BOX, "arm": TWO}))
    obs = {"arm/pos": np.ones((1, 2)), "arm": np.array([1])}
    buffer.add(obs, obs, np.array([0]), [0], [False], [{}])
    assert {key: value.tolist() for key, value in buffer.sample(1).observations.items()} == {
        "arm/pos": [[1, 1]],
        "arm": [[1]],
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"next_obs": np.zeros(3)}, r'"obs": expected shape \(1, 2\)'),
        ({"next_obs": [1e39, 0]}, "expected float32 values"),
        ({"action": 0.5}, '"action": expected int64 values'),
        ({"infos": {}}, "handle_timeout_termination=False"),
    ],
)
def test_a_bad_add_is_refused_and_loses_nothing(new_buffer, change, message):
    buffer = new_buffer(n_steps=2, gamma=1)
    add(buffer, 0)
    step = {"obs": [7, 7], "next_obs": [8, 8], "action": 0, "reward": 0, "done": False, "infos": [{}]}
    with pytest.raises(rr.InvalidArgument, match=message):
        buffer.add(**step | change)
    add(buffer, 1)
    assert pairs(buffer) == {(0, 2), (1, 2)}


@pytest.mark.parametrize(
    "stop", [{"info": {"TimeLimit.truncated": True}}, {"following": 50}], ids=["time-limit-without-done", "reset"]
)
def test_a_return_stops_where_its_episode_does(new_buffer, stop):
    buffer = new_buffer(n_steps=2, gamma=0.5)
    add(buffer, 1, **stop)
    add(buffer, 2)
    add(buffer, 3)
    samples = buffer.sample(100)
    first = samples.observations[:, 0] == 1
    assert {*samples.rewards[first, 0].tolist()} == {1}
    assert {*samples.discounts[first, 0].tolist()} == {0.5}
    assert not samples.dones.any()


def test_sampling_sees_the_newest_step_and_cuts_no_episode(new_buffer, client):
    buffer = new_buffer(n_steps=3)
    for number in range(5):
        add(buffer, number)
        assert pairs(buffer) == {(first, min(first + 3, number + 1)) for first in range(number + 1)}
    assert client.info("t").steps == 5


def test_unrelated_transitions_fill_the_whole_buffer(new_buffer):
    buffer = new_buffer(10)
    for number in range(25):
        add(buffer, 2 * number)
        kept = {(2 * each, 2 * each + 1) for each in range(max(number - 9, 0), number + 1)}
        assert pairs(buffer) == kept
        assert (buffer.size(), buffer.buffer_size) == (len(kept), 10)
        assert (buffer.pos, buffer.full) == ((number + 1) % 10, number >= 9)


def test_the_sizes_are_true_on_a_table_that_is_too_small(new_buffer, client):
    client.create_table(rr.Table("t", FIELDS, num_envs=1, capacity=10))
    buffer = new_buffer(1000)
    with pytest.warns(UserWarning, match="keeps fewer than the 1000"):
        add(buffer, 0)
    assert (buffer.size(), buffer.buffer_size, buffer.full) == (1, 10, False)
    for number in range(1, 20):
        add(buffer, 2 * number)
    assert len(pairs(buffer)) == buffer.size() == buffer.buffer_size == 5
    assert buffer.full
    assert buffer._get_samples(np.array([buffer.pos - 1])).rewards.item() == 38


@pytest.mark.parametrize("transitions", [4, 25])
def test_a_new_buffer_counts_the_steps_that_its_table_has(new_buffer, transitions):
    first = new_buffer(20, n_envs=2)
    for number in range(transitions):
        add(first, number)
    kept = pairs(first)
    first.close()
    second = new_buffer(20, n_envs=2)
    assert (second.size(), second.buffer_size, second.full) == (min(transitions, 10), 10, transitions >= 10)
    assert pairs(second) == kept


def test_positions_are_true_when_environments_hold_different_amounts(new_buffer, client):
    client.create_table(rr.Table("t", FIELDS, num_envs=2, capacity=8))
    buffer = new_buffer(16, n_envs=2)
    for number in range(12):
        obs = np.array([[number] * 2, [100 + number] * 2])
        buffer.add(obs, obs + 1, np.zeros(2, int), obs[:, 0], [False, True], [{}, {}])
    kept = chain(4, 12) | chain(108, 112)
    samples = buffer.sample(MANY)
    numbers, counts = np.unique(samples.rewards.numpy(), return_counts=True)
    assert numbers.tolist() == sorted(first for first, _ in kept)
    assert counts.max() < 1.5 * counts.min()
    assert buffer.size() == 6
    assert set(buffer._get_samples(np.full(100, buffer.pos - 1)).rewards.flatten().tolist()) == {11, 111}
    assert set(buffer._get_samples(np.full(100, buffer.pos)).rewards.flatten().tolist()) == {6}
    with pytest.raises(rr.InvalidArgument, match="has 6 positions"):
        buffer._get_samples(np.array([6]))


def test_the_arrays_index_as_numpys_do_and_refuse_writes(new_buffer):
    ours, own = new_buffer(12, n_envs=2), buffers.ReplayBuffer(12, BOX, TWO, "cpu", 2)
    for number in range(4):
        add(ours, number)
        add(own, number)
    for key in (3, -1, np.s_[:3], np.s_[1, 0, 1], np.s_[[0, 2], [1, 0], :], np.s_[..., 0], own.rewards > 1):
        np.testing.assert_array_equal(ours.next_observations[key], own.next_observations[key], strict=True)
    assert ours.rewards.mean() == own.rewards.mean()
    assert ours.observations.shape == own.observations.shape
    np.testing.assert_array_equal(1 - ours.dones, 1 - own.dones)
    with pytest.raises(TypeError, match="read-only"):
        ours.dones[3] = True
    with pytest.raises(ValueError, match="read-only"):
        ours.rewards[0][0] = 1


@pytest.mark.parametrize("name", ["pos", "full", "buffer_size", "rewards"])
def test_setting_an_attribute_points_to_reset(new_buffer, name):
    with pytest.raises(AttributeError, match=rf"{name} cannot be set.*reset\(\)"):
        setattr(new_buffer(), name, 0)


@pytest.mark.filterwarnings("ignore:The last trajectory")
def test_optimize_memory_usage_keeps_final_observations(new_model, client):
    model = new_model(noise(), optimize_memory_usage=True, train_freq=1, buffer_size=3000)
    own = mirror(model)
    assert_same_transitions(model.learn(60).learn(60), own)  # The second call sets the newest `dones`.
    assert client.info("t").table.capacity < 1200


def test_an_interrupted_add_leaves_no_wrong_transition(new_buffer, monkeypatch):
    buffer = new_buffer(100)
    append = rr.Writer.append

    def append_and_interrupt(*arguments, **options):
        append(*arguments, **options)
        raise KeyboardInterrupt

    add(buffer, 0)
    with monkeypatch.context() as patch:
        patch.setattr(rr.Writer, "append", append_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            add(buffer, 1)
    add(buffer, 10)
    add(buffer, 11)
    assert pairs(buffer) == {(0, 1), (10, 11), (11, 12)}

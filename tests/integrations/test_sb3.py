"""The Stable-Baselines3 buffer, mostly against SB3's own when both are given the same steps."""

import gc
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common import buffers
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import replayring as rr
from replayring.integrations.gymnasium import Recorder, fields_for
from replayring.integrations.sb3 import ReplayBuffer
from waiting import PATIENCE, blocked

TIME_LIMIT = 6
BOX = spaces.Box(-1, 1, (2,))
DICT = spaces.Dict(a=BOX, b=spaces.Discrete(5), c=spaces.MultiBinary(3), d=spaces.Box(0, 9, (2, 2), np.uint8))
TWO = spaces.Discrete(2)
MANY = 5000  # Enough draws to meet each of a few hundred transitions.


class Noise(gym.Env):
    """Observations and rewards are random, and about half of the episodes reach the time limit."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        return self._observe(), self.np_random.normal(), self.np_random.random() < 0.12, False, {}

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


def noise(observation_space=BOX, action_space=TWO, count=3):
    return DummyVecEnv([lambda: gym.wrappers.TimeLimit(Noise(observation_space, action_space), TIME_LIMIT)] * count)


@pytest.fixture
def client(server, connect):
    return connect(server, "local")


@pytest.fixture
def new_model(server, cleanup):
    cleanup.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(1)

    def new_model(env, algorithm=DQN, buffer=None, **options):
        arguments = {"server": partial(rr.connect, server.address, timeout=PATIENCE), "table": "t"} | (buffer or {})
        model = algorithm(
            "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy",
            env,
            replay_buffer_class=ReplayBuffer,
            replay_buffer_kwargs=arguments,
            policy_kwargs={"net_arch": [8]},
            **{"buffer_size": 1000, "learning_starts": 10_000, "batch_size": 8, "seed": 0} | options,
        )
        cleanup.callback(model.replay_buffer.close)
        return model

    return new_model


def mirror(model, kind=buffers.ReplayBuffer, **options):
    """One of SB3's buffers, which gets whatever the model's does."""
    own = kind(1000, model.observation_space, model.action_space, "cpu", model.n_envs, **options)
    add = model.replay_buffer.add

    def add_to_both(*step):
        add(*step)
        own.add(*step)

    model.replay_buffer.add = add_to_both
    return own


def distinct(samples):
    """Each tensor's dtype and shape, and the different transitions as sorted rows of numbers."""
    tensors = {}
    for name, value in samples._asdict().items():
        parts = value if isinstance(value, dict) else {} if value is None else {"": value}
        tensors |= {(name, key): parts[key] for key in sorted(parts)}
    rows = torch.cat([tensor.flatten(1).double() for tensor in tensors.values()], dim=1)
    return {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()}, np.unique(rows.numpy(), axis=0)


def assert_same_transitions(model, own, tolerance=0):
    model.replay_buffer.close()  # Stores the last observations.
    env = model.get_vec_normalize_env()
    (layout, rows), (own_layout, own_rows) = (distinct(b.sample(MANY, env)) for b in (model.replay_buffer, own))
    assert layout == own_layout
    assert len(rows) == own.size() * own.n_envs == model.replay_buffer.size() * own.n_envs
    np.testing.assert_allclose(rows, own_rows, rtol=0, atol=tolerance)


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
    assert client.info("t").steps > 120 + own.dones.sum() + 3


@pytest.mark.parametrize("space", [BOX, DICT], ids=["box", "dict"])
def test_vec_normalize_applies_when_sampling(new_model, client, space):
    model = new_model(VecNormalize(noise(space), norm_obs_keys=["a"] if space is DICT else None, clip_reward=0.9))
    own = mirror(model, buffers.DictReplayBuffer if space is DICT else buffers.ReplayBuffer)
    assert_same_transitions(model.learn(120), own)
    assert client.info("t").steps <= 120 + own.dones.sum() + 3  # No episode was taken for reset.


def test_n_steps_match_the_n_step_buffer(new_model):
    model = new_model(noise(), buffer={"n_steps": 3, "gamma": 0.9}, gamma=0.9, learning_starts=100)
    own = mirror(model, buffers.NStepReplayBuffer, n_steps=3, gamma=0.9)
    sample = own.sample

    def sample_as_the_target_uses_it(*arguments):
        samples = sample(*arguments)
        return samples._replace(discounts=samples.discounts * (1 - samples.dones))

    own.sample = sample_as_the_target_uses_it
    assert_same_transitions(model.learn(120), own, tolerance=1e-6)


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


def test_a_loaded_model_carries_on_with_the_stored_steps(new_model, client, tmp_path):
    model = new_model(noise(), learning_starts=0).learn(60)
    model.save(tmp_path / "model.zip")
    loaded = DQN.load(tmp_path / "model.zip", env=noise())
    loaded.set_random_seed(100)  # With the saved one, it would take the same steps again.
    with pytest.raises(rr.FailedPrecondition, match=r"environments.*replay_buffer\.close"):
        loaded.learn(12)
    model.replay_buffer.close()
    assert len(distinct(loaded.replay_buffer.sample(MANY))[1]) == 60
    loaded.learn(60, reset_num_timesteps=False).replay_buffer.close()
    assert len(distinct(loaded.replay_buffer.sample(MANY))[1]) == 120
    loaded.replay_buffer.close()
    assert client.info("t").writers == 0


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
        assert 20 < sum(kept) <= 30  # Final observations take rows too.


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
        ({"optimize_memory_usage": True}, "optimize_memory_usage"),
        ({"buffer": {"n_steps": 3}}, "needs the model's gamma"),
        ({"buffer": {"n_steps": 0}}, "at least 1"),
        ({"buffer": {"server": None}}, "must be an address"),
    ],
)
def test_bad_arguments_are_refused(new_model, options, message):
    with pytest.raises(rr.InvalidArgument, match=message):
        new_model(noise(), **options)


def test_normalized_rewards_are_refused_with_n_steps(new_model):
    model = new_model(VecNormalize(noise()), buffer={"n_steps": 3, "gamma": 0.99}, learning_starts=0)
    with pytest.raises(rr.InvalidArgument, match="norm_reward=False"):
        model.learn(60)


def test_save_replay_buffer_points_to_checkpoints(new_model, tmp_path):
    with pytest.raises(TypeError, match="checkpoint"):
        new_model(noise()).save_replay_buffer(tmp_path / "buffer")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": {"x": rr.Field("int64")}}, "the model needs"),
        ({"capacity": 2}, "capacity of 3"),
        ({"min_steps": 50}, "for ever"),
        ({"limiter": rr.SamplesPerInsert(1, tolerance=100)}, "for ever"),
        ({"samplers": {"fifo": rr.Queue(length=2, period=1)}}, "for ever"),
    ],
)
def test_an_unsuitable_table_is_refused(new_model, client, options, message):
    fields = {"obs": rr.Field("float32", 2), "action": rr.Field("int64"), "reward": rr.Field("float32")}
    client.create_table(rr.Table("t", **{"fields": fields, "num_envs": 3, "capacity": 100} | options))
    with pytest.raises(rr.FailedPrecondition, match=message):
        new_model(noise()).learn(12)


def test_a_deleted_model_gives_its_environments_to_the_next(server, tmp_path):
    buffer = {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": {"server": server.address, "table": "t"}}
    model = DQN("MlpPolicy", noise(), learning_starts=10_000, **buffer).learn(30)
    model.save(tmp_path / "model.zip")
    loaded = DQN.load(tmp_path / "model.zip", env=noise())
    gc.disable()
    try:
        del model
        loaded.learn(36).replay_buffer.close()
    finally:
        gc.enable()
    assert loaded.replay_buffer.size() == 12


def test_a_model_does_not_wait_for_itself_after_another_client_clears(new_model, client):
    model = new_model(noise(count=1), train_freq=1).learn(20)
    model.replay_buffer.sample(1)
    client.clear("t")
    with pytest.raises(rr.FailedPrecondition, match="empty"):
        model.replay_buffer.sample(1)
    model.learn(1, reset_num_timesteps=False)
    assert len(distinct(model.replay_buffer.sample(MANY))[1]) == 1

"""Environments, fixtures and comparisons for the tests of the Stable-Baselines3 buffer."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common import buffers
from stable_baselines3.common.vec_env import DummyVecEnv

import replayring as rr
from replayring.integrations.sb3 import ReplayBuffer
from waiting import PATIENCE

TIME_LIMIT = 6
BOX = spaces.Box(-1, 1, (2,))
DICT = spaces.Dict(a=BOX, b=spaces.Discrete(5), c=spaces.MultiBinary(3), d=spaces.Box(0, 9, (2, 2), np.uint8))
TWO = spaces.Discrete(2)
FIELDS = {"obs": rr.Field("float32", 2), "action": rr.Field("int64"), "reward": rr.Field("float32")}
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


@pytest.fixture
def new_buffer(server, cleanup):
    def new_buffer(size=10, observation_space=BOX, action_space=TWO, n_envs=1, **options):
        options = {"server": partial(rr.connect, server.address, timeout=PATIENCE), "table": "t"} | options
        buffer = ReplayBuffer(size, observation_space, action_space, "cpu", n_envs, **options)
        cleanup.callback(buffer.close)
        return buffer

    return new_buffer


def add(buffer, number, *, following=None, done=False, info=None):
    """Adds a transition from observation `number`, with that reward. Each further environment adds 1000 to both."""
    numbers = number + 1000.0 * np.arange(buffer.n_envs)
    obs = numbers[:, None].repeat(2, axis=1)
    next_obs = obs + (1 if following is None else following - number)
    count = buffer.n_envs
    buffer.add(obs, next_obs, np.zeros(count, int), numbers, np.full(count, done), [info or {}] * count)


def pairs(buffer):
    """The (observation, next observation) numbers that can be drawn."""
    samples = buffer.sample(MANY)
    return set(zip(samples.observations[:, 0].tolist(), samples.next_observations[:, 0].tolist(), strict=True))


def chain(first, last):
    return {(number, number + 1) for number in range(first, last)}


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
    env = model.get_vec_normalize_env()
    (layout, rows), (own_layout, own_rows) = (distinct(b.sample(MANY, env)) for b in (model.replay_buffer, own))
    assert layout == own_layout
    assert len(rows) == own.size() * own.n_envs == model.replay_buffer.size() * own.n_envs
    np.testing.assert_allclose(rows, own_rows, rtol=0, atol=tolerance)

"""Stable-Baselines3's three buffers and ours get the same random calls, and must give the same transitions."""

# ruff: noqa: F811 - the fixtures are imported.

import io
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from sb3_models import (
    BOX,
    DICT,
    TWO,
    new_buffer,  # noqa: F401
    noise,
)
from stable_baselines3.common import buffers
from stable_baselines3.common.vec_env import VecNormalize

OBSERVATIONS = [
    BOX,
    spaces.Box(-1, 1, (2, 3), np.float64),
    spaces.Box(0, 255, (1, 3, 3), np.uint8),
    spaces.Discrete(50),
    spaces.MultiDiscrete([9, 9]),
    spaces.MultiBinary(6),
]
ACTIONS = [TWO, BOX, spaces.Box(-1, 1, (2, 2), np.float64), spaces.MultiDiscrete([3, 4]), spaces.MultiBinary(2)]
ARRAYS = ["observations", "next_observations", "actions", "rewards", "dones"]


def assert_equal(ours, own):
    if isinstance(own, dict):
        assert ours.keys() == own.keys()
        for key in own:
            assert_equal(ours[key], own[key])
    elif own is None:
        assert ours is None
    else:
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(own), strict=True)


class Trial:
    """One random configuration, with one buffer of each side."""

    def __init__(self, kind, seed, new_buffer):
        self.rng = rng = np.random.default_rng(seed)
        self.kind, self.new_buffer = kind, new_buffer
        self.obs_space = DICT if kind is buffers.DictReplayBuffer else OBSERVATIONS[seed % len(OBSERVATIONS)]
        self.action_space = ACTIONS[rng.integers(len(ACTIONS))]
        self.obs_space.seed(seed)
        self.action_space.seed(seed)
        self.size, self.n_envs = int(rng.choice([1, 7, 24, 200])), int(rng.integers(1, 5))
        self.options = {"handle_timeout_termination": bool(rng.random() < 0.7)}
        if kind is buffers.NStepReplayBuffer:
            self.options |= {"n_steps": int(rng.choice([1, 2, 3, 9])), "gamma": float(rng.choice([0.5, 0.99, 1]))}
        self.end_chance = rng.choice([0, 0.1, 0.5, 1])
        self.env = self.new_normalizer() if rng.random() < 0.5 else None
        self.own = kind(self.size, self.obs_space, self.action_space, "cpu", self.n_envs, **self.options)
        self.tables = 0
        self.ours = self.new_ours()
        self.obs = [self.obs_space.sample() for _ in range(self.n_envs)]

    def new_ours(self):
        self.tables += 1
        arguments = self.size, self.obs_space, self.action_space, self.n_envs
        return self.new_buffer(*arguments, table=f"t{self.tables}", **self.options)

    def new_normalizer(self):
        keys = ["a"] if self.obs_space is DICT else None
        norm_obs = self.obs_space in (BOX, DICT)
        env = VecNormalize(noise(self.obs_space), norm_obs=norm_obs, norm_obs_keys=keys, clip_obs=1, clip_reward=0.7)
        env.seed(0)
        env.reset()
        for _ in range(5):
            env.step(np.zeros(env.num_envs, int))
        return env

    def batch(self, values):
        if isinstance(values[0], dict):
            return {key: np.stack([value[key] for value in values]) for key in values[0]}
        return np.stack(values)

    def add(self):
        rng, count = self.rng, self.n_envs
        next_obs = [self.obs_space.sample() for _ in range(count)]
        done = rng.random(count) < self.end_chance
        timeout = rng.random(count) < np.where(done, 0.5, 0.05)  # Some time limits come without `done`.
        action, reward = self.batch([self.action_space.sample() for _ in range(count)]), rng.normal(size=count)
        for buffer in (self.own, self.ours):
            infos = [{"TimeLimit.truncated": True} if limited else {} for limited in timeout]
            buffer.add(self.batch(self.obs), self.batch(next_obs), action, reward, done, infos)
        # Stable-Baselines3's n-step returns run on over a reset that it isn't told of, so only the others get any.
        reset = done | (rng.random(count) < (0 if self.kind is buffers.NStepReplayBuffer else 0.1))
        self.obs = [self.obs_space.sample() if new else obs for new, obs in zip(reset, next_obs, strict=True)]

    def compare_draws(self, draw, others=()):
        seed = self.rng.integers(2**32)
        results = []
        for buffer in (self.own, *(others or [self.ours])):
            np.random.seed(seed)  # noqa: NPY002
            results.append(draw(buffer)._asdict())
        assert_equal(results[1], results[0])

    def compare(self):
        for name in ("buffer_size", "pos", "full"):
            assert getattr(self.ours, name) == getattr(self.own, name), name
        assert self.ours.size() == self.own.size()
        if self.own.size():
            self.compare_draws(lambda buffer: buffer.sample(64, self.env))
            everywhere = np.arange(self.own.size()).repeat(8)
            self.compare_draws(lambda buffer: buffer._get_samples(everywhere, self.env))

    def compare_arrays(self):
        def filled(array):
            return {key: filled(array[key]) for key in array} if isinstance(array, dict) else array[: self.own.size()]

        for name in ARRAYS:
            assert_equal(filled(getattr(self.ours, name)), filled(getattr(self.own, name)))

    def save_and_load(self):
        saved = pickle.dumps(self.ours if self.rng.random() < 0.5 else self.own)
        if self.own.size() and self.options.get("n_steps") != 1:  # The file works without a server too.
            self.compare_draws(lambda buffer: buffer.sample(64, self.env), [pickle.loads(saved)])
        if self.rng.random() < 0.5:
            self.ours = self.new_ours()
        self.ours.load(io.BytesIO(saved))

    def reset(self):
        self.own.reset()
        self.ours.reset()


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", [buffers.ReplayBuffer, buffers.DictReplayBuffer, buffers.NStepReplayBuffer])
def test_the_same_calls_give_the_same_transitions(new_buffer, kind, seed):
    trial = Trial(kind, seed, new_buffer)
    calls = [trial.add, trial.compare, trial.compare_arrays, trial.save_and_load, trial.reset]
    for call in trial.rng.choice(calls, 120, p=[0.78, 0.15, 0.02, 0.04, 0.01]):
        call()
    trial.compare()
    trial.compare_arrays()

"""Drives a Recorder at random, and compares the table with what the environments themselves say that they did."""

import random
from fractions import Fraction
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import vector

import replayring as rr
from recording import FlakyWriter, Recording
from replayring.integrations.gymnasium import Recorder

NUMBER = spaces.Box(-1e6, 1e6, (1,), np.float32)
VECTORS = {
    "sync": SyncVectorEnv,
    "async": AsyncVectorEnv,
    "async-pipes": partial(AsyncVectorEnv, shared_memory=False),
}


class Diarist(gym.Env):
    """Acts at random, and keeps a diary: a list of episodes, each a list of the rows that a table should hold."""

    action_space = spaces.Discrete(1000)

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.values = self.random.choice([2, 10**5])  # With few values, an episode often ends where the next starts.
        self.reuses = self.random.random() < 0.5
        self.array = np.zeros(1, np.float32)
        self.observation_space = NUMBER
        self.diary = []

    def observe(self):
        self.value = self.random.randrange(self.values)
        self.array = self.array if self.reuses else self.array.copy()
        self.array[0] = self.value
        return self.array

    def reset(self, *, seed=None, options=None):
        obs = self.observe()
        self.diary.append([(self.value, "truncated")])
        return obs, {}

    def step(self, action):
        reward = self.random.randrange(100)
        terminated, truncated = (self.random.random() < 0.2 for _ in range(2))
        self.diary[-1][-1] = (self.value, int(action), reward)
        obs = self.observe()
        self.diary[-1].append((self.value, "terminated" if terminated else "truncated"))
        kind = self.random.choice([int, float, np.float16, np.uint8, Fraction])
        return obs, kind(reward), terminated, self.random.choice([bool, np.bool_])(truncated), {}

    def take_diary(self):
        """The rows since the last call. An episode without a step has none."""
        diary, self.diary = self.diary, []
        return [row for episode in diary if len(episode) > 1 for row in episode]


def negate_in_place(array):
    return np.negative(array, out=array)


def make_single(seed, limit):
    env = gym.wrappers.RecordEpisodeStatistics(Diarist(seed))
    return gym.wrappers.TimeLimit(env, limit) if limit else env


class Run:
    """One random stack of wrappers, and a random program that uses it."""

    def __init__(self, seed, kind):
        self.random = random.Random(f"{kind}{seed}")
        self.obs_scale = self.reward_scale = 1  # What the wrappers under the Recorder do.
        self.autoreset_above = False
        makers = [partial(make_single, self.random.random(), self.random.choice([0, 1, 3])) for _ in range(3)]
        if kind == "single":
            self.mode = self.random.choice([AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED])
            self.base = makers[0]()
            self.autoreset_above = self.mode is AutoresetMode.NEXT_STEP and self.chance()
            below = self.mode is AutoresetMode.NEXT_STEP and not self.autoreset_above
            self.env = gym.wrappers.Autoreset(self.base) if below else self.base
            self.wrappers, self.count = gym.wrappers, 1
        else:
            self.mode = list(AutoresetMode)[seed % 3]
            self.count = self.random.randint(1, 3)
            self.env = self.base = VECTORS[kind](makers[: self.count], autoreset_mode=self.mode, copy=self.chance())
            self.wrappers = vector
        self.wrap_below()

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def wrap_below(self):
        if self.chance():
            self.env, self.reward_scale = self.wrappers.TransformReward(self.env, lambda reward: reward * 2), 2
        if self.mode is not AutoresetMode.SAME_STEP and self.chance():
            self.env = self.wrappers.TransformObservation(self.env, lambda obs: obs * 3, None)
            self.obs_scale = 3
        if self.wrappers is vector and self.chance():
            self.env = vector.DictInfoToList(self.env)

    def wrap_above(self, env):
        """None of these changes what is stored."""
        if self.wrappers is vector:
            return vector.TransformReward(env, negate_in_place) if self.chance() else env
        env = gym.wrappers.Autoreset(env) if self.autoreset_above else env
        return gym.wrappers.TransformObservation(env, np.negative, None) if self.chance() else env

    def play(self, env, calls):
        retry(env.reset)
        done = np.zeros(self.count, bool)
        for _ in range(calls):
            must_reset = done & (self.mode is AutoresetMode.DISABLED)
            if must_reset.any() or self.chance(0.4 if done.any() else 0.1):
                mask = must_reset | [self.chance() for _ in range(self.count)]
                if isinstance(env, VectorEnv) and mask.any() and self.chance(0.7):
                    retry(lambda mask=mask: env.reset(options={"reset_mask": mask}))
                    done = done & ~mask
                else:
                    retry(env.reset)
                    done = np.zeros(self.count, bool)
            else:
                actions = np.array([self.random.randrange(1000) for _ in range(self.count)])
                result = retry(partial(env.step, actions if isinstance(env, VectorEnv) else actions[0]))
                done = np.logical_or(result[2], result[3]).reshape(self.count)

    def take_diaries(self):
        diaries = self.base.call("take_diary") if self.wrappers is vector else [self.base.unwrapped.take_diary()]
        return [[self.as_recorded(*row) for row in diary] for diary in diaries]

    def as_recorded(self, obs, action_or_ending, *reward):
        return (obs * self.obs_scale, action_or_ending, *(each * self.reward_scale for each in reward))


def retry(call):
    while True:
        try:
            return call()
        except rr.Timeout as error:
            if "injected" not in str(error):
                raise


@pytest.mark.parametrize(
    ("kind", "seed"),
    [(kind, seed) for kind in ("single", *VECTORS) for seed in range(12 if "async" in kind else 30)],
)
def test_the_table_holds_exactly_the_steps_that_the_environments_took(server, connect, cleanup, kind, seed):
    run = Run(seed, kind)
    cleanup.callback(run.base.close)
    if run.chance():  # The environment has been used before it gets a Recorder.
        run.play(gym.wrappers.Autoreset(run.env) if run.autoreset_above else run.env, 5)
        run.take_diaries()
    failing = set()
    recording = Recording(connect(server, "local"), run.env, partial(FlakyWriter, error=rr.Timeout, failing=failing))
    kept = []
    for _ in range(4):  # Each Recorder follows one that was dropped or left open, on the same writer.
        recording.env = Recorder(run.env, recording.wrapped_writer)
        env = run.wrap_above(recording.env)
        failing.update(run.random.sample(range(200), 20))
        run.play(env, run.random.randrange(5, 40))
        failing.clear()  # A dropped Recorder could only warn of a failure.
        if run.chance() or isinstance(env, vector.TransformReward):  # In Gymnasium 1.2, dropping that closes all.
            kept.append(env)
    diaries = run.take_diaries()
    for each in run.random.sample([env, *kept], 1 + len(kept)):
        each.close()
    assert all(diaries)
    assert [recording.rows(index) for index in range(run.count)] == diaries

"""Small Gymnasium environments, and a table that records one."""

import contextlib
import itertools
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import replayring as rr
from replayring.integrations.gymnasium import Recorder, fields_for


class Counter(gym.Env):
    """Counts from `first`, or from 0 after the first episode. An episode lasts `length` steps; x earns 100 + x."""

    observation_space = spaces.Box(0, 1000, (1,), np.float32)
    action_space = spaces.Discrete(100)

    def __init__(self, length=1000, first=0, terminated=False, truncated=True):
        self.length, self.first, self.flags = length, first, (terminated, truncated)
        self.steps_taken = 0
        self.closed = False

    def observe(self):
        return np.array([self.count], np.float32)

    def reset(self, *, seed=None, options=None):
        self.count, self.first, self.left = self.first, 0, self.length
        return self.observe(), {}

    def step(self, action):
        self.steps_taken += 1
        self.count += 1
        self.left -= 1
        return self.observe(), 99.0 + self.count, *(self.flags if self.left == 0 else (False, False)), {}

    def close(self):
        self.closed = True


class OneArray(Counter):
    """Returns the same array from every call."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.array = np.zeros(1, np.float32)

    def observe(self):
        self.array[0] = self.count
        return self.array


class Recording:
    """A table for an environment, and a recorder that fills it."""

    def __init__(self, client, env, wrap_writer=lambda writer: writer):
        self.client = client
        count = getattr(env, "num_envs", 1)
        client.create_table(rr.Table("t", fields_for(env), num_envs=count + 1, capacity=1000))
        # The ids differ from the rows' positions, so that mixing up the two shows.
        self.writer = client.writer("t", envs=range(count, 0, -1))
        self.ids = self.writer.envs
        self.wrapped_writer = wrap_writer(self.writer)
        self.env = Recorder(env, self.wrapped_writer)

    def steps(self, index=0):
        """Every stored step of one sub-environment, as batches of one row."""
        with contextlib.suppress(rr.FailedPrecondition):
            self.writer.flush()
        steps = []
        with contextlib.suppress(rr.NotFound):
            while True:
                steps.append(self.client.read("t", envs=[self.ids[index]], starts=[len(steps)]))
        return steps

    def transitions(self, index=0):
        """(obs, action, reward, next obs, whether that is terminal) for each stored transition, as plain lists."""
        return [
            (*(step[name][0, 0].tolist() for name in ("obs", "action", "reward")), *_arrival(following))
            for step, following in itertools.pairwise(self.steps(index))
            if not step.is_last.item()
        ]

    def rows(self, index=0):
        """(obs, action, reward) for each step, and (obs, how the episode ended) for each final one."""
        rows = []
        for step in self.steps(index):
            obs = step["obs"].flat[0]
            if step.is_last.item():
                how = "terminated" if step.is_terminal.item() else "truncated"
                rows.append((obs, "interrupted" if step.is_interrupted.item() else how))
            else:
                rows.append((obs, step["action"].item(), step["reward"].item()))
        return rows


def _arrival(step):
    return step["obs"][0, 0].tolist(), step.is_terminal.item()


class FlakyWriter:
    """Raises `error` in place of the writes whose numbers, from 0, are in `failing`."""

    def __init__(self, writer, error, failing):
        self.envs = writer.envs
        self.append = partial(self._call, writer.append)
        self.end_episode = partial(self._call, writer.end_episode)
        self._error, self._failing, self._calls = error, failing, 0

    def _call(self, method, *arguments, **options):
        self._calls += 1
        if self._calls - 1 in self._failing:
            raise self._error("injected")
        method(*arguments, **options)


def play(env, mode, steps):
    """Takes actions 1, 2 and so on, and resets where `mode` leaves that to the caller."""
    env.reset()
    for action in range(1, steps + 1):
        _, _, terminated, truncated, _ = env.step(np.full(env.num_envs, action))
        if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
            env.reset(options={"reset_mask": terminated | truncated})


NESTED = spaces.Dict(
    pixels=spaces.Box(0, 255, (2, 3), np.uint8),
    parts=spaces.Tuple([spaces.MultiBinary(3), spaces.Dict(dial=spaces.MultiDiscrete([4, 5]))]),
)
NESTED_ACTION = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,), np.float64)])


class Nested(gym.Env):
    """Random nested observations, which it remembers. An episode terminates after two steps."""

    observation_space = NESTED
    action_space = NESTED_ACTION

    def __init__(self):
        self.seen = []

    def reset(self, *, seed=None, options=None):
        self.seen.append(NESTED.sample())
        return self.seen[-1], {}

    def step(self, action):
        self.seen.append(NESTED.sample())
        return self.seen[-1], 1, len(self.seen) % 3 == 0, False, {}

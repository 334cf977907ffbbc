"""Transitions of recorded episodes."""

import numpy as np
import pytest

pytest.importorskip("gymnasium")

import gymnasium as gym

from replayring.integrations.gymnasium import Recorder, fields_for
from tables import table


class OneStep(gym.Env):
    """Goes from 10 to 11, where time runs out; and from 0 to 1 in every later episode."""

    observation_space = gym.spaces.Discrete(12)
    action_space = gym.spaces.Discrete(1)
    first = 10

    def reset(self, *, seed=None, options=None):
        self.position, self.first = self.first, 0
        return self.position, {}

    def step(self, action):
        return self.position + 1, 1.0, False, True, {}


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode, ids=lambda mode: mode.name)
def test_a_time_limit_bootstraps_and_a_reset_is_no_transition(client, mode):
    env = gym.vector.SyncVectorEnv([OneStep], autoreset_mode=mode)
    client.create_table(table(fields_for(env)))
    with client.writer("t", envs=1) as writer:
        env = Recorder(env, writer)
        env.reset()
        for _ in range(4):
            truncated = env.step(np.zeros(1, np.int64))[3]
            if mode == gym.vector.AutoresetMode.DISABLED:
                env.reset(options={"reset_mask": truncated})
        env.close()
    t = client.sample_transitions("t", batch_size=200, gamma=0.5, seed=0)
    assert set(zip(t["obs"].tolist(), t.next["obs"].tolist(), strict=True)) == {(10, 11), (0, 1)}
    assert (t.discount == 0.5).all()

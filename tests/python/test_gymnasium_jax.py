"""Gymnasium's functional JAX environments. tests/integrations has those of phys2d, which need Flax."""

import itertools
import random

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.functional_jax_env import FunctionalJaxEnv, FunctionalJaxVectorEnv
from gymnasium.experimental.functional import FuncEnv
from gymnasium.vector import AutoresetMode, VectorWrapper


class Walk(FuncEnv):
    """Observations are their own record: a random name of the episode, its number of steps, and its sum of actions."""

    observation_space = spaces.Box(0, 2**30, (3,), np.int32)
    action_space = spaces.Discrete(4)
    goal = 6

    def initial(self, rng):
        return jnp.array([jax.random.randint(rng, (), 0, 2**30), 0, 0])

    def transition(self, state, action, rng):
        return state + jnp.array([0, 1, action])

    def observation(self, state, rng):
        return state

    def reward(self, state, action, next_state, rng):
        return 10.0 * action

    def terminal(self, state, rng):
        return state[2] >= self.goal


@pytest.fixture
def client(server, connect):
    return connect(server, "local")


def real_transitions(observations):
    """Those that one Walk made, found from nothing but all of its observations in order."""
    return [
        (old, new[2] - old[2], 10 * (new[2] - old[2]), new, new[2] >= Walk.goal)
        for old, new in itertools.pairwise(observations)
        if new[:2] == [old[0], old[1] + 1]
    ]


@pytest.mark.parametrize("seed", range(6))
def test_a_vector_environment_is_recorded_as_it_really_moved(record, seed):
    rng = random.Random(seed)
    count = 1 if seed == 0 else 3
    env = FunctionalJaxVectorEnv(Walk(), count, max_episode_steps=rng.choice([0, 4]))
    recording = record(VectorWrapper(env) if seed % 2 else env)
    seen, done = [recording.env.reset(seed=seed)[0]], False
    for _ in range(80):
        if rng.random() < (0.3 if done else 0.05):
            options = {"reset_mask": np.arange(count) == rng.randrange(count)} if rng.random() < 0.5 else None
            seen.append(recording.env.reset(options=options)[0])
        else:
            obs, _, terminated, truncated, _ = recording.env.step(jnp.array(rng.choices(range(4), k=count)))
            seen.append(obs)
            done = (terminated | truncated).any()
    recording.env.close()
    for index in range(count):
        expected = real_transitions(np.array(seen)[:, index].tolist())
        assert any(terminal for *_, terminal in expected)
        assert recording.transitions(index) == expected


def test_an_episode_carries_on_past_another_environments_autoreset(record):
    recording = record(FunctionalJaxVectorEnv(Walk(), 2))
    recording.env.reset(seed=0)
    for _ in range(4):
        recording.env.step(jnp.array([3, 1]))
    assert not any(step.is_last.item() for step in recording.steps(1))
    assert [obs[1] for obs, *_ in recording.transitions(1)][:2] == [0, 1]


def test_an_autoreset_that_was_due_before_the_recorder_was_made_is_no_transition(record):
    env = FunctionalJaxVectorEnv(Walk(), 1, max_episode_steps=1)
    env.reset(seed=0)
    env.step(jnp.array([1]))
    recording = record(env)
    seen = [recording.env.reset()[0], *(recording.env.step(jnp.array([1]))[0] for _ in range(2))]
    assert recording.transitions() == real_transitions(np.array(seen)[:, 0].tolist()) != []


@pytest.mark.parametrize("wrapper_declares", [False, True])
def test_a_vector_environment_need_not_declare_its_mode(record, wrapper_declares):
    env = VectorWrapper(FunctionalJaxVectorEnv(Walk(), 2, metadata={"jax": True}))
    if wrapper_declares:
        env.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    recording = record(env)
    seen = [recording.env.reset(seed=0)[0], *(recording.env.step(jnp.array([3, 1]))[0] for _ in range(5))]
    recording.env.close()
    assert recording.transitions(1) == real_transitions(np.array(seen)[:, 1].tolist())


def test_with_a_gymnasium_that_discards_no_steps_standing_still_is_a_transition(record, monkeypatch, cleanup):
    from replayring.integrations._functional_jax import _autoreset_discards_steps

    class Idle(Walk):
        def transition(self, state, action, rng):
            return state + jnp.array([0, 0, action])

    def step_all_and_then_autoreset(env, action, step=FunctionalJaxVectorEnv.step):
        due, env.prev_done = env.prev_done, jnp.zeros_like(env.prev_done)
        _, reward, terminated, truncated, info = step(env, action)
        env.state = env.state.at[due].set(0)
        env.prev_done &= ~due
        return env.state, reward, terminated & ~due, truncated & ~due, info

    monkeypatch.setattr(FunctionalJaxVectorEnv, "step", step_all_and_then_autoreset)
    _autoreset_discards_steps.cache_clear()
    cleanup.callback(_autoreset_discards_steps.cache_clear)
    recording = record(FunctionalJaxVectorEnv(Idle(), 2))
    recording.env.reset(seed=0)
    for _ in range(4):
        recording.env.step(jnp.array([3, 0]))
    assert [len(recording.steps(index)) for index in (0, 1)] == [4, 4]


def test_a_single_environment_is_recorded(record):
    recording = record(gym.wrappers.Autoreset(FunctionalJaxEnv(Walk())))
    seen = [recording.env.reset(seed=0)[0], *(recording.env.step(jnp.int32(i % 4))[0] for i in range(12))]
    recording.env.close()
    assert recording.transitions() == real_transitions(np.array(seen).tolist())

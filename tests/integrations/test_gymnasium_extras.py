"""The Recorder with the parts of Gymnasium that need Flax or array-api-compat, and with Minari."""

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from gymnasium.wrappers import vector

from replayring.integrations.minari import save

CONVERSIONS = {
    "jax": (lambda env: env, jnp.asarray),
    "numpy": (lambda env: vector.JaxToNumpy(env), np.asarray),
    "torch": (lambda env: vector.JaxToTorch(env), torch.as_tensor),
}


@pytest.fixture
def client(server, connect):
    return connect(server, "local")


@pytest.mark.parametrize(
    ("framework", "side"), [("jax", "below"), ("numpy", "below"), ("torch", "below"), ("numpy", "above")]
)
def test_every_stored_transition_of_the_jax_cartpoles_obeys_their_physics(record, framework, side):
    wrap, convert = CONVERSIONS[framework]
    base = gym.make_vec("phys2d/CartPole-v1", num_envs=3)
    recording = record(wrap(base) if side == "below" else base)
    env = recording.env if side == "below" else wrap(recording.env)
    rng = np.random.default_rng(0)
    env.reset(seed=0)
    moves = 0
    for _ in range(150):
        before, due = np.array(base.state), np.array(base.prev_done)
        terminated = env.step(convert(rng.integers(2, size=3, dtype=np.int32)))[2]
        moves += np.count_nonzero((before != np.array(base.state)).any(axis=1) & ~due)
        if terminated.any() and rng.random() < 0.3:
            env.reset()
    env.close()
    transitions = [each for index in range(3) for each in recording.transitions(index)]
    obs, action, _, next_obs, terminal = map(jnp.array, zip(*transitions, strict=True))
    assert len(transitions) == moves
    assert terminal.any()
    np.testing.assert_allclose(next_obs, base.func_env.transition(obs, action, None), atol=1e-5)
    np.testing.assert_array_equal(terminal, base.func_env.terminal(next_obs, None))


def test_the_jax_pendulums_declare_no_mode_and_are_recorded(record):
    recording = record(vector.JaxToNumpy(gym.make_vec("phys2d/Pendulum-v0", num_envs=2, max_episode_steps=2)))
    recording.env.reset(seed=0)
    for _ in range(5):
        recording.env.step(np.ones((2, 1), np.float32))
    assert [step.is_last.item() for step in recording.steps()] == [False, False, True] * 2


def test_a_single_jax_cartpole_is_recorded_through_a_conversion(record):
    recording = record(gym.wrappers.JaxToTorch(gym.make("phys2d/CartPole-v1")))
    obs, _ = recording.env.reset(seed=0)
    next_obs, reward, *_ = recording.env.step(torch.tensor(1))
    recording.env.close()
    assert recording.transitions() == [(obs.tolist(), 1, reward, next_obs.tolist(), False)]


@pytest.mark.filterwarnings("ignore:.*is set to None")
def test_minari_recovers_the_environment_of_a_dataset_that_was_saved_like_a_recorder(record, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    recording = record(gym.make("CartPole-v1", max_episode_steps=3))
    first, _ = recording.env.reset(seed=0)
    for _ in range(3):
        recording.env.step(0)
    recording.writer.close()
    recovered = save(recording.client, "t", "saved-v0", like=recording.env, progress=False).recover_environment()
    assert recovered.spec.max_episode_steps == 3
    np.testing.assert_array_equal(recovered.reset(seed=0)[0], first)

"""Gymnasium's own tools, given a Recorder."""

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env


@pytest.fixture
def client(server, connect):
    return connect(server, "local")


@pytest.mark.filterwarnings("ignore:.*(different from the unwrapped|infinity)")
def test_a_recorder_passes_gymnasiums_checks(record):
    recording = record(gym.make("CartPole-v1"))
    check_env(recording.env, skip_render_check=True)  # Rendering needs pygame.
    assert recording.transitions()


def test_a_spec_makes_the_environment_again_with_every_wrapper_but_the_recorder(record):
    def make(wrap):
        return gym.wrappers.ClipReward(wrap(gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1", 7))), 0, 0.5)

    spec = make(lambda env: record(env).env).spec
    assert str(gym.make(EnvSpec.from_json(spec.to_json()))) == str(make(lambda env: env))
    assert gym.make(spec).spec.max_episode_steps == 7


def test_a_vector_recorders_spec_makes_the_environment_again(record):
    assert gym.make_vec(record(gym.make_vec("CartPole-v1", 3, vectorization_mode="sync")).env.spec).num_envs == 3

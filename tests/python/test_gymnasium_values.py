"""Observations, actions and rewards of unusual types, and those that don't fit their fields."""

from decimal import Decimal
from fractions import Fraction

import gymnasium as gym
import ml_dtypes
import numpy as np
import pytest
from gymnasium import spaces

import replayring as rr
from recording import Counter
from replayring.integrations.gymnasium import Recorder

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def client(server, connect):
    return connect(server, "local")


def box(dtype, *shape):
    return spaces.Box(0, 1, shape, dtype)


def with_actions(space):
    env = Counter()
    env.action_space = space
    return env


def rewarding(*rewards):
    rewards = iter(rewards)
    return gym.wrappers.TransformReward(Counter(), lambda _: next(rewards))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int8", 128),
        ("int8", np.int16(-129)),
        ("uint8", np.uint16(256)),
        ("uint8", -1),
        ("int64", np.uint64(2**63)),
        ("int64", 2.0**63),
        ("uint64", 2**64),
        ("int32", np.nan),
        ("int32", np.inf),
        ("int32", Fraction(1, 2)),
        ("int32", "1"),
        ("int32", 1 + 1j),
        ("bool", 2),
        ("bool", None),
        ("float16", 70000.0),
        ("float16", 70000),
        ("float16", ml_dtypes.bfloat16(1e10)),
        ("float32", -1e39),
        ("float32", 10**39),
        ("float64", np.longdouble("1e400")),
        ("float64", Decimal("1e400")),
        ("float32", None),
        ("float32", "1.5"),
        ("float32", 1j),
    ],
)
def test_an_action_that_does_not_fit_is_refused_before_the_step_and_recording_goes_on(record, dtype, value):
    recording = record(with_actions(box(np.dtype(dtype).type)))
    recording.env.reset()
    with pytest.raises(rr.InvalidArgument, match=f'"action": expected {dtype} values'):
        recording.env.step(value)
    recording.env.step(1)
    assert recording.rows() == [(0, 1, 100)]


def test_a_ragged_action_is_refused(record):
    env = record(with_actions(box(np.float32, 2, 2))).env
    env.reset()
    with pytest.raises(rr.InvalidArgument, match='"action": cannot make an array of this list'):
        env.step([[1, 2], [3]])


@pytest.mark.parametrize(
    ("dtype", "value", "stored"),
    [
        ("uint64", [2**63 + 1, 1], [2**63 + 1, 1]),
        ("int64", [2**53 + 1, 1.0], [2**53 + 1, 1]),
        ("int8", np.array([-128, 127]), [-128, 127]),
        ("int8", np.array([3, 4], ml_dtypes.bfloat16), [3, 4]),
        ("float16", [np.inf, 65504.1], [np.inf, 65504]),
        ("float32", [np.nan, 1e-60], [np.nan, 0]),
        ("float32", np.array([1, 2], ">f8"), [1, 2]),
    ],
)
def test_an_action_that_fits_is_stored(record, dtype, value, stored):
    recording = record(with_actions(box(np.dtype(dtype).type, 2)))
    recording.env.reset()
    recording.env.step(value)
    np.testing.assert_array_equal(recording.steps()[0]["action"][0, 0], np.array(stored, dtype), strict=True)


def test_rewards_may_be_anything_that_converts_to_a_float(record):
    rewards = [True, 2, np.int8(3), np.array([4.0]), [5], Fraction(13, 2), Decimal("7.5"), ml_dtypes.bfloat16(8)]
    recording = record(rewarding(*rewards, np.longdouble(9), 2**70, -np.inf))
    recording.env.reset()
    for _ in range(11):
        recording.env.step(0)
    assert [row[2] for row in recording.rows()] == [1, 2, 3, 4, 5, 6.5, 7.5, 8, 9, 2**70, -np.inf]


@pytest.mark.parametrize("reward", [1e39, 10**400, None, "1", 1j, [1, 2], {"a": 1}], ids=lambda value: str(value)[:8])
def test_a_reward_that_does_not_fit_is_refused_and_earlier_steps_are_kept(record, reward):
    recording = record(rewarding(5, reward, 6))
    recording.env.reset()
    recording.env.step(1)
    with pytest.raises(rr.InvalidArgument, match='"reward": expected'):
        recording.env.step(2)
    recording.env.reset()
    recording.env.step(3)
    assert recording.rows() == [(0, 1, 5), (1, "truncated"), (0, 3, 6)]


@pytest.mark.parametrize(("dtype", "value"), [("float16", 70000.0), ("int8", 128)])
def test_an_observation_that_does_not_fit_is_refused_and_earlier_steps_are_kept(record, dtype, value):
    values = iter([0, 1, value])
    recording = record(gym.wrappers.TransformObservation(Counter(), lambda _: next(values), box(np.dtype(dtype).type)))
    recording.env.reset()
    recording.env.step(1)
    with pytest.raises(rr.InvalidArgument, match=f'"obs": expected {dtype} values, got {value:.0f}'):
        recording.env.step(2)
    recording.env.close()
    assert recording.rows() == [(0, 1, 100), (1, "truncated")]


def test_a_table_with_wider_floats_than_the_spaces_gets_every_digit(client):
    fields = {"obs": rr.Field("float32", 1), "action": rr.Field("float64"), "reward": rr.Field("float64")}
    client.create_table(rr.Table("t", fields, num_envs=1, capacity=10))
    with client.writer("t", envs=1) as writer:
        env = rewarding(0.1)
        env.action_space = box(np.float32)
        env = Recorder(env, writer)
        env.reset()
        env.step(0.3)
    step = client.read("t", envs=[0], starts=[0])
    assert (step["action"].item(), step["reward"].item()) == (0.3, 0.1)

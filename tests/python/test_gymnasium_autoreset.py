"""Environments and wrappers whose autoreset is not quite what their mode declares."""

import copy
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import vector

import replayring as rr
from recording import Counter, OneArray, play

SAME_STEP, NEXT_STEP = AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP
every_vector = pytest.mark.parametrize(
    "kind",
    [SyncVectorEnv, AsyncVectorEnv, partial(AsyncVectorEnv, shared_memory=False)],
    ids=["sync", "async", "async-pipes"],
)


@pytest.fixture
def client(server, connect):
    return connect(server, "local")


def reset_only(env, *mask):
    return env.reset(options={"reset_mask": np.array(mask)})


class CopiesOnReset(OneArray):
    """Its reset overwrites the final observation, although the two results share no memory."""

    def reset(self, **options):
        obs, info = super().reset(**options)
        return obs.copy(), info


ONE_TO_FOUR = [(1, 1, 101), (2, 2, 102), (3, 3, 103), (4, "truncated")]


@every_vector
@pytest.mark.parametrize("env", [OneArray, CopiesOnReset])
def test_a_same_step_autoreset_does_not_overwrite_the_final_observation(record, kind, env):
    recording = record(kind([partial(env, 3, first=1)], autoreset_mode=SAME_STEP))
    play(recording.env, SAME_STEP, 3)
    assert recording.rows() == ONE_TO_FOUR


@pytest.mark.parametrize("context", ["spawn", "forkserver"])
def test_final_observations_are_kept_in_workers_that_are_not_forked(record, context):
    recording = record(AsyncVectorEnv([partial(OneArray, 3, first=1)], context=context, autoreset_mode=SAME_STEP))
    play(recording.env, SAME_STEP, 3)
    assert recording.rows() == ONE_TO_FOUR


@every_vector
def test_one_reused_part_of_a_nested_observation_is_not_overwritten(record, kind):
    space = spaces.Dict(count=Counter.observation_space, rest=spaces.Tuple([spaces.Discrete(99)]))

    def make():
        nest = lambda obs: {"count": obs, "rest": (int(obs[0]),)}  # noqa: E731
        return gym.wrappers.TransformObservation(OneArray(1, first=10), nest, space)

    recording = record(kind([make], autoreset_mode=SAME_STEP))
    play(recording.env, SAME_STEP, 1)
    assert [(step["obs/count"].item(), step["obs/rest/0"].item()) for step in recording.steps()] == [(10, 10), (11, 11)]


def test_recorded_sub_environments_keep_their_type_and_can_be_copied(record):
    env = SyncVectorEnv([partial(OneArray, 3, first=1)], autoreset_mode=SAME_STEP)
    play(record(env).env, SAME_STEP, 1)
    (original,) = env.envs
    for twin in (copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
        assert type(twin) is OneArray
        assert twin.step(0)[0] == [3]
    assert original.count == 2


class OwnVector(VectorEnv):
    """Two counters from 10 and 20, whose episodes last one step. `finals` makes info["final_obs"] of their array."""

    num_envs = 2
    metadata = {"autoreset_mode": SAME_STEP}  # noqa: RUF012
    single_action_space = Counter.action_space
    single_observation_space = Counter.observation_space

    def __init__(self, finals, convert=np.asarray):
        self.finals, self.array = finals, convert(np.array([[10], [20]], np.float32))

    def observe(self):
        return self.array

    def reset(self, **_):
        return self.observe(), {}

    def step(self, actions):
        self.array += 1
        info = {"final_obs": self.finals(self.array)}
        self.array *= 0
        return self.observe(), np.ones(2), np.ones(2, bool), np.zeros(2, bool), info


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
@pytest.mark.parametrize("split", [lambda array: array, list], ids=["batched", "rows"])
def test_a_vector_environment_that_overwrites_its_final_observations_is_refused(record, convert, split):
    recording = record(OwnVector(split, convert))
    with pytest.raises(rr.InvalidArgument, match=r'info\["final_obs"\] is in the same memory .* must copy'):
        play(recording.env, SAME_STEP, 1)
    assert recording.rows() == []


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def test_a_vector_environment_that_copies_its_final_observations_is_recorded(record, convert):
    recording = record(OwnVector(copy.deepcopy, convert))
    play(recording.env, SAME_STEP, 1)
    assert recording.rows(1) == [(20, 1, 1), (21, "terminated")]


@pytest.mark.parametrize("finals", [None, [np.ones(1), None]])
def test_a_missing_final_observation_is_refused(record, finals):
    with pytest.raises(rr.InvalidArgument, match=r'ended an episode without info\["final_obs"\]'):
        play(record(OwnVector(lambda _: finals)).env, SAME_STEP, 1)


def test_batched_final_observations_of_a_tuple_space_are_not_transposed(record):
    class Pairs(OwnVector):
        single_observation_space = spaces.Tuple([spaces.Discrete(99)] * 2)

        def observe(self):
            return self.finals(self.array)

    recording = record(Pairs(lambda array: (array[:, 0] + 0, array[:, 0] + 5)))
    play(recording.env, SAME_STEP, 1)
    assert [(step["obs/0"].item(), step["obs/1"].item()) for step in recording.steps()] == [(10, 15), (11, 16)]


@pytest.mark.parametrize("wrap", [partial(vector.TransformObservation, func=np.negative), vector.FlattenObservation])
def test_a_wrapper_that_leaves_final_observations_untransformed_is_refused(record, wrap):
    env = SyncVectorEnv([Counter], autoreset_mode=SAME_STEP)
    env.metadata = {"autoreset_mode": NEXT_STEP}  # In Gymnasium 1.2, making another vector of Counters does this.
    with pytest.raises(rr.InvalidArgument, match=r'Observation transforms .* not those in info\["final_obs"\]'):
        record(wrap(env))


def test_an_autoreset_that_was_due_before_the_recorder_was_made_is_no_transition(record):
    env = AsyncVectorEnv([partial(Counter, 2, first=10)], shared_memory=False)
    play(env, NEXT_STEP, 2)
    recording = record(env)
    play(recording.env, NEXT_STEP, 1)
    assert len(recording.rows()) == env.get_attr("steps_taken")[0] - 2


class ForgetsOptions(VectorWrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


@every_vector
def test_a_wrapper_that_loses_the_reset_mask_costs_no_step(record, kind):
    env = kind([partial(Counter, 1, first=10), partial(Counter, first=20)])
    recording = record(ForgetsOptions(env))
    play(recording.env, NEXT_STEP, 1)
    reset_only(recording.env, False, True)
    recording.env.step([2, 2])
    again = [(0, 2, 100), (1, "truncated")] if env.get_attr("steps_taken")[0] == 2 else []
    assert recording.rows() == [(10, 1, 110), (11, "truncated"), *again]


@every_vector
def test_a_wrapper_that_changes_observations_on_a_masked_reset_adds_no_step(record, kind):
    offsets = iter(range(0, 1000, 100))
    env = kind([partial(Counter, 1, first=10), partial(Counter, first=20)])
    recording = record(vector.TransformObservation(env, lambda obs: obs + next(offsets)))
    play(recording.env, NEXT_STEP, 1)
    reset_only(recording.env, False, True)
    recording.env.step([2, 2])
    assert recording.rows() == [(10, 1, 110), (111, "truncated")]


def test_cartpoles_own_vector_ignores_the_mask_and_loses_no_step_by_it(record):
    recording = record(gym.make_vec("CartPole-v1", num_envs=2, max_episode_steps=1))
    play(recording.env, NEXT_STEP, 1)
    obs, _ = reset_only(recording.env, False, True)
    next_obs, *_ = recording.env.step(np.array([0, 0]))
    assert recording.transitions()[1:] == [(obs[0].tolist(), 0, 1, next_obs[0].tolist(), False)]


def test_an_unknown_environment_that_ignores_the_mask_needs_a_reset_if_an_autoreset_was_due(record):
    class Unknown(OwnVector):
        metadata = {"autoreset_mode": NEXT_STEP}  # noqa: RUF012

        def reset(self, **_):
            self.array += 100
            return self.array, {}

    env = record(Unknown(np.copy)).env
    play(env, NEXT_STEP, 1)
    reset_only(env, False, True)
    with pytest.raises(rr.FailedPrecondition, match=r"reset sub-environments \[0\] .* outside its reset_mask"):
        env.step([2, 2])
    env.reset()
    env.step([2, 2])


def test_an_ending_that_the_autoreset_wrapper_does_not_see_costs_no_step(record):
    recording = record(gym.wrappers.TimeLimit(gym.wrappers.Autoreset(Counter(first=10)), 1))
    recording.env.reset()
    recording.env.step(1)
    recording.env.step(2)
    assert recording.rows() == [(10, 1, 110), (11, "truncated"), (11, 2, 111), (12, "truncated")]


def test_an_autoreset_that_a_wrapper_hides_is_no_transition(record):
    class Endless(gym.Wrapper):
        def step(self, action):
            obs, reward, _, _, info = self.env.step(action)
            return obs, reward, False, False, info

    recording = record(Endless(gym.wrappers.Autoreset(Counter(1, first=10))))
    recording.env.reset()
    for action in (1, 2, 3):
        recording.env.step(action)
    assert recording.rows() == [(10, 1, 110), (11, "truncated"), (0, 3, 100)]

"""What a Recorder stores, with real environments in every autoreset mode."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

import replayring as rr
from recording import Counter, Nested, play
from replayring.integrations.gymnasium import Recorder, fields_for

every_mode = pytest.mark.parametrize("mode", list(AutoresetMode), ids=lambda mode: mode.value)


def test_a_recorder_is_the_kind_of_wrapper_that_its_environment_needs(client):
    client.create_table(rr.Table("t", fields_for(Counter()), num_envs=3, capacity=8))
    single = Recorder(Counter(), client.writer("t", envs=1))
    vector = Recorder(SyncVectorEnv([Counter] * 2), client.writer("t", envs=2))
    assert [isinstance(single, kind) for kind in (Recorder, gym.Wrapper, VectorWrapper)] == [True, True, False]
    assert [isinstance(vector, kind) for kind in (Recorder, gym.Wrapper, VectorWrapper)] == [True, False, True]


def test_unsuitable_arguments_are_refused_and_leave_the_environment_open(client):
    client.create_table(rr.Table("t", fields_for(Counter()), num_envs=3, capacity=8))
    writer = client.writer("t", envs=3)
    env = SyncVectorEnv([Counter] * 2)
    with pytest.raises(rr.InvalidArgument, match=r"leased 3 environments, but there are 2 .*envs=2"):
        Recorder(env, writer)
    assert not env.closed
    with pytest.raises(rr.InvalidArgument, match=r"expected a gymnasium\.Env .* got str"):
        Recorder("CartPole-v1", writer)
    undeclared = gym.make_vec("CartPole-v1", num_envs=3)
    undeclared.metadata = {}
    with pytest.raises(rr.InvalidArgument, match="autoreset_mode"):
        Recorder(undeclared, writer)


@every_mode
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_time_limit_bootstraps_and_the_reset_is_never_a_transition(record, client, kind, mode):
    def make():
        return gym.wrappers.TimeLimit(Counter(first=10), max_episode_steps=1)

    recording = record(kind([make], autoreset_mode=mode))
    play(recording.env, mode, 4)
    recording.writer.flush()
    batch = client.sample("t", batch_size=200, length=2, boundary="episode", seed=1)
    assert set(map(tuple, batch["obs"][..., 0].tolist())) == {(10, 11), (0, 1)}
    assert batch.is_last[:, 1].all()
    assert not batch.is_terminal.any()


@every_mode
@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv, partial(AsyncVectorEnv, shared_memory=False)])
def test_episodes_that_end_at_different_steps_get_their_own_rows(record, kind, copy, mode):
    makers = [partial(Counter, 2, first=10), partial(Counter, 3, first=20, terminated=True, truncated=False)]
    recording = record(kind(makers, copy=copy, autoreset_mode=mode))
    play(recording.env, mode, 4)
    recording.env.close()
    first = [(10, 1, 110), (11, 2, 111), (12, "truncated")]
    second = [(20, 1, 120), (21, 2, 121), (22, 3, 122), (23, "terminated")]
    if mode is AutoresetMode.NEXT_STEP:  # A step goes to each reset.
        first += [(0, 4, 100), (1, "truncated")]
    else:
        first += [(0, 3, 100), (1, 4, 101), (2, "truncated")]
        second += [(0, 4, 100), (1, "truncated")]
    assert [recording.rows(0), recording.rows(1)] == [first, second]


@every_mode
def test_the_mode_is_not_taken_from_shared_metadata(record, mode):
    env = SyncVectorEnv([partial(Counter, 1, first=10)], autoreset_mode=mode)
    other = AutoresetMode.SAME_STEP if mode is AutoresetMode.NEXT_STEP else AutoresetMode.NEXT_STEP
    env.metadata = {"autoreset_mode": other}  # In Gymnasium 1.2, making another vector of Counters does this.
    recording = record(VectorWrapper(env))
    play(recording.env, mode, 3)
    action = 3 if mode is AutoresetMode.NEXT_STEP else 2
    assert recording.rows()[:4] == [(10, 1, 110), (11, "truncated"), (0, action, 100), (1, "truncated")]


def test_a_wrapper_may_declare_another_mode(record):
    class ResetAtOnce(VectorWrapper):
        def step(self, actions):
            final, reward, terminated, truncated, _ = self.env.step(actions)
            obs, _ = self.env.reset()
            return obs, reward, terminated, truncated, {"final_obs": final}

    env = ResetAtOnce(SyncVectorEnv([partial(Counter, 1, first=10)], autoreset_mode=AutoresetMode.DISABLED))
    env.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    recording = record(env)
    play(recording.env, AutoresetMode.SAME_STEP, 2)
    assert recording.rows() == [(10, 1, 110), (11, "truncated"), (0, 2, 100), (1, "truncated")]


def test_final_observations_are_found_in_a_list_of_infos(record):
    env = SyncVectorEnv([Counter, partial(Counter, 1, first=10)], autoreset_mode=AutoresetMode.SAME_STEP)
    recording = record(gym.wrappers.vector.DictInfoToList(env))
    play(recording.env, AutoresetMode.SAME_STEP, 1)
    assert recording.rows(1) == [(10, 1, 110), (11, "truncated")]


@every_mode
def test_nested_values_are_stored_leaf_by_leaf(record, mode):
    recording = record(SyncVectorEnv([Nested] * 2, autoreset_mode=mode))
    recording.env.reset()
    actions = [recording.env.action_space.sample() for _ in range(2)]
    for action in actions:
        recording.env.step(action)
    for index, env in enumerate(recording.env.unwrapped.envs):
        steps = recording.steps(index)
        for step, seen in zip(steps, env.seen[:3], strict=True):
            np.testing.assert_array_equal(step["obs/pixels"][0, 0], seen["pixels"])
            np.testing.assert_array_equal(step["obs/parts/0"][0, 0], seen["parts"][0])
            np.testing.assert_array_equal(step["obs/parts/1/dial"][0, 0], seen["parts"][1]["dial"])
        for step, action in zip(steps[:2], actions, strict=True):
            assert step["action/0"].item() == action[0][index]
            np.testing.assert_array_equal(step["action/1"][0, 0], action[1][index])


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_every_stored_cartpole_transition_obeys_its_physics(record, client, mode):
    if mode is None:  # The environment's own vector implementation.
        env = gym.make_vec("CartPole-v1", num_envs=3)
    else:
        env = gym.make_vec("CartPole-v1", 3, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode})
    recording = record(env)
    recording.env.reset(seed=0)
    for action in np.random.default_rng(0).integers(2, size=(100, 3)):
        _, _, terminated, _, _ = recording.env.step(action)
        if mode is AutoresetMode.DISABLED and terminated.any():
            recording.env.reset(options={"reset_mask": terminated})
    recording.writer.flush()
    batch = client.sample("t", batch_size=1000, length=2, seed=0)
    assert batch.is_terminal.any()
    model = gym.make("CartPole-v1").unwrapped
    for obs, action, terminal in zip(batch["obs"], batch["action"], batch.is_terminal, strict=True):
        model.reset()
        model.state = obs[0]
        expected, _, terminated, _, _ = model.step(action[0])
        np.testing.assert_allclose(obs[1], expected, atol=1e-5)
        assert terminal[1] == terminated


@pytest.mark.parametrize(
    ("terminated", "truncated", "how"),
    [(True, False, "terminated"), (False, True, "truncated"), (True, True, "terminated")],
)
def test_a_single_environment_needs_a_reset_after_its_episode(record, terminated, truncated, how):
    recording = record(Counter(1, 10, terminated, truncated))
    env = recording.env
    with pytest.raises(rr.FailedPrecondition, match="reset the environment"):
        env.step(1)
    assert env.reset() == ([10], {})
    assert env.step(2) == ([11], 110, terminated, truncated, {})
    with pytest.raises(rr.FailedPrecondition, match="reset the environment"):
        env.step(3)
    env.reset()
    env.step(4)
    assert recording.rows() == [(10, 2, 110), (11, how), (0, 4, 100), (1, how)]
    assert env.unwrapped.steps_taken == 2


def test_with_autoreset_disabled_the_finished_environments_are_named(record):
    env = record(SyncVectorEnv([Counter, partial(Counter, 1)], autoreset_mode=AutoresetMode.DISABLED)).env
    env.reset()
    env.step([0, 0])
    with pytest.raises(rr.FailedPrecondition, match=r"reset sub-environments \[1\]"):
        env.step([0, 0])


@pytest.mark.parametrize("inside", [True, False])
def test_the_autoreset_wrapper_works_on_either_side(record, inside):
    env = Counter(1, first=10)
    recording = record(gym.Wrapper(gym.wrappers.Autoreset(env)) if inside else env)
    env = recording.env if inside else gym.wrappers.Autoreset(recording.env)
    env.reset()
    for action in (1, 2, 3):
        env.step(action)
    assert recording.rows() == [(10, 1, 110), (11, "truncated"), (0, 3, 100), (1, "truncated")]


def test_a_reset_or_close_truncates_only_an_episode_that_has_steps(record):
    recording = record(Counter(first=10))
    env = recording.env
    env.reset()
    env.step(1)
    env.reset()
    env.reset()
    env.step(2)
    env.close()
    env.close()
    assert recording.rows() == [(10, 1, 110), (11, "truncated"), (0, 2, 100), (1, "truncated")]
    assert env.unwrapped.closed
    assert recording.client.info("t").writers == 1
    with pytest.raises(rr.FailedPrecondition, match="closed"):
        env.step(3)


@every_mode
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_partial_reset_leaves_the_other_episodes_open(record, kind, mode):
    recording = record(kind([partial(Counter, first=10)] * 2, autoreset_mode=mode))
    play(recording.env, mode, 1)
    recording.env.reset(options={"reset_mask": np.array([False, True])})
    recording.env.step([2, 2])
    assert recording.rows(0) == [(10, 1, 110), (11, 2, 111)]
    assert recording.rows(1) == [(10, 1, 110), (11, "truncated"), (0, 2, 100)]


def test_an_environment_that_ignores_the_reset_mask_truncates_every_episode(record):
    recording = record(gym.make_vec("CartPole-v1", num_envs=2))
    play(recording.env, AutoresetMode.NEXT_STEP, 1)
    recording.env.reset(options={"reset_mask": np.array([False, True])})
    assert [recording.rows(index)[-1][1] for index in (0, 1)] == ["truncated", "truncated"]


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv, partial(AsyncVectorEnv, shared_memory=False)])
def test_a_reset_when_an_autoreset_is_due_adds_no_transition(record, kind):
    recording = record(kind([partial(Counter, 2, first=10)]))
    play(recording.env, AutoresetMode.NEXT_STEP, 2)
    recording.env.reset()
    obs, *_ = recording.env.step([3])
    really_stepped = [(0, 3, 100)] if obs.item() == 1 else []
    assert recording.rows() == [(10, 1, 110), (11, 2, 111), (12, "truncated"), *really_stepped]


def test_reused_observations_and_overwritten_actions_are_stored_as_they_were(record):
    class Thrifty(Counter):
        action_space = spaces.Box(0, 9, (1,))
        buffer = np.zeros(1, np.float32)

        def observe(self):
            self.buffer[0] = self.count
            return self.buffer

        def step(self, action):
            action[0] = 0
            return super().step(action)

    recording = record(Thrifty(first=10))
    recording.env.reset()
    recording.env.step(np.array([7], np.float32))
    recording.env.reset()
    assert recording.rows() == [(10, 7, 110), (11, "truncated")]


@pytest.mark.parametrize("framework", ["torch", "torch-bfloat16", "jax"])
def test_values_may_belong_to_torch_or_jax(record, framework):
    if framework == "jax":
        from jax.numpy import asarray as convert

        convert_obs = convert
    else:
        import torch

        convert = torch.tensor
        dtype = torch.float32 if framework == "torch" else torch.bfloat16
        convert_obs = partial(torch.tensor, dtype=dtype, requires_grad=True)

    class Foreign(Counter):
        def observe(self):
            return convert_obs(super().observe())

        def step(self, action):
            obs, *rest, info = super().step(action)
            return obs, *map(convert, rest), info

    recording = record(Foreign(1, first=10))
    recording.env.reset()
    recording.env.step(convert(7))
    assert recording.rows() == [(10, 7, 110), (11, "truncated")]

"""fields_for and Recorder, with real environments and servers."""

import contextlib
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

import replayring as rr
from replayring.integrations.gymnasium import Recorder, fields_for
from waiting import PATIENCE

every_mode = pytest.mark.parametrize("mode", list(AutoresetMode), ids=lambda mode: mode.value)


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


class Recording:
    """A table for an environment, and a recorder that fills it."""

    def __init__(self, client, env, wrap_writer=lambda writer: writer):
        self.client = client
        count = getattr(env, "num_envs", 1)
        client.create_table(rr.Table("t", fields_for(env), num_envs=count + 1, capacity=1000))
        # The ids differ from the rows' positions, so that mixing up the two shows.
        self.writer = client.writer("t", envs=range(count, 0, -1))
        self.ids = self.writer.envs
        self.env = Recorder(env, wrap_writer(self.writer))

    def steps(self, index=0):
        """Every stored step of one sub-environment, as batches of one row."""
        with contextlib.suppress(rr.FailedPrecondition):
            self.writer.flush()
        steps = []
        with contextlib.suppress(rr.NotFound):
            while True:
                steps.append(self.client.read("t", envs=[self.ids[index]], starts=[len(steps)]))
        return steps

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


@pytest.fixture
def record(client):
    with contextlib.ExitStack() as stack:

        def record(env, **options):
            recording = Recording(client, env, **options)
            stack.callback(recording.env.close)
            return recording

        yield record


def play(env, mode, steps):
    """Takes actions 1, 2 and so on, and resets where `mode` leaves that to the caller."""
    env.reset()
    for action in range(1, steps + 1):
        _, _, terminated, truncated, _ = env.step(np.full(env.num_envs, action))
        if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
            env.reset(options={"reset_mask": terminated | truncated})


def with_spaces(obs, action=Counter.action_space):
    env = Counter()
    env.observation_space, env.action_space = obs, action
    return env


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


@pytest.mark.parametrize("make", [Nested, lambda: SyncVectorEnv([Nested] * 3)], ids=["single", "vector"])
def test_fields_are_those_of_one_environment(make):
    assert fields_for(make()) == {
        "obs": {
            "pixels": rr.Field("uint8", (2, 3)),
            "parts": {"0": rr.Field("int8", (3,)), "1": {"dial": rr.Field("int64", (2,))}},
        },
        "action": {"0": rr.Field("int64"), "1": rr.Field("float64", (2,))},
        "reward": rr.Field("float32"),
    }


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Dict(a=spaces.Tuple([spaces.Discrete(2), spaces.Text(5)])), r'Text.* at "obs/a/1"'),
        (spaces.Sequence(spaces.Discrete(2)), r'Sequence.* at "obs"'),
        (spaces.Dict(a=spaces.Dict()), r'Dict.* at "obs/a"'),
        (spaces.Dict({"a/b": spaces.Discrete(2)}), r"at \"obs\" has the key 'a/b'"),
        (spaces.Dict({3: spaces.Discrete(2)}), r'at "obs" has the key 3'),
    ],
)
def test_an_unsupported_space_is_named_with_its_path(space, message):
    with pytest.raises(rr.InvalidArgument, match=message):
        fields_for(with_spaces(space))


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
    SyncVectorEnv([Counter], autoreset_mode=other)
    assert env.metadata["autoreset_mode"] is other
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


def test_an_action_that_cannot_be_stored_is_refused_before_the_step(record):
    recording = record(Counter())
    recording.env.reset()
    with pytest.raises(rr.InvalidArgument, match=r'"action": expected shape \(\), .* got \(2,\)'):
        recording.env.step([1, 2])
    with pytest.raises(rr.InvalidArgument, match='"action": expected int64 values'):
        recording.env.step(1.5)
    recording.env.step(True)
    recording.env.step(2.0)
    assert recording.rows() == [(0, 1, 100), (1, 2, 101)]


def test_after_the_environment_raises_its_episode_ends_at_the_last_known_observation(record):
    class Faulty(Counter):
        def step(self, action):
            result = super().step(action)
            if action == 13:
                raise RuntimeError("moved, and then failed")
            return result

    recording = record(Faulty(first=10))
    recording.env.reset()
    recording.env.step(1)
    with pytest.raises(RuntimeError, match="moved"):
        recording.env.step(13)
    with pytest.raises(rr.FailedPrecondition, match="reset the environment"):
        recording.env.step(2)
    recording.env.reset()
    recording.env.step(3)
    assert recording.rows() == [(10, 1, 110), (11, "truncated"), (0, 3, 100)]


@pytest.mark.parametrize("closed", ["writer", "client"])
def test_closing_after_the_writer_leaves_the_episode_interrupted(server, connect, transport, closed):
    recording = Recording(connect(server, transport), Counter(first=10))
    recording.env.reset()
    recording.env.step(1)
    recording.env.step(2)
    getattr(recording, closed).close()
    recording.env.close()
    assert recording.env.unwrapped.closed
    recording.client = connect(server, transport)
    assert recording.rows() == [(10, 1, 110), (11, "interrupted")]


def test_close_reports_a_lost_lease_and_still_closes_the_environment(server, connect):
    client = connect(server, "local")
    recording = Recording(client, Counter())
    recording.env.reset()
    recording.env.step(1)
    table = client.info("t").table
    client.delete_table("t")
    client.create_table(table)
    with pytest.raises(rr.FailedPrecondition):
        recording.env.close()
    assert recording.env.unwrapped.closed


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


@pytest.mark.parametrize("error", [rr.Timeout, rr.Unavailable, rr.DataLoss])
@pytest.mark.parametrize("failing", [{0}, {1}, {2}, {1, 2, 4}, {4}], ids=str)
def test_a_write_that_stored_nothing_is_repeated_before_the_next_step(record, error, failing):
    recording = record(Counter(2, first=10), wrap_writer=partial(FlakyWriter, error=error, failing=failing))
    env = recording.env
    raised = 0
    step = [partial(env.step, action) for action in range(5)]
    for call in [env.reset, step[1], step[2], env.reset, step[3], env.reset, step[4]]:
        while True:
            try:
                call()
                break
            except error:
                raised += 1
    assert raised == len(failing)
    assert env.unwrapped.steps_taken == 4
    first = [(10, 1, 110), (11, 2, 111), (12, "truncated")]
    assert recording.rows() == [*first, (0, 3, 100), (1, "truncated"), (0, 4, 100)]


def test_the_environment_waits_while_rows_are_unwritten(record):
    env = record(Counter(), wrap_writer=partial(FlakyWriter, error=rr.Timeout, failing={0, 1, 2})).env
    env.reset()
    env.step(1)
    for _ in range(3):
        with pytest.raises(rr.Timeout):
            env.step(2)
    assert env.unwrapped.steps_taken == 1


@pytest.mark.parametrize("error", [rr.Timeout, rr.DataLoss])
def test_close_writes_the_kept_rows_and_reports_only_lost_steps(record, error):
    recording = record(Counter(), wrap_writer=partial(FlakyWriter, error=error, failing={0}))
    recording.env.reset()
    recording.env.step(1)
    with pytest.raises(error) if error is rr.DataLoss else contextlib.nullcontext():
        recording.env.close()
    assert recording.rows() == [(0, 1, 100), (1, "truncated")]


@pytest.mark.parametrize("error", [KeyboardInterrupt, rr.InvalidArgument])
def test_any_other_failed_write_stops_the_recording(record, error):
    recording = record(Counter(), wrap_writer=partial(FlakyWriter, error=error, failing={1}))
    env = recording.env
    env.reset()
    env.step(1)
    with pytest.raises(error):
        env.step(2)
    for call in (partial(env.step, 3), env.reset):
        with pytest.raises(rr.FailedPrecondition, match="Recorder has stopped") as caught:
            call()
        assert isinstance(caught.value.__cause__, error)
    env.close()
    assert env.unwrapped.steps_taken == 2
    assert recording.rows() == [(0, 1, 100)]


def test_a_paused_server_leaves_no_gap(serve, connect, remote_transport):
    class Large(Counter):
        observation_space = spaces.Box(0, 1000, (1 << 18,), np.float32)

        def observe(self):
            return np.full(1 << 18, self.count, np.float32)

    server = serve()
    client = connect(server, remote_transport)
    client.create_table(rr.Table("t", fields_for(Large()), num_envs=1, capacity=100))
    writer = client.writer("t", envs=1)
    append, timeout = writer.append, 0
    writer.append = lambda *arguments, **options: append(*arguments, **options, timeout=timeout)
    env = Recorder(Large(), writer)
    env.reset()
    server.pause()
    with pytest.raises(rr.Timeout):  # noqa: PT012 (which step fills the buffer is the writer's business)
        for _ in range(90):
            env.step(1)
    server.resume()
    timeout = PATIENCE
    env.step(1)
    env.close()
    writer.close()
    count = env.unwrapped.steps_taken + 1
    assert client.read("t", envs=[0], starts=[0], length=count)["obs"][0, :, 0].tolist() == list(range(count))

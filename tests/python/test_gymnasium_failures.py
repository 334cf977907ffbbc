"""A Recorder whose environment, writer or server fails."""

import contextlib
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import replayring as rr
from recording import Counter, FlakyWriter, Recording
from replayring.integrations.gymnasium import Recorder, fields_for
from waiting import PATIENCE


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
def test_a_writer_that_closes_first_still_gets_the_final_observation(server, connect, transport, closed):
    recording = Recording(connect(server, transport), Counter(first=10))
    recording.env.reset()
    recording.env.step(1)
    recording.env.step(2)
    getattr(recording, closed).close()
    recording.env.close()
    assert recording.env.unwrapped.closed
    recording.client = connect(server, transport)
    assert recording.rows() == [(10, 1, 110), (11, 2, 111), (12, "truncated")]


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
        with pytest.raises(rr.FailedPrecondition, match=f"Recorder has stopped.*{error.__name__}.*injected"):
            call()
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

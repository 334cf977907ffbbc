"""A Recorder that is dropped, replaced or left open, rather than closed."""

import gc
import textwrap
import threading
import weakref
from functools import partial

import pytest
from gymnasium.vector import SyncVectorEnv

import replayring as rr
from recording import Counter, FlakyWriter, Recording
from replayring.integrations import gymnasium as adapter
from replayring.integrations.gymnasium import Recorder, fields_for
from waiting import PATIENCE, in_background, wait_until

TWO_STEPS = [(10, 1, 110), (11, 2, 111), (12, "truncated")]
both_kinds = pytest.mark.parametrize("kind", ["single", "vector"])


def make(kind, first=10):
    return Counter(first=first) if kind == "single" else SyncVectorEnv([partial(Counter, first=first)])


def take(env, *actions):
    for action in actions:
        env.step([action] if hasattr(env, "num_envs") else action)


def started(client, kind="single", **options):
    recording = Recording(client, make(kind), **options)
    recording.env.reset()
    take(recording.env, 1, 2)
    return recording


@both_kinds
@pytest.mark.parametrize("in_cycle", [False, True])
def test_dropping_a_recorder_truncates_its_episodes_and_leaves_the_environment_open(client, kind, in_cycle):
    recording = started(client, kind)
    inner = recording.env.unwrapped
    if in_cycle:
        recording.env.itself = recording.env
    del recording.env
    if in_cycle:
        gc.collect()
    assert recording.rows() == TWO_STEPS
    assert not inner.closed


def test_a_recorder_that_is_dropped_with_its_writer_ends_first_and_frees_the_lease(client):
    recording = started(client)
    del recording.env, recording.writer, recording.wrapped_writer
    wait_until(lambda: client.info("t").writers == 0)
    recording.writer = client.writer("t", envs=[0])
    assert recording.rows() == TWO_STEPS


@both_kinds
def test_dropping_a_recorder_writes_the_rows_that_it_had_kept(client, kind):
    recording = started(client, kind, wrap_writer=partial(FlakyWriter, error=rr.Timeout, failing={1}))
    del recording.env
    assert recording.rows() == TWO_STEPS


def test_a_second_close_repeats_the_writes_that_timed_out(client):
    recording = started(client, wrap_writer=partial(FlakyWriter, error=rr.Timeout, failing={2}))
    with pytest.raises(rr.Timeout):
        recording.env.close()
    recording.env.close()
    assert recording.rows() == TWO_STEPS


@both_kinds
def test_a_dropped_recorder_gives_up_on_a_full_queue_and_warns(server, connect, monkeypatch, kind):
    monkeypatch.setattr(adapter, "_DROPPED_RECORDER_SECONDS", 0.01)
    client = connect(server, "local", timeout=None)
    samplers = {"queue": rr.Queue(length=1, period=1, on_full="block")}
    client.create_table(rr.Table("t", fields_for(Counter()), num_envs=1, capacity=2, samplers=samplers))
    writer = client.writer("t", envs=1)
    env = Recorder(make(kind), writer)
    env.reset()
    take(env, 1, 2)
    with pytest.warns(RuntimeWarning, match="Recorder was dropped without being closed"):
        del env
    unused = weakref.ref(writer)
    del writer
    assert unused() is None


@both_kinds
def test_recorders_that_take_turns_on_one_writer_never_join_their_episodes(client, kind):
    recording = started(client, kind)
    second = Recorder(make(kind, first=20), recording.writer)
    second.reset()
    take(second, 3)
    take(recording.env, 4)
    del second
    take(recording.env, 5)
    turns = [(20, 3, 120), (21, "truncated"), (12, 4, 112), (13, 5, 113)]
    assert recording.rows() == TWO_STEPS + turns


def test_an_environment_that_is_wrapped_twice_for_one_writer_is_refused(client):
    recording = Recording(client, Counter())
    with pytest.raises(rr.FailedPrecondition, match="one of them wraps the other"):
        Recorder(recording.env, recording.writer).reset()


def test_a_step_that_is_under_way_when_another_thread_closes_adds_no_row(client):
    entered, closed = threading.Event(), threading.Event()
    recording = started(client)
    step = recording.env.unwrapped.step
    recording.env.unwrapped.step = lambda action: (entered.set(), closed.wait(PATIENCE), step(action))[-1]
    stepping = in_background(recording.env.step, 3)
    assert entered.wait(PATIENCE)
    recording.env.close()
    closed.set()
    assert "Recorder is closed" in str(stepping.exception(PATIENCE))
    assert recording.rows() == TWO_STEPS


START = """
import os, sys, threading
import replayring as rr
from replayring.integrations.gymnasium import Recorder
from test_gymnasium_endings import make, take

client = rr.connect(sys.argv[1], transport=sys.argv[2])
env = Recorder(make(sys.argv[3]), client.writer("t", envs=[1]))
env.reset()
take(env, 1, 2)
"""


@pytest.fixture
def run_script(server, connect, python):
    """Runs a script after START. Returns its exit status, and the rows that it stored."""

    def run_script(text, transport, kind):
        recording = Recording(connect(server, "local"), Counter())
        recording.writer.close()
        process = python(START + textwrap.dedent(text), server.address, transport, kind)
        status = process.wait()
        assert "Warning: a replayring" not in process.stderr
        return status, recording.rows()

    return run_script


@both_kinds
@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("1 / 0", 1)])
def test_the_end_of_the_process_truncates_open_episodes(run_script, remote_transport, kind, ending, status):
    assert run_script(ending, remote_transport, kind) == (status, TWO_STEPS)


def test_the_end_of_the_process_reaches_a_recorder_that_a_daemon_thread_holds(run_script):
    text = "threading.Thread(target=lambda env: threading.Event().wait(), args=[env], daemon=True).start(); del env"
    assert run_script(text, "grpc", "vector") == (0, TWO_STEPS)


def test_the_final_rows_reach_the_last_checkpoint_of_a_server_in_the_same_process(python, tmp_path, transport):
    script = f"""
        import sys
        import replayring as rr
        from test_gymnasium_endings import started

        server = rr.Server(checkpoint_dir=sys.argv[1])
        client = server.client() if {transport == "local"} else rr.connect(server.address, transport={transport!r})
        recording = started(client, "vector")
    """
    python(script, tmp_path).finish()
    with rr.Server(checkpoint_dir=tmp_path) as server, server.client() as client:
        assert client.read("t", envs=[1], starts=[0], length=3)["obs"].ravel().tolist() == [10, 11, 12]


@both_kinds
@pytest.mark.parametrize("ending", ["del env", "env.close()"])
def test_a_forked_child_does_not_end_its_parents_episodes(run_script, kind, ending):
    text = f"""
        if (child := os.fork()) == 0:
            rr.Writer.end_episode = lambda *_, **__: os._exit(7)
            {ending}
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        take(env, 3)
        sys.exit(status)
    """
    assert run_script(text, "grpc", kind) == (0, [*TWO_STEPS[:2], (12, 3, 112), (13, "truncated")])

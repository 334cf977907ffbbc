"""The CartPole demo: its exit status, its processes and its actors' priorities."""

import contextlib
import importlib
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import replayring as rr
from processes import Process
from waiting import PATIENCE, wait_until

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "cartpole"
CHILDREN = {"replay.yaml", "actor.py"}
UNREACHABLE = ("--target", 501)
PNG = b"\x89PNG"


class Demo(Process):
    """Runs a copy of the example in `folder`, so that the paths in their commands tell its processes from others."""

    def __init__(self, folder, *flags):
        self._copy = shutil.copytree(EXAMPLE, folder / "cartpole")
        self.curve = folder / "output" / "learning-curve.png"
        super().__init__([sys.executable, self._copy / "demo.py", "--actors", 1, "--output", self.curve.parent, *flags])

    def children(self):
        """The ids of those that are alive, by the file that each was given."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):  # Processes come and go.
                words = (process / "cmdline").read_bytes().split(b"\0")
                found |= {name: int(process.name) for name in CHILDREN if bytes(self._copy / name) in words}
        return found

    def await_training(self):
        assert self.read_line().startswith("Server at 127.0.0.1:")
        assert "updates" in self.read_line()
        assert self.children().keys() == CHILDREN

    def __exit__(self, *exception):
        super().__exit__(*exception)
        for child in self.children().values():
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)


@pytest.fixture
def demo(cleanup, tmp_path):
    return lambda *flags: cleanup.enter_context(Demo(tmp_path, *flags))


def test_reaching_the_target_succeeds_and_saves_the_curve(demo):
    run = demo("--target", 50)  # A random policy gets 22.
    assert run.finish()[-1].startswith("Reached a mean return of 50 over the last 100 episodes")
    assert run.curve.read_bytes().startswith(PNG)
    assert run.children() == {}


def test_missing_the_target_fails(demo):
    run = demo(*UNREACHABLE, "--time-limit", 0.5)
    assert run.wait() == 1
    assert "no mean return of 501 within 0.5 s" in run.stderr
    assert run.children() == {}


@pytest.mark.parametrize(("victim", "name"), [("replay.yaml", "the server"), ("actor.py", "actor 0")])
def test_a_dead_child_fails_the_demo(demo, victim, name):
    run = demo(*UNREACHABLE)
    run.await_training()
    os.kill(run.children()[victim], signal.SIGKILL)
    assert run.wait() == 1
    assert f"demo: {name} was killed by signal 9" in run.stderr
    assert run.children() == {}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_stops_everything_and_saves_the_curve(demo, number):
    run = demo(*UNREACHABLE)
    run.await_training()
    run.send_signal(number)
    assert run.wait() == 128 + number
    assert "Traceback" not in run.stderr
    assert run.curve.read_bytes().startswith(PNG)
    assert run.children() == {}


def test_killing_the_demo_kills_its_children(demo):
    run = demo(*UNREACHABLE)
    run.await_training()
    run.kill()
    wait_until(lambda: not run.children())


@pytest.fixture
def actor(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module("actor")


@pytest.mark.parametrize("terminal", [False, True])
def test_an_actors_td_errors_stop_at_the_end_of_the_episode(actor, terminal):
    is_last = np.arange(8)[None] == 4
    rows = actor.Rows(
        obs=None,
        action=np.zeros((1, 8), int),
        reward=np.array([[8, 4, 1, 1, np.nan, 100, 100, 100]]),
        is_last=is_last,
        is_terminal=is_last & terminal,
        q=np.array([[[1, 16 * (t + 1)] for t in range(8)]]),
    )
    final = 0 if terminal else 80
    targets = [10.25 + 64 / 8, 4.75 + final / 8, 1.5 + final / 4, 1 + final / 2]
    assert actor.td_errors(rows, n_step=3, gamma=0.5)[0, :4].tolist() == [target - 1 for target in targets]


def test_an_actor_gives_the_learners_errors_as_priorities_until_the_limiter_stops_it(actor, serve, cleanup):
    server = serve("--config", EXAMPLE / "replay.yaml")
    client = cleanup.enter_context(rr.connect(server.address, timeout=PATIENCE))
    table = client.info("replay").table
    sampler, limiter = table.samplers["per"], table.limiter
    rng = np.random.default_rng(0)
    layers = {"first": (8, 4), "second": (8, 8), "heads": (3, 8)}
    weights = {f"{name}.weight": rng.normal(size=shape) for name, shape in layers.items()}
    biases = {f"{name}.bias": rng.normal(size=shape[0]) for name, shape in layers.items()}
    settings = {"scale": 1.0, "n_step": sampler.n_step, "gamma": 0.9, "least_epsilon": 0.0}
    client.publish("policy", weights | biases | settings)
    process = cleanup.enter_context(Process([sys.executable, EXAMPLE / "actor.py", server.address]))

    limit = table.min_steps + limiter.tolerance / limiter.ratio
    wait_until(lambda: client.info("replay").appended > limit)
    assert client.info("replay").appended <= limit + actor.ENVS * actor.UNROLL
    t = client.sample_transitions("replay", batch_size=256, sampler="per", gamma=0.9, seed=0)
    policy = client.fetch("policy")
    target = t["reward"] + t.discount * actor.q_values(policy, t.next["obs"]).max(axis=1)
    error = target - actor.q_values(policy, t["obs"])[np.arange(256), t["action"]]
    priority = t.probability ** (1 / sampler.alpha)
    expected = np.abs(error) + actor.LEAST_PRIORITY
    np.testing.assert_allclose(priority * expected.sum() / priority.sum(), expected, rtol=1e-3, atol=1e-4)

    process.send_signal(signal.SIGINT)
    assert process.wait() == -signal.SIGINT

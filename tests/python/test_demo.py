"""The CartPole demo: its exit status, its processes and its n-step targets."""

import contextlib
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


@pytest.mark.parametrize("terminal", [False, True])
def test_n_step_targets_stop_at_the_end_of_the_episode(server, monkeypatch, terminal):
    monkeypatch.syspath_prepend(EXAMPLE)
    from learner import transitions

    with server.client(timeout=PATIENCE) as client:
        fields = {"obs": rr.Field("float32"), "reward": rr.Field("float32")}
        client.create_table(rr.Table("t", fields, num_envs=1, capacity=16))
        writer = client.writer("t", envs=1)
        writer.extend({"obs": [[10, 11, 12, 13]], "reward": [[8, 4, 1, 1]]})
        writer.append({"obs": [14], "reward": [np.nan]}, is_last=True, is_terminal=terminal)
        writer.append({"obs": [0], "reward": [100]})
        batch = client.sample("t", batch_size=100, length=4, boundary="pad", seed=0).torch()

    t = transitions(batch, gamma=0.5)
    columns = batch["obs"][:, 0], t.reward, t.discount, t.next_obs
    bootstrap = 0 if terminal else 1
    assert set(zip(*(column[t.valid].tolist() for column in columns), strict=True)) == {
        (10, 10.25, 0.125, 13),
        (11, 4.75, 0.125 * bootstrap, 14),
        (12, 1.5, 0.25 * bootstrap, 14),
        (13, 1, 0.5 * bootstrap, 14),
    }
    assert set(batch["obs"][~t.valid, 0].tolist()) == {14}
    assert t.reward.isfinite().all()

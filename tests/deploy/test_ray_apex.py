"""examples/cartpole/on_ray.py on a Ray cluster of three nodes. It takes minutes, so ./run test leaves it out.

The times are printed. SEED in the environment varies the runs.
"""

import contextlib
import importlib
import os
import subprocess
import sys

import pytest

import replayring as rr
from ray_cluster import crash, inside, ray_cluster, run_with_ray
from samples import ROOT, samples
from waiting import PATIENCE

NODES = 3
VICTIM = 2
TARGET = 200
RETURN_AT_THE_FAULT = 40  # A random policy gets about 22.
TIME_LIMIT = 300  # Seconds.
SEED = int(os.getenv("SEED", "0"))

pytestmark = pytest.mark.timeout(1200)


def test_in_a_namespace():
    run_with_ray(__file__)


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster(*[{}] * NODES) as cluster:
        yield cluster


class Run:
    """The example's training, a few updates at a time."""

    def __init__(self, shards, training):
        self.shards, self._training = shards, training
        self.progress = next(training)
        self.longest_round = 0

    def until(self, condition):
        """Returns the seconds since the start."""
        while not condition():
            before = self.progress.seconds
            next(self._training)
            self.longest_round = max(self.longest_round, self.progress.seconds - before)
            assert self.progress.seconds < TIME_LIMIT
        return self.progress.seconds

    def _victim(self, timeout):
        return rr.connect(self.shards.handle.addresses[VICTIM], token=self.shards.handle.token, timeout=timeout)

    def victim_info(self):
        with self._victim(PATIENCE) as client:
            return client.info("replay")

    def victim_is_used_since(self, earlier):
        now = self.victim_info()
        return now.appended > earlier.appended + 1_000 and now.sampled > earlier.sampled + 1_000

    def victim_serves(self):
        with contextlib.suppress(rr.Unavailable, rr.Timeout), self._victim(timeout=0.05):
            return True
        return False


@pytest.fixture
def run(cluster, monkeypatch, tmp_path):
    """One that has begun to learn, is far from the target, and has a checkpoint of the victim."""
    monkeypatch.syspath_prepend(ROOT / "examples/cartpole")
    example = importlib.import_module("on_ray")
    example.ray.cloudpickle.register_pickle_by_value(example)  # As a script is.
    options = {"checkpoint_dir": tmp_path, "checkpoint_interval": 2, "threads": 1}
    with (
        example.start_shards([example.replay_table(1)], **options) as shards,
        contextlib.closing(example.train(shards.handle, NODES, SEED, TARGET)) as training,
    ):
        run = Run(shards, training)
        run.until(lambda: run.progress.mean >= RETURN_AT_THE_FAULT and any(tmp_path.glob(f"shard-{VICTIM}/*.rr")))
        assert run.progress.mean < TARGET / 2
        run.longest_round = 0
        yield run


class Isolated:
    def test_the_documented_command_learns(self, cluster, tmp_path):
        changes = {"python": sys.executable, "/data/cartpole": f"{tmp_path} --seed {SEED}", "auto": cluster.address}
        (command,) = [text for text in samples("docs/clusters.md", "sh", changes) if "on_ray.py" in text]
        subprocess.run(command, shell=True, cwd=ROOT, check=True)
        assert len({file.parent for file in tmp_path.glob("shard-*/*.rr")}) == NODES

    def test_learning_goes_on_after_a_shard_is_killed(self, run):
        victim = run.shards.actors[VICTIM]
        pid, before = inside(victim, os.getpid), run.victim_info()
        crash(victim)
        killed, mean = run.progress.seconds, run.progress.mean
        back = run.until(lambda: not os.path.exists(f"/proc/{pid}") and run.victim_serves())
        restored = run.victim_info()
        assert restored.steps > before.steps / 4
        solved = run.until(lambda: run.progress.solved)
        run.until(lambda: run.victim_is_used_since(restored))
        print(
            f"\nKilled at {killed:.1f} s, at a mean return of {mean:.0f}. Back after {back - killed:.1f} s, with",
            f"{restored.steps} of {before.steps} steps. {TARGET} at {solved:.1f} s.",
            f"Longest round of updates: {run.longest_round:.2f} s",
        )

    def test_learning_goes_on_without_a_node_and_its_shard_comes_back_with_it(self, cluster, run, capfd):
        host = run.shards.handle.addresses[VICTIM].split(":")[0]
        (node,) = [node for node in cluster.worker_nodes if node.node_ip_address == host]
        before = run.victim_info()
        cluster.remove_node(node, allow_graceful=False)
        killed = run.until(lambda: not run.victim_serves())
        solved = run.until(lambda: run.progress.solved)
        run.until(lambda: "replayring.Unavailable" in "".join(capfd.readouterr()))  # Its writer has given up.
        assert not run.victim_serves()
        cluster.add_node(node_ip_address=host)
        run.until(run.victim_serves)
        restored = run.victim_info()
        assert restored.steps > before.steps / 4
        run.until(lambda: run.victim_is_used_since(restored))
        print(f"\nNode killed at {killed:.1f} s. {TARGET} at {solved:.1f} s without it")

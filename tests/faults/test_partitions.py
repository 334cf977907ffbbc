"""Shards in network namespaces of their own, each behind a virtual cable. The times are printed."""

import random
import subprocess
import time

import pytest

from isolated import require_isolation, run_isolated
from processes import Process
from rows import check_slices, described_table, extend
from shards import join
from waiting import PATIENCE

SHARDS = 3
STEPS = 100  # On each.


def test_partitions_and_kills(full):
    run_isolated(__file__, {"PYTEST_ADDOPTS": "--full" if full else ""})


def ip(command, *prefix):
    subprocess.run([*prefix, "ip", *command.split()], check=True)


class Host:
    def __init__(self, index, cleanup, folder):
        self._cleanup, self._folder = cleanup, folder
        self._cable, self.address = f"cable{index}", f"10.0.{index}.2:7373"
        holder = cleanup.enter_context(Process(["unshare", "--net", "sh", "-c", "echo; exec cat"]))
        holder.read_line()
        self._inside = ["nsenter", "--net", "--target", str(holder.pid)]
        ip(f"link add {self._cable} type veth peer name eth0 netns {holder.pid}")
        ip(f"address add 10.0.{index}.1/24 dev {self._cable}")
        ip(f"link set {self._cable} up")
        ip("link set eth0 up", *self._inside)
        self.heal()
        self.start()

    def cut(self):
        """Packets vanish, and neither end is told."""
        ip("address flush dev eth0", *self._inside)

    def heal(self):
        ip(f"address add {self.address.split(':')[0]}/24 dev eth0", *self._inside)

    def start(self):
        flags = ["--listen", self.address, "--allow-unauthenticated", "--checkpoint-dir", self._folder]
        self._server = self._cleanup.enter_context(Process([*self._inside, "replayring", "serve", *flags]))
        assert self._server.read_line().startswith("listening on")

    def kill(self):
        self._server.kill()


def seconds_until(stream, shards):
    """Checks each batch, until one comes from just these shards."""
    start = time.monotonic()
    while True:
        batch = next(stream)
        check_slices(batch)
        found = set(batch.env.tolist())
        assert batch.probability == pytest.approx(1 / (len(found) * (STEPS - 2)))
        if found == shards:
            return time.monotonic() - start
        assert time.monotonic() < start + PATIENCE


class Isolated:
    @pytest.fixture
    def hosts(self, cleanup, tmp_path):
        require_isolation()
        yield [Host(index, cleanup, tmp_path / str(index)) for index in range(SHARDS)]
        for index in range(SHARDS):
            ip(f"link delete cable{index}")

    @pytest.mark.parametrize(("fault", "repair"), [(Host.cut, Host.heal), (Host.kill, Host.start)])
    def test_a_learner_goes_on_and_the_shard_rejoins(self, hosts, cleanup, full, figure, fault, repair):
        client = join(cleanup, hosts)
        client.create_table(described_table(capacity=STEPS))
        for shard in range(SHARDS):
            with client.writer("t", envs=[shard]) as writer:
                extend(writer, 0, STEPS)
        client.checkpoint()

        moments = random.Random(0)
        everyone = set(range(SHARDS))
        stalls, returns = [], []
        with client.stream("t", batch_size=256, length=2) as stream:
            for _ in range(10 if full else 1):
                victim = moments.randrange(SHARDS)
                fault(hosts[victim])
                stalls.append(seconds_until(stream, everyone - {victim}))
                end = time.monotonic() + moments.uniform(0, 12 if full else 0)
                while time.monotonic() < end:
                    seconds_until(stream, everyone - {victim})
                repair(hosts[victim])
                returns.append(seconds_until(stream, everyone))
        figure("longest from the fault to a batch without the shard", f"{max(stalls):.2f} s, of {len(stalls)}")
        figure("longest from the repair to a batch with it", f"{max(returns):.2f} s")

"""kill -9 of a server that saves checkpoints, while the same writers and learners go on."""

import collections
import random
import re
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import replayring as rr
from processes import Process, ServeProcess
from proxy import Proxy, reserved_address
from repeating import repeating
from rings import read_rings
from rows import check_rows, check_slices, described_table, extend
from waiting import PATIENCE, wait_until

ENVS_PER_WRITER = 2
CAPACITY = 1200
WIDTH = 128  # Makes a checkpoint of several chunks.


class Actor:
    """Adds up the losses that its writer reports."""

    def __init__(self, client, seed):
        self._writer = client.writer("t", envs=ENVS_PER_WRITER)
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        self.envs = self._writer.envs
        self.made = 0  # For each environment.
        self.lost = 0  # For all together.
        self.reports = 0
        self._extend(CAPACITY)

    def _despite_loss(self, call):
        while True:
            try:
                return call()
            except rr.DataLoss as error:
                self.lost += int(re.search(r"lost ([\d,]+) step", str(error))[1].replace(",", ""))
                self.reports += 1

    def _extend(self, count):
        self._despite_loss(lambda: extend(self._writer, self.made, count, width=WIDTH))
        self.made += count

    def act(self):
        with self._lock:
            self._extend(self._random.randint(1, 12))
            if self._random.random() < 0.1:
                self._despite_loss(self._writer.flush)

    def audit(self, client):
        """Checks that the steps missing are those reported. Returns how many rows it has made and flushed."""
        with self._lock:
            self._despite_loss(self._writer.flush)
            self._extend(1)
            self._writer.flush()
            lost, uneven = divmod(self.lost, ENVS_PER_WRITER)
            assert not uneven, "half of an append was lost"
            newest = client.read("t", envs=self.envs, starts=[self.made - lost - 1] * ENVS_PER_WRITER)
            assert (newest["serial"] == self.made - 1).all(), f"{self.lost} steps reported lost is not the truth"
            return self.made


class Inspector:
    """Restores checkpoints in a server that no writer knows of, and checks each against those before."""

    def __init__(self, actors):
        self._actors = actors
        self._oldest = collections.defaultdict(int)
        self._last_before_restart = collections.defaultdict(list)
        self.saved = dict.fromkeys(actors, 0)  # Rows that were flushed before a checkpoint that finished.

    def inspect(self, checkpoint):
        with tempfile.TemporaryDirectory(dir=checkpoint.parent.parent) as folder:
            Path(folder, checkpoint.name).hardlink_to(checkpoint)
            with (
                ServeProcess("--checkpoint-dir", folder, "--shm-access", "none") as server,
                rr.connect(server.address, timeout=PATIENCE) as client,
            ):
                rings = read_rings(client)
        for actor in self._actors:
            for env in actor.envs:
                self._check_ring(env, rings[env], actor)

    def _check_ring(self, env, ring, actor):
        check_rows(ring)
        serials, steps, is_last = ring["serial"][0], ring.steps[0], ring.is_last[0]
        assert (np.diff(serials) > 0).all(), "a row is doubled or out of order"
        assert is_last[:-1][np.diff(serials) > 1].all(), "an episode runs on over lost rows"
        assert serials[-1] + 1 >= self.saved[actor], "a finished checkpoint lacks flushed rows"

        self._last_before_restart[env].append(steps[-1])
        assert is_last[np.isin(steps, self._last_before_restart[env])].all(), "an episode runs on over a restart"

        overwritten_at_most = steps[-1] + actor.made - serials[-1] - CAPACITY
        assert steps[0] <= max(self._oldest[env], overwritten_at_most), "rows are gone that nothing overwrote"
        self._oldest[env] = steps[0]


def test_every_kill_restores_the_newest_checkpoint_and_writers_know_what_they_lost(
    cleanup, connect, tmp_path, full, figure
):
    kills = 200 if full else 5
    moments = random.Random(0)
    folder = tmp_path / "checkpoints"
    flags = ("--checkpoint-dir", folder, "--checkpoint-interval", 0.03, "--shm-socket", tmp_path / "shm")
    address = cleanup.enter_context(reserved_address())
    server = cleanup.enter_context(ServeProcess(*flags, listen=address))
    proxy = cleanup.enter_context(Proxy(address))
    admin = connect(server, "grpc")
    admin.create_table(described_table(width=WIDTH, num_envs=4 * ENVS_PER_WRITER, capacity=CAPACITY))
    actors = [Actor(connect(via, "grpc"), seed) for seed, via in enumerate([server, server, proxy, proxy])]
    streams = [connect(server, transport).stream("t", batch_size=16, length=8) for transport in ("grpc", "shm")]
    inspector = Inspector(actors)
    counts = collections.Counter()

    def learn():
        for stream in streams:
            check_slices(next(stream))
            counts["batches verified"] += 1

    def audit_and_save():
        flushed = {actor: actor.audit(admin) for actor in actors}
        admin.checkpoint()
        inspector.saved = flushed
        counts["audits of every writer's losses"] += 1

    def kill_while_starting():
        with Process(["replayring", "serve", "--listen", address, *flags]):
            time.sleep(moments.uniform(0, 0.06))
        counts["further kills, just after the launch"] += 1

    audit_and_save()
    with repeating(*(actor.act for actor in actors), learn, pause=0.01):
        for kill in range(kills):
            if kill % 2 == 1:  # Otherwise the kill may come before the writers have heard of the last one.
                audit_and_save()
            if kill % 3 == 1:  # A checkpoint may then hold steps that their writer is still to send again.
                proxy.drop_replies()
            time.sleep(moments.uniform(0, 0.4))
            if kill % 4 == 0:
                wait_until(lambda: any(folder.glob("*.partial")))
            server.kill()
            counts["kills that left a partial file"] += any(folder.glob("*.partial"))
            assert not re.search("damaged|fell back|failed", server.stderr), server.stderr
            announced = re.findall(r"saved .*(checkpoint-\d+\.rr)", server.stderr)
            server.__exit__()
            if kill % 10 == 2:
                kill_while_starting()

            newest = max(folder.glob("*.rr"))
            assert all(name <= newest.name for name in announced)
            inspector.inspect(newest)
            server = cleanup.enter_context(ServeProcess(*flags, listen=address))
            assert re.search(f"restored .*{newest.name}", server.stderr), server.stderr
    audit_and_save()

    made, lost = sum(actor.made * ENVS_PER_WRITER for actor in actors), sum(actor.lost for actor in actors)
    figure("kills", kills)
    for name, count in counts.items():
        figure(name, count)
    figure("steps", f"{made} appended, {made - admin.info('t').appended} missing")
    figure("reported", f"{lost} steps, by {sum(actor.reports for actor in actors)} DataLoss errors")
    assert admin.info("t").appended == made - lost
    assert lost > 0
    assert counts["kills that left a partial file"] >= kills // 10

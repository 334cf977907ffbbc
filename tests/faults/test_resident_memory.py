"""A server's resident memory stays within 5% and 100 MiB of what it has charged to its budget."""

import re
import signal
import time
import urllib.request

import numpy as np
import pytest

import replayring as rr
import usage
from tables import table
from waiting import PATIENCE

MIB = 1 << 20


class WatchedServer:
    """`replayring serve` with a checkpoint folder and a memory limit, and a client of it."""

    def __init__(self, serve, connect, folder, limit_mib):
        flags = ("--checkpoint-dir", folder, "--checkpoint-keep", 1, "--memory-limit", f"{limit_mib}MiB")
        self._serve = lambda: serve(*flags, "--metrics-listen", "127.0.0.1:0")
        self._connect = connect
        self._start()
        self._empty_mib = usage.resident_mib(self.process.pid)

    def _start(self):
        self.process = self._serve()
        self.client = self.connect("grpc")

    def connect(self, transport):
        return self._connect(self.process, transport)

    def restart(self):
        """Saves and restores, and checks the most memory that the restore has had."""
        self.client.close()
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait() == 0
        self._start()
        assert usage.peak_mib(self.process.pid) <= self._empty_mib + 1.05 * self.charged_mib() + 32

    def charged_mib(self):
        address = re.search(r"serving metrics on (\S+)", self.process.stderr)[1]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address, timeout=PATIENCE) as answer:
            charges = re.findall(r"^replayring_memory_(?:stored|in_transit)_bytes (\S+)", answer.read().decode(), re.M)
        return sum(map(float, charges)) / MIB

    def allowed_mib(self):
        return 1.05 * self.charged_mib() + 100

    def check(self):
        """Waits, because buffers that are kept for reuse go back to the system only after a second or two."""
        deadline = time.monotonic() + PATIENCE
        while (resident := usage.resident_mib(self.process.pid)) > self.allowed_mib():
            assert time.monotonic() < deadline, f"{resident:.0f} MiB are resident for {self.charged_mib():.0f} charged"

    def describe(self):
        return f"{usage.resident_mib(self.process.pid):.0f} MiB resident, {self.charged_mib():.0f} MiB charged"


@pytest.fixture
def watch(serve, connect, tmp_path):
    return lambda limit_mib: WatchedServer(serve, connect, tmp_path, limit_mib)


def fill(client, made):
    """Fills every ring with episodes of two rows, which make the indexes as large as they get."""
    (row_bytes,) = made.fields["x"].shape
    rows = min(made.capacity, max(2, 4 * MIB // (made.num_envs * row_bytes) // 2 * 2))
    x = np.ones((made.num_envs, rows, row_bytes), np.uint8)
    is_last = np.tile(np.arange(rows) % 2 == 1, (made.num_envs, 1))
    with client.writer(made.name, envs=made.num_envs) as writer:
        for done in range(0, made.capacity, rows):
            count = min(rows, made.capacity - done)
            writer.extend({"x": x[:, :count]}, is_last=is_last[:, :count])


def create_largest_queue(client, name):
    capacity = 1 << 25
    while True:
        samplers = {"fifo": rr.Queue(length=1, period=1)}
        made = table({"x": rr.Field("uint8", 8)}, name=name, num_envs=2, capacity=capacity, samplers=samplers)
        try:
            client.create_table(made)
        except rr.ResourceExhausted:
            capacity = capacity * 19 // 20
        else:
            return made


def test_weights_take_what_they_are_charged(watch, full, figure):
    count, limit_mib = (900, 1024) if full else (200, 228)
    server = watch(limit_mib)
    for index in range(count):
        server.client.publish(f"policy-{index}", {"w": np.full(1030 << 10, index % 256, np.uint8)})
    server.check()
    figure(f"{count} weights of 1,030 KiB", server.describe())
    server.restart()
    figure("after a restore", server.describe())
    assert (server.client.fetch("policy-7")["w"] == 7).all()


def test_a_deleted_queue_gives_its_memory_back(watch, full, figure):
    server = watch(750 if full else 300)
    fill(server.client, create_largest_queue(server.client, "first"))
    server.client.delete_table("first")
    server.check()
    figure("a full queue is deleted", server.describe())
    fill(server.client, create_largest_queue(server.client, "second"))
    server.check()
    figure("another is filled", server.describe())


def test_a_restored_queue_stays_within_its_charge(watch, full, figure):
    server = watch(750 if full else 300)
    made = create_largest_queue(server.client, "t")
    fill(server.client, made)
    server.restart()
    figure("a full queue is restored", f"{server.describe()}, at most {usage.peak_mib(server.process.pid):.0f} MiB")
    assert server.client.info("t").steps == made.num_envs * made.capacity


def random_table(random, name, mebibytes):
    row_bytes = int(random.choice([64, 1000, 28_224]))
    num_envs = int(random.choice([1, 16, 256]))
    samplers = [{}, {"per": rr.Prioritized()}, {"fifo": rr.Queue(length=1, period=1)}][random.integers(3)]
    capacity = max(2, mebibytes * MIB // (num_envs * row_bytes))
    fields = {"x": rr.Field("uint8", row_bytes)}
    return table(fields, name=name, num_envs=num_envs, capacity=capacity, samplers=samplers)


def test_memory_follows_the_charge_through_cycles(watch, full, figure):
    cycles, most_mib = (40, 400) if full else (3, 120)
    random = np.random.default_rng(0)
    server = watch(4096)
    for cycle in range(cycles):
        made = random_table(random, f"t{cycle}", int(random.integers(most_mib // 4, most_mib)))
        server.client.create_table(made)
        fill(server.client, made)
        server.check()
        for transport in ("grpc", "shm"):
            with server.connect(transport) as learner:
                for batch_mib in random.integers(1, most_mib // 2, 3):
                    batch_size = min(int(batch_mib) * MIB // made.fields["x"].shape[0], 100_000)
                    learner.sample(made.name, batch_size=batch_size)
        server.check()
        for size in random.integers(1, most_mib * MIB // 4, 3):
            server.client.publish(f"policy-{random.integers(3)}", {"w": np.ones(size, np.uint8)})
        server.check()
        server.client.checkpoint()
        server.check()
        if cycle % 8 == 1:
            server.restart()
        names = server.client.tables()
        for name in random.permutation(names)[random.integers(3) :]:
            server.client.delete_table(str(name))
        server.check()
    figure(f"after {cycles} cycles", server.describe())

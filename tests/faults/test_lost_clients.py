"""Actors and learners that are killed or frozen, beside others that are not."""

import random
import time

import pytest

import usage
from crowd import await_ready
from repeating import repeating
from rows import check_slices, described_table, extend
from victims import act_until_refused, hoard_batches
from waiting import wait_until

CAPACITY = 1000
VICTIM_ENV = 1


class Survivor:
    """Appends, flushes and samples."""

    def __init__(self, client):
        self._client = client
        self._writer = client.writer("t", envs=[0])
        self.made = 0
        self.longest = 0

    def call(self):
        began = time.monotonic()
        extend(self._writer, self.made, 100)
        self._writer.flush()
        check_slices(self._client.sample("t", batch_size=16, length=16))
        self.longest = max(self.longest, time.monotonic() - began)
        self.made += 100

    def await_lap(self):
        """Returns once its whole ring is overwritten, which any step pinned for a victim would prevent."""
        target = self.made + CAPACITY + 100
        wait_until(lambda: self.made >= target)


@pytest.fixture
def start(serve, connect, tmp_path):
    def start(transport):
        config = tmp_path / "config.yaml"
        config.write_text("lease_timeout: 1")
        server = serve("--config", config)
        client = connect(server, transport)
        client.create_table(described_table(num_envs=2, capacity=CAPACITY))
        survivor = Survivor(client)
        survivor.call()
        return server, client, survivor

    return start


def handles(server):
    return usage.descriptors(server.pid), usage.batch_slots(server.pid)


def await_handles(server, before):
    wait_until(lambda: all(now <= then for now, then in zip(handles(server), before, strict=True)))


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_the_others_carry_on_and_all_comes_back(start, spawn, remote_transport, fate, full, figure):
    rounds = 20 if full else 1
    moments = random.Random(0)
    server, client, survivor = start(remote_transport)
    survivor.call()  # A learner's second slot.
    before, memory, lease_waits = handles(server), [usage.resident_mib(server.pid)], []
    for _ in range(rounds):
        with (
            repeating(survivor.call, pause=0.01),
            spawn(act_until_refused, server.address, remote_transport, VICTIM_ENV) as actor,
            spawn(hoard_batches, server.address, remote_transport) as learner,
        ):
            await_ready([actor, learner])
            time.sleep(moments.uniform(0, 0.1))
            assert handles(server) > before
            for victim in (actor, learner):
                victim.kill() if fate == "killed" else victim.pause()
            struck = time.monotonic()
            survivor.await_lap()
            wait_until(lambda: client.info("t").writers == 1)
            lease_waits.append(time.monotonic() - struck)
            with client.writer("t", envs=[VICTIM_ENV]):
                if fate == "frozen":
                    actor.resume()
                    assert "expired" in actor.read_line()
            if fate == "frozen":
                learner.resume()
                learner.write_line()
                learner.finish()
        await_handles(server, before)
        memory.append(usage.resident_mib(server.pid))

    figure("rounds, of an actor and a learner each", rounds)
    figure("a survivor's longest append, flush and sample", f"{survivor.longest * 1000:.0f} ms")
    figure("longest wait for a lease of 1 s", f"{max(lease_waits):.2f} s")
    figure("server's descriptors and slots", f"{before} before, {handles(server)} after")
    figure("its resident MiB, before and after each round", " ".join(f"{mib:.0f}" for mib in memory))
    newest = client.read("t", envs=[0], starts=[survivor.made - 1])
    assert newest["serial"].item() == survivor.made - 1
    if full:  # Its pools fill in the first rounds. One learner's batches, leaked, would be 30 MiB.
        assert min(memory[-5:]) <= max(memory[1:6]) + 16


def test_the_server_hangs_up_on_clients_that_stay_frozen(start, spawn, full, figure):
    if not full:
        pytest.skip("it takes up to a minute; see ./run faults")
    server, _, survivor = start("grpc")
    before = handles(server)
    with repeating(survivor.call, pause=0.01):
        victims = [
            spawn(act_until_refused, server.address, "grpc", VICTIM_ENV),
            spawn(hoard_batches, server.address, "grpc"),
        ]
        await_ready(victims)
        for victim in victims:
            victim.pause()
        struck = time.monotonic()
        await_handles(server, before)
    figure("until their sockets are closed", f"{time.monotonic() - struck:.0f} s")

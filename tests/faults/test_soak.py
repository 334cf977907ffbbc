"""Many writers and learners for a long time."""

import time

import numpy as np

import replayring as rr
import usage
from crowd import BATCH, act, await_ready, dismiss, learn
from rows import described_table

ACTOR_PROCESSES = 4
READINGS = 120
CHECKPOINTS = 40


def take_readings(pid, seconds):
    """Resident MiB, descriptors and threads, at even intervals."""
    readings = []
    for _ in range(READINGS):
        time.sleep(seconds / READINGS)
        readings.append((usage.resident_mib(pid), usage.descriptors(pid), usage.threads(pid)))
    return readings


def test_a_crowd_sees_no_bad_row_and_the_server_stays_its_size(serve, connect, spawn, tmp_path, full, figure):
    writers, learners, seconds, call_period = (1000, 8, 1200, 5.0) if full else (40, 4, 3, 0.04)
    server = serve("--checkpoint-dir", tmp_path, "--checkpoint-interval", seconds / CHECKPOINTS)
    client = connect(server, "grpc")
    samplers = {"per": rr.Prioritized(length=BATCH["length"])}
    client.create_table(described_table(num_envs=writers, capacity=128, samplers=samplers))
    shares = [list(range(first, writers, ACTOR_PROCESSES)) for first in range(ACTOR_PROCESSES)]
    actors = [spawn(act, server.address, "grpc", envs, call_period) for envs in shares]
    kinds = [(transport, sampler) for transport in ("grpc", "shm") for sampler in (None, "per")]
    readers = [spawn(learn, server.address, *kinds[i % len(kinds)], 0.1) for i in range(learners)]
    await_ready(actors + readers)

    def totals():
        info = client.info("t")
        cpu = sum(usage.cpu_seconds(process.pid) for process in [server, *actors, *readers])
        return np.array([time.monotonic(), info.appended, info.sampled / BATCH["batch_size"], cpu])

    before = totals()
    readings = take_readings(server.pid, seconds)
    elapsed, *work = totals() - before
    assert client.info("t").writers == writers
    batches, steps = dismiss(readers), dismiss(actors)

    # The rings and the allocator's pools fill during the first quarter.
    memory, descriptors, threads = np.median(np.reshape(readings, (4, -1, 3)), axis=1).T
    checkpoints = server.stderr.count("saved ")
    figure("run", f"{writers} writers, {learners} learners, {elapsed:.0f} s, {checkpoints} checkpoints")
    figure("work", f"{steps} steps stored, {batches} batches verified")
    figure("rates", "{:.0f} steps/s, {:.0f} batches/s, on {:.2f} cores in all".format(*np.divide(work, elapsed)))
    figure("server's resident MiB, median of each quarter", memory.round(1))
    figure("its descriptors", descriptors)
    figure("its threads", threads)
    assert client.info("t").appended == steps
    assert batches > 0
    assert checkpoints > 0
    assert "expired" not in server.stderr
    assert memory[3] <= memory[1] * (1.02 if full else 1.25)
    assert descriptors[3] <= descriptors[1] + 2  # A checkpoint holds its file and its folder.

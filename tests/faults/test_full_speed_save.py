"""A full table is saved while a writer overwrites it as fast as it can."""

import shutil
import time

import numpy as np

import replayring as rr
import usage
from repeating import repeating
from tables import new_writer

ENVS, WIDTH, BLOCK = 8, 1024, 64


def test_the_checkpoint_has_full_rings(serve, connect, cleanup, tmp_path, full, figure):
    capacity = 16_384 if full else 2048
    cleanup.callback(shutil.rmtree, tmp_path)
    server = serve("--checkpoint-dir", tmp_path, "--checkpoint-interval", 0)
    client = connect(server, "grpc")
    writer = new_writer(client, {"x": rr.Field("int64", WIDTH)}, num_envs=ENVS, capacity=capacity)
    block = np.zeros((ENVS, BLOCK, WIDTH), np.int64)
    head = 0

    def extend():
        nonlocal head
        block[:, :, 0] = block[:, :, -1] = np.arange(head, head + BLOCK)
        writer.extend({"x": block})
        head += BLOCK

    while head < 2 * capacity:
        extend()
    resident = usage.resident_mib(server.pid)
    usage.reset_peak(server.pid)
    with repeating(extend, pause=0):
        began, first = time.monotonic(), head
        path = connect(server, "grpc").checkpoint()
        seconds, written = time.monotonic() - began, (head - first) * ENVS * WIDTH * 8
    table_mib = ENVS * capacity * WIDTH * 8 / 2**20
    figure("table", f"{table_mib:.0f} MiB")
    figure("extra resident memory in the save", f"{100 * (usage.peak_mib(server.pid) - resident) / table_mib:.1f}%")
    figure("save", f"{seconds:.2f} s, during which the writer appended {written / 2**20:.0f} MiB")
    writer.close()
    server.kill()

    restored = connect(serve("--restore", path), "shm")
    info = restored.info("t")
    assert info.steps == ENVS * capacity
    oldest = info.appended // ENVS - capacity
    for env in range(ENVS):
        rows = restored.read("t", envs=[env], starts=[oldest], length=capacity)["x"][0]
        assert (rows[:, [0, -1]] == np.arange(oldest, oldest + capacity)[:, None]).all()

"""Sizes beyond gRPC's limits of 4 MiB and 2 GiB, with default settings."""

from pathlib import Path

import numpy as np
import pytest

import replayring as rr
from tables import new_writer, rows


def available_memory():
    lines = Path("/proc/meminfo").read_text().splitlines()
    available = next(int(line.split()[1]) * 1024 for line in lines if line.startswith("MemAvailable:"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        limit = Path("/sys/fs/cgroup", name)
        if limit.exists() and (text := limit.read_text().strip()).isdigit():
            available = min(available, int(text))
    return available


def test_a_step_of_7_mb_goes_in_and_comes_out(client):
    values = np.random.default_rng(0).integers(0, 256, (1, 1, 7_000_001), np.uint8)
    with new_writer(client, {"x": rr.Field("uint8", 7_000_001)}, capacity=1) as writer:
        writer.extend({"x": values})
    assert np.array_equal(client.sample("t", batch_size=1)["x"], values)


@pytest.mark.slow
def test_one_extend_may_be_larger_than_the_writers_buffer(client):
    values = np.arange(10_000_000).reshape(1, 100, 100_000)
    with new_writer(client, {"x": rr.Field("int64", 100_000)}) as writer:
        writer.extend({"x": values})
    assert np.array_equal(rows(client, 100)["x"], values)


@pytest.mark.slow
def test_a_batch_of_3_gb(client):
    if available_memory() < 10e9:
        pytest.skip("needs 10 GB of free memory")
    values = np.arange(8 * 125_000).reshape(8, 125_000)
    with new_writer(client, {"wide": rr.Field("int64", 125_000), "x": rr.Field("int64")}, capacity=8) as writer:
        writer.extend({"wide": values[None], "x": [range(8)]})
    batch = client.sample("t", batch_size=3000, seed=0)
    assert batch["wide"].nbytes == 3_000_000_000
    assert batch["x"].ravel().tolist() == batch.start.tolist()
    wrong = [row for row, start in enumerate(batch.start) if not np.array_equal(batch["wide"][row, 0], values[start])]
    assert wrong == []

"""Under a cgroup's limit and with default settings, the whole process stays below that limit."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import replayring as rr
from isolated import require_isolation, run_isolated
from tables import table
from waiting import in_background

MIB = 1 << 20


def test_memory_limit():
    run_isolated(__file__)


def peak(process):
    return int(re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) << 10


class Isolated:
    @pytest.fixture
    def limit(self, request):
        """Shows servers a limit that the kernel doesn't enforce, so that the test can see by how much it is passed."""
        require_isolation()
        subprocess.run(["mount", "-t", "tmpfs", "none", "/sys/fs/cgroup"], check=True)
        Path("/sys/fs/cgroup/memory").mkdir()
        for name in ("memory.max", "memory/memory.limit_in_bytes"):
            Path("/sys/fs/cgroup", name).write_text(str(request.param * MIB))
        yield request.param * MIB
        subprocess.run(["umount", "/sys/fs/cgroup"], check=True)

    @pytest.mark.parametrize(
        ("limit", "writers", "rows"), [(512, 4, 16), (1024, 4, 16), (1024, 32, 3), (1024, 100, 1)], indirect=["limit"]
    )
    def test_large_appends_and_draws_on_a_full_table(self, limit, serve, connect, tmp_path, writers, rows):
        server = serve("--checkpoint-dir", tmp_path)
        admin = connect(server, "grpc")
        for capacity in range(limit // MIB // writers, 0, -1):
            try:
                admin.create_table(table({"x": rr.Field("uint8", MIB)}, num_envs=writers, capacity=capacity))
                break
            except rr.ResourceExhausted:
                continue
        assert writers * capacity * MIB > 0.55 * limit
        steps = {"x": np.ones((1, rows, MIB), np.uint8)}

        def act():
            with connect(server, "grpc").writer("t", envs=1) as writer:
                for _ in range(2 * capacity // rows + 2):
                    writer.extend(steps)

        def learn():
            client = connect(server, "grpc")
            for size in np.random.default_rng(0).integers(1, 20, 60):
                assert client.sample("t", batch_size=size)["x"].all()

        for writer in [admin.writer("t", envs=1) for _ in range(writers)]:
            with writer:
                for _ in range(capacity):
                    writer.extend({"x": steps["x"][:, :1]})
        work = [in_background(each) for each in [*[act] * writers, *[learn] * 4, admin.checkpoint]]
        for each in work:
            each.result()
        print(f"the server reached {peak(server) / MIB:.0f} of {limit / MIB:.0f} MiB")
        assert peak(server) < 0.99 * limit  # The kernel charges page tables and sockets to the cgroup too.

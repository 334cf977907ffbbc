"""The cost of saving and restoring under load. Times are printed, and never asserted."""

import collections
import contextlib
import shutil
import statistics
import time
from pathlib import Path

import numpy as np

import plain_io
import replayring as rr
import usage
from proxy import reserved_address
from repeating import repeating
from tables import new_writer

ENVS = 64
BLOCK_STEPS = 1024
FIELDS = {"obs": rr.Field("float32", (76,)), "action": rr.Field("float32", (19,)), "reward": rr.Field("float32")}
OUTAGE = 600  # Seconds that the clients wait, while the disk is read three times.


def random_block():
    """A row's "reward" is its place in the block."""
    random = np.random.default_rng(0)
    block = {name: random.random((ENVS, BLOCK_STEPS, *field.shape), np.float32) for name, field in FIELDS.items()}
    block["reward"][:] = np.arange(BLOCK_STEPS)
    return block


def check_batch(batch, block):
    for name in FIELDS:
        assert np.array_equal(batch[name], block[name][batch.env[:, None], batch["reward"].astype(int)])


def keep_sampling(address):
    client = rr.connect(address, transport="shm", timeout=OUTAGE)
    print("ready")
    while True:
        client.sample("t", batch_size=256, length=64)
        time.sleep(0.01)


class TimedWriter:
    def __init__(self, writer, block):
        self._writer = writer
        self._step = {name: values[:, 0] for name, values in block.items()}
        self._waits = []

    def call(self):
        began = time.monotonic()
        with contextlib.suppress(rr.DataLoss):
            self._writer.append(self._step)
            self._writer.flush()
        self._waits.append(time.monotonic() - began)

    @contextlib.contextmanager
    def timing(self):
        """Appends during the block, and gives the list of each call's seconds."""
        self._waits = []
        with repeating(self.call, pause=0.002):
            yield self._waits


def test_a_large_table_is_saved_and_restored_under_load(serve, connect, spawn, cleanup, tmp_path, full, figure):
    blocks, rounds = (320, 3) if full else (2, 1)
    folder = tmp_path / "checkpoints"
    cleanup.callback(shutil.rmtree, tmp_path)
    address = cleanup.enter_context(reserved_address())
    flags = ("--checkpoint-dir", folder, "--checkpoint-interval", 0, "--shm-socket", tmp_path / "shm")
    server = serve(*flags, listen=address)
    client = connect(server, "grpc", OUTAGE)
    block = random_block()
    writer = new_writer(client, FIELDS, num_envs=ENVS, capacity=blocks * BLOCK_STEPS)
    for _ in range(blocks):
        writer.extend(block, is_last=block["reward"] == BLOCK_STEPS - 1)
    writer.flush()
    actor = TimedWriter(writer, block)
    assert spawn(keep_sampling, address).read_line() == "ready"

    seconds, others = collections.defaultdict(list), collections.defaultdict(list)
    for _ in range(rounds):
        actor.call()
        resident, info = usage.resident_mib(server.pid), client.info("t")
        usage.reset_peak(server.pid)
        with actor.timing() as waits:
            began = time.monotonic()
            path = Path(client.checkpoint())
            seconds["save"].append(time.monotonic() - began)
        size, after = path.stat().st_size, client.info("t")
        others["extra resident memory in the save, %"].append(100 * (usage.peak_mib(server.pid) / resident - 1))
        others["append+flush calls/s in the save"].append(len(waits) / seconds["save"][-1])
        others["batches/s in the save"].append((after.sampled - info.sampled) / 256 / seconds["save"][-1])
        others["longest append+flush in the save, ms"].append(1000 * max(waits))
        with actor.timing() as waits:
            seconds["plain write"].append(plain_io.write(tmp_path / "plain", size))
        others["longest append+flush in the plain write, ms"].append(1000 * max(waits))

        server.kill()
        seconds["plain read, one buffer"].append(plain_io.read(path, keep=False))
        seconds["plain read, fresh memory"].append(plain_io.read(path, keep=True))
        plain_io.drop_from_cache(path)
        began = time.monotonic()
        server = serve(*flags, listen=address)
        seconds["restore"].append(time.monotonic() - began)
        others["extra resident memory in the restore, %"].append(100 * (usage.peak_mib(server.pid) / resident - 1))
        path.unlink()

        assert client.info("t").steps >= info.steps - (after.appended - info.appended)
        check_batch(client.sample("t", batch_size=1024, length=64), block)

    figure("checkpoint", f"{size / 1e9:.2f} GB")
    for name, values in [*((f"{name}, s", values) for name, values in seconds.items()), *others.items()]:
        figure(name, " ".join(f"{value:.2f}" for value in values))
    for name, baseline in [("save", "plain write"), *(("restore", name) for name in seconds if "read" in name)]:
        figure(f"{name} / {baseline}", f"{statistics.median(seconds[name]) / statistics.median(seconds[baseline]):.2f}")

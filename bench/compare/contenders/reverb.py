"""Reverb, with its server in a second process. Run as a module, this is that server.

Items are slices at fixed starts, each in chunks of its own, so no step is sent or decompressed in vain. That is
Reverb's best case: an item at every start would cost it more.
"""

import isolation

isolation.require_only_loopback()

# ruff: noqa: E402
import itertools
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import reverb  # type: ignore[import-not-found]
import tensorflow as tf  # type: ignore[import-untyped]

import steps
import timing
from processes import Process
from workloads import EPISODE_LENGTH, TABLE, TAG, THREADS, Workload

tf.config.threading.set_intra_op_parallelism_threads(THREADS)
tf.config.threading.set_inter_op_parallelism_threads(THREADS)

# Items are made one Python call at a time. This holds all of every workload but `transition`, which has 2 million.
_MAX_ITEMS = 400_000
_IN_FLIGHT_BATCHES = 2  # For each worker. Its reference advises 2 to 3.
_PREFETCH = 2
_PENDING_ITEMS = 48  # It warns from 50 on.
_TIMEOUT_MS = 60_000


class _Service:
    def __init__(self, workload: Workload) -> None:
        self.max_items = min(_MAX_ITEMS, workload.table_steps // workload.length)
        self.process = Process([sys.executable, "-m", __name__, str(self.max_items)])
        self.address = f"127.0.0.1:{self.process.read_line()}"
        self.client = reverb.Client(self.address)

    def block_writer(self) -> Any:
        """Makes an item of each thing appended, which is a whole slice."""
        return self.client.trajectory_writer(num_keep_alive_refs=1)


def _create_item(writer: Any, newest: int | slice) -> None:
    writer.create_item(TABLE, 1.0, {name: column[newest] for name, column in writer.history.items()})
    writer.flush(block_until_num_items=_PENDING_ITEMS, timeout_ms=_TIMEOUT_MS)


def _insert(writer: Any, arrays: steps.Arrays) -> None:
    writer.append(arrays)
    _create_item(writer, -1)


def _slices(workload: Workload) -> Iterator[steps.Arrays]:
    for start in range(0, workload.capacity - workload.length + 1, workload.length):
        overhang = max(0, start % EPISODE_LENGTH + workload.length - EPISODE_LENGTH)  # Past its episode's end.
        block = steps.block(workload, start - overhang, workload.length)
        for env in range(workload.num_envs):
            yield {name: array[env] for name, array in block.items()}


class Stream(timing.Sampler):
    """A batched, prefetched `TrajectoryDataset`."""

    within_episodes = True
    settle_seconds = 0.6  # It refills its queues.

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.service = _Service(workload)
        with self.service.block_writer() as writer:
            for arrays in itertools.islice(_slices(workload), self.service.max_items):
                _insert(writer, arrays)
        dataset = reverb.TrajectoryDataset(
            self.service.address,
            TABLE,
            dtypes={field.name: tf.as_dtype(field.dtype) for field in workload.fields},
            shapes={field.name: tf.TensorShape((workload.length, *field.shape)) for field in workload.fields},
            max_in_flight_samples_per_worker=_IN_FLIGHT_BATCHES * workload.batch_size,
            num_workers_per_iterator=THREADS,
        )
        self.batches = iter(dataset.batch(workload.batch_size, drop_remainder=True).prefetch(_PREFETCH))

    def sample(self) -> Any:
        return next(self.batches).data

    def round(self, seconds: float) -> list[float]:
        return timing.time_stream(self.sample, seconds, prefetched=THREADS * _IN_FLIGHT_BATCHES + _PREFETCH + 2)

    def close(self) -> None:
        del self.batches
        self.service.process.close()


class WriteSlices(timing.Contender):
    """A call writes one item for every environment: as a block, or a step at a time through a writer for each."""

    def __init__(self, workload: Workload, stepwise: bool) -> None:
        self.workload = workload
        self.stepwise = stepwise
        self.service = _Service(workload)
        block = steps.block(workload, 0, workload.length)
        self.slices = [{name: array[env] for name, array in block.items()} for env in range(workload.num_envs)]
        self.steps = [
            [{name: array[step] for name, array in arrays.items()} for arrays in self.slices]
            for step in range(workload.length)
        ]
        self.writers = [self._step_writer() for _ in self.slices] if stepwise else [self.service.block_writer()]

    def _step_writer(self) -> Any:
        """With one chunk for each item. A `StructuredWriter` is no faster."""
        length = self.workload.length
        writer = self.service.client.trajectory_writer(num_keep_alive_refs=length)
        for field in self.workload.fields:
            writer.configure((field.name,), num_keep_alive_refs=length, max_chunk_length=length)
        return writer

    def write(self) -> None:
        if self.stepwise:
            for step in self.steps:
                for writer, row in zip(self.writers, step, strict=True):
                    writer.append(row)
            for writer in self.writers:
                _create_item(writer, slice(-self.workload.length, None))
        else:
            for arrays in self.slices:
                _insert(self.writers[0], arrays)

    def flush(self) -> None:
        for writer in self.writers:
            writer.flush(timeout_ms=_TIMEOUT_MS)

    def check(self) -> None:
        self.write()
        self.flush()
        items = self.service.client.server_info()[TABLE].current_size
        steps.require(items == len(self.slices), f"expected {len(self.slices)} items, got {items}")
        for sample in self.service.client.sample(TABLE, num_samples=items, emit_timesteps=False):
            stored = dict(zip(sorted(self.slices[0]), map(np.asarray, sample.data), strict=True))
            steps.check_equal(stored, self.slices[steps.locate(self.workload, stored[TAG])[0][0]])

    def round(self, seconds: float) -> list[float]:
        return timing.time_flow(self.write, seconds, finish=self.flush)

    def close(self) -> None:
        del self.writers
        self.service.process.close()


def _serve(max_items: int) -> None:
    selectors = reverb.selectors
    table = reverb.Table(TABLE, selectors.Uniform(), selectors.Fifo(), max_items, reverb.rate_limiters.MinSize(1))
    with tempfile.TemporaryDirectory() as folder:  # By default it leaves a folder for checkpoints behind.
        server = reverb.Server([table], checkpointer=reverb.checkpointers.DefaultCheckpointer(folder))
        print(server.port, flush=True)
        sys.stdin.read()
        server.stop()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))

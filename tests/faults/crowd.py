"""Actors and learners at a steady pace, each run as a process.

Each prints "ready", works until it reads a line, and prints how much it has done.
"""

import itertools
import resource
import select
import sys
import time

import replayring as rr
from rows import check_unbroken, extend
from waiting import PATIENCE

STEPS_PER_CALL = 8
BATCH = {"batch_size": 64, "length": 16}


def _ticks(period):
    """Counts, once in each period, until there is input."""
    print("ready")
    began = time.monotonic()
    for tick in itertools.count():
        if select.select([sys.stdin], [], [], max(0, began + tick * period - time.monotonic()))[0]:
            return
        yield tick


def act(address, transport, envs, period):
    """Each environment has a client and a writer of its own, which makes one call in each period."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    clients = [rr.connect(address, transport=transport, timeout=PATIENCE) for _ in envs]
    writers = [client.writer("t", envs=[env]) for client, env in zip(clients, envs, strict=True)]
    steps = 0
    for tick in _ticks(period / len(writers)):
        turn, index = divmod(tick, len(writers))
        extend(writers[index], turn * STEPS_PER_CALL, STEPS_PER_CALL)
        steps += STEPS_PER_CALL
    for client in clients:
        client.close()
    print(steps)


def learn(address, transport, sampler, period):
    """Checks every batch. With a sampler, it also sets priorities."""
    batches = 0
    with (
        rr.connect(address, transport=transport, timeout=PATIENCE) as client,
        client.stream("t", sampler=sampler, **BATCH) as stream,
    ):
        check_unbroken(next(stream))
        for _ in _ticks(period):
            batch = next(stream)
            check_unbroken(batch)
            if sampler:
                client.update_priorities("t", batch.ids, 1.0 + batch.start % 7)
            batches += 1
    print(batches)


def await_ready(processes):
    for process in processes:
        assert process.read_line() == "ready"


def dismiss(processes):
    """Returns the sum of what they have done."""
    for process in processes:
        process.write_line()
    return sum(int(process.finish()[-1]) for process in processes)

"""An actor and a learner that work flat out, so that a signal is likely to find them in the middle of a call.

Each is run as a process, and prints "ready" once it is at work.
"""

import collections
import itertools
import select
import sys

import replayring as rr
from rows import check_slices, extend
from waiting import PATIENCE


def act_until_refused(address, transport, env):
    writer = rr.connect(address, transport=transport, timeout=PATIENCE).writer("t", envs=[env])
    try:
        for first in itertools.count(0, 100):
            extend(writer, first, 100)
            writer.flush()
            if first == 0:
                print("ready")
    except rr.FailedPrecondition as error:
        print(error)


def hoard_batches(address, transport):
    """Keeps about 30 MiB of them. Once it reads a line, it checks those and a new one."""
    stream = rr.connect(address, transport=transport, timeout=PATIENCE).stream("t", batch_size=1024, length=16)
    held = collections.deque(itertools.islice(stream, 8), maxlen=8)
    print("ready")
    while not select.select([sys.stdin], [], [], 0)[0]:
        held.append(next(stream))
    for batch in [*held, next(stream)]:
        check_slices(batch)

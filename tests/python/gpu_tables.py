"""A table whose batches show at a glance whether they are intact."""

import numpy as np

import replayring as rr
from dlpack import Taken
from tables import new_writer

WIDTH = 256
STEPS = 500


def fill(client, **options):
    """Step k of table "t" holds k in every element of "x"."""
    with new_writer(client, {"x": rr.Field("int32", WIDTH)}, capacity=STEPS, **options) as writer:
        writer.extend({"x": expected(0, STEPS)})


def expected(start, length=4):
    return np.arange(start, start + length, dtype=np.int32).repeat(WIDTH).reshape(1, length, WIDTH)


def read(client, start, length=4):
    return client.read("t", envs=[0], starts=[start], length=length)


def free_dead_batches():
    """The next hand-over would free those of earlier tests, and freeing waits for any stream that is held by then."""
    with rr.Server() as server, server.client() as client:
        fill(client)
        Taken(read(client, 0)["x"]).numpy()


def on_host(array):
    return array.numpy() if isinstance(array, rr.GpuArray) else array

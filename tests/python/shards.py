"""Several servers, and a client of them all."""

import contextlib

import numpy as np

import replayring as rr
from waiting import PATIENCE


def join(cleanup, servers, **options):
    client = rr.connect([server.address for server in servers], **{"timeout": PATIENCE} | options)

    @cleanup.callback
    def close():
        with contextlib.suppress(rr.Error):  # A test may have stopped the servers first.
            client.close(timeout=0)

    return client


def fill(client, env, values, **options):
    """Stores a row for each value of "x"."""
    with client.writer("t", envs=[env]) as writer:
        writer.extend({"x": np.array([values], np.int64)}, **options)


def chances(client, **options):
    """The probability of each "x" that is drawn from a small table."""
    batch = client.sample("t", batch_size=3000, **options)
    return dict(zip(batch["x"][:, 0].tolist(), batch.probability.tolist(), strict=True))

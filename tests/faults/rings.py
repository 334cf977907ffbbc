"""Reads all that table "t" holds, while nobody writes to it."""

import bisect

import numpy as np

import replayring as rr


def _read_ring(client, env, known_step, capacity):
    def is_stored(step):
        try:
            client.read("t", envs=[env], starts=[step], fields=["serial"])
        except rr.NotFound:
            return False
        return True

    steps = range(known_step + capacity + 1)
    oldest = bisect.bisect_left(steps, True, hi=known_step, key=is_stored)
    head = bisect.bisect_left(steps, True, lo=known_step, key=lambda step: not is_stored(step))
    return client.read("t", envs=[env], starts=[oldest], length=head - oldest)


def read_rings(client):
    """For each environment that has steps, a batch whose one slice is all of them."""
    info = client.info("t")
    if info.steps == 0:
        return {}
    # Enough draws to meet a ring that has only one step.
    drawn = client.sample("t", batch_size=20 * info.table.num_envs * info.table.capacity, fields=["serial"], seed=0)
    envs, firsts = np.unique(drawn.env, return_index=True)
    rings = {
        env: _read_ring(client, env, step, info.table.capacity)
        for env, step in zip(envs.tolist(), drawn.start[firsts].tolist(), strict=True)
    }
    assert sum(ring.steps.size for ring in rings.values()) == info.steps, "some steps lie outside the rings' ranges"
    return rings

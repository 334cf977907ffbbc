"""Servers in this process that save to a folder, and ways to look into that."""

import contextlib

import replayring as rr
from waiting import PATIENCE


@contextlib.contextmanager
def running(folder, *tables, **options):
    """A local client. The server stops first, and so saves the writers' episodes while they are open."""
    server = rr.Server(tables, checkpoint_dir=folder, **options)
    client = server.client(timeout=PATIENCE)
    try:
        with server:
            yield client
    finally:
        with contextlib.suppress(rr.Error):
            client.close(timeout=0)


def name(number, suffix="rr"):
    return f"checkpoint-{number:010}.{suffix}"


def files(folder):
    return sorted(path.name for path in folder.iterdir() if path.name not in ("lock", "weights.versions"))


def drain(client, sampler="fifo", table="t"):
    """All that a small queue holds."""
    return client.sample(table, sampler=sampler, batch_size=1000, min_batch_size=0)


def probabilities(client, sampler="per", table="t"):
    """Of every start that can be drawn from a small table, by environment and step."""
    batch = client.sample(table, sampler=sampler, batch_size=2000, seed=0)
    keys = zip(batch.env.tolist(), batch.start.tolist(), strict=True)
    return dict(zip(keys, batch.probability.tolist(), strict=True))

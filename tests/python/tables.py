"""Small tables named "t", and ways to look into them."""

import numpy as np

import replayring as rr
from devices import DEVICE

DTYPES = [
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", "bfloat16", "float32", "float64"),
]


def table(fields=None, *, name="t", num_envs=1, capacity=100, device=DEVICE, **options):
    """By default it has one field, an integer "x", and is on the device under test."""
    fields = fields or {"x": rr.Field("int64")}
    return rr.Table(name, fields, num_envs=num_envs, capacity=capacity, device=device, **options)


def new_writer(client, fields=None, **options):
    """Creates the table, and leases all of its environments."""
    created = table(fields, **options)
    client.create_table(created)
    return client.writer(created.name, envs=created.num_envs)


def write(writer, values, *, finish=False, env=0):
    """Stores one row for each value of "x". With `finish`, the last of them ends the episode."""
    x = np.array([values], np.int64)
    is_last = np.zeros(x.shape, bool)
    is_last[0, -1] = finish
    writer.extend({"x": x}, is_last=is_last, envs=[env])
    writer.flush()


def rows(client, length, *, start=0, env=0):
    """A batch of one slice."""
    return client.read("t", envs=[env], starts=[start], length=length)


def stored(client, length, **options):
    """The values of "x" in one slice."""
    return rows(client, length, **options)["x"][0].tolist()


def slices(client, **options):
    """Every slice of "x" that can be drawn from a small table."""
    batch = client.sample("t", batch_size=2000, seed=0, **options)
    found = set(map(tuple, batch["x"].tolist()))
    np.testing.assert_allclose(batch.probability, 1 / len(found))
    return found

"""Rows that say who wrote them and when, so that any batch can be checked on its own."""

import numpy as np

import replayring as rr
from tables import table

EPISODE = 50  # Steps.


def described_table(*, width=30, **options):
    """A row's "serial" counts the rows made for its environment. Its "data" follows from that and the environment."""
    return table({"serial": rr.Field("int64"), "data": rr.Field("uint64", (width,))}, **options)


def _data(envs, serials, width):
    key = (np.asarray(envs)[:, None] << 40 | serials).astype(np.uint64)
    return (key[..., None] + np.uint64(1)) * (np.arange(1, 2 * width, 2, np.uint64) * np.uint64(0x9E3779B97F4A7C15))


def _ends_episode(serials):
    return serials % EPISODE == EPISODE - 1


def extend(writer, first, count, *, width=30):
    """Appends the serials from `first` on to each of the writer's environments."""
    serials = np.tile(np.arange(first, first + count), (len(writer.envs), 1))
    writer.extend({"serial": serials, "data": _data(writer.envs, serials, width)}, is_last=_ends_episode(serials))


def check_rows(batch):
    """Each row is as it was appended."""
    serials, data = batch["serial"], batch["data"]
    assert np.array_equal(data, _data(batch.env, serials, data.shape[-1])), "a row's data is not its own"
    assert np.array_equal(batch.is_last & ~batch.is_interrupted, _ends_episode(serials)), "an episode's end has moved"


def check_slices(batch):
    """Also, each slice has consecutive rows of one episode."""
    check_rows(batch)
    assert (np.diff(batch["serial"]) == 1).all(), "a slice skips or repeats a row"
    assert not batch.is_last[:, :-1].any(), "a slice crosses an episode's end"


def check_unbroken(batch):
    """Also, its environment has never lost or doubled a step."""
    check_slices(batch)
    assert np.array_equal(batch["serial"], batch.steps), "a row is at another step than its own"

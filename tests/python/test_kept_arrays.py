"""What stays alive when a program keeps one small array of a batch."""

import weakref

import numpy as np
import pytest

import replayring as rr
from tables import new_writer


@pytest.fixture
def filled(client):
    with new_writer(client, {"obs": rr.Field("uint8", 4096), "reward": rr.Field("float32")}) as writer:
        writer.extend({"obs": np.ones((1, 9, 4096), int), "reward": np.ones((1, 9))})
    return client


def blocks_used(draw, keep):
    """How many different blocks 30 batches take, if `keep` of each is kept. A block that is free is used again."""
    kept, addresses = [], set()
    for _ in range(30):
        batch = draw()
        addresses.add(batch["obs"].ctypes.data)
        kept.append(keep(batch))
    return len(addresses)


@pytest.mark.parametrize(
    "keep",
    [
        lambda t: t["reward"],
        lambda t: t.next["reward"],
        lambda t: t.torch()["reward"],
        lambda t: (t.discount, t.env, t.start, t.probability, t.ids, t.weights()),
    ],
)
def test_small_arrays_do_not_keep_the_large_ones_alive(filled, keep):
    def draw():
        return filled.sample_transitions("t", batch_size=64)

    assert blocks_used(draw, keep) <= 4
    assert blocks_used(draw, lambda t: t["obs"]) == 30


def test_all_views_of_a_batch_share_a_small_array(filled):
    batch = filled.sample("t", batch_size=2)
    tensors = batch.torch()
    tensors["reward"][0] = 5
    assert batch["reward"].tolist() == [[5], [1]]


def test_a_small_out_array_is_the_batchs_own(filled):
    mine = np.zeros((2, 1), np.float32)
    assert np.shares_memory(filled.sample("t", batch_size=2, out={"reward": mine})["reward"], mine)


def test_a_batch_is_freed_without_the_cycle_collector(filled):
    t = filled.sample_transitions("t", batch_size=2)
    watched = [weakref.ref(array) for array in (t["obs"], t.next["obs"], t.discount)]
    del t
    assert [reference() for reference in watched] == [None] * 3

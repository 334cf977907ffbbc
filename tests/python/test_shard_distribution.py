"""Slices from shards are distributed as if from one table."""

import numpy as np
import pytest

import replayring as rr
from shards import chances, fill, join
from tables import table
from test_uniformity import count_starts, is_uniform
from waiting import blocked


@pytest.fixture
def sharded(start, cleanup):
    return lambda count, **options: join(cleanup, [start(table(**options)) for _ in range(count)])


@pytest.mark.parametrize("boundary", ["episode", "cross"])
def test_shards_filled_a_hundred_to_one(sharded, boundary):
    client = sharded(3, capacity=401)
    fill(client, 0, range(401))
    fill(client, 2, range(1000, 1005))
    counts = count_starts(client, np.r_[0:400, 1000:1004], length=2, boundary=boundary)
    assert is_uniform(counts)
    assert is_uniform(np.array([counts[:400].sum(), counts[400:].sum()]), [100, 1])


def test_the_split_goes_by_eligible_starts_and_not_by_steps(sharded):
    client = sharded(2)
    fill(client, 0, range(12))
    fill(client, 1, range(100, 200), is_last=[np.r_[[0, 1] * 48, 0, 0, 0, 1] == 1])
    assert is_uniform(count_starts(client, np.r_[0:10, 196:198], length=3))


def test_batches_too_small_to_split_are_fair_too(sharded):
    client = sharded(2)
    fill(client, 0, range(100))
    fill(client, 1, [100])
    with client.stream("t", batch_size=7, seed=0) as stream:
        x = np.concatenate([next(stream)["x"][:, 0] for _ in range(600)])
    assert is_uniform(np.bincount(x, minlength=101))
    assert 101 * (x == 100).mean() == pytest.approx(1, abs=0.7)


@pytest.mark.parametrize("scale", [1, 1e4], ids=["by count", "by priority"])
def test_prioritized_shards_filled_a_hundred_to_one(sharded, scale):
    client = sharded(2, capacity=400, samplers={"per": rr.Prioritized(length=1, alpha=0.5)})
    priorities = np.random.default_rng(0).integers(1, 10, 404).astype(float)
    priorities[400:] *= scale
    fill(client, 0, range(400), priority={"per": [priorities[:400]]})
    fill(client, 1, range(400, 404), priority={"per": [priorities[400:]]})
    shares = priorities**0.5 / (priorities**0.5).sum()

    batch = client.sample("t", batch_size=300_000, sampler="per", seed=1)
    x = batch["x"][:, 0]
    counts = np.bincount(x, minlength=404)
    assert is_uniform(counts, shares)
    assert is_uniform(np.array([counts[:400].sum(), counts[400:].sum()]), [shares[:400].sum(), shares[400:].sum()])
    np.testing.assert_allclose(batch.probability, shares[x], rtol=1e-6)

    one = client.sample("t", batch_size=1, sampler="per", seed=2)  # The least likely start may be on the other shard.
    np.testing.assert_allclose(one.weights(beta=1, normalize="table"), shares.min() / shares[one["x"][:, 0]], rtol=1e-5)


def test_a_row_says_nothing_about_the_next(sharded):
    client = sharded(4)
    for shard in range(4):
        fill(client, shard, [2 * shard, 2 * shard + 1])
    x = client.sample("t", batch_size=20_000, seed=1)["x"].ravel()
    assert is_uniform(np.bincount(x[0::2] * 8 + x[1::2], minlength=64))


def test_equal_shards_draw_independently(sharded):
    client = sharded(2, capacity=1000)
    fill(client, 0, range(1000))
    fill(client, 1, range(1000))
    batch = client.sample("t", batch_size=200, seed=1)
    assert (batch.start[batch.env == 0][:50] == batch.start[batch.env == 1][:50]).sum() < 4


def test_a_seed_gives_the_same_batches(sharded):
    client = sharded(3)
    for shard in range(3):
        fill(client, shard, range(100 * shard, 100 * shard + 50))

    def three(seed):
        with client.stream("t", batch_size=20, seed=seed) as stream:
            return [next(stream)["x"].tolist() for _ in range(3)]

    first = three(5)
    assert first == three(5) != three(6)
    assert first[0] != first[1]


def test_a_priority_update_moves_the_next_split(sharded):
    client = sharded(2, samplers={"per": rr.Prioritized(length=1, alpha=1)})
    fill(client, 0, [0, 1])
    fill(client, 1, [2, 3])
    assert chances(client, sampler="per") == dict.fromkeys(range(4), 0.25)
    ids = client.read("t", envs=[1, 0, 1, 0, 1], starts=[0, 0, 1, 1, 0]).ids
    client.update_priorities("t", ids, [9, 1, 2, 0, 5], sampler="per")
    assert chances(client, sampler="per") == pytest.approx({0: 1 / 8, 2: 5 / 8, 3: 2 / 8})


def test_a_shard_counts_once_it_has_its_min_steps(sharded):
    client = sharded(2, min_steps=2)
    fill(client, 0, [0])
    with pytest.raises(rr.Timeout, match=r"shard 0 .*min_steps"):
        client.sample("t", batch_size=1, timeout=0)
    waiting = blocked(chances, client)
    fill(client, 1, [1, 2])
    assert waiting.result() == {1: 0.5, 2: 0.5}
    fill(client, 0, [3, 4])
    assert chances(client).keys() == {0, 1, 2, 3, 4}

"""Every eligible start is equally likely."""

import numpy as np
import pytest

from tables import new_writer, write


def is_uniform(counts, shares=None):
    """A chi-square test that rejects a fair sampler once in a million, by the Wilson-Hilferty approximation."""
    shares = np.ones(len(counts)) if shares is None else np.asarray(shares)
    expected = counts.sum() * shares / shares.sum()
    freedom = len(counts) - 1
    spread = 2 / (9 * freedom)
    return ((counts - expected) ** 2 / expected).sum() < freedom * (1 - spread + 4.75 * spread**0.5) ** 3


def count_starts(client, eligible, draws=200_000, **options):
    """How often each of the sorted values `eligible` begins a slice."""
    batch = client.sample("t", batch_size=draws, seed=1, **options)
    firsts = batch["x"][:, 0]
    assert np.isin(firsts, eligible).all()
    np.testing.assert_allclose(batch.probability, 1 / len(eligible))
    return np.bincount(np.searchsorted(eligible, firsts), minlength=len(eligible))


def test_the_statistic_rejects_a_slight_bias():
    generator = np.random.default_rng(0)
    assert is_uniform(generator.multinomial(200_000, np.full(100, 0.01)))
    one_favoured = np.r_[1.3, np.ones(99)]
    assert not is_uniform(generator.multinomial(200_000, one_favoured / one_favoured.sum()))


@pytest.mark.parametrize("boundary", ["episode", "cross", "pad"])
def test_rings_filled_a_hundred_to_one(client, boundary):
    writer = new_writer(client, num_envs=3, capacity=400)
    write(writer, range(400), env=0)
    write(writer, range(1000, 1004), env=2)
    counts = count_starts(client, np.r_[0:399, 1000:1003], length=2, boundary=boundary)
    assert is_uniform(counts)
    assert is_uniform(np.array([counts[:399].sum(), counts[399:].sum()]), [399, 3])


@pytest.mark.slow
def test_one_long_episode_among_a_hundred_thousand_short_ones(client):
    lengths = np.full(100_001, 2)
    lengths[60_000] = 200
    ends = lengths.cumsum() - 1
    x = np.arange(lengths.sum())
    writer = new_writer(client, capacity=len(x))
    writer.extend({"x": x[None]}, is_last=np.isin(x, ends)[None])
    writer.flush()

    assert is_uniform(count_starts(client, np.arange(120_000, 120_198), length=3))

    eligible = np.setdiff1d(x, ends)
    counts = count_starts(client, eligible, draws=1_000_000, length=2)
    assert is_uniform(counts)
    long = (eligible >= 120_000) & (eligible < 120_200)
    assert is_uniform(np.array([counts[long].sum(), counts[~long].sum()]), [199, 100_000])


@pytest.mark.parametrize("boundary", ["episode", "pad"])
def test_episodes_of_many_lengths_in_a_ring_that_has_wrapped(client, boundary):
    writer = new_writer(client, capacity=150)
    eligible, head = [], 0
    for length in range(20, 0, -1):
        write(writer, range(head, head + length), finish=True)
        eligible += range(head, head + length - (0 if boundary == "pad" else 4))
        head += length
    assert is_uniform(count_starts(client, [x for x in eligible if x >= head - 150], length=5, boundary=boundary))


def test_a_row_says_nothing_about_the_next(client):
    writer = new_writer(client, num_envs=4)
    writer.extend({"x": np.arange(8).reshape(4, 2)})
    writer.flush()
    x = client.sample("t", batch_size=20_000, seed=1)["x"].ravel()
    assert is_uniform(np.bincount(x[0::2] * 8 + x[1::2], minlength=64))

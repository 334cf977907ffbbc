"""Which slices can be drawn, and what their rows hold."""

import numpy as np
import pytest

import replayring as rr
from tables import new_writer, rows, slices, stored, write
from waiting import blocked


def test_a_partly_overwritten_episode_keeps_the_starts_that_remain(client):
    writer = new_writer(client, capacity=10)
    write(writer, range(100, 106), finish=True)
    write(writer, range(200, 206), finish=True)
    assert slices(client, length=4) == {tuple(range(first, first + 4)) for first in (102, 200, 201, 202)}


@pytest.mark.parametrize("boundary", ["episode", "cross", "pad"])
def test_no_slice_spans_the_write_head(client, boundary):
    writer = new_writer(client, capacity=8)
    for step in range(11):
        write(writer, [step])
    assert slices(client, length=3, boundary=boundary) == {(k, k + 1, k + 2) for k in range(3, 9)}


def test_only_cross_lets_a_slice_span_episodes(client):
    writer = new_writer(client)
    write(writer, [0, 1, 2], finish=True)
    write(writer, [3, 4, 5], finish=True)
    assert slices(client, length=3) == {(0, 1, 2), (3, 4, 5)}
    assert slices(client, length=3, boundary="cross") == {(0, 1, 2), (1, 2, 3), (2, 3, 4), (3, 4, 5)}
    batch = client.sample("t", batch_size=50, length=3, boundary="cross", seed=0)
    np.testing.assert_array_equal(batch.is_first, batch["x"] % 3 == 0)
    np.testing.assert_array_equal(batch.is_last, batch["x"] % 3 == 2)


def test_no_slice_spans_environments(client):
    writer = new_writer(client, num_envs=2, capacity=3)
    writer.extend({"x": [[0, 1, 2], [10, 11, 12]]})
    writer.flush()
    assert slices(client, length=2, boundary="cross") == {(0, 1), (1, 2), (10, 11), (11, 12)}


def test_an_open_episode_gives_pairs_up_to_its_newest_row(client):
    writer = new_writer(client)
    write(writer, [5, 6, 7])
    assert slices(client, length=2) == {(5, 6), (6, 7)}


def test_a_final_observation_follows_its_episode_and_never_leads_to_the_reset(client):
    writer = new_writer(client)
    writer.append({"x": [10]})
    writer.end_episode({"x": [11]})
    write(writer, [0, 1])
    assert slices(client, length=2) == {(10, 11), (0, 1)}


def test_an_extend_longer_than_the_ring_keeps_the_newest_steps(client):
    writer = new_writer(client, capacity=4)
    write(writer, range(10))
    assert stored(client, 4, start=6) == [6, 7, 8, 9]
    assert (client.info("t").steps, client.info("t").appended) == (4, 10)


def test_overwriting_does_not_move_is_first(client):
    writer = new_writer(client, capacity=4)
    write(writer, [0, 1, 2], finish=True)
    write(writer, [3, 4])
    assert rows(client, 4, start=1).is_first.tolist() == [[False, False, True, False]]


def test_pad_fills_the_tail_of_a_finished_episode_with_zeros(client):
    writer = new_writer(client)
    write(writer, [1, 2, 3], finish=True)
    write(writer, [4, 5, 6])
    assert slices(client, length=4, boundary="pad") == {(1, 2, 3, 0), (2, 3, 0, 0), (3, 0, 0, 0)}
    batch = client.sample("t", batch_size=50, length=4, boundary="pad", seed=0)
    row = batch.start.tolist().index(1)
    assert batch["x"][row].tolist() == [2, 3, 0, 0]
    assert batch.mask[row].tolist() == [True, True, False, False]
    assert batch.is_last[row].tolist() == [False, True, False, False]
    assert batch.steps[row].tolist() == [1, 2, 0, 0]
    assert not batch.is_first[row].any()


def test_a_length_above_the_capacity_is_refused_unless_padded(client):
    writer = new_writer(client, capacity=2)
    write(writer, [1, 2], finish=True)
    for boundary in ("episode", "cross"):
        with pytest.raises(rr.InvalidArgument, match="length 3 is above the capacity of 2"):
            client.sample("t", batch_size=1, length=3, boundary=boundary)
    assert slices(client, length=3, boundary="pad") == {(1, 2, 0), (2, 0, 0)}


def test_sampling_waits_for_min_steps_over_all_environments(client):
    writer = new_writer(client, num_envs=2, min_steps=5)
    write(writer, [7, 7, 7], env=0)
    write(writer, [7], env=1)
    with pytest.raises(rr.Timeout, match="needs 1 more to reach min_steps=5"):
        client.sample("t", batch_size=1, timeout=0)
    waiting = blocked(client.sample, "t", batch_size=1)
    write(writer, [7], env=1)
    assert waiting.result()["x"].tolist() == [[7]]


def test_read_returns_the_slices_named_across_episodes(client):
    writer = new_writer(client, num_envs=2, min_steps=100)
    write(writer, [0, 1], finish=True)
    write(writer, [2, 3])
    write(writer, [10, 11, 12], env=1)
    batch = client.read("t", envs=[1, 0, 1], starts=np.array([0, 1, 0], np.uint8), length=3)
    assert batch["x"].tolist() == [[10, 11, 12], [1, 2, 3], [10, 11, 12]]
    assert batch.is_last[1].tolist() == [True, False, False]
    assert batch.env.tolist() == [1, 0, 1]
    assert batch.start.tolist() == [0, 1, 0]
    assert batch.probability.tolist() == [1, 1, 1]
    assert client.read("t", envs=[], starts=[], length=3)["x"].shape == (0, 3)


@pytest.mark.parametrize(
    ("envs", "starts", "error", "message"),
    [
        ([0, 0], [2, 1], rr.NotFound, "overwritten.*steps 2 to 5"),
        ([0], [5], rr.NotFound, "not all are written"),
        ([0], [2**63 - 1], rr.NotFound, "not all are written"),
        ([0], [-1], rr.InvalidArgument, "numbered from 0"),
        ([1], [2], rr.InvalidArgument, "from 0 to 0, got 1"),
        ([-1], [2], rr.InvalidArgument, "got -1"),
        ([0, 0], [2], rr.InvalidArgument, "a start for each"),
        ([0], [2.5], rr.InvalidArgument, "integers"),
    ],
)
def test_read_refuses_steps_that_are_not_there(client, envs, starts, error, message):
    writer = new_writer(client, capacity=4)
    write(writer, range(6))
    with pytest.raises(error, match=message):
        client.read("t", envs=envs, starts=starts, length=2)

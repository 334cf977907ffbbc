"""Batches drawn ahead of use."""

import itertools

import pytest

import replayring as rr
from tables import new_writer, write
from waiting import blocked, wait_until


@pytest.fixture
def writer(client):
    return new_writer(client)


def take(stream, count):
    with stream:
        return [tuple(batch["x"].flat) for batch in itertools.islice(stream, count)]


def test_a_stream_takes_the_options_of_sample(client, writer):
    write(writer, range(1, 5), finish=True)
    options = {"batch_size": 20, "length": 3, "boundary": "pad", "time_major": True, "seed": 5}
    with client.stream("t", **options) as stream:
        assert next(stream)["x"].tolist() == client.sample("t", **options)["x"].tolist()


@pytest.mark.parametrize("prefetch", [0, 1, 8])
def test_a_seeded_stream_gives_one_sequence_of_different_batches(server, connect, client, writer, prefetch):
    write(writer, range(100))
    expected = take(connect(server, "local").stream("t", batch_size=16, seed=5), 10)
    assert len(set(expected)) == 10
    assert take(client.stream("t", batch_size=16, seed=5, prefetch=prefetch), 10) == expected
    assert set(take(client.stream("t", batch_size=16, seed=6), 10)).isdisjoint(expected)


@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_stream_survives_timeouts_and_skips_no_batch(client, writer, prefetch):
    stream = client.stream("t", batch_size=16, seed=5, prefetch=prefetch, timeout=0.05)
    for _ in range(2):
        with pytest.raises(rr.Timeout, match='table "t"'):
            next(stream)
    write(writer, range(100))
    got = [tuple(stream.next(timeout=60)["x"].flat) for _ in range(3)]
    assert got == take(client.stream("t", batch_size=16, seed=5), 3)


def test_a_streams_timeout_says_what_it_waits_for(client, writer):
    write(writer, [1, 2])
    with client.stream("t", batch_size=1, length=3) as stream, pytest.raises(rr.Timeout, match="the longest has 2"):
        stream.next(timeout=0.5)


def test_prefetch_bounds_the_batches_drawn_ahead(client, writer):
    write(writer, [1])
    with client.stream("t", batch_size=1, prefetch=3) as stream:
        for taken in range(20):
            assert wait_until(lambda least=taken + 3: (n := client.info("t").sampled) >= least and n) == taken + 3
            next(stream)


def test_without_prefetch_each_batch_is_drawn_when_it_is_asked_for(client, writer):
    with client.stream("t", batch_size=1, prefetch=0) as stream:
        for value in range(20):
            client.clear("t")
            write(writer, [value])
            assert next(stream)["x"].item() == value
        assert client.info("t").sampled == 20


def test_a_learner_that_stops_reading_does_not_hold_a_writer_back(client):
    writer = new_writer(client, capacity=2)
    write(writer, [0, 1])
    with client.stream("t", batch_size=1, length=2, prefetch=1) as stream:
        wait_until(lambda: client.info("t").sampled == 1)
        write(writer, range(2, 100))
        assert next(stream)["x"].tolist() == [[0, 1]]
        assert next(stream)["x"].tolist() == [[98, 99]]


def test_closing_drops_what_was_prefetched(client, writer):
    write(writer, [1])
    stream = client.stream("t", batch_size=1)
    wait_until(lambda: client.info("t").sampled == 2)
    stream.close()
    assert next(stream, "ended") == "ended"


@pytest.mark.parametrize("closed", ["stream", "client"])
def test_closing_ends_a_loop_that_waits_in_another_thread(client, writer, closed):
    stream = client.stream("t", batch_size=1)
    loop = blocked(list, stream)
    {"stream": stream, "client": client}[closed].close()
    assert loop.result() == []


def test_a_stream_on_a_deleted_table_fails(client, writer):
    waiting = blocked(next, client.stream("t", batch_size=1))
    client.delete_table("t")
    with pytest.raises(rr.NotFound):
        waiting.result()


@pytest.mark.parametrize("prefetch", [-1, 10**6])
def test_an_impossible_prefetch_is_refused(client, writer, prefetch):
    with pytest.raises(rr.InvalidArgument, match="prefetch"):
        client.stream("t", batch_size=1, prefetch=prefetch)

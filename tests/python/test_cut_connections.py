"""Whatever happens to the connection, a call takes effect exactly once."""

import random

import numpy as np
import pytest

import replayring as rr
from tables import new_writer, rows, stored, table, write
from waiting import blocked, in_background, wait_until


@pytest.fixture
def direct(server, connect):
    return connect(server, "local")


@pytest.fixture
def proxied(proxy, connect, remote_transport):
    return connect(proxy, remote_transport)


def test_an_append_that_was_stored_but_not_acknowledged_is_stored_once(proxy, proxied, direct):
    writer = new_writer(proxied)
    write(writer, [0])
    proxy.drop_replies()
    writer.append({"x": [1]})
    wait_until(lambda: direct.info("t").appended == 2)
    flushing = blocked(writer.flush)
    proxy.cut()
    flushing.result()
    write(writer, [2])
    assert direct.info("t").appended == 3
    assert stored(direct, 3) == [0, 1, 2]
    assert not rows(direct, 3).is_last.any()


def test_a_publish_that_was_not_acknowledged_makes_one_version(proxy, proxied, direct):
    proxy.drop_replies()
    publishing = in_background(proxied.publish, "policy", {"w": [1]})
    direct.fetch("policy")
    proxy.cut()
    assert publishing.result() == direct.fetch("policy").version == 1


def test_a_lease_that_was_not_acknowledged_is_taken_once(proxy, proxied, direct):
    direct.create_table(table(num_envs=2))
    proxy.drop_replies()
    opening = in_background(proxied.writer, "t", envs=1)
    wait_until(lambda: direct.info("t").writers == 1)
    proxy.cut()
    assert opening.result().envs == [0]
    assert direct.info("t").writers == 1


def test_a_delete_that_was_not_acknowledged_succeeds(proxy, proxied, direct):
    direct.create_table(table())
    proxy.drop_replies()
    deleting = in_background(proxied.delete_table, "t")
    wait_until(lambda: direct.tables() == [])
    proxy.cut()
    assert deleting.exception() is None


@pytest.mark.parametrize("seed", [0, 1])
def test_steps_are_stored_once_and_in_order_through_random_cuts(proxy, proxied, direct, seed):
    cuts, calls = random.Random(seed), random.Random(seed)
    proxy.byte_limits = (cuts.randrange(1, 150_000) for _ in range(8))
    writer = new_writer(proxied, {"x": rr.Field("int64", 64)}, num_envs=2, capacity=10_000)
    x = np.arange(2 * 10_000 * 64).reshape(2, 10_000, 64)
    proxy.cut()
    head = 0
    while proxy.cuts < 8:
        length = calls.randrange(1, 20)
        writer.extend({"x": x[:, head : head + length]})
        head += length
        if calls.random() < 0.3:
            writer.flush()
    writer.flush()
    assert direct.info("t").appended == 2 * head
    batch = direct.read("t", envs=[0, 1], starts=[0, 0], length=head)
    np.testing.assert_array_equal(batch["x"], x[:, :head])
    assert not batch.is_last.any()


@pytest.mark.parametrize("remote_transport", ["grpc"])  # Shared memory passes the proxy by.
def test_a_seeded_stream_keeps_its_sequence_through_random_cuts(proxy, proxied, direct):
    write(new_writer(direct), range(100))
    cuts = random.Random(0)
    proxy.byte_limits = (cuts.randrange(1, 200_000) for _ in range(5))
    options = {"batch_size": 100, "length": 50, "seed": 0}
    with proxied.stream("t", **options) as stream, direct.stream("t", **options) as expected:
        proxy.cut()
        for _ in range(100):
            np.testing.assert_array_equal(next(stream)["x"], next(expected)["x"])
    assert proxy.cuts == 5

"""Writing values back to stored rows."""

import random
import threading

import numpy as np
import pytest

import replayring as rr
from tables import DTYPES, new_writer, rows, stored, write
from waiting import in_background, wait_until


def ids(client, starts, length):
    return client.read("t", envs=[0] * len(starts), starts=starts, length=length).ids


@pytest.mark.parametrize(("reduce", "expected"), [("replace", [1, 1, 30, 40, 20]), ("add", [1, 1, 31, 51, 21])])
def test_overlapping_slices_are_replaced_by_the_last_or_summed(client, reduce, expected):
    write(new_writer(client), [1] * 5)
    client.update("t", ids(client, [2, 1], 3), {"x": [[10, 20], [30, 40]]}, offset=1, reduce=reduce)
    assert stored(client, 5) == expected


def test_padding_does_not_spill_into_the_next_episode(client):
    writer = new_writer(client)
    write(writer, [1], finish=True)
    padded = client.sample("t", batch_size=1, length=3, boundary="pad")
    write(writer, [2, 3])
    client.update("t", padded.ids, {"x": [[7, 8, 9]]})
    assert (stored(client, 3), client.info("t").stale_updates) == ([7, 2, 3], 0)


def test_overwritten_rows_are_skipped_and_a_slice_with_none_left_is_stale(client):
    writer = new_writer(client, capacity=4)
    write(writer, range(4))
    old = ids(client, [0, 1], 2)
    write(writer, [4, 5])
    client.update("t", old, {"x": [[-1, -2], [-3, -4]]})
    assert (stored(client, 4, start=2), client.info("t").stale_updates) == ([-4, 3, 4, 5], 1)


def test_only_the_named_leaves_change_and_earlier_batches_do_not(client):
    with new_writer(client, {"state": {"h": rr.Field("float32", 2), "c": rr.Field("int8")}}) as writer:
        writer.extend({"state": {"h": np.zeros((1, 2, 2)), "c": [[5, 6]]}})
    before = rows(client, 2)
    client.update("t", before.ids, {"state": {"h": np.arange(4.0).reshape(2, 2, 1).T[:, ::-1]}})
    after = rows(client, 2)
    assert (after["state/h"].tolist(), after["state/c"].tolist()) == ([[[1, 3], [0, 2]]], [[5, 6]])
    assert not before["state/h"].any()


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "bool"])
def test_every_numeric_dtype_can_be_added_to(client, dtype):
    x = np.arange(3 * 37).reshape(1, 3, 37) % 40
    with new_writer(client, {"x": rr.Field(dtype, 37)}) as writer:
        writer.extend({"x": x})
    client.update("t", ids(client, [0, 0], 3), {"x": np.concatenate([x, x])}, reduce="add")
    assert stored(client, 3) == (3 * x[0]).tolist()


def test_an_update_above_the_size_of_a_message_arrives_whole(client):
    x = np.arange(3 << 20, dtype=np.int32).reshape(1, 3, -1)
    with new_writer(client, {"x": rr.Field("int32", 1 << 20)}, capacity=3) as writer:
        writer.extend({"x": x})
    client.update("t", ids(client, [0], 3), {"x": x}, reduce="add")
    np.testing.assert_array_equal(rows(client, 3)["x"], 2 * x)


@pytest.mark.parametrize("reduce", ["replace", "add"])
def test_the_result_is_the_same_to_the_bit_on_any_number_of_threads(connect, cleanup, transport, reduce):
    num_envs, capacity, head, length, width = 4, 300, 450, 8, 256
    generator = np.random.default_rng(0)
    x = generator.standard_normal((num_envs, head, width), np.float32)
    envs = generator.integers(num_envs, size=600)
    starts = generator.integers(head - capacity, head - length + 1, size=600)
    values = generator.standard_normal((600, length, width), np.float32)
    expected = x.copy()
    for env, start, new in zip(envs, starts, values, strict=True):
        target = expected[env, start : start + length]
        target[:] = target + new if reduce == "add" else new

    for threads in (1, 2):
        client = connect(cleanup.enter_context(rr.Server(threads=threads)), transport)
        with new_writer(client, {"x": rr.Field("float32", width)}, num_envs=num_envs, capacity=capacity) as writer:
            writer.extend({"x": x})
        client.update("t", client.read("t", envs=envs, starts=starts, length=length).ids, {"x": values}, reduce=reduce)
        batch = client.read("t", envs=np.arange(num_envs), starts=[head - capacity] * num_envs, length=capacity)
        np.testing.assert_array_equal(batch["x"].view(np.uint32), expected[:, -capacity:].view(np.uint32))


def test_an_addition_that_was_applied_but_not_acknowledged_is_applied_once(server, proxy, connect, remote_transport):
    direct, proxied = connect(server, "local"), connect(proxy, remote_transport)
    write(new_writer(direct), [0])
    target = rows(direct, 1).ids
    proxied.update("t", target, {"x": [[1]]}, reduce="add")
    proxy.drop_replies()
    updating = in_background(proxied.update, "t", target, {"x": [[10]]}, reduce="add")
    wait_until(lambda: stored(direct, 1) == [11])
    proxy.cut()
    updating.result()
    proxied.update("t", target, {"x": [[100]]}, reduce="add")
    assert stored(direct, 1) == [111]


def test_additions_from_several_threads_are_applied_once_through_random_cuts(server, proxy, connect):
    direct, proxied = connect(server, "local"), connect(proxy, "grpc")
    with new_writer(direct, {"x": rr.Field("int64", 64)}) as writer:
        writer.append({"x": np.zeros((1, 64), np.int64)})
    target = rows(direct, 1).ids
    cuts = random.Random(0)
    proxy.byte_limits = (cuts.randrange(1, 30_000) for _ in range(8))
    proxy.cut()

    def add():
        count = 0
        while proxy.cuts < 8:
            proxied.update("t", target, {"x": np.ones((1, 1, 64), np.int64)}, reduce="add")
            count += 1
        return count

    adders = [in_background(add) for _ in range(3)]
    total = sum(adder.result() for adder in adders)
    assert stored(direct, 1) == [[total] * 64]


@pytest.mark.slow
def test_no_batch_holds_half_of_an_update(client):
    width, length = 4096, 8
    fields = {"x": rr.Field("int64", width), "y": rr.Field("int32", width)}
    ones = np.ones((1, length, width), np.int32)
    with new_writer(client, fields, capacity=length) as writer:
        writer.extend({"x": 0 * ones, "y": 0 * ones})
    target = rows(client, length).ids
    finished = threading.Event()

    def add():
        count = 0
        while not finished.is_set():
            client.update("t", target, {"x": ones, "y": ones}, reduce="add")
            count += 1
        return count

    adders = [in_background(add) for _ in range(2)]
    seen = set()
    try:
        while len(seen) < 60 and not any(adder.done() for adder in adders):
            batch = client.sample("t", batch_size=4, length=length)
            assert batch["x"].min() == batch["x"].max() == batch["y"].min() == batch["y"].max()
            seen.add(batch["x"].flat[0])
    finally:
        finished.set()
    total = sum(adder.result() for adder in adders)
    assert (rows(client, length)["x"] == total).all()


def test_updates_and_appends_in_a_tiny_ring_never_mix_steps(client):
    width = 1024
    samplers = {"per": rr.Prioritized(length=2, history=1)}
    writer = new_writer(client, {"x": rr.Field("int64", width)}, capacity=4, samplers=samplers)
    finished = threading.Event()

    def act():
        step = 0
        while not finished.is_set():
            writer.append({"x": np.full((1, width), step)})
            writer.flush()
            step += 1

    acting = in_background(act)
    try:
        while client.info("t").stale_updates < 200 and not acting.done():
            batch = client.sample("t", batch_size=4, sampler="per", stack={"x": rr.Stack(2)})
            steps = np.maximum(batch.steps[..., None] + [-1, 0], 0)
            assert (abs(batch["x"]) == steps[..., None]).all()
            assert (batch["x"] == batch["x"][..., :1]).all()
            client.update("t", batch.ids, {"x": -batch["x"][:, :, 1]})
            client.update_priorities("t", batch.ids, [1, 2, 3, 4])
    finally:
        finished.set()
    acting.result()

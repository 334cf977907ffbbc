"""The options of `sample` and `read`, and the batches that they return."""

import gc
from collections.abc import Mapping

import numpy as np
import pytest

import replayring as rr
from tables import new_writer, rows, write

FIELDS = {"obs": {"pixels": rr.Field("uint8", (2, 3)), "state": rr.Field("float32", 4)}, "x": rr.Field("int64")}
LEAVES = ["obs/pixels", "obs/state", "x"]
ROW_METADATA = ["is_first", "is_last", "is_terminal", "is_interrupted", "mask", "steps"]


def fill(client):
    """Three environments of 40 steps, in episodes of 10. Returns the leaves as [env, step, ...]."""
    generator = np.random.default_rng(0)
    pixels = generator.integers(1, 256, (3, 40, 2, 3), np.uint8)
    state = generator.random((3, 40, 4), np.float32)
    x = np.arange(120).reshape(3, 40)
    with new_writer(client, FIELDS, num_envs=3) as writer:
        steps = {"obs": {"pixels": pixels, "state": state}, "x": x}
        writer.extend(steps, is_last=x % 10 == 9, is_terminal=x % 20 == 19)
    return {"obs/pixels": pixels, "obs/state": state, "x": x}


@pytest.fixture
def data(client):
    return fill(client)


def test_metadata_says_where_each_row_came_from(client, data):
    batch = client.sample("t", batch_size=200, length=5, seed=0)
    np.testing.assert_array_equal(batch.steps, batch.start[:, None] + np.arange(5), strict=True)
    for name in LEAVES:
        np.testing.assert_array_equal(batch[name], data[name][batch.env[:, None], batch.steps], strict=True)
    np.testing.assert_array_equal(batch.is_first, batch["x"] % 10 == 0, strict=True)
    np.testing.assert_array_equal(batch.is_last, batch["x"] % 10 == 9, strict=True)
    np.testing.assert_array_equal(batch.is_terminal, batch["x"] % 20 == 19, strict=True)
    np.testing.assert_array_equal(batch.is_interrupted, np.zeros((200, 5), bool), strict=True)
    np.testing.assert_array_equal(batch.mask, np.ones((200, 5), bool), strict=True)
    np.testing.assert_allclose(batch.probability, np.full(200, 1 / 72), strict=True)
    for normalize in ("batch", "table"):
        np.testing.assert_array_equal(batch.weights(normalize=normalize), np.ones(200, np.float32), strict=True)


def test_a_batch_is_a_nested_mapping(client, data):
    batch = client.sample("t", batch_size=2)
    assert isinstance(batch, Mapping)
    assert list(batch) == ["obs", "x"]
    assert len(batch) == 2
    assert batch["obs"].keys() == {"pixels", "state"}
    assert batch["obs"]["pixels"] is batch["obs/pixels"]
    assert batch["obs/pixels"].shape == (2, 1, 2, 3)
    assert "ob" not in batch
    assert "uint8[2, 1, 2, 3]" in repr(batch)


def test_fields_selects_leaves_and_groups(client, data):
    whole = client.sample("t", batch_size=8, seed=1)
    leaf = client.sample("t", batch_size=8, seed=1, fields=["obs/state"])
    assert (list(leaf), list(leaf["obs"])) == (["obs"], ["state"])
    np.testing.assert_array_equal(leaf["obs/state"], whole["obs/state"])
    group = client.read("t", envs=[0], starts=[0], fields=["obs", "obs/state"])
    assert (list(group), list(group["obs"])) == (["obs"], ["pixels", "state"])


@pytest.mark.parametrize("boundary", ["episode", "cross", "pad"])
def test_time_major_swaps_the_first_two_axes_of_fields_and_flags(client, data, boundary):
    options = {"batch_size": 37, "length": 6, "boundary": boundary, "seed": 2}
    plain, swapped = client.sample("t", **options), client.sample("t", time_major=True, **options)
    for name in LEAVES:
        np.testing.assert_array_equal(swapped[name], plain[name].swapaxes(0, 1), strict=True)
    for name in ROW_METADATA:
        np.testing.assert_array_equal(getattr(swapped, name), getattr(plain, name).T, strict=True)
    np.testing.assert_array_equal(swapped.start, plain.start)


def test_a_seed_repeats_its_batch_and_no_seed_does_not(client, data):
    def draw(seed):
        return tuple(client.sample("t", batch_size=32, seed=seed)["x"].flat)

    assert len({draw(seed) for seed in (0, None, 1, None, 2**64 - 1, 0)}) == 5


@pytest.mark.parametrize("threads", [1, 2])
def test_a_seed_gives_one_batch_on_any_transport_and_thread_count(server, connect, transport, threads):
    options = {"batch_size": 20_000, "length": 8, "boundary": "pad", "seed": 3}
    reference = connect(server, "local")
    fill(reference)
    expected = reference.sample("t", **options)
    with rr.Server(threads=threads) as other:
        client = connect(other, transport)
        fill(client)
        client.sample("t", batch_size=5)
        batch = client.sample("t", **options)
    for name in LEAVES:
        np.testing.assert_array_equal(batch[name], expected[name])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2**40}, "batch_size"),
        ({"batch_size": "8"}, "batch_size"),
        ({"length": 0}, "length"),
        ({"length": -1}, "length"),
        ({"boundary": "wrap"}, "wrap"),
        ({"fields": ["ob"]}, '"ob": no such field.*"obs/pixels"'),
        ({"fields": []}, "fields"),
        ({"seed": -1}, "seed"),
        ({"time_major": "no"}, "time_major"),
    ],
)
@pytest.mark.parametrize("method", ["sample", "stream"])
def test_a_request_that_can_never_succeed_fails_without_waiting(client, method, options, message):
    new_writer(client, FIELDS).close()
    with pytest.raises(rr.InvalidArgument, match=message):
        getattr(client, method)("t", **{"batch_size": 1} | options)


def test_a_batch_beyond_any_memory_is_refused(client, data):
    with pytest.raises(rr.ResourceExhausted):
        client.sample("t", batch_size=2**22, length=2**30, boundary="pad")
    assert client.info("t").sampled == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros((6, 5, 4), np.float32),
        lambda: np.zeros((4, 6, 5), np.float32).transpose(1, 2, 0),
        lambda: np.zeros((5, 6, 4), np.float32).swapaxes(0, 1),
        lambda: np.zeros((6, 5, 4), np.float32)[::-1, :, ::-1],
        lambda: np.zeros(6 * 5 * 4 * 4 + 1, np.uint8)[1:].view(np.float32).reshape(6, 5, 4),
    ],
    ids=["contiguous", "permuted", "time-major", "reversed", "unaligned"],
)
def test_out_takes_arrays_of_any_strides(client, data, make):
    options = {"batch_size": 6, "length": 5, "boundary": "pad", "seed": 4}
    expected = client.sample("t", **options)
    assert not expected.mask.all()
    out = make()
    out[...] = -1
    batch = client.sample("t", out={"obs": {"state": out}}, **options)
    np.testing.assert_array_equal(out, expected["obs/state"])
    np.testing.assert_array_equal(batch["x"], expected["x"])
    assert np.shares_memory(batch["obs/state"], out)


def test_out_leaves_the_gaps_between_its_elements_alone(client, data):
    whole = np.full((3, 4), -1)
    client.read("t", envs=[1, 2], starts=[0, 0], length=2, out={"x": whole[1:, ::2]})
    assert whole.tolist() == [[-1, -1, -1, -1], [40, -1, 41, -1], [80, -1, 81, -1]]


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"x": np.zeros((2, 4), np.int64)}, r"int64\[2, 3\], got int64\[2, 4\]"),
        ({"x": np.zeros(6, np.int64)}, r"int64\[2, 3\], got int64\[6\]"),
        ({"x": np.zeros((2, 3), np.int32)}, "int32"),
        ({"x": np.zeros((2, 3), ">i8")}, '"x"'),
        ({"x": np.frombuffer(bytes(48), np.int64).reshape(2, 3)}, "read-only"),
        ({"x": np.lib.stride_tricks.as_strided(np.zeros(3, np.int64), (2, 3), (0, 8))}, "share memory"),
        ({"x": [[0] * 3] * 2}, "writable array"),
        ({"y": np.zeros((2, 3), np.int64)}, '"y": no such field'),
        ({"obs/state": np.zeros((2, 3, 4), np.float32)}, "not among the `fields`"),
    ],
)
def test_a_wrong_out_is_refused_before_anything_is_drawn(client, data, out, message):
    with pytest.raises(rr.InvalidArgument, match=message):
        client.sample("t", batch_size=2, length=3, fields=["x"], out=out)
    assert client.info("t").sampled == 0


def test_writing_to_a_batch_changes_nothing_else(client):
    writer = new_writer(client)
    write(writer, [1, 2])
    first, second = rows(client, 2), rows(client, 2)
    first["x"][:] = 9
    assert first["x"].tolist() == [[9, 9]]
    assert second["x"].tolist() == rows(client, 2)["x"].tolist() == [[1, 2]]


def test_a_view_of_a_batch_outlives_the_batch_its_steps_and_the_server(connect, transport):
    with rr.Server() as server, connect(server, transport) as client:
        writer = new_writer(client, capacity=50_000)
        write(writer, range(50_000))
        view, untouched = rows(client, 50_000)["x"][0, 1:], rows(client, 2)
        write(writer, np.full(50_000, -1))
        for _ in range(10):  # These would take the first batch's memory if it were free.
            rows(client, 50_000, start=50_000)
    del server, client, writer
    gc.collect()
    np.testing.assert_array_equal(view, np.arange(1, 50_000))
    assert untouched["x"].tolist() == untouched.steps.tolist() == [[0, 1]]

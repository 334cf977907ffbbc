"""Frames are stored once, and stacked when they are sampled."""

import numpy as np
import pytest

import replayring as rr
from tables import new_writer, rows, write


def stacks(client, frames, pad="repeat", **options):
    """The stack of each start of a small table."""
    batch = client.sample("t", batch_size=500, stack={"x": rr.Stack(frames, pad=pad)}, seed=0, **options)
    return dict(zip(batch.start.tolist(), batch["x"][:, 0].tolist(), strict=True))


@pytest.mark.parametrize("sampler", [None, "per"])
def test_a_start_whose_history_is_overwritten_is_not_eligible(client, sampler):
    write(new_writer(client, capacity=4, samplers={"per": rr.Prioritized(history=2)}), range(6))
    assert stacks(client, 3, sampler=sampler) == {4: [2, 3, 4], 5: [3, 4, 5]}
    with pytest.raises(rr.NotFound):
        client.read("t", envs=[0], starts=[3], stack={"x": rr.Stack(3)})


@pytest.mark.parametrize(
    ("pad", "expected"),
    [("repeat", [[1, 1, 1], [1, 1, 2], [3, 3, 3], [3, 3, 4]]), ("zero", [[0, 0, 1], [0, 1, 2], [0, 0, 3], [0, 3, 4]])],
)
def test_a_stack_does_not_reach_into_the_episode_before(client, pad, expected):
    writer = new_writer(client)
    write(writer, [1, 2], finish=True)
    write(writer, [3, 4])
    assert stacks(client, 3, pad) == dict(enumerate(expected))


def test_a_large_batch_of_images_has_each_field_stacked_as_asked(client):
    frames = np.random.default_rng(0).integers(0, 256, (45, 21, 23), np.uint8)
    fields = {"obs": {"pixels": rr.Field("uint8", (21, 23)), "x": rr.Field("int64")}, "reward": rr.Field("float32")}
    writer = new_writer(client, fields, capacity=32)
    writer.extend({"obs": {"pixels": frames[None], "x": np.arange(45)[None]}, "reward": np.ones((1, 45))})
    writer.flush()

    stack = {"obs/pixels": rr.Stack(4), "obs/x": rr.Stack(2)}
    batch = client.sample("t", batch_size=300, length=5, stack=stack, time_major=True, seed=0)
    np.testing.assert_array_equal(batch["obs/pixels"], frames[batch.steps[..., None] + np.arange(-3, 1)], strict=True)
    np.testing.assert_array_equal(batch["obs/x"], batch.steps[..., None] + np.arange(-1, 1), strict=True)
    assert (batch["reward"].shape, batch.start.min()) == ((5, 300), 45 - 32 + 3)

    t = client.sample_transitions("t", batch_size=1000, n_step=3, stack={"obs": rr.Stack(4)}, seed=0)
    steps = t.start[:, None] + np.arange(-3, 1)
    np.testing.assert_array_equal(t["obs/pixels"], frames[steps], strict=True)
    np.testing.assert_array_equal(t.next["obs/pixels"], frames[steps + 3], strict=True)
    np.testing.assert_array_equal(t.next["obs/x"], steps + 3, strict=True)


def test_a_stack_fills_a_permuted_out_array(client):
    write(new_writer(client), [1, 2, 3])
    out = np.full((2, 3, 1), -1).transpose()
    client.read("t", envs=[0], starts=[0], length=3, stack={"x": rr.Stack(2, pad="zero")}, out={"x": out})
    assert out.tolist() == [[[0, 1], [1, 2], [2, 3]]]


def test_an_update_shows_in_every_stack_that_has_the_frame(client):
    write(new_writer(client), [1, 2, 3])
    client.update("t", rows(client, 1, start=1).ids, {"x": [[9]]})
    assert stacks(client, 2) == {0: [1, 1], 1: [1, 9], 2: [9, 3]}

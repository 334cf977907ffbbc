"""Transitions, their n-step returns and their discounts."""

import numpy as np
import pytest
import torch

import replayring as rr
from tables import new_writer

FIELDS = {"x": rr.Field("int64"), "reward": rr.Field("float32")}


def write_episode(writer, x, rewards=None, *, is_last=False, is_terminal=False):
    """The flags are those of the last row."""
    final = np.arange(len(x))[None] == len(x) - 1
    steps = {"x": [x], "reward": [rewards or [0] * len(x)]}
    writer.extend(steps, is_last=final & is_last, is_terminal=final & is_terminal)
    writer.flush()


def transitions(client, field="x", **options):
    """Every transition of a small table, as (first value, next value) to (return, discount)."""
    t = client.sample_transitions("t", batch_size=1000, seed=0, **options)
    pairs = zip(t[field].tolist(), t.next[field].tolist(), strict=True)
    found = dict(zip(pairs, zip(t["reward"].tolist(), t.discount.tolist(), strict=True), strict=True))
    np.testing.assert_allclose(t.probability, 1 / len(found))
    return found


@pytest.fixture(params=[None, "per"], ids=["uniform", "prioritized"])
def sampler(request):
    return request.param


@pytest.fixture
def writer(client):
    return new_writer(client, FIELDS, samplers={"per": rr.Prioritized(n_step=3)})


def test_the_newest_row_of_an_open_episode_starts_nothing(client, writer):
    write_episode(writer, [5, 6, 7])
    assert transitions(client).keys() == {(5, 6), (6, 7)}


def test_an_open_episode_gives_no_shortened_transition(client, writer, sampler):
    write_episode(writer, [0, 1, 2])
    with pytest.raises(rr.Timeout):
        client.sample_transitions("t", batch_size=1, n_step=3, sampler=sampler, timeout=0)
    write_episode(writer, [3])
    assert transitions(client, n_step=3, sampler=sampler).keys() == {(0, 3)}


@pytest.mark.parametrize(("is_terminal", "discount"), [(False, 0.25), (True, 0)])
def test_a_return_stops_at_the_end_of_its_episode(client, writer, sampler, is_terminal, discount):
    write_episode(writer, [0, 1, 2], [1, 1, 100], is_last=True, is_terminal=is_terminal)
    write_episode(writer, [10, 11], [100, 100])
    assert transitions(client, n_step=3, gamma=0.5, sampler=sampler) == {
        (0, 2): (1.5, discount),
        (1, 2): (1, 2 * discount),
    }


def test_the_reward_of_a_final_row_is_never_used(client, writer, sampler):
    write_episode(writer, [0, 1, 2, 3, 4, 5], [1, 1, 1, 1, 1, np.nan], is_last=True)
    assert transitions(client, n_step=3, gamma=1, sampler=sampler) == {
        (start, min(start + 3, 5)): (min(3, 5 - start), 1) for start in range(5)
    }


def test_an_interrupted_episode_bootstraps_and_is_not_joined_to_the_next(client, writer):
    write_episode(writer, [0, 1, 2])
    writer.close()
    write_episode(client.writer("t", envs=1), [10, 11])
    assert transitions(client, gamma=0.5) == dict.fromkeys([(0, 1), (1, 2), (10, 11)], (0, 0.5))


def test_the_defaults_are_one_step_and_a_gamma_of_99_percent(client, writer):
    write_episode(writer, [0, 1], [2, 3])
    assert transitions(client) == {(0, 1): (2, np.float32(0.99))}


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float32", "float64"])
def test_a_return_is_float32_unless_the_reward_is_float64(client, dtype):
    with new_writer(client, {"gain": rr.Field(dtype, 2)}) as writer:
        writer.extend({"gain": torch.tensor([[[1, 0], [1, 1], [1, 1]]]).to(getattr(torch, dtype))})
    t = client.sample_transitions("t", batch_size=20, n_step=2, gamma=0.1, reward="gain", seed=0)
    expected = np.array([1.1, 0.1], "float64" if dtype == "float64" else "float32")
    np.testing.assert_array_equal(t["gain"][t.start == 0][0], expected, strict=True)


def test_fields_choose_what_is_gathered_at_both_ends(client):
    fields = {"obs": {"a": rr.Field("uint8", 2), "b": rr.Field("int8")}, **FIELDS}
    with new_writer(client, fields) as writer:
        writer.extend({"obs": {"a": [[[1, 2], [3, 4]]], "b": [[5, 6]]}, "x": [[0, 1]], "reward": [[7, 8]]})
    t = client.sample_transitions("t", batch_size=1, fields=["obs"])
    assert (t["obs"]["a"].tolist(), t.next["obs/a"].tolist(), t.next["obs"]["b"].tolist()) == ([[1, 2]], [[3, 4]], [6])
    assert (set(t), t["reward"].tolist()) == ({"obs", "reward"}, [7])
    assert "x" not in t.next


def test_a_seeded_stream_gives_one_sequence_of_different_batches(server, connect, client, writer, sampler):
    write_episode(writer, list(range(50)), [1] * 50)
    options = {"batch_size": 20, "n_step": 3, "gamma": 0.5, "sampler": sampler, "seed": 4}
    local = connect(server, "local")
    with client.stream_transitions("t", **options) as stream, local.stream_transitions("t", **options) as expected:
        batches = [next(stream) for _ in range(5)]
        assert [t["x"].tolist() for t in batches] == [next(expected)["x"].tolist() for _ in range(5)]
    assert len({t["x"].tobytes() for t in batches}) == 5
    assert all((t.next["x"] == t["x"] + 3).all() and (t["reward"] == 1.75).all() for t in batches)


@pytest.mark.cpu_only
def test_torch_views_share_the_memory_of_transitions(client, writer):
    write_episode(writer, [0, 1, 2, 3], [1, 2, 4, 8])
    t = client.sample_transitions("t", batch_size=4, sampler="per")
    view = t.torch()
    pairs = [(view[name], t[name]) for name in FIELDS] + [(view.next["x"], t.next["x"])]
    pairs += [(getattr(view, name), getattr(t, name)) for name in ("discount", "env", "start", "probability")]
    for tensor, array in pairs:
        assert (tensor.data_ptr(), tensor.tolist()) == (array.ctypes.data, array.tolist())
    assert torch.equal(view.weights(), torch.ones(4))

    client.update_priorities("t", view.ids, torch.zeros(4, requires_grad=True))
    with pytest.raises(rr.Timeout, match="priority 0"):
        client.sample_transitions("t", batch_size=1, sampler="per", timeout=0)


@pytest.mark.parametrize("fields", [None, ["obs"], ["reward/b"]])
def test_each_field_of_a_group_of_rewards_is_summed(client, fields):
    reward = {"a": rr.Field("float32"), "b": rr.Field("float64", 2)}
    with new_writer(client, {"reward": reward, "obs": rr.Field("int64"), "rewarded": rr.Field("int8")}) as writer:
        ones = np.ones((1, 4), int)
        writer.extend({"reward": {"a": ones, "b": np.ones((1, 4, 2))}, "obs": ones, "rewarded": ones})
        writer.flush()
        t = client.sample_transitions("t", batch_size=2, n_step=3, gamma=0.9, fields=fields)
    np.testing.assert_allclose(t["reward"]["a"], np.full(2, 2.71, np.float32), rtol=1e-6, strict=True)
    np.testing.assert_allclose(t["reward"]["b"], np.full((2, 2), 2.71), strict=True)
    assert fields is not None or t["rewarded"].tolist() == [1, 1]

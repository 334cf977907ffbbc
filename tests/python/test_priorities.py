"""A prioritized sampler draws eligible starts in proportion to priority ** alpha."""

import numpy as np
import pytest

import replayring as rr
from tables import new_writer, rows, write
from test_uniformity import is_uniform
from waiting import blocked


def prioritized_writer(client, *, capacity=8, num_envs=1, alpha=1, **shape):
    samplers = {"per": rr.Prioritized(alpha=alpha, **shape)}
    return new_writer(client, capacity=capacity, num_envs=num_envs, samplers=samplers)


def write_priorities(writer, priorities):
    writer.extend({"x": np.arange(len(priorities))[None]}, priority={"per": [priorities]})
    writer.flush()


def chances(client, sampler="per", draws=2000):
    """The probability of each start that is drawn from a small table."""
    batch = client.sample("t", batch_size=draws, sampler=sampler, seed=0)
    return dict(zip(batch.start.tolist(), batch.probability.tolist(), strict=True))


def shares(weights):
    return pytest.approx({start: weight / sum(weights.values()) for start, weight in weights.items()}, rel=1e-12)


def ids(client, *starts):
    return client.read("t", envs=[0] * len(starts), starts=starts).ids


def test_no_slice_spans_the_write_head(client):
    writer = prioritized_writer(client, length=3)
    for step in range(11):
        write(writer, [step])
    batch = client.sample("t", batch_size=2000, sampler="per", seed=0)
    assert set(map(tuple, batch["x"].tolist())) == {(start, start + 1, start + 2) for start in range(3, 9)}


def test_a_priority_does_not_make_a_row_a_start(client):
    writer = prioritized_writer(client, length=3)
    is_last = [[False, False, True] * 2]
    writer.extend({"x": [[0, 1, 2, 3, 4, 5]]}, is_last=is_last, priority={"per": [[1, 1, 1000, 1, 1, 1]]})
    writer.flush()
    assert chances(client) == {0: 0.5, 3: 0.5}
    client.update_priorities("t", ids(client, 2), [1000], sampler="per")
    assert chances(client) == {0: 0.5, 3: 0.5}


def test_an_empty_slot_is_never_drawn(client):
    write_priorities(prioritized_writer(client), [0.1, 0.2, 0.3])
    assert chances(client, draws=100_000) == shares({0: 1, 1: 2, 2: 3})


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, -1])
def test_one_bad_priority_refuses_the_whole_call(client, bad):
    writer = prioritized_writer(client)
    write_priorities(writer, [3, 4, 5])
    with pytest.raises(rr.InvalidArgument, match="priority"):
        client.update_priorities("t", ids(client, 0, 1, 2), [1, bad, 2], sampler="per")
    with pytest.raises(rr.InvalidArgument, match="priority"):
        write_priorities(writer, [1, bad, 2])
    with pytest.raises(rr.InvalidArgument, match="priority"):
        writer.append({"x": [0]}, priority=bad)
    writer.flush()
    assert chances(client) == shares({0: 3, 1: 4, 2: 5})


def test_alpha_is_applied_to_the_default_priority_once(client):
    writer = prioritized_writer(client, alpha=0.5)
    write_priorities(writer, [6.25])
    write(writer, [1])
    assert chances(client) == {0: 0.5, 1: 0.5}


def test_the_default_priority_forgets_a_maximum_that_is_gone(client):
    writer = prioritized_writer(client)
    write_priorities(writer, [1000, 2])
    client.update_priorities("t", ids(client, 0), [1])
    write(writer, [2])
    assert chances(client) == shares({0: 1, 1: 2, 2: 2})


def test_buffered_appends_each_get_the_default_of_their_own_moment(client):
    writer = prioritized_writer(client)
    for priority in (None, 3, None, 5, None):
        writer.append({"x": [0]}, priority=priority)
    writer.flush()
    assert chances(client) == shares({0: 1, 1: 3, 2: 3, 3: 5, 4: 5})


@pytest.mark.parametrize("alpha", [0, 0.6])
def test_with_all_priorities_zero_a_draw_waits_for_an_update(client, alpha):
    writer = prioritized_writer(client, alpha=alpha)
    write_priorities(writer, [0, 0, 0])
    with pytest.raises(rr.Timeout, match="nothing is eligible"):
        client.sample("t", batch_size=1, sampler="per", timeout=0)
    waiting = blocked(chances, client)
    client.update_priorities("t", ids(client, 1), [2])
    assert waiting.result() == {1: 1}


def test_an_update_does_not_reach_the_step_that_took_the_place(client):
    writer = prioritized_writer(client, capacity=4)
    write(writer, [0])
    sampled = client.sample("t", batch_size=1, sampler="per")
    write(writer, [1, 2, 3, 4])
    client.update_priorities("t", sampled.ids, [1000], sampler="per")
    assert chances(client) == dict.fromkeys([1, 2, 3, 4], 0.25)
    assert client.info("t").stale_updates == 1


def test_the_last_duplicate_wins(client):
    write(prioritized_writer(client), [0, 1])
    client.update_priorities("t", ids(client, 0, 1, 0, 0), [9, 1, 0, 3])
    assert chances(client) == shares({0: 3, 1: 1})


def test_huge_priorities_leave_no_rounding_behind(client):
    write(prioritized_writer(client), [0, 1, 2])
    for priorities in ([1e30, 1e-30, 0.1], [0.3, 1e25, 1e-9], [1e-20, 0, 3e-20]):
        client.update_priorities("t", ids(client, 0, 1, 2), priorities)
    assert chances(client) == shares({0: 1, 2: 3})


def test_two_samplers_keep_their_own_priorities(client):
    writer = new_writer(client, samplers={"a": rr.Prioritized(alpha=1), "b": rr.Prioritized(alpha=2)})
    writer.extend({"x": [[0, 1]]}, priority={"a": [[1, 3]]})
    writer.flush()
    client.update_priorities("t", rows(client, 1).ids, [2], sampler="b")
    assert chances(client, "a") == shares({0: 1, 1: 3})
    assert chances(client, "b") == shares({0: 4, 1: 1})


def test_a_mask_skips_priorities_with_their_rows(client):
    writer = prioritized_writer(client, num_envs=3)
    writer.append({"x": [0, 1, 2]}, mask=[False, True, True], priority={"per": np.float32([100, 1, 3])})
    writer.flush()
    batch = client.sample("t", batch_size=100, sampler="per", seed=0)
    assert dict(zip(batch.env.tolist(), batch.probability.tolist(), strict=True)) == {1: 0.25, 2: 0.75}


def test_a_seed_gives_the_same_batch_on_every_transport(server, connect, client):
    write_priorities(prioritized_writer(client), [1, 2, 3, 4])
    starts = [
        each.sample("t", batch_size=100, sampler="per", seed=seed).start.tolist()
        for each, seed in ((client, 1), (connect(server, "local"), 1), (client, 2))
    ]
    assert starts[0] == starts[1] != starts[2]


def test_draws_follow_the_priorities_through_wrap_around_and_updates(client):
    num_envs, capacity, length, alpha = 3, 101, 2, 0.6
    generator = np.random.default_rng(0)
    writer = prioritized_writer(client, num_envs=num_envs, capacity=capacity, length=length, alpha=alpha)
    priorities = np.empty((num_envs, 0))
    for _ in range(4):
        new = generator.uniform(0.2, 10, (num_envs, 77))
        writer.extend({"x": np.zeros(new.shape, np.int64)}, priority={"per": new})
        writer.flush()
        priorities = np.hstack([priorities, new])
        before = priorities.copy()
        batch = client.sample("t", batch_size=40, sampler="per", seed=0)
        updates = generator.choice([0, 0.5, 5, 20], 40)
        client.update_priorities("t", batch.ids, updates)
        for env, start, priority in zip(batch.env, batch.start, updates, strict=True):
            priorities[env, start] = priority

        head = priorities.shape[1]
        drawable = priorities > 0
        drawable[:, : max(0, head - capacity)] = drawable[:, head - length + 1 :] = False
        batch = client.sample("t", batch_size=200_000, sampler="per", seed=head)
        counts = np.bincount(batch.env * head + batch.start, minlength=priorities.size).reshape(priorities.shape)
        assert not counts[~drawable].any()
        assert is_uniform(counts[drawable], priorities[drawable] ** alpha)
        assert not is_uniform(counts[drawable], priorities[drawable] ** (alpha + 0.07))
        assert not is_uniform(counts[drawable], before[drawable] ** alpha)


def test_rows_of_a_batch_come_in_random_order(client):
    write_priorities(prioritized_writer(client), [1, 2, 3, 4])
    starts = client.sample("t", batch_size=40_000, sampler="per", seed=1).start
    pairs = np.bincount(starts[0::2] * 4 + starts[1::2], minlength=16)
    assert is_uniform(pairs, np.outer([1, 2, 3, 4], [1, 2, 3, 4]).ravel())

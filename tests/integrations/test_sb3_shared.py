"""The Stable-Baselines3 buffer on tables that other writers fill too."""

# ruff: noqa: F811 - the fixtures are imported.

import copy
import threading
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from sb3_models import FIELDS, MANY, add, chain, client, new_buffer, pairs  # noqa: F401

import replayring as rr
from waiting import PATIENCE, in_background, wait_until

CLIPPING = SimpleNamespace(norm_reward=True, normalize_obs=lambda obs: obs, normalize_reward=lambda r: r.clip(0, 71))


def record(writer, first, last, *, terminal=None):
    """An actor's steps from observation `first` to `last`, whose rewards are the observations' numbers."""
    numbers = np.arange(first, last + (terminal is None))[None]
    writer.extend({"obs": numbers[..., None].repeat(2, axis=2), "action": 0 * numbers, "reward": numbers})
    if terminal is not None:
        writer.end_episode({"obs": [[last, last]]}, is_terminal=terminal)
    writer.flush()


@pytest.fixture
def actor(client):
    client.create_table(rr.Table("t", FIELDS, num_envs=2, capacity=100))
    with client.writer("t", envs=1) as writer:
        yield writer


@pytest.mark.parametrize("env", [None, CLIPPING], ids=["summed-by-the-server", "summed-here"])
def test_the_models_steps_and_an_actors_are_equally_likely(new_buffer, actor, env):
    np.random.seed(0)  # noqa: NPY002
    record(actor, 70, 74, terminal=True)
    buffer = new_buffer(n_steps=2)
    for number in range(7):
        add(buffer, number)
    counts = Counter(int(obs) for _ in range(100) for obs in buffer.sample(55, env).observations[:, 0])
    assert sorted(counts) == [*range(7), *range(70, 74)]
    assert sum((count - 500) ** 2 / 500 for count in counts.values()) < 29.6  # Chi-square: 10 degrees, p = 0.001.
    assert buffer.size() == 11


@pytest.mark.parametrize(
    ("env", "rewards"), [(None, [105.5, 107, 72, 120.5, 81]), (CLIPPING, [105.5, 106.5, 71, 106.5, 71])]
)
def test_an_actors_rewards_are_normalized_before_they_are_summed(new_buffer, actor, env, rewards):
    record(actor, 70, 73, terminal=True)
    record(actor, 80, 82, terminal=False)
    s = new_buffer(n_steps=2, gamma=0.5).sample(MANY, env)
    columns = s.observations, s.next_observations, s.rewards, s.discounts * (1 - s.dones)
    found = np.unique(np.stack([column[:, 0] for column in columns], axis=1), axis=0)
    assert found.T.tolist() == [[70, 71, 72, 80, 81], [72, 73, 73, 82, 82], rewards, [0.25, 0, 0, 0.25, 0.5]]


@pytest.mark.parametrize("options", [{}, {"min_steps": 50}, {"limiter": rr.SamplesPerInsert(1, tolerance=100)}])
def test_a_learner_counts_the_actors_transitions(new_buffer, client, options):
    client.create_table(rr.Table("t", FIELDS, num_envs=2, capacity=100, **options))
    buffer = new_buffer()
    assert buffer.size() == 0
    with client.writer("t", envs=1) as writer:
        record(writer, 0, 3, terminal=True)
        record(writer, 10, 12)
        assert (buffer.size(), buffer.pos, buffer.full, buffer.buffer_size) == (5, 5, False, 200)
        assert not options or client.info("t").sampled == 0
        with pytest.raises(rr.FailedPrecondition, match="no positions"):
            buffer._get_samples(np.array([0]))


def test_a_saved_file_has_the_actors_steps_too(new_buffer, actor):
    record(actor, 70, 74)
    buffer = new_buffer()
    add(buffer, 0)
    saved = copy.copy(buffer)
    elsewhere = new_buffer(table="other")
    elsewhere.load(saved)
    assert pairs(elsewhere) == pairs(saved) == {(0, 1)} | chain(70, 74)
    actor.close()
    with pytest.raises(rr.FailedPrecondition, match="other writers"):
        buffer.load(saved)


def test_saving_works_while_an_actor_overwrites_its_ring(new_buffer, client):
    client.create_table(rr.Table("t", FIELDS, num_envs=1, capacity=2000))
    stop = threading.Event()

    def act():
        with client.writer("t", envs=1) as writer:
            number = 0
            while not stop.is_set():
                record(writer, number, number + 4)
                number += 5

    acting = in_background(act)
    try:
        wait_until(lambda: client.info("t").appended > 2000)
        buffer = new_buffer()
        copies = [copy.copy(buffer) for _ in range(20)]
    finally:
        stop.set()
        acting.result(PATIENCE)
    for saved in copies:
        obs, next_obs = (array[: saved.size(), 0, 0] for array in (saved.observations, saved.next_observations))
        assert (np.diff(obs) == 1).all()
        assert (next_obs == obs + 1).all()
    assert max(saved.size() for saved in copies) > 1000


def test_it_works_on_shards(new_buffer, start):
    addresses = [start().address for _ in range(2)]
    first, second = new_buffer(100, server=addresses), new_buffer(100, server=addresses)
    for number in range(3):
        add(first, number)
        add(second, 10 + number)
    second.close()
    assert pairs(first) == pairs(copy.copy(first)) == chain(0, 3) | chain(10, 13)
    assert first.size() == 6
    first.close()


def test_a_collector_and_a_learner_need_only_their_own_roles(new_buffer, start):
    tokens = {role: f"the-token-of-the-{role}-role" for role in ("actor", "learner")}
    guarded = start(rr.Table("t", FIELDS, num_envs=1, capacity=20), tokens=tokens)
    collector, learner = (new_buffer(server=partial(rr.connect, guarded.address, token=t)) for t in tokens.values())
    for number in range(3):
        add(collector, number)
    collector.close()
    assert pairs(learner) == chain(0, 3)

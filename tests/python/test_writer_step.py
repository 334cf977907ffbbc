"""`writer.step`, and the habits of writing that it serves."""

import re
import warnings

import numpy as np
import pytest

import replayring as rr
from shards import join
from tables import new_writer, rows, table

FIELDS = {"obs": rr.Field("int64"), "reward": rr.Field("float32")}


def ring(client, length, env=0):
    batch = rows(client, length, env=env)
    columns = (batch["obs"], batch["reward"], batch.is_last, batch.is_terminal)
    return list(zip(*(column[0].tolist() for column in columns), strict=True))


def test_only_episodes_that_have_ended_get_a_final_row(client):
    with new_writer(client, FIELDS, num_envs=5) as writer:
        writer.step(
            {"obs": [0, 10, 20, 30, 40], "reward": [1, 2, 3, 4, 5]},
            terminated=[False, True, False, True, True],
            truncated=[False, False, True, True, False],
            final={"obs": [1, 11, 21, 31, 41]},
            mask=[True, True, True, True, False],
        )
        writer.flush()
        assert client.info("t").appended == 7
        assert ring(client, 1) == [(0, 1, False, False)]
        assert ring(client, 2, env=1) == [(10, 2, False, False), (11, 0, True, True)]
        assert ring(client, 2, env=2) == [(20, 3, False, False), (21, 0, True, False)]
        assert ring(client, 2, env=3) == [(30, 4, False, False), (31, 0, True, True)]


def test_envs_names_the_rows_of_the_step_and_of_final(client):
    with new_writer(client, FIELDS, num_envs=3) as writer:
        writer.step({"obs": [20, 0], "reward": [1, 2]}, truncated=True, final={"obs": [21, 1]}, envs=[2, 0])
    assert ring(client, 2, env=2) == [(20, 1, False, False), (21, 0, True, False)]
    assert ring(client, 2) == [(0, 2, False, False), (1, 0, True, False)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terminated": [False, True]}, "environment 1 has ended.*final="),
        ({"terminated": True, "final": {"obs": [1]}}, '`final`.*"obs"'),
        ({"terminated": False, "final": {"next_obs": [1, 2]}}, '`final`.*"next_obs"'),
        ({"terminated": [0, 1], "final": {"obs": [1, 2]}}, "terminated must be"),
        ({"truncated": [True], "final": {"obs": [1, 2]}}, "truncated must be"),
    ],
)
def test_a_refused_step_stores_neither_row(client, options, message):
    with new_writer(client, FIELDS, num_envs=2) as writer, pytest.raises(rr.InvalidArgument, match=message):
        writer.step({"obs": [0, 1], "reward": [1, 1]}, **options)
    assert client.info("t").appended == 0


def test_a_limiter_cannot_come_between_a_step_and_its_final_row(server, connect):
    client = connect(server, "local")
    writer = new_writer(client, FIELDS, limiter=rr.SamplesPerInsert(1, tolerance=0))
    writer.step({"obs": [0], "reward": [1]}, terminated=True, final={"obs": [1]}, timeout=0)
    with pytest.raises(rr.Timeout):
        writer.step({"obs": [2], "reward": [1]}, terminated=True, final={"obs": [3]}, timeout=0)
    assert client.info("t").appended == 2


@pytest.mark.cpu_only
def test_each_step_of_a_real_environment_becomes_one_transition(client):
    import gymnasium as gym  # The other tests here also run where it is missing.

    env = gym.make_vec("CartPole-v1", 3, "sync", max_episode_steps=15)
    env.action_space.seed(0)
    fields = {"obs": rr.Field("float32", 4), "reward": rr.Field("float32")}
    expected = set()
    with new_writer(client, fields, num_envs=3, capacity=200) as writer:
        obs, resetting = env.reset(seed=0)[0], np.zeros(3, bool)
        for _ in range(60):
            after, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            step, final = {"obs": obs, "reward": reward}, {"obs": after}
            writer.step(step, terminated=terminated, truncated=truncated, final=final, mask=~resetting)
            expected |= {(*obs[i], *after[i], reward[i], terminated[i]) for i in np.flatnonzero(~resetting)}
            obs, resetting = after, terminated | truncated
        writer.end_episode({"obs": obs}, mask=~resetting)
    t = client.sample_transitions("t", batch_size=5000, seed=0)
    drawn = np.column_stack([t["obs"], t.next["obs"], t["reward"], t.discount == 0])
    assert set(map(tuple, drawn)) == expected


def append_with_done(client, **options):
    with client.writer("t", envs=1) as writer:
        for obs, done in enumerate([False, False, True]):
            writer.append({"obs": [obs], "reward": [float(done)]}, is_last=done, is_terminal=done)
    return {"batch_size": 64, "seed": 0} | options


@pytest.mark.cpu_only
@pytest.mark.parametrize("streamed", [False, True])
def test_a_reward_on_a_final_row_warns_once_and_names_the_cure(client, streamed):
    client.create_table(table(FIELDS))
    options = append_with_done(client, fields=["obs"])
    with (
        client.stream_transitions("t", **options) as stream,
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        for _ in range(3):
            next(stream) if streamed else client.sample_transitions("t", **options)
    (warning,) = caught
    assert re.search(r'table "t".*"reward".*writer\.step', str(warning.message))
    assert warning.filename == __file__


@pytest.mark.cpu_only
def test_shards_warn_of_it_too(start, cleanup):
    client = join(cleanup, [start(table(FIELDS)), start(table(FIELDS))])
    with pytest.warns(RuntimeWarning, match="writer.step"):
        client.sample_transitions("t", **append_with_done(client))


def test_proper_final_rows_and_interrupted_episodes_do_not_warn(client):
    with new_writer(client, FIELDS) as writer:
        writer.step({"obs": [0], "reward": [1]}, terminated=True, final={"obs": [1]})
        writer.step({"obs": [2], "reward": [1]}, truncated=True, final={"obs": [3], "reward": [np.nan]})
        writer.extend({"obs": [[4, 5]], "reward": [[1, 1]]})
    with warnings.catch_warnings(action="error"):
        assert set(client.sample_transitions("t", batch_size=64, seed=0)["obs"].tolist()) == {0, 2, 4}


class TestFinalPriority:
    @pytest.fixture
    def writer(self, client):
        writer = new_writer(client, FIELDS, samplers={"per": rr.Prioritized(alpha=1)})
        writer.append({"obs": [0], "reward": [0]}, is_last=True, priority=8.0)
        return writer

    def priorities(self, client, writer):
        writer.flush()
        batch = client.sample("t", batch_size=500, sampler="per", seed=0)
        chances = dict(zip(batch["obs"][:, 0].tolist(), batch.probability.tolist(), strict=True))
        return {obs: round(8 * chance / chances[0], 6) for obs, chance in chances.items()}

    def test_a_held_out_episode_stays_out_of_the_draws(self, client, writer):
        writer.extend({"obs": [[1, 2]], "reward": [[0, 0]]}, priority=0.0)
        writer.end_episode({"obs": [3]})
        writer.step({"obs": [4], "reward": [0]}, truncated=True, final={"obs": [5]}, priority=0.0)
        writer.append({"obs": [6], "reward": [0]}, priority=0.0)
        writer.append({"obs": [7], "reward": [0]}, is_last=True)
        assert self.priorities(client, writer) == {0: 8}

    def test_it_may_be_given_and_never_comes_from_another_episode(self, client, writer):
        writer.append({"obs": [1], "reward": [0]}, priority=1.0)
        writer.end_episode({"obs": [2]}, priority={"per": [2.0]})
        writer.end_episode({"obs": [3]})
        writer.step({"obs": [4], "reward": [0]}, terminated=True, final={"obs": [5]}, priority=4.0)
        assert self.priorities(client, writer) == {0: 8, 1: 1, 2: 2, 3: 8, 4: 4, 5: 4}

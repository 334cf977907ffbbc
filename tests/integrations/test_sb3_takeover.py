"""What the Stable-Baselines3 buffer does with a table that an earlier model or a user has filled."""

# ruff: noqa: F811 - the fixtures are imported.

import copy
import gc
import warnings

import pytest
from sb3_models import FIELDS, add, chain, client, new_buffer, new_model, noise, pairs  # noqa: F401
from stable_baselines3 import DQN

import replayring as rr
from replayring import _exit


@pytest.fixture
def resume(tmp_path, cleanup):
    def resume(model, count, **changed):
        """The buffer of the model after it has been saved, and loaded with `count` environments."""
        model.save(tmp_path / "model")
        buffer = DQN.load(tmp_path / "model", env=noise(count=count), **changed).replay_buffer
        cleanup.callback(buffer.close)
        return buffer

    return resume


@pytest.mark.parametrize("how", ["live", "closed", "more-envs", "other-address"])
def test_a_displaced_buffer_refuses_to_go_on(new_buffer, server, how):
    first = new_buffer()
    add(first, 0)
    if how == "closed":
        first.close()
    alias = server.address.replace("127.0.0.1", "localhost")
    assert alias != server.address
    second = new_buffer(**{"more-envs": {"n_envs": 2}, "other-address": {"server": alias}}.get(how, {}))
    add(second, 10)
    for use in (lambda: add(first, 1), lambda: first.sample(1), lambda: copy.copy(first)):
        with pytest.raises(rr.FailedPrecondition, match="give each model its own table"):
            use()
    add(second, 11)
    assert {pair for pair in pairs(second) if pair[0] < 1000} == {(0, 1)} | chain(10, 12)


def test_only_a_buffer_whose_rings_were_taken_is_displaced(new_buffer, client, start):
    client.create_table(rr.Table("t", FIELDS, num_envs=2, capacity=100))
    elsewhere, first, second = new_buffer(server=start().address), new_buffer(), new_buffer()
    for number in range(2):
        for offset, buffer in enumerate((elsewhere, first, second)):
            add(buffer, 10 * offset + number)
    second.close()
    assert (pairs(elsewhere), pairs(first)) == (chain(0, 2), chain(10, 12) | chain(20, 22))
    elsewhere.close()


def test_only_a_new_model_warns_of_the_steps_that_it_inherits(new_model, resume):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        add(resume(new_model(noise()).learn(24), 3), 0)
        rerun = new_model(noise()).learn(12)
        rerun.replay_buffer.close()
        rerun.learn(12)
    (message,) = (str(each.message) for each in caught if "already in" in str(each.message))
    assert "27 transitions" in message
    assert "replay_buffer.reset()" in message
    assert rerun.replay_buffer.size() == 17


def test_more_environments_take_no_rows_from_a_users_table(new_buffer, client):
    client.create_table(rr.Table("t", FIELDS, num_envs=1, capacity=1001))
    add(new_buffer(), 0)
    add(new_buffer(n_envs=2), 10)
    table = client.info("t").table
    assert (table.num_envs, table.capacity) == (2, 501)


@pytest.mark.parametrize(("count", "size"), [(1, 40), (2, 80), (4, 200)])
def test_a_resumed_model_keeps_the_newest_steps_that_its_settings_ask_for(new_model, resume, count, size):
    model = new_model(noise(count=4), buffer_size=40).learn(32)
    old = pairs(model.replay_buffer)
    buffer = resume(model, count, buffer_size=size)
    add(buffer, 10)
    assert old < pairs(buffer)
    assert buffer.buffer_size == size // count
    for number in range(size // count):
        add(buffer, 100 + 2 * number)
    assert len(pairs(buffer)) == size
    assert min(pairs(buffer)) == (100, 101)


def test_a_table_that_an_actor_has_joined_is_not_rebuilt(new_model, resume, client):
    model = new_model(noise()).learn(12)
    model.replay_buffer.close()
    table = client.info("t").table
    with client.writer("t", envs=[2]):
        add(resume(model, 1), 10)
    assert client.info("t").table == table


def test_spare_rings_of_a_users_table_stay_with_a_warning(new_model, resume, client):
    table = rr.Table("t", FIELDS, num_envs=3, capacity=500)
    client.create_table(table)
    model = new_model(noise()).learn(12)
    model.replay_buffer.close()
    with pytest.warns(UserWarning, match="never overwrites.*load_replay_buffer"):
        add(resume(model, 1), 10)
    assert client.info("t").table == table


def test_a_closed_buffer_leaves_nothing_to_wait_for_when_its_process_ends(new_buffer):
    pending = set(_exit._finalizers)
    buffer = new_buffer()
    add(buffer, 1)
    buffer.close()
    gc.collect()
    assert set(_exit._finalizers) <= pending

"""Declaring, creating, clearing and deleting tables."""

import contextlib

import numpy as np
import pytest

import replayring as rr
from tables import new_writer, rows, slices, stored, table, write
from waiting import blocked


def test_a_server_starts_with_the_tables_given(connect, transport):
    with rr.Server([table(name="b"), table(name="a")]) as server:
        assert connect(server, transport).tables() == ["a", "b"]


def test_info_returns_the_table_as_declared(client):
    fields = {"obs": {"pixels": rr.Field("uint8", (2, 3)), "état": rr.Field("bfloat16", 4)}, "done": rr.Field("bool")}
    declared = table(fields, name="回放", num_envs=3, capacity=7, min_steps=5)
    client.create_table(declared)
    assert client.info("回放").table == declared


def test_info_counts_steps_slices_and_writers(client):
    writer = new_writer(client, num_envs=2, capacity=4)
    write(writer, range(6), env=0)
    write(writer, range(3), env=1)
    client.sample("t", batch_size=5, length=2)
    rows(client, 2, env=1)
    info = client.info("t")
    assert (info.steps, info.appended, info.sampled, info.writers) == (7, 9, 5, 1)
    writer.close()
    assert client.info("t").writers == 0


def test_creating_an_equal_table_keeps_its_steps(client):
    writer = new_writer(client)
    write(writer, [1, 2])
    client.create_table(table())
    assert stored(client, 2) == [1, 2]


def test_the_order_of_fields_does_not_make_a_table_different(client):
    client.create_table(table({"a": rr.Field("int8"), "b": rr.Field("bool")}))
    client.create_table(table({"b": rr.Field("bool"), "a": rr.Field("int8")}))
    assert list(client.info("t").table.fields) == ["a", "b"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"capacity": 5}, "capacity is 100, not 5"),
        ({"num_envs": 2}, "num_envs is 1, not 2"),
        ({"min_steps": 3}, "min_steps is 0, not 3"),
        ({"fields": {"x": rr.Field("int32")}}, '"x" is int64.*not int32'),
        ({"fields": {"y": rr.Field("int64")}}, 'no field "y"'),
    ],
)
def test_a_different_table_of_the_same_name_is_refused(client, change, message):
    client.create_table(table())
    with pytest.raises(rr.FailedPrecondition, match=message):
        client.create_table(table(**change))
    assert client.info("t").table == table()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": ""}, "name"),
        ({"name": "a\x1b[2J"}, "control characters"),
        ({"num_envs": 0}, "num_envs"),
        ({"num_envs": True}, "num_envs"),
        ({"capacity": 0}, "capacity"),
        ({"capacity": 1.5}, "capacity"),
        ({"capacity": 2**64}, "capacity"),
        ({"min_steps": 101}, "min_steps"),
        ({"device": "tape"}, "device"),
        ({"fields": {"x": "int64"}}, "Field"),
        ({"fields": {"x": rr.Field("int8", (-1,))}}, '"x"'),
        ({"fields": {"a": rr.Field("int8"), "a/b": rr.Field("int8")}}, "group"),
        ({"fields": {"a": {"b": rr.Field("int8")}, "a/b": rr.Field("int8")}}, "twice"),
    ],
)
def test_an_impossible_table_is_refused_when_declared(options, message):
    with pytest.raises(rr.InvalidArgument, match=message):
        table(**options)


def test_a_field_takes_numpy_dtypes_and_a_bare_size():
    assert rr.Field(np.float32, 3) == rr.Field(np.dtype("f4"), [3]) == rr.Field("float32", (3,))
    with pytest.raises(rr.InvalidArgument, match="complex64"):
        rr.Field(np.complex64)


@pytest.mark.cpu_only
def test_a_table_above_the_memory_limit_is_refused_with_both_sizes(connect, transport):
    with rr.Server(memory_limit=64 << 20) as server:
        client = connect(server, transport)
        with pytest.raises(rr.ResourceExhausted, match=r"1 GiB.*64 MiB"):
            client.create_table(table({"x": rr.Field("uint8", 1 << 20)}, capacity=1024))
        assert client.tables() == []


@pytest.mark.cpu_only
def test_tables_share_the_memory_limit_until_one_is_deleted(connect, transport):
    first, second = (table({"x": rr.Field("uint8", 1 << 20)}, name=name, capacity=40) for name in "ab")
    with rr.Server([first], memory_limit=64 << 20) as server:
        client = connect(server, transport)
        with pytest.raises(rr.ResourceExhausted, match="in use"):
            client.create_table(second)
        client.delete_table("a")
        client.create_table(second)
        assert client.tables() == ["b"]


@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.info("typo"),
        lambda client: client.clear("typo"),
        lambda client: client.delete_table("typo"),
        lambda client: client.writer("typo", envs=1),
        lambda client: client.sample("typo", batch_size=1),
        lambda client: client.stream("typo", batch_size=1),
        lambda client: client.read("typo", envs=[0], starts=[0]),
    ],
    ids=["info", "clear", "delete_table", "writer", "sample", "stream", "read"],
)
def test_an_unknown_table_is_not_found_and_the_known_ones_are_named(client, call):
    client.create_table(table(name="replay"))
    with pytest.raises(rr.NotFound, match=r'"typo".*"replay"'):
        call(client)


def test_clear_empties_the_rings_while_leases_and_numbering_carry_on(client):
    writer = new_writer(client)
    write(writer, [0, 1, 2])
    client.clear("t")
    info = client.info("t")
    assert (info.steps, info.appended, info.writers) == (0, 3, 1)
    with pytest.raises(rr.NotFound):
        rows(client, 1, start=2)
    write(writer, [3, 4])
    assert slices(client, length=2) == {(3, 4)}
    assert rows(client, 2, start=3).is_first.tolist() == [[False, False]]


def test_deleting_a_table_fails_the_calls_that_wait_on_it(client):
    client.create_table(table())
    waiting = blocked(client.sample, "t", batch_size=1)
    client.delete_table("t")
    with pytest.raises(rr.NotFound):
        waiting.result()


def test_a_writer_cannot_reach_the_table_that_replaced_its_own(client):
    writer = new_writer(client)
    client.delete_table("t")
    client.create_table(table())
    with pytest.raises((rr.NotFound, rr.FailedPrecondition)):
        write(writer, [1])
    with contextlib.suppress(rr.Error):  # A writer that buffers reports the step as unsent.
        writer.close()
    assert client.info("t").appended == 0

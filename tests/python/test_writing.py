"""What `append`, `extend` and `end_episode` store, and what they refuse."""

import numpy as np
import pytest

import replayring as rr
from tables import new_writer, rows, stored, table, write
from waiting import wait_until

FIELDS = {"obs": rr.Field("float32", 3), "x": rr.Field("int64")}


def step(**changes):
    return {"obs": np.ones((2, 3), np.float32), "x": [1, 2]} | changes


def test_steps_arrive_without_a_flush(client):
    writer = new_writer(client)
    for count in (1, 2, 3):
        writer.append({"x": [count]})
        wait_until(lambda count=count: client.info("t").steps == count)


def test_the_caller_may_reuse_its_arrays_once_a_call_returns(client):
    writer = new_writer(client)
    x = np.zeros(1, np.int64)
    for x[0] in range(100):
        writer.append({"x": x})
    x[0] = -1
    writer.flush()
    assert stored(client, 100) == list(range(100))


def test_rows_follow_the_order_of_the_lease_or_of_envs(client):
    client.create_table(table(num_envs=4))
    with client.writer("t", envs=[3, 0, 2]) as writer:
        assert writer.envs == [3, 0, 2]
        writer.append({"x": [30, 0, 20]})
        writer.append({"x": [21, 31]}, envs=[2, 3])
        writer.extend({"x": [[1, 2]]}, envs=np.array([0], np.uint8))
    assert [stored(client, 3), stored(client, 2, env=2), stored(client, 2, env=3)] == [[0, 1, 2], [20, 21], [30, 31]]
    assert client.info("t").steps == 7


def test_mask_skips_rows_and_their_flags(client):
    writer = new_writer(client, num_envs=3)
    writer.append({"x": [0, -1, 20]}, mask=[True, False, True], is_last=[False, True, True])
    writer.append({"x": [-1, -1, -1]}, mask=np.zeros(3, bool))
    writer.append({"x": [-1, 10]}, envs=[2, 1], mask=[False, True])
    writer.flush()
    batch = client.read("t", envs=[0, 1, 2], starts=[0, 0, 0])
    assert batch["x"].tolist() == [[0], [10], [20]]
    assert batch.is_last.tolist() == [[False], [False], [True]]
    assert client.info("t").steps == 3


def test_a_value_in_a_masked_row_need_not_fit(client):
    writer = new_writer(client, {"x": rr.Field("uint8")}, num_envs=2)
    writer.append({"x": [7, 300]}, mask=[True, False])
    writer.flush()
    assert stored(client, 1) == [7]


def test_a_flag_is_one_value_or_one_for_each_row(client):
    writer = new_writer(client, num_envs=2)
    writer.append({"x": [0, 0]}, is_last=True, is_terminal=[False, True])
    writer.append({"x": [1, 1]}, is_last=np.False_)
    by_step = np.array([[True, False], [False, True]])
    writer.extend({"x": [[2, 3], [2, 3]]}, is_last=by_step[:, ::-1], is_terminal=by_step[:, ::-1] & [[True], [False]])
    writer.flush()
    batch = client.read("t", envs=[0, 1], starts=[0, 0], length=4)
    assert batch.is_first.tolist() == [[1, 1, 0, 0], [1, 1, 0, 1]]
    assert batch.is_last.tolist() == [[1, 0, 0, 1], [1, 0, 1, 0]]
    assert batch.is_terminal.tolist() == [[0, 0, 0, 1], [1, 0, 0, 0]]


def test_end_episode_stores_zeros_for_the_fields_left_out(client):
    writer = new_writer(client, FIELDS, num_envs=2, capacity=1)
    writer.append(step())
    writer.flush()
    writer.end_episode({"obs": np.full((2, 3), 5.0)}, is_terminal=[True, False])
    writer.flush()
    batch = client.read("t", envs=[0, 1], starts=[1, 1])
    assert batch["obs"].tolist() == [[[5, 5, 5]]] * 2
    assert batch["x"].tolist() == [[0], [0]]
    assert batch.is_last.all()
    assert batch.is_terminal.tolist() == [[True], [False]]


def test_end_episode_ends_only_the_environments_chosen(client):
    writer = new_writer(client, num_envs=3)
    writer.end_episode({"x": [1, 2]}, envs=[2, 0], mask=[True, False])
    writer.flush()
    assert client.info("t").steps == 1
    assert stored(client, 1, env=2) == [1]


def test_nested_fields_are_given_as_dictionaries_or_by_path(client):
    writer = new_writer(client, {"a": {"b": {"c": rr.Field("int8")}, "d": rr.Field("int8")}})
    writer.append({"a": {"d": [2], "b": {"c": [1]}}})
    writer.append({"a/b/c": [3], "a": {"d": [4]}})
    writer.flush()
    group = rows(client, 2)["a"]
    assert (group["b"]["c"].tolist(), group["d"].tolist()) == ([[1, 3]], [[2, 4]])


def test_a_batch_can_be_written_back(client):
    writer = new_writer(client)
    write(writer, [1, 2], finish=True)
    batch = rows(client, 2)
    writer.extend(batch, is_last=batch.is_last)
    writer.flush()
    assert stored(client, 4) == [1, 2, 1, 2]


def test_an_extend_of_no_steps_stores_nothing(client):
    writer = new_writer(client)
    writer.extend({"x": np.zeros((1, 0), np.int64)}, is_last=True)
    write(writer, [1])
    assert client.info("t").appended == 1


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (step(obs=np.ones((2, 4), np.float32)), {}, r'table "t", field "obs": expected float32\[2, 3\].*\[2, 4\]'),
        (step(obs=np.ones((2, 1))), {}, '"obs"'),
        (step(obs=np.ones((1, 3))), {}, '"obs"'),
        (step(obs=np.ones(3)), {}, '"obs"'),
        (step(obs=[[1, 2, 3], [1]]), {}, '"obs"'),
        (step(x=1), {}, '"x"'),
        (step(x=None), {}, '"x"'),
        (step(y=[1, 2]), {}, '"y": no such field'),
        ({"x": [1, 2]}, {}, '"obs": missing'),
        ([1, 2], {}, "mapping"),
        (step(), {"is_terminal": True}, "without is_last"),
        (step(), {"is_last": [True, False], "is_terminal": [False, True]}, "without is_last for environment 1"),
        (step(), {"is_last": [True]}, "is_last"),
        (step(), {"is_last": [0.5, 1.0]}, "is_last"),
        (step(), {"envs": [True, False]}, "bool"),
        (step(), {"envs": [0, True]}, "bool"),
        (step(), {"envs": np.array([False, True])}, "bool"),
        (step(), {"envs": [1, 1]}, "twice"),
        (step(), {"envs": [0, 2]}, "environment 2 is not leased"),
        (step(), {"mask": [0, 1]}, "mask"),
        (step(), {"mask": [True]}, "mask"),
    ],
)
def test_a_refused_append_stores_nothing_and_the_writer_carries_on(client, arrays, options, message):
    client.create_table(table(FIELDS, num_envs=3))
    with client.writer("t", envs=2) as writer:
        writer.append(step(x=[10, 0]))
        with pytest.raises(rr.InvalidArgument, match=message):
            writer.append(arrays, **options)
        writer.append(step(x=[11, 0]))
    assert client.info("t").appended == 4
    assert stored(client, 2) == [10, 11]


def test_extend_refuses_fields_of_different_lengths(client):
    with new_writer(client, FIELDS) as writer, pytest.raises(rr.InvalidArgument, match=r'"x": expected int64\[1, 2\]'):
        writer.extend({"obs": np.ones((1, 2, 3)), "x": [[1, 2, 3]]})
    assert client.info("t").appended == 0


def test_a_closed_writer_refuses_further_calls(client):
    writer = new_writer(client)
    writer.close()
    writer.close()
    for call in (lambda: writer.append({"x": [1]}), writer.flush):
        with pytest.raises(rr.FailedPrecondition, match="closed"):
            call()

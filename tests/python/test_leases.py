"""One writer at a time has an environment."""

import gc

import pytest

import replayring as rr
from tables import new_writer, rows, slices, stored, table, write
from waiting import wait_until

ACTOR = """
    import sys
    import replayring as rr
    from tables import write

    writer = rr.connect(sys.argv[1], transport=sys.argv[2], timeout=60).writer("t", envs=[0])
    write(writer, [1, 2])
    print("stored")
    input()
    try:
        write(writer, [-1])
    except rr.FailedPrecondition as error:
        print(error)
"""


@pytest.fixture
def impatient_server():
    with rr.Server([table(num_envs=2)], lease_timeout=1) as server:
        yield server


def test_a_count_takes_the_lowest_free_environments(client):
    client.create_table(table(num_envs=5))
    with client.writer("t", envs=[1]), client.writer("t", envs=3) as writer:
        assert writer.envs == [0, 2, 3]


def test_a_taken_environment_is_refused_until_its_writer_closes(client):
    client.create_table(table(num_envs=2))
    with client.writer("t", envs=[1]):
        with pytest.raises(rr.FailedPrecondition, match="environment 1 is leased"):
            client.writer("t", envs=[0, 1])
        with pytest.raises(rr.FailedPrecondition, match="all but 1 of 2"):
            client.writer("t", envs=2)
    assert client.writer("t", envs=2).envs == [0, 1]


@pytest.mark.parametrize("envs", [0, -1, 3, True, 1.5, "0", None, [], [2], [-1], [0, 0], [False, True]], ids=repr)
def test_an_impossible_lease_is_refused(client, envs):
    client.create_table(table(num_envs=2))
    with pytest.raises(rr.InvalidArgument):
        client.writer("t", envs=envs)
    assert client.info("t").writers == 0


def test_closing_interrupts_open_episodes_and_no_others(client):
    with new_writer(client, num_envs=3) as writer:
        writer.append({"x": [0, 0]}, envs=[0, 1])
        writer.append({"x": [1, 1]}, envs=[0, 1], is_last=[False, True], is_terminal=[False, True])
    batch = client.read("t", envs=[0, 1], starts=[0, 0], length=2)
    assert batch.is_last.tolist() == [[False, True], [False, True]]
    assert batch.is_interrupted.tolist() == [[False, True], [False, False]]
    assert batch.is_terminal.tolist() == [[False, False], [False, True]]
    assert client.info("t").steps == 4


def test_the_next_writer_starts_a_new_episode_and_continues_the_numbering(client):
    with new_writer(client) as writer:
        write(writer, [0, 1, 2])
    with client.writer("t", envs=1) as writer:
        write(writer, [10, 11])
        assert slices(client, length=2) == {(0, 1), (1, 2), (10, 11)}
    assert rows(client, 5).is_first.tolist() == [[True, False, False, True, False]]


def test_closing_a_client_flushes_and_closes_its_writers(server, connect, client):
    writer = new_writer(client)
    writer.append({"x": [1]})
    client.close()
    assert rows(connect(server, "local"), 1).is_interrupted.all()


def test_a_dropped_writer_flushes_and_gives_its_lease_back(client):
    new_writer(client).append({"x": [1]})
    gc.collect()
    assert (client.info("t").writers, stored(client, 1)) == (0, [1])


def test_the_lease_of_a_killed_actor_expires(impatient_server, connect, python, remote_transport):
    actor = python(ACTOR, impatient_server.address, remote_transport)
    assert actor.read_line() == "stored"
    actor.kill()
    client = connect(impatient_server, remote_transport)
    wait_until(lambda: client.info("t").writers == 0)
    batch = rows(client, 2)
    assert batch.is_last.tolist() == batch.is_interrupted.tolist() == [[False, True]]
    assert client.writer("t", envs=1).envs == [0]


def test_a_frozen_actor_cannot_write_into_its_successors_episode(impatient_server, connect, python, remote_transport):
    actor = python(ACTOR, impatient_server.address, remote_transport)
    assert actor.read_line() == "stored"
    actor.pause()
    client = connect(impatient_server, "local")
    wait_until(lambda: client.info("t").writers == 0)
    successor = client.writer("t", envs=[0])
    write(successor, [10])
    actor.resume()
    actor.write_line()
    assert "expired" in actor.read_line()
    write(successor, [11])
    assert slices(client, length=2) == {(1, 2), (10, 11)}


@pytest.mark.parametrize("stop", ["writer.flush()", "writer.close()"])
def test_a_paused_actor_carries_on_with_a_new_episode(impatient_server, connect, python, remote_transport, stop):
    script = ACTOR.replace("write(writer, [-1])", f"writer.extend({{'x': [[3, 4]]}}); {stop}")
    actor = python(script, impatient_server.address, remote_transport)
    assert actor.read_line() == "stored"
    actor.pause()
    client = connect(impatient_server, "local")
    wait_until(lambda: client.info("t").writers == 0)
    actor.write_line()
    actor.resume()
    assert actor.finish() == []
    assert slices(client, length=2) == {(1, 2), (3, 4)}
    assert "carries on with new episodes" in actor.stderr


def test_an_idle_writer_outlives_one_that_fell_silent_later(impatient_server, connect, python, transport):
    client = connect(impatient_server, transport)
    idle = client.writer("t", envs=[1])
    write(idle, [10], env=1)
    actor = python(ACTOR, impatient_server.address, "auto")
    assert actor.read_line() == "stored"
    actor.kill()
    wait_until(lambda: rows(client, 2).is_interrupted.any())
    write(idle, [11], env=1)
    assert not rows(client, 2, env=1).is_last.any()


def test_heartbeats_go_on_while_the_interpreter_is_busy(impatient_server, connect, python, remote_transport):
    holding_the_gil = ACTOR.replace("input()", "import ctypes; ctypes.PyDLL(None).getchar()")
    busy = python(holding_the_gil, impatient_server.address, remote_transport)
    assert busy.read_line() == "stored"
    silent = python(ACTOR.replace("[0]", "[1]").replace("write(writer, [1, 2])", ""), impatient_server.address, "auto")
    assert silent.read_line() == "stored"
    silent.kill()
    client = connect(impatient_server, "local")
    wait_until(lambda: client.info("t").writers < 2)
    busy.write_line()
    assert busy.finish() == []
    assert slices(client, length=3) == {(1, 2, -1)}

"""What writers and learners see when a server process comes back from a checkpoint."""

import functools
import signal
from dataclasses import replace

import pytest

import replayring as rr
from checkpoints import files, name
from proxy import Proxy, reserved_address
from tables import new_writer, rows, slices, stored, table, write
from waiting import blocked, in_background, wait_until


@pytest.fixture
def start(serve, tmp_path):
    """Starts a server, always on the same port and folder."""
    with reserved_address() as address:
        yield lambda *flags: serve("--checkpoint-dir", tmp_path, *flags, listen=address)


def crash(server, start):
    server.kill()
    return start()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_saves_and_clients_carry_on(start, connect, remote_transport, number):
    server = start()
    client = connect(server, remote_transport)
    writer = new_writer(client)
    write(writer, [0, 1, 2])
    learner = blocked(client.sample, "t", batch_size=1, length=5, boundary="cross")
    server.send_signal(number)
    assert server.finish() == []
    with pytest.raises(rr.Unavailable):
        client.sample("t", batch_size=1, timeout=0.05)
    start()
    write(writer, [10, 11])
    assert learner.result()["x"].tolist() == [[0, 1, 2, 10, 11]]
    assert slices(client, length=2) == {(0, 1), (1, 2), (10, 11)}


def test_a_busy_writer_loses_nothing_and_doubles_nothing_when_the_server_is_stopped(start, connect):
    server = start()
    client = connect(server, "grpc")
    writer = new_writer(client, capacity=1_000_000)
    done = False

    def keep_writing():
        count = 0
        while not done:
            writer.append({"x": [count]})
            count += 1
            if count % 500 == 0:
                writer.flush()
        writer.close()
        return count

    writing = in_background(keep_writing)
    for _ in range(3):
        enough = client.info("t").appended + 700
        wait_until(lambda enough=enough: writing.done() or client.info("t").appended > enough)
        server.send_signal(signal.SIGTERM)
        server.finish()
        server = start()
    done = True
    count = writing.result()
    assert client.info("t").appended == count
    assert stored(client, count) == list(range(count))


def test_each_writer_is_told_exactly_what_each_crash_lost(start, connect):
    server = start()
    client = connect(server, "grpc")
    new_writer(client, num_envs=2).close()
    first, second = client.writer("t", envs=[0]), client.writer("t", envs=[1])
    write(first, [0, 1])
    write(second, [0], env=1)
    client.checkpoint()
    write(first, [90, 91, 92])

    server = crash(server, start)
    with pytest.raises(rr.DataLoss, match="lost 3 steps"):
        first.flush()
    write(first, [93, 94])
    write(second, [90], env=1)

    server = crash(server, start)
    for writer, lost in ((first, "2 steps"), (second, "1 step ")):
        with pytest.raises(rr.DataLoss, match=f"lost {lost}"):
            writer.flush()
    write(first, [2])
    client.checkpoint()

    crash(server, start)
    write(first, [3])
    write(second, [1], env=1)
    assert (stored(client, 4), stored(client, 2, env=1)) == ([0, 1, 2, 3], [0, 1])
    assert client.info("t").appended == 6


def test_falling_back_to_an_older_checkpoint_is_a_loss_too(start, connect, tmp_path):
    server = start()
    client = connect(server, "grpc")
    writer = new_writer(client)
    for values in ([0], [1, 2]):
        write(writer, values)
        client.checkpoint()
    server.kill()
    (tmp_path / name(2)).write_bytes(b"")
    start()
    with pytest.raises(rr.DataLoss, match="lost 2 steps"):
        writer.flush()
    assert files(tmp_path) == [name(1), name(2, "damaged")]


@pytest.mark.parametrize("missed_runs", [0, 1])
def test_an_append_that_was_saved_but_not_acknowledged_is_not_doubled(start, connect, tmp_path, missed_runs):
    server = start()
    direct = connect(server, "grpc")
    with Proxy(server.address) as proxy:
        writer = new_writer(connect(proxy, "grpc"))
        write(writer, [0])
        proxy.drop_replies()
        writer.append({"x": [1]})
        wait_until(lambda: direct.info("t").appended == 2)
        direct.checkpoint()
        writer.append({"x": [2]})
        server.kill()
        for _ in range(missed_runs):
            rr.Server(checkpoint_dir=tmp_path).stop()
        start()
        writer.close()
    assert direct.info("t").appended == 3
    assert stored(direct, 3) == [0, 1, 2]
    assert rows(direct, 3).is_first.tolist() == [[True, False, True]]


@pytest.mark.parametrize("num_envs", [2, 3])
def test_a_new_writer_leaves_a_survivor_its_environments(start, connect, python, tmp_path_factory, num_envs):
    config = tmp_path_factory.mktemp("config") / "replay.yaml"
    config.write_text("lease_timeout: 12")
    start = functools.partial(start, "--config", config)
    server = start()
    client = connect(server, "grpc")
    new_writer(client, num_envs=num_envs).close()
    script = """
        import sys, replayring as rr
        with rr.connect(sys.argv[1]).writer("t", envs=1) as writer:
            print(writer.envs[0])
            input()
            writer.append({"x": [7]})
    """
    survivor = python(script, server.address)
    assert survivor.read_line() == "0"
    with python(script, server.address) as victim:
        assert victim.read_line() == "1"
        client.checkpoint()
    survivor.pause()
    crash(server, start)
    wait_until(client.tables)
    newcomer = (blocked if num_envs == 2 else in_background)(client.writer, "t", envs=1)
    if num_envs == 3:
        newcomer.result()
    survivor.resume()
    assert list(newcomer.result().envs) == [num_envs - 1]
    survivor.write_line()
    survivor.finish()
    assert stored(client, 1) == [7]


def test_a_writer_that_closes_without_its_server_warns(start, python):
    server = start()
    script = """
        import sys, replayring as rr, tables
        with tables.new_writer(rr.connect(sys.argv[1])) as writer:
            tables.write(writer, [1])
            print()
            input()
    """
    actor = python(script, server.address)
    actor.read_line()
    server.kill()
    actor.write_line()
    actor.finish()
    assert "may have lost steps" in actor.stderr


def test_a_misnamed_checkpoint_is_pointed_out(start, tmp_path):
    (tmp_path / "checkpoint-1.rr").touch()
    assert 'checkpoint-1.rr" is ignored' in start().stderr


@pytest.mark.cpu_only
def test_a_saved_table_that_is_in_the_way_is_named_and_can_be_shrunk(tmp_path):
    def start(*tables):
        return rr.Server(tables, checkpoint_dir=tmp_path, memory_limit=64 << 20)

    old, new = (table({"x": rr.Field("uint8", 1 << 20)}, name=name, capacity=40) for name in ("old", "new"))
    start(old).stop()
    with pytest.raises(rr.ResourceExhausted, match='table "old" that is not configured'):
        start(new)
    with start(new, replace(old, capacity=1)) as server:
        server.client().delete_table("old")
    start(new).stop()

"""A server process that stops, dies or comes back."""

import signal

import pytest

import replayring as rr
from devices import DEVICE
from proxy import reserved_address
from tables import new_writer, rows, slices, stored, table, write
from waiting import blocked, wait_until

CONFIG = f"tables: [{{name: t, num_envs: 1, capacity: 100, device: '{DEVICE}', fields: {{x: int64}}}}]"


@pytest.fixture
def start(serve, tmp_path):
    """Starts a server with an empty table, always on the same port."""
    config = tmp_path / "config.yaml"

    def start(lease_timeout=30):
        config.write_text(f"{CONFIG}\nlease_timeout: {lease_timeout}")
        return serve("--config", config, listen=address)

    with reserved_address() as address:
        yield start


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_stops_the_server_while_learners_wait(start, connect, remote_transport, number):
    server = start()
    client = connect(server, remote_transport)
    writer = client.writer("t", envs=1)
    write(writer, [1])
    patient = blocked(client.fetch, "policy", timeout=600)
    hasty = blocked(client.sample, "t", batch_size=1, length=2, timeout=1.5)
    server.send_signal(number)
    assert server.finish() == []
    with pytest.raises(rr.Unavailable, match=server.address):
        hasty.result()
    assert not patient.done()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_waiting_learners_ride_out_a_restart(start, connect, remote_transport, number):
    server = start()
    client = connect(server, remote_transport)
    stream = client.stream("t", batch_size=1)
    waits = [blocked(client.sample, "t", batch_size=1), blocked(next, stream), blocked(client.fetch, "policy")]
    server.send_signal(number)
    server.wait()
    actor = connect(start(), remote_transport)
    write(actor.writer("t", envs=1), [7])
    actor.publish("policy", {"x": [[7]]})
    assert [waiting.result()["x"].tolist() for waiting in waits] == [[[7]]] * 3


def test_a_stream_survives_being_unavailable(start, connect, remote_transport):
    server = start()
    client = connect(server, remote_transport)
    stream = client.stream("t", batch_size=1)
    server.kill()
    with pytest.raises(rr.Unavailable):
        stream.next(timeout=0.5)
    start()
    write(client.writer("t", envs=1), [7])
    assert next(stream)["x"].item() == 7


def test_each_restart_raises_one_data_loss_and_the_writer_carries_on(start, connect, remote_transport):
    server = start(lease_timeout=4)  # An idle writer notices a restart at its next heartbeat.
    client = connect(server, remote_transport)
    writer = client.writer("t", envs=1)
    write(writer, [0, 1, 2])
    for lost in (3, 2):
        server.kill()
        server = start(lease_timeout=4)
        with pytest.raises(rr.DataLoss, match=f"lost {lost} steps"):
            wait_until(writer.flush)
        write(writer, [10, 11])
        assert slices(client, length=2) == {(10, 11)}
        assert rows(client, 2).is_first.tolist() == [[True, False]]


def test_a_writer_that_closes_right_after_a_restart_still_reports_the_loss(start, connect, remote_transport):
    server = start()
    writer = connect(server, remote_transport).writer("t", envs=1)
    write(writer, [0, 1, 2])
    server.kill()
    start()
    with pytest.raises(rr.DataLoss, match="lost 3 steps"), writer:
        writer.flush()


def test_steps_appended_during_an_outage_reach_the_new_server(start, connect, remote_transport):
    server = start()
    client = connect(server, remote_transport)
    writer = client.writer("t", envs=1)
    write(writer, [0, 1, 2])
    server.kill()
    writer.append({"x": [3]})
    start()
    with pytest.raises(rr.DataLoss, match="lost 3 steps"):
        writer.flush()
    write(writer, [4])
    assert slices(client, length=2) == {(3, 4)}


def test_a_restart_that_lost_nothing_raises_nothing(start, connect, remote_transport):
    server = start()
    client = connect(server, remote_transport)
    writer = client.writer("t", envs=1)
    server.kill()
    start()
    write(writer, [1, 2])
    assert slices(client, length=2) == {(1, 2)}


def test_a_writer_whose_server_is_gone_counts_its_unsent_steps(start, connect, remote_transport):
    server = start()
    writer = connect(server, remote_transport).writer("t", envs=1)
    write(writer, [0])
    server.kill()
    writer.extend({"x": [[1, 2]]})
    with pytest.raises(rr.Unavailable, match=server.address):
        writer.flush(timeout=0.5)
    with pytest.raises(rr.Unavailable, match="2 steps unsent"):
        writer.close(timeout=0)


def test_writers_and_streams_carry_on_once_a_lost_table_is_created_again(serve, connect, remote_transport):
    with reserved_address() as address:
        server = serve(listen=address)
        client = connect(server, remote_transport)
        writer = new_writer(client)
        write(writer, [1, 2, 3])
        stream = client.stream("t", batch_size=1, prefetch=1)
        server.kill()
        serve(listen=address)
        client.tables()
        with pytest.raises(rr.NotFound):
            list(stream)

        def refusal():
            with pytest.raises(rr.Error) as caught:
                writer.flush(timeout=0.2)
            return str(caught.value)

        wait_until(lambda: "restarted without" in refusal())

        client.create_table(table())
        with pytest.raises(rr.DataLoss, match="3 steps"):
            writer.flush()
        write(writer, [10])
        assert stored(client, 1) == [10]
        assert next(stream)["x"].tolist() == [[10]]

"""A server that is there, but takes nothing."""

import numpy as np
import pytest

import replayring as rr
from tables import new_writer, stored, write
from waiting import wait_until

MIB = 1 << 20


def resident_bytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmRSS:"))


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def client(server, connect, remote_transport):
    return connect(server, remote_transport)


def test_a_writer_times_out_with_flat_memory_and_later_sends_what_it_took(server, client):
    writer = new_writer(client, {"pixels": rr.Field("uint8", MIB), "x": rr.Field("int64")}, capacity=100)
    pixels = np.ones((1, MIB), np.uint8)
    server.pause()
    before = resident_bytes()
    taken = []
    for x in range(1000):
        try:
            writer.append({"pixels": pixels, "x": [x]}, timeout=0.001)
            taken.append(x)
        except rr.Timeout as error:
            reason = str(error)
    assert resident_bytes() - before < 100 * MIB
    assert 0 < len(taken) < 100
    assert f"{len(taken)} buffered steps" in reason
    server.resume()
    writer.flush()
    assert client.info("t").appended == len(taken)
    assert client.read("t", envs=[0], starts=[0], length=len(taken), fields=["x"])["x"].tolist() == [taken]


def test_a_flush_that_times_out_loses_nothing(server, client):
    writer = new_writer(client)
    server.pause()
    writer.append({"x": [1]})
    with pytest.raises(rr.Timeout, match="1 buffered step"):
        writer.flush(timeout=0.05)
    server.resume()
    write(writer, [2])
    assert stored(client, 2) == [1, 2]


def test_a_close_that_times_out_counts_the_unsent_steps_and_releases_the_lease(server, client):
    writer = new_writer(client)
    write(writer, [0])
    server.pause()
    writer.extend({"x": [[1, 2, 3]]})
    with pytest.raises(rr.Timeout, match="3 steps unsent"):
        writer.close(timeout=0.05)
    server.resume()
    wait_until(lambda: client.info("t").writers == 0, timeout=15)  # Well before it would expire.


def test_a_learner_times_out_and_never_gets_the_late_answer(server, client):
    write(new_writer(client), [1, 2])
    assert stored(client, 1) == [1]
    server.pause()
    with pytest.raises(rr.Timeout, match=server.address):
        client.read("t", envs=[0], starts=[0], timeout=0.05)
    server.resume()
    assert stored(client, 1, start=1) == [2]

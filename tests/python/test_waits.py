"""Timeouts, errors, and the other ways in which a wait ends."""

import pickle
import signal
import time

import pytest

import replayring as rr
from proxy import reserved_address
from tables import new_writer, table, write
from waiting import blocked

WAITING_CALLS = {
    "sample": 'client.sample("t", batch_size=1)',
    "stream": 'next(client.stream("t", batch_size=1))',
    "fetch": 'client.fetch("policy")',
}

# The script's own server, and a client that waits for ever.
PRELUDE = """
import sys
import replayring as rr
from tables import table

server = rr.Server([table()])
client = server.client() if sys.argv[1] == "local" else rr.connect(server.address, transport=sys.argv[1])
"""

# Prints once the main thread has let go of the GIL, which with this switch interval it does only in order to wait.
INTERRUPTED = """
import threading

sys.setswitchinterval(1000)
about_to_wait = threading.Event()
threading.Thread(target=lambda: (about_to_wait.wait(), print("waiting")), daemon=True).start()
try:
    about_to_wait.set()
    {call}
except KeyboardInterrupt:
    print("interrupted", client.tables())
"""


@pytest.mark.parametrize(
    ("error", "builtin"),
    [
        (rr.InvalidArgument, ValueError),
        (rr.NotFound, LookupError),
        (rr.Timeout, TimeoutError),
        (rr.Unavailable, ConnectionError),
        (rr.ResourceExhausted, Exception),
        (rr.PermissionDenied, Exception),
        (rr.FailedPrecondition, Exception),
        (rr.DataLoss, Exception),
    ],
)
def test_errors_derive_from_the_matching_builtin_and_can_leave_a_worker(error, builtin):
    copy = pickle.loads(pickle.dumps(error("why")))
    assert (type(copy), str(copy)) == (error, "why")
    assert isinstance(copy, rr.Error)
    assert isinstance(copy, builtin)


@pytest.mark.parametrize("timeout", [0, 0.02])
def test_a_timeout_says_what_was_missing_and_draws_nothing(client, timeout):
    writer = new_writer(client)
    with pytest.raises(rr.Timeout, match='table "t": is empty'):
        client.sample("t", batch_size=1, timeout=timeout)
    write(writer, [1, 2, 3])
    with pytest.raises(rr.Timeout, match=r"no episode has 4 steps yet \(the longest has 3\)"):
        client.sample("t", batch_size=1, length=4, timeout=timeout)
    with pytest.raises(rr.Timeout, match="the fullest has 3"):
        client.sample("t", batch_size=1, length=4, boundary="cross", timeout=timeout)
    write(writer, [4])
    assert client.info("t").sampled == 0


def test_a_timeout_of_zero_takes_what_is_there(client):
    client.create_table(table(), timeout=0)
    writer = client.writer("t", envs=1, timeout=0)
    writer.append({"x": [1]}, timeout=0)
    writer.flush()
    assert client.sample("t", batch_size=1, timeout=0)["x"].item() == 1
    assert client.publish("policy", {"w": [1]}, timeout=0) == client.fetch("policy", timeout=0).version


def test_a_call_waits_for_its_whole_timeout(client):
    began = time.monotonic()
    with pytest.raises(rr.Timeout):
        client.fetch("policy", timeout=0.3)
    assert time.monotonic() - began >= 0.3


def test_an_omitted_timeout_is_the_clients_and_none_is_for_ever(server, connect, transport):
    client = connect(server, transport, timeout=0.05)
    with pytest.raises(rr.Timeout):
        client.fetch("policy")
    waiting = blocked(client.fetch, "policy", timeout=None)
    client.publish("policy", {"w": [1]}, timeout=60)
    assert waiting.result(60).version == 1


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1", True])
def test_an_impossible_timeout_is_refused(client, timeout):
    with pytest.raises(rr.InvalidArgument, match="timeout"):
        client.tables(timeout=timeout)


def test_a_waiting_learner_wakes_when_a_closing_writer_finishes_an_episode(client):
    writer = new_writer(client)
    write(writer, [1])
    waiting = blocked(client.sample, "t", batch_size=1, length=2, boundary="pad")
    writer.close()
    assert waiting.result()["x"].tolist() == [[1, 0]]


def test_closing_a_client_ends_its_waits_and_refuses_further_calls(client):
    client.create_table(table())
    waits = [blocked(client.sample, "t", batch_size=1), blocked(client.fetch, "policy")]
    client.close()
    for call in (waits[0].result, waits[1].result, client.tables):
        with pytest.raises(rr.FailedPrecondition, match="closed"):
            call()


def test_stopping_a_server_makes_its_waiting_clients_unavailable(server, client):
    client.create_table(table())
    waits = [blocked(client.sample, "t", batch_size=1, timeout=1.5), blocked(client.fetch, "policy", timeout=1.5)]
    server.stop()
    for waiting in waits:
        with pytest.raises(rr.Unavailable):
            waiting.result()


@pytest.mark.parametrize("call", WAITING_CALLS)
def test_ctrl_c_ends_a_wait_and_the_client_carries_on(python, transport, call):
    process = python(PRELUDE + INTERRUPTED.format(call=WAITING_CALLS[call]), transport)
    assert process.read_line() == "waiting"
    process.send_signal(signal.SIGINT)
    assert process.finish() == ["interrupted ['t']"]


def test_ctrl_c_ends_the_wait_for_a_server(python):
    with reserved_address() as address:
        process = python(PRELUDE + INTERRUPTED.format(call=f"rr.connect({address!r}, timeout=600)"), "local")
        assert process.read_line() == "waiting"
        process.send_signal(signal.SIGINT)
        assert process.finish() == ["interrupted ['t']"]

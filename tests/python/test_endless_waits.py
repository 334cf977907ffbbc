"""What a wait without a timeout does after 10 and after 30 seconds. The waits all run at once, to save time."""

import contextlib

import pytest

from conftest import REMOTE_TRANSPORTS, TRANSPORTS
from processes import start_python
from waiting import wait_until

CALLS = {
    "sample": ('client.sample("t", batch_size=1)', 'table "t": is empty'),
    "stream": ('next(client.stream("t", batch_size=1))', 'table "t": is empty'),
    "fetch": ('client.fetch("policy")', 'weights "policy": nothing has been published'),
}

PRELUDE = """
import sys, time
import replayring as rr
from tables import table
from waiting import in_background

server = rr.Server([table()])
client = server.client() if sys.argv[1] == "local" else rr.connect(server.address, transport=sys.argv[1])
"""

LOSE_THE_SERVER = """
from proxy import reserved_address

with reserved_address() as address:
    lost = rr.Server([table()], address=address)
    orphan = rr.connect(address, transport=sys.argv[1])
    stream, writer = orphan.stream("t", batch_size=1), orphan.writer("t", envs=1)
    began = time.monotonic()
    lost.stop()
    writer.append({"x": [1]})

    def outcome(call):
        try:
            call()
        except rr.Error as error:
            return type(error).__name__, time.monotonic() - began >= 30

    patient = in_background(client.fetch, "policy")
    calls = [orphan.tables, stream.next, writer.flush, lambda: rr.connect(address, transport=sys.argv[1])]
    for waiting in [in_background(outcome, call) for call in calls]:
        print(*waiting.result())
    client.publish("policy", {"w": [1]})
    print(patient.result().version)
"""


@pytest.fixture(scope="module")
def waiting():
    scripts = {(transport, "lost"): LOSE_THE_SERVER for transport in REMOTE_TRANSPORTS}
    scripts |= {(transport, name): call for transport in TRANSPORTS for name, (call, _) in CALLS.items()}
    with contextlib.ExitStack() as stack:
        yield {key: stack.enter_context(start_python(PRELUDE + script, key[0])) for key, script in scripts.items()}


@pytest.mark.parametrize("call", CALLS)
def test_after_ten_seconds_it_logs_what_it_is_for(waiting, transport, call):
    log = wait_until(lambda: waiting[transport, call].stderr)
    assert f"still waiting after 10 s: {CALLS[call][1]}" in log


def test_it_gives_a_lost_server_thirty_seconds_and_a_live_one_for_ever(waiting, remote_transport):
    process = waiting[remote_transport, "lost"]
    assert [process.read_line() for _ in range(5)] == ["Unavailable True"] * 4 + ["1"]

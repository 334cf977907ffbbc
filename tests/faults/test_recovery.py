"""How soon a writer and a learner are at work again. The times are printed, and only a lease bounds them."""

import random
import statistics
import time

import pytest

from proxy import Proxy, reserved_address
from rows import check_unbroken, described_table, extend
from waiting import in_background


class Pair:
    """A writer and a learner, with a connection each."""

    def __init__(self, actor, learner):
        actor.create_table(described_table(capacity=1000))
        self._writer = actor.writer("t", envs=1)
        self._learner = learner
        self._made = 0
        self._write()
        self._draw()

    def _write(self):
        extend(self._writer, self._made, 1)
        self._writer.flush()
        self._made += 1
        return time.monotonic()

    def _draw(self):
        check_unbroken(self._learner.sample("t", batch_size=8))
        return time.monotonic()

    def begin(self):
        """Starts a call of each. Returns a function that waits for both, and gives the time when the later ended."""
        calls = [in_background(self._write), in_background(self._draw)]
        return lambda: max(call.result() for call in calls)

    def check(self):
        """Returns all the rows."""
        assert self._learner.info("t").appended == self._made
        rows = self._learner.read("t", envs=[0], starts=[0], length=self._made)
        assert rows["serial"][0].tolist() == list(range(self._made))
        return rows


def summary(seconds):
    return f"median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s, of {len(seconds)}"


@pytest.mark.parametrize(("fault", "brief_rounds", "full_rounds"), [(Proxy.cut, 2, 50), (Proxy.go_silent, 0, 5)])
def test_a_broken_connection_is_replaced_within_the_lease(
    serve, connect, cleanup, full, figure, fault, brief_rounds, full_rounds
):
    if not (full or brief_rounds):
        pytest.skip("it takes eight seconds to notice; see ./run faults")
    moments = random.Random(0)
    server = serve()
    proxy = cleanup.enter_context(Proxy(server.address))
    pair = Pair(connect(proxy, "grpc"), connect(proxy, "grpc"))
    seconds = []
    for _ in range(full_rounds if full else brief_rounds):
        time.sleep(moments.uniform(0, 0.3))
        fault(proxy)
        broken = time.monotonic()
        seconds.append(pair.begin()() - broken)
    figure("from the fault to a flushed step and a batch", summary(seconds))
    assert not pair.check().is_interrupted.any()
    assert "expired" not in server.stderr


def test_waiting_calls_find_a_restarted_server(serve, connect, cleanup, tmp_path, remote_transport, full, figure):
    rounds, longest_outage = (10, 4) if full else (1, 0.1)
    moments = random.Random(0)
    address = cleanup.enter_context(reserved_address())
    flags = ("--checkpoint-dir", tmp_path / "checkpoints", "--shm-socket", tmp_path / "shm")
    server = serve(*flags, listen=address)
    learner = connect(server, remote_transport)
    pair = Pair(connect(server, remote_transport), learner)
    seconds = []
    for _ in range(rounds):
        learner.checkpoint()
        server.kill()
        finish = pair.begin()
        time.sleep(moments.uniform(0, longest_outage))
        server = serve(*flags, listen=address)
        listening = time.monotonic()
        seconds.append(finish() - listening)
    figure("from listening again to a flushed step and a batch", summary(seconds))
    assert pair.check().is_interrupted[0, :-1].all()

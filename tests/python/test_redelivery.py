"""A slice of a queue that no call has returned goes back to the front, and comes exactly once."""

import itertools
import random
import signal

import grpc
import numpy as np
import pytest

import replayring as rr
import wire
from checkpoints import drain, running
from proxy import Proxy, reserved_address
from replayring import _client
from shards import join
from tables import table, write
from waiting import PATIENCE, blocked, in_background, wait_until

FIFO = {"fifo": rr.Queue(length=1, period=1)}


@pytest.fixture(params=["local", "grpc", "shm", "shards"])
def route(request):
    """Each transport in turn, and then two shards."""
    return request.param


@pytest.fixture
def servers(route, start):
    return [start() for _ in range(2 if route == "shards" else 1)]


@pytest.fixture
def learner(route, servers, connect, cleanup):
    return join(cleanup, servers) if route == "shards" else connect(servers[0], route)


def queue_up(client, count, capacity=None):
    """Queues the values from 0 on, in turn on each shard. Returns the first shard's writer."""
    client.create_table(table(capacity=capacity or count, samplers=FIFO))
    writers = [client.writer("t", envs=[shard]) for shard in range(max(len(client.shards), 1))]
    for env, values in enumerate(np.array_split(range(count), len(writers))):
        write(writers[env], values, env=env)
    return writers[0]


def values(*batches):
    return [x for batch in batches for x in batch["x"].ravel().tolist()]


def in_order(client, taken):
    """Shards agree only roughly on which of their slices are the oldest."""
    return sorted(taken) if len(client.shards) > 1 else taken


def take(client, count, **options):
    return values(client.sample("t", batch_size=count, sampler="fifo", **options))


QUERY = {"table": "t", "draw": {"batch_size": 1, "sampler": "fifo"}, "timeout_seconds": PATIENCE}


def stock_call(server, method, *requests):
    """The answers to a call that is made with nothing but the .proto file."""
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.stream_stream(f"/{wire.service().full_name}/{method}")
        answers = call(wire.message(f"{method}Request", **each).SerializeToString() for each in requests)
        return [type(wire.message(f"{method}Response")).FromString(answer) for answer in answers]


def await_queued(count, *servers):
    """Waits until a stream has prefetched all but `count` slices."""
    peek = {"query": QUERY, "peek": True}
    wait_until(lambda: sum(stock_call(server, "Weigh", peek)[0].available for server in servers) == count)


# The delay follows the length of a call, so that half of the signals come before it has returned.
INTERRUPTED_LEARNER = """
import gc, random, signal, sys, time
import replayring as rr
from test_redelivery import in_order, queue_up, values

transport, style = sys.argv[1:]
servers = [rr.Server() for _ in range(2 if transport == "shards" else 1)]
if transport == "local":
    client = servers[0].client(timeout=60)
else:
    client = rr.connect([server.address for server in servers], transport=transport.replace("shards", "grpc"))
count, draws = 5 * 1000, random.Random(0)
queue_up(client, count)
stream = client.stream("t", batch_size=5, sampler="fifo", prefetch=2) if style == "stream" else None

gc.disable()  # Python ignores an exception in a finalizer, so a signal there would be lost.
signal.signal(signal.SIGALRM, signal.default_int_handler)
batches, errors, delay = [], [], 1e-4
while len(errors) < 250 and len(batches) < 900:
    batch = None
    try:
        signal.setitimer(signal.ITIMER_REAL, delay * draws.uniform(0.5, 1.5))
        batch = stream.next() if stream else client.sample("t", batch_size=5, sampler="fifo")
        while True:
            time.sleep(0.001)
    except KeyboardInterrupt as error:
        if batch is None:
            errors.append(error)
        else:
            batches.append(batch)
    delay = max(delay * (1.05 if batch is None else 0.95), 2e-6)

if stream:
    stream.close()
rest = []
while more := values(client.sample("t", batch_size=1000, sampler="fifo", min_batch_size=0)):
    rest += more
assert batches and errors
assert in_order(client, values(*batches) + rest) == list(range(count))
assert client.info("t").sampled == count
"""


@pytest.mark.parametrize("style", ["sample", "stream"])
def test_ctrl_c_at_any_moment_of_a_call_loses_and_repeats_nothing(python, route, style):
    python(INTERRUPTED_LEARNER, route, style).finish()


def test_ctrl_c_after_the_extension_has_returned_puts_the_batch_back_at_once(learner, monkeypatch):
    queue_up(learner, 6)
    with monkeypatch.context() as patch:
        patch.setattr(_client, "Source", lambda *_: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt) as caught:
            take(learner, 4)
    assert learner.info("t").sampled == 0
    assert in_order(learner, take(learner, 6)) == list(range(6))
    assert caught.traceback  # Its frames still refer to the batch.


def test_a_closed_stream_puts_back_what_it_had_prefetched(learner, servers):
    queue_up(learner, 10)
    with learner.stream("t", batch_size=2, sampler="fifo", prefetch=3) as stream:
        first = values(next(stream))
        await_queued(2, *servers)
    assert learner.info("t").sampled == 2
    assert in_order(learner, first + take(learner, 8)) == list(range(10))


def test_another_client_finds_the_batches_of_a_closed_client_at_the_front(server, connect, transport):
    client, other = connect(server, transport), connect(server, "local")
    queue_up(other, 5)
    stream = client.stream("t", batch_size=1, sampler="fifo", prefetch=2)
    assert values(next(stream)) == [0]
    await_queued(2, server)
    client.close()
    assert take(other, 4) == [1, 2, 3, 4]


@pytest.mark.parametrize("ending", ["checkpoint", "stop"])
def test_a_checkpoint_has_the_prefetched_slices_and_not_the_returned_ones(start, connect, transport, tmp_path, ending):
    server = start(checkpoint_dir=tmp_path / "first")
    client = connect(server, transport)
    queue_up(connect(server, "local"), 3)
    stream = client.stream("t", batch_size=1, sampler="fifo", prefetch=1)
    assert values(next(stream)) == [0]
    await_queued(1, server)
    if ending == "checkpoint":
        client.checkpoint()
    else:
        server.stop()
    (path,) = (tmp_path / "first").glob("*.rr")
    with running(tmp_path / "second", restore=path) as restored:
        assert values(drain(restored)) == [1, 2]


def test_a_prefetched_slice_comes_once_across_a_stop_and_a_restart(start, connect, cleanup, remote_transport, tmp_path):
    options = {"checkpoint_dir": tmp_path, "address": cleanup.enter_context(reserved_address())}
    server = start(**options)
    queue_up(connect(server, "local"), 8)
    stream = connect(server, remote_transport).stream("t", batch_size=1, sampler="fifo", prefetch=2)
    assert values(next(stream)) == [0]
    await_queued(5, server)
    server.stop()
    start(**options)
    assert [value for _ in range(7) for value in values(next(stream))] == list(range(1, 8))


def test_the_checkpoints_of_shards_have_the_prefetched_slices(start, cleanup, tmp_path):
    servers = [start(checkpoint_dir=tmp_path / name) for name in "ab"]
    client = join(cleanup, servers)
    queue_up(client, 6)
    stream = client.stream("t", batch_size=2, sampler="fifo", prefetch=1)
    first = values(next(stream))
    await_queued(2, *servers)
    restored = join(cleanup, [start(restore=path) for path in client.checkpoint().splitlines()])
    assert sorted(first + take(restored, 6, min_batch_size=0)) == list(range(6))


@pytest.mark.parametrize("prefetch", [0, 2])
def test_actors_refill_a_queue_while_its_learner_makes_no_call(server, connect, transport, prefetch):
    writer = queue_up(connect(server, "local"), 4)
    stream = connect(server, transport).stream("t", batch_size=4, sampler="fifo", prefetch=prefetch)
    for first in range(0, 40, 4):
        assert values(next(stream)) == list(range(first, first + 4))
        write(writer, range(first + 4, first + 8))


def test_a_prefetched_slice_is_not_overwritten(server, client):
    writer = queue_up(client, 2)
    stream = client.stream("t", batch_size=2, sampler="fifo", prefetch=1)
    await_queued(0, server)
    held = blocked(write, writer, [2])
    stream.close()
    assert take(client, 2) == [0, 1]
    held.result()


def test_a_full_server_still_hears_confirmations(start, connect, remote_transport):
    server = start(max_connections=1)
    writer = queue_up(connect(server, "local"), 1)
    client = connect(server, remote_transport)

    def next_value():
        try:
            return values(next(stream))
        except rr.ResourceExhausted:  # The connection with which the client looked for shared memory is still closing.
            return None

    stream = client.stream("t", batch_size=1, sampler="fifo", prefetch=1)
    for x in range(3):
        assert wait_until(next_value) == [x]
        write(writer, [x + 1])


def test_the_batches_of_a_learner_that_dies_come_again(server, connect, python, remote_transport):
    client = connect(server, "local")
    queue_up(client, 3)
    script = """
        import sys
        import replayring as rr

        client = rr.connect(sys.argv[1], transport=sys.argv[2], timeout=60)
        stream = client.stream("t", batch_size=1, sampler="fifo", prefetch=2)
        next(stream)
        print(client.info("t").steps)
        input()
    """
    learner = python(script, server.address, remote_transport)
    assert learner.read_line() == "3"
    await_queued(0, server)
    learner.kill()
    assert take(client, 2) == [1, 2]


def test_an_answer_that_comes_too_late_goes_back(server, connect, proxy):
    local, client = connect(server, "local"), connect(proxy, "grpc")
    queue_up(local, 4)
    assert take(client, 1) == [0]
    assert client.info("t").sampled == 1
    proxy.drop_replies()
    with pytest.raises(rr.Timeout):
        take(client, 2, timeout=0)
    assert take(local, 3) == [1, 2, 3]
    proxy.cut()


def test_a_confirmation_that_a_cut_swallows_is_repeated(server, connect, proxy):
    local, client = connect(server, "local"), connect(proxy, "grpc")
    writer = queue_up(local, 1)
    stream = client.stream("t", batch_size=1, sampler="fifo", prefetch=1)
    await_queued(0, server)
    proxy.go_silent()
    batch = in_background(next, stream)
    held = blocked(write, writer, [1])
    proxy.cut()
    held.result()
    assert values(batch.result(), next(stream)) == [0, 1]


@pytest.mark.parametrize("prefetch", [0, 2])
def test_each_slice_comes_once_and_in_order_through_cuts(server, connect, proxy, prefetch):
    queue_up(connect(server, "local"), 200)
    limits = random.Random(0)
    proxy.byte_limits = (limits.randrange(2000, 8000) for _ in itertools.count())
    client = connect(proxy, "grpc")
    with client.stream("t", batch_size=2, sampler="fifo", prefetch=prefetch) as stream:
        assert values(*itertools.islice(stream, 100)) == list(range(200))
    assert proxy.cuts >= 5
    assert (client.info("t").sampled, values(drain(client))) == (200, [])


def test_a_stream_that_was_cut_off_for_too_long_drops_what_has_gone_back(server, connect):
    local = connect(server, "local")
    writer = queue_up(local, 2, capacity=3)
    with Proxy(server.address) as proxy:
        client = connect(proxy, "grpc")
        stream = client.stream("t", batch_size=1, sampler="fifo", prefetch=2)
        await_queued(0, server)
        proxy.byte_limits = itertools.repeat(0)
        proxy.cut()
        assert take(local, 2) == [0, 1]
        write(writer, [2])
        proxy.byte_limits = iter(())
        assert values(next(stream)) == [2]
        client.close()


def hold(number):
    return {"query": QUERY, "hold": {"holder_id": 7, "number": number}}


def settle(server, **numbers):
    return list(stock_call(server, "Settle", {"holder_id": 7} | numbers)[0].held)


def test_a_stock_client_consumes_what_it_is_sent_unless_it_asks_for_a_hold(server, connect):
    client = connect(server, "local")
    queue_up(client, 5)
    answers = stock_call(server, "StreamSample", {"query": QUERY}, hold(1), hold(2), hold(3))
    assert [answer.held for answer in answers] == [False, True, True, True]
    for _ in range(2):
        assert settle(server, confirmed=[1], put_back=[3, 4]) == [2]
    with pytest.raises(grpc.RpcError, match="given this draw up"):
        stock_call(server, "StreamSample", hold(4))
    with pytest.raises(grpc.RpcError, match="already held"):
        stock_call(server, "StreamSample", hold(2))
    assert settle(server, put_back=[2]) == []
    assert values(drain(client)) == [2, 3, 4]


def test_one_learner_holds_only_so_many_batches(server, connect):
    client = connect(server, "local")
    queue_up(client, 1025)
    with pytest.raises(grpc.RpcError, match="holds 1024 batches"):
        stock_call(server, "StreamSample", *map(hold, range(1, 1026)))
    assert settle(server, put_back=range(1, 1026)) == []
    assert take(client, 1025) == list(range(1025))

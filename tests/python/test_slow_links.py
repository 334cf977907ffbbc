"""A slow link is not taken for a dead one, and a dead one is still noticed."""

import numpy as np

import replayring as rr
from shards import join
from tables import new_writer, stored, table, write
from tunnel import Tunnel
from waiting import in_background

FRAME = 1_000_000
FRAMES = table({"x": rr.Field("uint8", FRAME)}, capacity=10)
STEPS = {"x": np.random.default_rng(0).integers(0, 256, (1, 10, FRAME), np.uint8)}
SECONDS = 90  # For what takes 20.


def test_ten_megabytes_get_through_a_slow_tunnel_on_their_first_connection(start, connect, cleanup):
    def filled():
        server = start(FRAMES)
        with server.client().writer("t", envs=1) as writer:
            writer.extend(STEPS)
        return server

    empty = start(FRAMES)
    down, sharded, up = (cleanup.enter_context(Tunnel(server.address)) for server in (filled(), filled(), empty))

    def upload():
        with connect(up, "grpc", timeout=SECONDS).writer("t", envs=1) as writer:
            writer.extend(STEPS)
        return empty.client().sample("t", batch_size=1, length=10)

    # They run side by side, because each takes so long.
    batches = {
        "batch": in_background(connect(down, "grpc").sample, "t", batch_size=1, length=10, timeout=SECONDS),
        "shard": in_background(
            join(cleanup, [sharded, start(FRAMES)]).sample, "t", batch_size=1, length=10, timeout=SECONDS
        ),
        "append": in_background(upload),
    }
    for what, batch in batches.items():
        assert np.array_equal(batch.result()["x"], STEPS["x"]), what
    assert [tunnel.connections for tunnel in (down, sharded, up)] == [1, 1, 1]


def test_a_connection_that_goes_silent_is_replaced(proxy, connect):
    client = connect(proxy, "grpc", timeout=25)
    writer = new_writer(client)
    write(writer, [1])
    assert stored(client, 1) == [1]
    proxy.go_silent()
    write(writer, [2])
    assert stored(client, 2) == [1, 2]

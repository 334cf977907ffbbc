"""The stated limits: at each one a request works, and past it the request is refused."""

import contextlib
import shutil

import numpy as np
import pytest

import replayring as rr
from tables import new_writer, stored, table, write
from waiting import wait_until

MIB = 1 << 20
BYTE = rr.Field("uint8")


@pytest.fixture
def server(start):
    return start()


def nested(depth, leaf):
    return {"a": nested(depth - 1, leaf)} if depth else leaf


def named(count, value):
    return {f"f{index}": value for index in range(count)}


def succeeds(call):
    with contextlib.suppress(rr.ResourceExhausted):
        call()
        return True
    return False


# The limit, and the fields of a table with that many of something.
FIELDS = {
    "fields": (1024, lambda count: named(count, BYTE)),
    "axes": (8, lambda count: {"x": rr.Field("uint8", (1,) * count)}),
    "bytes of a name": (256, lambda count: {"é" * 100 + "x" * (count - 200): BYTE}),
    "levels": (128, lambda count: nested(count, BYTE)),
}


@pytest.mark.parametrize("what", FIELDS)
def test_a_table_at_a_limit_stores_and_gives_steps(client, what):
    most, fields = FIELDS[what]

    def step(tree):
        if isinstance(tree, rr.Field):
            return np.full((1, *tree.shape), 7, np.uint8)
        return {name: step(branch) for name, branch in tree.items()}

    def values(tree):
        if isinstance(tree, np.ndarray):
            return tree.item()
        return {name: values(branch) for name, branch in tree.items()}

    with new_writer(client, fields(most), capacity=1) as writer:
        writer.append(step(fields(most)))
    assert values(client.sample("t", batch_size=1)) == values(step(fields(most)))
    with pytest.raises(rr.InvalidArgument, match="256" if what == "levels" else str(most)):
        table(fields(most + 1))


@pytest.mark.parametrize(
    ("most", "options"),
    [
        (256, lambda count: {"name": "x" * count}),
        (1 << 20, lambda count: {"num_envs": count}),
        (2**31 - 1, lambda count: {"capacity": count}),
        (16, lambda count: {"samplers": named(count, rr.Prioritized(length=1))}),
    ],
    ids=["name", "num_envs", "capacity", "samplers"],
)
def test_a_setting_of_a_table_may_reach_its_limit_and_not_pass_it(most, options):
    table(**options(most))
    with pytest.raises(rr.InvalidArgument, match=str(most)):
        table(**options(most + 1))


def test_a_mapping_that_contains_itself_is_refused(server, connect):
    client = connect(server, "local")
    writer = new_writer(client)
    endless = {}
    endless["a"] = endless
    for call in (
        lambda: table(endless),
        lambda: writer.append(endless),
        lambda: client.publish("policy", endless),
        lambda: client.sample("t", batch_size=1, stack=endless),
    ):
        with pytest.raises(rr.InvalidArgument, match="nested too deeply"):
            call()


@pytest.mark.skipif(not shutil.which("protoc"), reason="needs protoc")
def test_the_server_does_not_rely_on_the_clients_checks(server):
    wire = pytest.importorskip("wire")
    field = {"name": "x", "dtype": "D_TYPE_UINT8"}

    def create(**changes):
        described = {"name": "t", "fields": [field], "num_envs": 1, "capacity": 1} | changes
        return "CreateTable", wire.message("CreateTableRequest", table=described).SerializeToString()

    for (method, request), fact in [
        (create(fields=[field | {"name": str(index)} for index in range(1025)]), "1024"),
        (create(fields=[field | {"shape": [1] * 9}]), "8 axes"),
        (create(name="x" * MIB), "256"),
        (create(num_envs=2**62, capacity=4), "num_envs"),
        (("Publish", b"\x12\x00" * MIB), "at most 524288 fields"),  # As many empty arrays.
        (("OpenWriter", wire.message("OpenWriterRequest", table="x" * 65 * MIB).SerializeToString()), "64 MiB"),
    ]:
        code, details = wire.call(server, method, request)
        assert (code.name, fact in details) == ("INVALID_ARGUMENT", True), details
    assert server.client().tables() == []


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2**32, 2**32), {}),
        ((2**8,) * 8, {}),
        ((2**63 - 1,) * 8, {}),
        ((2**61,), {}),
        ((2**11,), {"num_envs": 2**20, "capacity": 2**30}),
    ],
    ids=str,
)
def test_a_size_that_would_wrap_around_is_too_large(client, shape, options):
    for count in (1, 1024):
        with pytest.raises(rr.ResourceExhausted, match="memory limit"):
            client.create_table(table(named(count, rr.Field("float64", shape)), **options))


def test_a_request_may_reach_its_limits_and_not_pass_them(client):
    write(new_writer(client), [7])

    def stream(prefetch):
        with client.stream("t", batch_size=1, prefetch=prefetch) as batches:
            return next(batches)

    for most, call in [
        (1024, lambda frames: client.sample("t", batch_size=1, stack={"x": rr.Stack(frames)})),
        (64, stream),
    ]:
        assert (call(most)["x"] == 7).all()
        with pytest.raises(rr.InvalidArgument, match=str(most)):
            call(most + 1)
    with pytest.raises(rr.InvalidArgument, match=str(2**22)):
        client.sample("t", batch_size=2**22 + 1)
    with pytest.raises(rr.ResourceExhausted):  # 2^65 bytes.
        client.sample("t", batch_size=2**22, length=2**30, boundary="pad", stack={"x": rr.Stack(1024)})


def test_a_server_takes_16384_tables(start, connect):
    client = connect(start(*(table(name=str(index), capacity=1) for index in range(16384))), "grpc")
    with pytest.raises(rr.ResourceExhausted, match="16384 tables"):
        client.create_table(table())
    client.create_table(table(name="0", capacity=1))
    client.delete_table("0")
    client.create_table(table())
    assert len(client.tables()) == 16384


def test_a_server_keeps_weights_under_65536_names(server, connect):
    client = connect(server, "local")
    weights = {"w": np.zeros(1, np.uint8)}
    for index in range(65536):
        client.publish(str(index), weights)
    with pytest.raises(rr.ResourceExhausted, match="65536 names"):
        client.publish("another", weights)
    assert client.publish("0", weights) == 2


@pytest.mark.parametrize("transport", ["local", "grpc"])
def test_published_weights_may_reach_their_limits_and_not_pass_them(client):
    for most, publish in [
        (16384, lambda count: client.publish("many", named(count, np.zeros(1)))),
        (8, lambda count: client.publish("deep", {"w": np.zeros((1,) * count)})),
        (256, lambda count: client.publish("x" * count, {"w": np.zeros(1)})),
    ]:
        assert publish(most) == 1
        with pytest.raises(rr.InvalidArgument, match=str(most)):
            publish(most + 1)
    assert len(client.fetch("many")) == 16384


def test_a_full_server_refuses_newcomers_serves_the_others_and_recovers(start, connect):
    server = start(table(num_envs=3), max_connections=2)
    remote = connect(server, "grpc")
    writers = [remote.writer("t", envs=[env]) for env in range(2)]
    for env, writer in enumerate(writers):
        write(writer, [7], env=env)
    for call in (
        lambda: remote.writer("t", envs=1),
        lambda: stored(remote, 1),
        lambda: remote.fetch("policy"),
        lambda: connect(server, "shm"),
    ):
        with pytest.raises(rr.ResourceExhausted, match="max_connections of 2"):
            call()
    write(writers[0], [8])
    assert remote.info("t").appended == 3
    assert stored(connect(server, "local"), 2) == [7, 8]
    writers[1].close()
    wait_until(lambda: succeeds(lambda: stored(remote, 1)))


def test_shared_memory_connections_count(start, connect):
    server = start(table(), max_connections=2)
    write(connect(server, "local").writer("t", envs=1), [7])
    learners = []

    def join():
        client = connect(server, "shm")
        stored(client, 1)
        learners.append(client)

    wait_until(lambda: succeeds(join) and len(learners) == 2)  # The probe's connection may linger.
    assert not succeeds(join)
    learners.pop().close()
    wait_until(lambda: succeeds(join))


def test_a_batch_above_the_transit_limit_is_refused_and_draws_nothing(start, connect, transport):
    client = connect(start(transit_limit=8 * MIB), transport)
    with new_writer(client, {"x": rr.Field("uint8", MIB)}, capacity=1) as writer:
        writer.append({"x": np.ones((1, MIB), np.uint8)})
    with pytest.raises(rr.ResourceExhausted, match="transit_limit"):
        client.sample("t", batch_size=9)
    assert client.info("t").sampled == 0
    for _ in range(3):  # Together they are above the limit, so each must give its share back.
        wait_until(lambda: succeeds(lambda: client.sample("t", batch_size=5)))


def test_appends_and_weights_above_the_transit_limit_are_refused(start, connect):
    client = connect(start(transit_limit=8 * MIB), "grpc")
    large = np.ones((1, 9 * MIB), np.uint8)
    with pytest.raises(rr.ResourceExhausted, match="transit_limit"):
        client.publish("policy", {"w": large})
    assert client.publish("policy", {"w": large[:, : 7 * MIB]}) == 1
    writer = new_writer(client, {"x": rr.Field("uint8", 9 * MIB)}, capacity=1)
    writer.append({"x": large})
    with pytest.raises(rr.ResourceExhausted, match=r"transit_limit.*1 step unsent"):
        writer.close()


@pytest.mark.parametrize("options", [{"max_connections": 0}, {"max_connections": 2**20 + 1}, {"transit_limit": 0}])
def test_an_impossible_limit_is_refused(start, options):
    with pytest.raises(rr.InvalidArgument, match=next(iter(options))):
        start(**options)

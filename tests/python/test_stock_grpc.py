"""A client that has nothing but the .proto file and gRPC's default settings."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from devices import DEVICE
from processes import run
from waiting import PATIENCE

grpc = pytest.importorskip("grpc")
pytestmark = pytest.mark.skipif(not shutil.which("grpc_python_plugin"), reason="needs protoc and its gRPC plugin")

PROTO = Path(__file__).parents[2] / "proto/replayring/v1/replay.proto"
WIDTH = 1000
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """The folder of the stubs. They are made as top-level modules: `replayring.v1` would hide the package."""
    folder = tmp_path_factory.mktemp("stubs")
    plugin = f"--plugin=protoc-gen-grpc_python={shutil.which('grpc_python_plugin')}"
    result = run("protoc", "-I", PROTO.parent, plugin, f"--python_out={folder}", f"--grpc_python_out={folder}", PROTO)
    assert result.returncode == 0, result.stderr
    sys.path.append(str(folder))
    yield folder
    sys.path.remove(str(folder))


@pytest.fixture
def pb(generated):
    return importlib.import_module("replay_pb2")


@pytest.fixture
def server(serve, monkeypatch):
    for name in ("no_proxy", "no_grpc_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
    return serve()


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


@pytest.fixture
def stub(pb, channel):
    """A server with one table, whose environment 0 is leased to writer 7."""
    stub = importlib.import_module("replay_pb2_grpc").ReplayServiceStub(channel)
    field = {"name": "x", "dtype": "D_TYPE_INT64", "shape": [WIDTH]}
    table = {"name": "t", "fields": [field], "num_envs": 2, "capacity": 100, "device": DEVICE}
    stub.CreateTable(pb.CreateTableRequest(table=table), timeout=PATIENCE)
    assert stub.OpenWriter(pb.OpenWriterRequest(table="t", writer_id=7, count=1), timeout=PATIENCE).envs == [0]
    return stub


def steps(*values):
    return np.add.outer(np.array(values) * WIDTH, np.arange(WIDTH))


def described(count=1, **changes):
    return {"name": "x", "dtype": "D_TYPE_INT64", "shape": [count, WIDTH]} | changes


def append_request(pb, number, *values, **changes):
    request = {"table": "t", "writer_id": 7, "sequence": number, "envs": [0], "lengths": [len(values)]}
    return pb.AppendRequest(
        **request | {"fields": [described(len(values))], "payload": steps(*values).tobytes()} | changes
    )


def append(stub, *requests):
    return [response.sequence for response in stub.Append(iter(requests), timeout=PATIENCE)]


def appended(pb, stub):
    return stub.GetTable(pb.GetTableRequest(table="t"), timeout=PATIENCE).appended


def decode(array, payload, dtype=np.int64):
    return np.frombuffer(payload, dtype, np.prod(array.shape), array.offset).reshape(array.shape)


def collect(responses):
    """The first message of an answer, and its whole payload."""
    parts = [response for response in responses if not response.waiting]
    payload = b"".join(part.payload for part in parts)
    assert len(payload) == parts[0].payload_size
    return parts[0], payload


def status_of(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    assert caught.value.details()
    return caught.value.code()


def test_steps_are_appended_and_sampled(pb, stub):
    flags = {"dtype": "D_TYPE_UINT8", "shape": [2], "offset": steps(2, 3).nbytes}
    payload = steps(2, 3).tobytes() + bytes([0, pb.STEP_FLAG_LAST])
    assert append(stub, append_request(pb, 1, 1), append_request(pb, 2, 2, 3, flags=flags, payload=payload)) == [1, 2]
    query = {"table": "t", "draw": {"batch_size": 1}, "length": 3}
    response = stub.Sample(pb.SampleRequest(query=query), timeout=PATIENCE)
    np.testing.assert_array_equal(decode(response.batch.fields[0], response.payload), steps(1, 2, 3)[None])
    marks = decode(response.batch.flags, response.payload, np.uint8) - pb.STEP_FLAG_STORED
    assert marks.tolist() == [[pb.STEP_FLAG_FIRST, 0, pb.STEP_FLAG_LAST]]
    assert decode(response.batch.probabilities, response.payload, np.float64).tolist() == [1]


def test_a_batch_above_4_mib_is_streamed_and_is_the_one_that_the_package_gets(pb, stub, server, connect):
    append(stub, append_request(pb, 1, *range(20)))
    query = {"table": "t", "draw": {"batch_size": 300, "seed": 1}, "length": 4}
    first, payload = collect(stub.StreamSample(iter([pb.StreamSampleRequest(query=query)]), timeout=PATIENCE))
    assert len(payload) > 2 * 4 * 2**20
    expected = connect(server, "grpc").sample("t", batch_size=300, length=4, seed=1)
    np.testing.assert_array_equal(decode(first.batch.fields[0], payload), expected["x"])
    np.testing.assert_array_equal(decode(first.batch.starts, payload), expected["x"][:, 0, 0] // WIDTH)


def test_a_repeated_sequence_number_is_acknowledged_and_dropped(pb, stub):
    assert append(stub, append_request(pb, 1, 1), append_request(pb, 1, 1)) == [1, 1]
    assert append(stub, append_request(pb, 1, 1), append_request(pb, 2, 2)) == [1, 2]
    assert appended(pb, stub) == 2
    assert stub.OpenWriter(pb.OpenWriterRequest(table="t", writer_id=7, count=1), timeout=PATIENCE).sequence == 2


def test_a_closed_lease_takes_no_more_steps(pb, stub):
    stub.CloseWriter(pb.CloseWriterRequest(table="t", writer_id=7), timeout=PATIENCE)
    assert status_of(lambda: append(stub, append_request(pb, 1, 1))) == Code.FAILED_PRECONDITION


def test_weights_are_published_and_fetched_in_parts(pb, stub):
    values = steps(*range(700))
    payload = values.tobytes()
    parts = [
        pb.PublishRequest(name="policy", arrays=[described(700)], payload_size=len(payload), payload=payload[:1001]),
        pb.PublishRequest(payload=payload[1001:]),
    ]
    assert stub.Publish(iter(parts), timeout=PATIENCE).version == 1
    first, fetched = collect(stub.Fetch(pb.FetchRequest(name="policy"), timeout=PATIENCE))
    assert first.version == 1
    np.testing.assert_array_equal(decode(first.arrays[0], fetched), values)


def test_a_waiting_stream_says_what_it_waits_for(pb, stub):
    request = pb.StreamSampleRequest(query={"table": "t", "draw": {"batch_size": 1}})
    responses = stub.StreamSample(iter([request]), timeout=PATIENCE)
    assert "is empty" in next(responses).waiting
    append(stub, append_request(pb, 1, 5))
    first, payload = collect(responses)
    np.testing.assert_array_equal(decode(first.batch.fields[0], payload), steps(5)[None])


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"table": "typo"}, Code.NOT_FOUND),
        ({"writer_id": 8}, Code.FAILED_PRECONDITION),
        ({"sequence": 2}, Code.FAILED_PRECONDITION),
        ({"sequence": 0}, Code.INVALID_ARGUMENT),
        ({"envs": [1]}, Code.INVALID_ARGUMENT),
        ({"envs": [-1]}, Code.INVALID_ARGUMENT),
        ({"envs": [2]}, Code.INVALID_ARGUMENT),
        ({"lengths": [2]}, Code.INVALID_ARGUMENT),
        ({"lengths": [-1]}, Code.INVALID_ARGUMENT),
        ({"lengths": [1, 1]}, Code.INVALID_ARGUMENT),
        ({"fields": []}, Code.INVALID_ARGUMENT),
        ({"fields": [described(), described()]}, Code.INVALID_ARGUMENT),
        ({"fields": [described(dtype="D_TYPE_FLOAT64")]}, Code.INVALID_ARGUMENT),
        ({"fields": [described(dtype=99)]}, Code.INVALID_ARGUMENT),
        ({"fields": [described(offset=8)]}, Code.INVALID_ARGUMENT),
        ({"fields": [described(offset=-8)]}, Code.INVALID_ARGUMENT),
        ({"fields": [described(shape=[-1, WIDTH])]}, Code.INVALID_ARGUMENT),
        ({"fields": [described(shape=[2**62, 2**62])]}, Code.INVALID_ARGUMENT),
        ({"flags": {"dtype": "D_TYPE_UINT8", "shape": [1]}}, Code.INVALID_ARGUMENT),
        ({"payload": b"short"}, Code.INVALID_ARGUMENT),
        ({"payload_size": 5}, Code.INVALID_ARGUMENT),
        ({"payload_size": 8 * WIDTH + 1}, Code.INVALID_ARGUMENT),
        ({"payload_size": 2**50}, Code.RESOURCE_EXHAUSTED),
        ({"payload_size": 2**62}, Code.INVALID_ARGUMENT),
    ],
    ids=str,
)
def test_a_malformed_append_is_refused_and_the_lease_carries_on(pb, stub, changes, code):
    assert status_of(lambda: append(stub, append_request(pb, 1, 1, **changes))) == code
    assert append(stub, append_request(pb, 1, 1)) == [1]
    assert appended(pb, stub) == 1


@pytest.mark.parametrize(
    ("query", "code"),
    [
        ({}, Code.INVALID_ARGUMENT),
        ({"draw": {}}, Code.INVALID_ARGUMENT),
        ({"draw": {"batch_size": 1, "boundary": 99}}, Code.INVALID_ARGUMENT),
        ({"draw": {"batch_size": 1}, "length": -1}, Code.INVALID_ARGUMENT),
        ({"draw": {"batch_size": 1}, "timeout_seconds": float("nan")}, Code.INVALID_ARGUMENT),
        ({"draw": {"batch_size": 1}, "timeout_seconds": 0}, Code.DEADLINE_EXCEEDED),
        ({"draw": {"batch_size": 2**22}, "length": 100}, Code.RESOURCE_EXHAUSTED),
        ({"read": {"envs": [0, 1], "starts": [0]}}, Code.INVALID_ARGUMENT),
        ({"read": {"envs": [0], "starts": [0]}}, Code.NOT_FOUND),
    ],
    ids=str,
)
def test_a_query_that_cannot_be_served_gets_its_status_code(pb, stub, query, code):
    request = pb.SampleRequest(query={"table": "t"} | query)
    assert status_of(lambda: stub.Sample(request, timeout=PATIENCE)) == code
    assert appended(pb, stub) == 0


def packed(*arrays):
    """The descriptions of named arrays of 8-byte elements, and their payload."""
    descriptions, payload = [], b""
    for name, array in arrays:
        dtype = f"D_TYPE_{array.dtype.name.upper()}"
        descriptions.append({"name": name, "dtype": dtype, "shape": array.shape, "offset": len(payload)})
        payload += array.tobytes()
    return descriptions, payload


@pytest.fixture
def draw(pb, stub):
    """Draws from table "p", which has one terminated episode of rows 0 to 3, with priorities 1, 1 and 2."""
    fields = [{"name": "x", "dtype": "D_TYPE_INT64"}, {"name": "reward", "dtype": "D_TYPE_FLOAT64"}]
    samplers = [{"name": "per", "prioritized": {"n_step": 2, "alpha": 1}}]
    table = {"name": "p", "fields": fields, "num_envs": 1, "capacity": 10, "samplers": samplers}
    stub.CreateTable(pb.CreateTableRequest(table=table), timeout=PATIENCE)
    stub.OpenWriter(pb.OpenWriterRequest(table="p", writer_id=7, count=1), timeout=PATIENCE)
    (x, reward, priority), payload = packed(
        ("x", np.arange(4)), ("reward", np.array([1.0, 2, 4, 8])), ("per", np.array([1.0, 1, 2, 9]))
    )
    flags = {"dtype": "D_TYPE_UINT8", "shape": [4], "offset": len(payload)}
    payload += bytes([0, 0, 0, pb.STEP_FLAG_LAST | pb.STEP_FLAG_TERMINAL])
    changes = {"table": "p", "fields": [x, reward], "priorities": [priority], "flags": flags, "payload": payload}
    append(stub, append_request(pb, 1, *range(4), **changes))

    def draw():
        """For each start in order: its id, and its x, return, next x, discount and probability."""
        query = {"table": "p", "draw": {"batch_size": 100, "sampler": "per", "seed": 0}, "transitions": {"gamma": 0.5}}
        response = stub.Sample(pb.SampleRequest(query=query), timeout=PATIENCE)
        batch, payload = response.batch, response.payload
        now, later = ({array.name: array for array in arrays} for arrays in (batch.fields, batch.next))
        starts, indices = np.unique(decode(batch.starts, payload), return_index=True)
        columns = [(now["x"], "i8"), (now["reward"], "f8"), (later["x"], "i8"), (batch.discounts, "f4")]
        values = [decode(array, payload, dtype)[indices] for array, dtype in [*columns, (batch.probabilities, "f8")]]
        ids = np.empty((len(starts), 5), np.int64)
        ids[:] = [np.uint64(batch.table_id).view(np.int64), 0, 0, 0, batch.length]
        ids[:, 2], ids[:, 3] = starts, decode(batch.rows, payload, np.int32)[indices]
        return ids, np.column_stack(values).tolist()

    return draw


def priority_request(pb, ids, priorities, /, **changes):
    (ids, priorities), payload = packed(("", ids), ("", np.array(priorities, np.float64)))
    return pb.UpdateRequest(**{"table": "p", "ids": ids, "priorities": priorities, "payload": payload} | changes)


def update(stub, *requests):
    assert len(list(stub.Update(iter(requests), timeout=PATIENCE))) == len(requests)


def test_prioritized_transitions_are_drawn_and_their_priorities_updated(pb, stub, draw):
    ids, transitions = draw()
    assert transitions == [[0, 2, 2, 0.25, 0.25], [1, 4, 3, 0, 0.25], [2, 4, 3, 0, 0.5]]
    assert ids[:, 3:].tolist() == [[3, 3], [3, 3], [2, 3]]
    update(stub, priority_request(pb, ids, [3, 0, 1]))
    assert draw()[1] == [[0, 2, 2, 0.25, 0.75], [2, 4, 3, 0, 0.25]]


def test_a_repeated_update_is_acknowledged_and_dropped(pb, stub, draw):
    (ids, x), payload = packed(("", draw()[0][:1]), ("x", np.array([[10]])))
    request = {"table": "p", "ids": ids, "fields": [x], "reduce": "REDUCE_ADD", "payload": payload, "sender_id": 5}
    update(stub, *(pb.UpdateRequest(sequence=number, **request) for number in (1, 1, 2)))
    update(stub, pb.UpdateRequest(sequence=2, **request))
    assert [transition[0] for transition in draw()[1]] == [20, 1, 2]


def test_a_malformed_update_is_refused_and_changes_nothing(pb, stub, draw):
    ids, before = draw()
    malformed = [
        {"sampler": "typo"},
        {"payload": b"short"},
        {"reduce": 99},
        {"ids": None},
        {"ids": {"dtype": "D_TYPE_INT64", "shape": [3, 4]}},
        {"ids": {"dtype": "D_TYPE_INT64", "shape": [3, 5], "offset": 1}},
        {"fields": [{"name": "x", "dtype": "D_TYPE_INT64", "shape": [3, 1]}]},
    ]
    requests = [priority_request(pb, ids, [3, 0, 1], **changes) for changes in malformed]
    requests += [priority_request(pb, ids, priorities) for priorities in ([3, 0], [3, np.nan, 1])]
    for column, value in [(1, -1), (1, 1), (2, -1), (2, 4), (2, 2**63 - 1), (3, 0), (3, 4), (4, 2**62)]:
        wrong = ids.copy()
        wrong[-1, column] = value
        requests.append(priority_request(pb, wrong, [3, 0, 1]))
    for request in requests:
        assert status_of(lambda request=request: update(stub, request)) == Code.INVALID_ARGUMENT, request
    assert draw()[1] == before


def test_every_method_refuses_bytes_that_are_no_message(pb, stub, channel):
    service = pb.DESCRIPTOR.services_by_name["ReplayService"]
    for method in service.methods:
        call = channel.unary_stream(f"/{service.full_name}/{method.name}")
        for garbage in (b"\xff" * 11, b"\x0a\x05ab", b"\x7a\x05ab"):
            code = status_of(lambda call=call, garbage=garbage: list(call(garbage, timeout=PATIENCE)))
            assert code == Code.INVALID_ARGUMENT, (method.name, garbage)
    assert appended(pb, stub) == 0


def grpcurl(server, *arguments, request=None):
    if not shutil.which("grpcurl"):
        pytest.skip("needs grpcurl")
    data = [] if request is None else ["-d", json.dumps(request)]
    result = run("grpcurl", "-plaintext", *data, server.address, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("service", ["", "replayring.v1.ReplayService"])
def test_the_standard_health_check_answers(channel, service):
    request = bytes([0x0A, len(service)]) + service.encode()
    serving = b"\x08\x01"
    assert channel.unary_unary("/grpc.health.v1.Health/Check")(request, timeout=PATIENCE) == serving


def test_grpcurl_can_check_health(server):
    answer = grpcurl(server, "grpc.health.v1.Health/Check")
    assert json.loads(answer) == {"status": "SERVING"}


def test_reflection_lets_grpcurl_call_without_the_proto_file(server, stub):
    assert "replayring.v1.ReplayService" in grpcurl(server, "list").split()
    answer = grpcurl(server, "replayring.v1.ReplayService/GetTable", request={"table": "t"})
    assert json.loads(answer)["table"]["capacity"] == "100"

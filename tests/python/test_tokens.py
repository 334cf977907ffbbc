"""Bearer tokens and their roles, on every transport."""

import shutil
import signal
import socket
import struct
import tempfile
import traceback

import numpy as np
import pytest

import replayring as rr
from processes import run
from proxy import reserved_address
from tables import stored, table, write
from waiting import PATIENCE

Code = pytest.importorskip("grpc").StatusCode
wire = pytest.importorskip("wire")
needs_protoc = pytest.mark.skipif(not shutil.which("protoc"), reason="needs protoc")

SECRET = "s3cret"  # Is in every token, right or wrong.
TOKENS = {role: f"{SECRET}-{role}" for role in ("actor", "learner", "admin", "monitor")}
ADMIN = TOKENS["admin"]
WRONG = [SECRET, ADMIN[:-1], ADMIN + "x", ADMIN.upper()]
ANY, ACTOR, LEARNER, ONLY_ADMIN = set(TOKENS), {"actor", "admin"}, {"learner", "admin"}, {"admin"}
WORKING = ANY - {"monitor"}
TABLE = table(num_envs=4, samplers={"per": rr.Prioritized(length=1)})

QUERY = {"table": "t", "draw": {"batch_size": 1}}
ONE = {"dtype": "D_TYPE_INT64", "shape": [1]}
NO_PRIORITIES = {
    "table": "t",
    "ids": {"dtype": "D_TYPE_INT64", "shape": [0, 5]},
    "priorities": {"dtype": "D_TYPE_FLOAT64", "shape": [0]},
}

# Who may make each call, and a request that then succeeds.
RPCS = {
    "GetServer": (ANY, {}),
    "GetStats": (ANY, {}),
    "ListTables": (ANY, {}),
    "GetTable": (ANY, {"table": "t"}),
    "Fetch": (WORKING, {"name": "policy"}),
    "OpenWriter": (ACTOR, {"table": "t", "writer_id": 7, "count": 1}),
    "Append": (ACTOR, {"table": "t", "writer_id": 7}),
    "CheckAppend": (ACTOR, {"table": "t", "envs": [0], "lengths": [1], "flags": b"\0"}),
    "CloseWriter": (ACTOR, {"table": "t", "writer_id": 7}),
    "Sample": (LEARNER, {"query": QUERY}),
    "StreamSample": (LEARNER, {"query": QUERY}),
    "Weigh": (LEARNER, {"query": QUERY}),
    "Charge": (LEARNER, {"query": QUERY}),
    "Settle": (LEARNER, {"holder_id": 1}),
    "Update": (LEARNER, NO_PRIORITIES),
    "Publish": (LEARNER, {"name": "policy", "arrays": [ONE | {"name": "w"}], "payload": bytes(8)}),
    "Checkpoint": (ONLY_ADMIN, {}),
    "CreateTable": (
        ONLY_ADMIN,
        {"table": {"name": "u", "fields": [ONE | {"name": "x"}], "num_envs": 1, "capacity": 1}},
    ),
    "ClearTable": (ONLY_ADMIN, {"table": "t"}),
    "DeleteTable": (ONLY_ADMIN, {"table": "t"}),
}


@pytest.fixture
def server(start, tmp_path):
    """With tokens, two steps and published weights."""
    server = start(TABLE, tokens=TOKENS, checkpoint_dir=tmp_path / "saved")
    with server.client() as owner, owner.writer("t", envs=1) as writer:
        write(writer, [7, 8])
        owner.publish("policy", {"w": np.zeros(1)})
    return server


@pytest.fixture
def save(tmp_path):
    def save(contents, name="my tokens.txt"):
        (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return tmp_path / name

    return save


def allowed(call):
    try:
        call()
    except rr.PermissionDenied as error:
        message = str(error)
    else:
        return True
    assert SECRET not in message.lower()
    return False


def roles_of(server, token=None, **options):
    """What a token may do on a server that has table "t"."""
    try:
        client = rr.connect(server.address, transport="grpc", timeout=PATIENCE, token=token, **options)
    except rr.PermissionDenied:
        return set()
    with client:
        calls = {
            "actor": lambda: client.writer("t", envs=1).close(),
            "learner": lambda: client.publish("policy", {"w": np.zeros(1)}),
            "admin": lambda: client.clear("t"),
        }
        return {role for role, call in calls.items() if allowed(call)}


def refusal(function, *arguments, **options):
    with pytest.raises(rr.InvalidArgument) as caught:
        function(*arguments, **options)
    assert SECRET not in "".join(traceback.format_exception(caught.value.with_traceback(None)))
    return str(caught.value)


@needs_protoc
def test_every_rpc_has_its_roles_listed_here():
    assert {method.name for method in wire.service().methods} == set(RPCS)


@needs_protoc
@pytest.mark.parametrize("role", TOKENS)
def test_each_rpc_passes_with_its_roles_and_no_other(server, role):
    for name, (roles, fields) in RPCS.items():
        request = wire.message(f"{name}Request", **fields).SerializeToString()
        code, details = wire.call(server, name, request, f"Bearer {TOKENS[role]}")
        assert code == (Code.OK if role in roles else Code.PERMISSION_DENIED), (name, details)
        assert SECRET not in details


@needs_protoc
def test_no_rpc_passes_without_a_right_token(server):
    headers = [None, "", "Bearer ", ADMIN, f"Basic {ADMIN}", *(f"Bearer {token}" for token in [*WRONG, ADMIN * 200])]
    for name, (_, fields) in RPCS.items():
        request = wire.message(f"{name}Request", **fields).SerializeToString()
        for header in headers:
            code, details = wire.call(server, name, request, header)
            assert code == Code.UNAUTHENTICATED, (name, header)
            assert SECRET not in details.lower()
    owner = server.client()
    assert (owner.tables(), stored(owner, 2), owner.fetch("policy").version) == (["t"], [7, 8], 1)


def test_health_checks_need_no_token_and_reflection_is_off(server, start):
    assert wire.call(server, "/grpc.health.v1.Health/Check")[0] == Code.OK
    for version in ("v1", "v1alpha"):
        reflection = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        assert wire.call(server, reflection)[0] == Code.UNIMPLEMENTED
    assert wire.call(start(), reflection)[0] == Code.OK  # Debian's gRPC has only that last version.


def receive(stream, name):
    (size,) = struct.unpack("<I", stream.read(4))
    return wire.message(name).FromString(stream.read(size))


@needs_protoc
@pytest.mark.parametrize("content", [{"query": QUERY}, {"update": NO_PRIORITIES}], ids=["query", "update"])
def test_the_shm_socket_checks_the_token_of_each_request(start, connect, cleanup, content):
    path = cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")) + "/shm"
    write(connect(start(TABLE, tokens=TOKENS, shm_socket=path), "local").writer("t", envs=1), [7])
    right = [(ADMIN, Code.OK), (TOKENS["actor"], Code.PERMISSION_DENIED), (TOKENS["learner"], Code.OK)]
    for wrong in ["", ADMIN + "\0", *WRONG]:
        raw = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        raw.settimeout(PATIENCE)
        raw.connect(path)
        stream = cleanup.enter_context(raw.makefile("rb"))
        receive(stream, "ShmHello")
        for token, expected in [*right, (wrong, Code.UNAUTHENTICATED)]:
            request = wire.message("ShmRequest", token=token.encode(), **content).SerializeToString()
            raw.sendall(struct.pack("<I", len(request)) + request)
            response = receive(stream, "ShmResponse")
            assert response.code == expected.value[0], response.error
            assert response.HasField("batch") == (expected == Code.OK and "query" in content)
        assert stream.read() == b""


@pytest.mark.parametrize("role", TOKENS)
def test_each_method_of_a_client_passes_with_its_roles_and_no_other(server, connect, transport, role):
    client = connect(server, transport, token=TOKENS[role])
    ids = server.client().sample("t", batch_size=1).ids

    def first(stream):
        with stream:
            next(stream)

    def append():
        with client.writer("t", envs=[0]) as writer:
            write(writer, [9])

    calls = {
        "tables": (ANY, client.tables),
        "info": (ANY, lambda: client.info("t")),
        "fetch": (WORKING, lambda: client.fetch("policy")),
        "writer": (ACTOR, append),
        "sample": (LEARNER, lambda: client.sample("t", batch_size=1)),
        "read": (LEARNER, lambda: stored(client, 1)),
        "stream": (LEARNER, lambda: first(client.stream("t", batch_size=1))),
        "sample_transitions": (LEARNER, lambda: client.sample_transitions("t", batch_size=1, reward="x")),
        "stream_transitions": (LEARNER, lambda: first(client.stream_transitions("t", batch_size=1, reward="x"))),
        "update_priorities": (LEARNER, lambda: client.update_priorities("t", ids, 2)),
        "update": (LEARNER, lambda: client.update("t", ids, {"x": [[5]]})),
        "publish": (LEARNER, lambda: client.publish("policy", {"w": np.zeros(2 << 20)})),
        "checkpoint": (ONLY_ADMIN, client.checkpoint),
        "create_table": (ONLY_ADMIN, lambda: client.create_table(table(name="u"))),
        "clear": (ONLY_ADMIN, lambda: client.clear("t")),
        "delete_table": (ONLY_ADMIN, lambda: client.delete_table("t")),
    }
    assert {name for name in dir(client) if not name.startswith("_")} == {*calls, "close", "shards", "transport"}
    passed = [name for name, (_, call) in calls.items() if allowed(call)]
    assert passed == [name for name, (roles, _) in calls.items() if role in roles]


def test_a_wrong_token_is_refused_on_connecting(server, connect, transport):
    assert [token for token in WRONG if allowed(lambda token=token: connect(server, transport, token=token))] == []


def test_only_a_local_client_needs_no_token(server, connect, transport):
    assert allowed(lambda: connect(server, transport).clear("t")) == (transport == "local")


def test_a_server_without_tokens_takes_a_client_that_has_one(start):
    assert roles_of(start(TABLE), SECRET) == WORKING


def test_a_role_may_have_several_tokens_and_a_token_several_roles(start):
    longest = "x" * 1024
    server = start(TABLE, tokens={"actor": ["a", "both"], "learner": ("both", longest)})
    expected = {"a": {"actor"}, "both": {"actor", "learner"}, longest: {"learner"}, longest[1:]: set()}
    assert {token: roles_of(server, token) for token in expected} == expected


def test_clients_are_refused_once_a_restart_has_withdrawn_their_token(start, connect, cleanup, remote_transport):
    address = cleanup.enter_context(reserved_address())
    with start(TABLE, address=address, tokens=TOKENS) as server:
        client = connect(server, remote_transport, token=ADMIN)
        writer = client.writer("t", envs=1)
        write(writer, [7])
        assert stored(client, 1) == [7]
    start(TABLE, address=address, tokens={"admin": "another"})
    assert not allowed(lambda: stored(client, 1))
    assert not allowed(lambda: write(writer, [8]))
    assert not allowed(writer.close)


LINES = "actor: a+/=\nlearner: b#1\n"
SERVER_FILES = {
    "plain": LINES,
    "no final newline": LINES.rstrip(),
    "CRLF and BOM": LINES.replace("\n", "\r\n").encode("utf-8-sig"),
    "quotes": "actor: \"a+/=\"\nlearner: 'b#1'\n",
    "comments": '# Für alle.\n\nactor: a+/=  # The fleet.\n  # admin: old\nlearner: "b#1"\t# GPU 0\n',
    "other separators": "  Actor = a+/=  \nLEARNER\tb#1\n",
}


@pytest.mark.parametrize("form", SERVER_FILES)
def test_a_servers_token_file_reads_the_same_however_it_was_saved(start, save, form):
    server = start(TABLE, token_file=save(SERVER_FILES[form]))
    assert [roles_of(server, token) for token in ("a+/=", "b#1", "old")] == [{"actor"}, {"learner"}, set()]


@pytest.mark.parametrize(
    "form", ["{}", "{}\n", "\ufeff{}\r\n", '  "{}" \n\n', "# The fleet's.\r\n{}\r\n", "'{}'  # The fleet's.\n"]
)
def test_a_clients_token_file_reads_the_same_however_it_was_saved(server, save, form):
    assert roles_of(server, token_file=save(form.format(TOKENS["actor"]))) == {"actor"}


@pytest.mark.parametrize(
    ("contents", "fact"),
    [
        ("", "no token"),
        (f"# admin: {SECRET}\n", "no token"),
        (f"{SECRET}\n", "line 1"),
        (f"actor: a\n{SECRET}: admin\n", "line 2"),
        (f"actor: a\n\nactors: {SECRET}\n", "line 3"),
        ("admin:\n", "line 1"),
        ('admin: ""\n', "line 1"),
        ("admin: # To do.\n", "line 1"),
        (f"admin: {SECRET} other\n", "without spaces"),
        (f"admin: \u201c{SECRET}\u201d\n", "ASCII"),
        pytest.param(f"admin: {SECRET * 200}\n", "1024", id="too long"),
        (f"admin: {SECRET}\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_token_file_stops_the_start_and_is_not_quoted(start, save, contents, fact):
    message = refusal(start, token_file=save(contents))
    assert "my tokens.txt" in message
    assert fact in message


@pytest.mark.parametrize(
    "tokens",
    [{}, {"admin": ""}, {"admin": []}, {"admin": None}, {"admin": SECRET.encode()}, {SECRET: "admin"}, SECRET],
    ids=repr,
)
def test_bad_tokens_stop_the_start_and_are_not_quoted(start, tokens):
    assert "token" in refusal(start, tokens=tokens)


def test_a_clients_bad_token_is_refused_and_not_quoted(server, save, tmp_path):
    for options in [
        *({"token": token} for token in ("", f"{SECRET} b", f"{SECRET}\nb", f"{SECRET}é", SECRET.encode())),
        {"token": SECRET, "token_file": save(SECRET, "one")},
        {"token_file": save(f"admin: {SECRET}\n", "a server's")},
        {"token_file": save(f"{SECRET}\nother\n", "two")},
        {"token_file": save("# To do.\n", "none")},
        {"token_file": tmp_path / "absent"},
    ]:
        assert "token" in refusal(rr.connect, server.address, timeout=PATIENCE, **options)


def test_a_server_joins_the_tokens_of_its_arguments_file_and_environment(start, save, monkeypatch):
    for role, value in {"ACTOR": "a", "LEARNER": "b\r\n", "ADMIN": '"c"'}.items():
        monkeypatch.setenv(f"REPLAYRING_{role}_TOKEN", value)
    server = start(TABLE, tokens={"actor": "d"}, token_file=save("learner: e"))
    assert [roles_of(server, token) for token in "abcdef"] == [
        *({"actor"}, {"learner"}, WORKING),
        *({"actor"}, {"learner"}, set()),
    ]


@pytest.mark.parametrize("value", ["", " ", '""'])
def test_an_empty_variable_stops_the_start(start, monkeypatch, value):
    monkeypatch.setenv("REPLAYRING_ADMIN_TOKEN", value)
    assert "REPLAYRING_ADMIN_TOKEN" in refusal(start)


def test_a_client_takes_its_token_from_the_environment_unless_given_one(server, save, monkeypatch):
    monkeypatch.setenv("REPLAYRING_TOKEN", TOKENS["actor"])
    assert roles_of(server) == {"actor"}
    assert roles_of(server, TOKENS["learner"]) == roles_of(server, token_file=save(TOKENS["learner"])) == {"learner"}


def test_the_environment_may_name_a_clients_token_file(server, save, monkeypatch):
    monkeypatch.setenv("REPLAYRING_TOKEN_FILE", str(save(TOKENS["actor"] + "\n")))
    assert (roles_of(server), roles_of(server, TOKENS["learner"])) == ({"actor"}, {"learner"})
    monkeypatch.setenv("REPLAYRING_TOKEN", ADMIN)
    assert "either" in refusal(rr.connect, server.address)


def test_no_repr_shows_a_token(server, connect, transport):
    client = connect(server, transport, token=ADMIN)
    with client.writer("t", envs=1) as writer, client.stream("t", batch_size=1) as stream:
        shown = [(thing, getattr(thing, "__dict__", None)) for thing in (server, client, writer, stream)]
        assert SECRET not in repr([shown, client.info("t")])


def test_the_commands_take_tokens_and_neither_print_nor_save_them(serve, save, tmp_path):
    tokens = save("".join(f"{role}: {token}\n" for role, token in TOKENS.items()))
    server = serve("--token-file", tokens, "--checkpoint-dir", tmp_path / "saved", "--shm-access", "none")
    for command, roles in {"health": {None, *ANY}, "info": ANY, "checkpoint": ONLY_ADMIN}.items():
        for role in (None, "learner", "admin"):
            flags = ["--token-file", save(TOKENS[role], role)] if role else []
            result = run("replayring", command, server.address, "--timeout", PATIENCE, *flags)
            assert (result.returncode, "token" in result.stderr) == ((0, False) if role in roles else (1, True))
            assert SECRET not in result.stdout + result.stderr
    for token, status in [(ADMIN, 0), (SECRET, 1)]:
        assert run("replayring", "info", server.address, env={"REPLAYRING_TOKEN": token}).returncode == status
    server.send_signal(signal.SIGTERM)
    assert server.finish() == []
    assert SECRET not in server.stderr
    assert {SECRET.encode() in path.read_bytes() for path in (tmp_path / "saved").iterdir()} == {False}


@pytest.mark.parametrize("address", ["[::]:0", "0:0", "[::ffff:0.0.0.0]:0"])
def test_other_spellings_of_any_address_are_refused_without_authentication(start, address):
    # Were the address accepted, the table would still stop the start before anything listens.
    assert "allow_unauthenticated" in refusal(start, TABLE, address=address, memory_limit=1)

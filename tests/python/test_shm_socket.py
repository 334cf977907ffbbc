"""The socket of the shm transport: where it is, who may use it, and what happens when it is out of reach."""

import os
import secrets
import socket
import stat
import tempfile
from pathlib import Path

import pytest

import replayring as rr
from processes import run
from proxy import reserved_address
from tables import new_writer, stored, write
from waiting import PATIENCE


@pytest.fixture
def path():
    """Shorter than pytest's own temporary paths, which may not fit a socket's."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder, "replay.sock")


def round_trip(client):
    with new_writer(client) as writer:
        write(writer, [7, 8])
    return stored(client, 2)


def test_auto_takes_shared_memory_on_the_same_host(server):
    with rr.connect(server.address, timeout=PATIENCE) as client:
        assert client.transport == "shm"


@pytest.mark.parametrize(("access", "mode"), [(None, 0o600), ("user", 0o600), ("group", 0o660), ("all", 0o666)])
def test_the_socket_is_the_users_alone_unless_opened_up_and_goes_with_the_server(path, access, mode):
    with rr.Server(shm_socket=path, **({"shm_access": access} if access else {})):
        assert stat.S_IMODE(path.stat().st_mode) == mode
    assert not path.exists()


def test_flags_win_over_the_config_file(serve, path, tmp_path):
    config = tmp_path / "replay.yaml"
    config.write_text(f"shm_socket: {path}\nshm_access: all\n")
    serve("--config", config, "--shm-access", "group")
    assert stat.S_IMODE(path.stat().st_mode) == 0o660


def test_a_relative_path_works_for_a_client_in_another_folder(path, connect, monkeypatch):
    monkeypatch.chdir(path.parent)
    with rr.Server(shm_socket=path.name) as server:
        monkeypatch.chdir("/")
        assert round_trip(connect(server, "shm")) == [7, 8]


@pytest.mark.parametrize(
    ("obstacle", "message"), [("off", "turned off"), ("elsewhere", "this host"), ("replaced", "another server")]
)
def test_out_of_reach_it_is_an_error_if_asked_for_and_otherwise_grpc(cleanup, path, obstacle, message):
    server = cleanup.enter_context(rr.Server(shm_socket=path, shm_access="none" if obstacle == "off" else "user"))
    path.unlink(missing_ok=True)
    if obstacle == "replaced":
        cleanup.enter_context(rr.Server(shm_socket=path))
    with pytest.raises(rr.FailedPrecondition, match=message):
        rr.connect(server.address, transport="shm", timeout=PATIENCE)
    with rr.connect(server.address, timeout=PATIENCE) as client:
        assert client.transport == "grpc"
        assert round_trip(client) == [7, 8]


def test_a_restart_without_shared_memory_is_an_error_if_asked_for_and_otherwise_grpc(cleanup, connect):
    address = cleanup.enter_context(reserved_address())
    with rr.Server(address=address) as server:
        strict = connect(server, "shm")
        easy = cleanup.enter_context(rr.connect(address, timeout=PATIENCE))
        assert (round_trip(easy), easy.transport) == ([7, 8], "shm")
    with rr.Server(address=address, shm_access="none"):
        assert (round_trip(easy), easy.transport) == ([7, 8], "grpc")
        with pytest.raises(rr.FailedPrecondition, match="turned off"):
            stored(strict, 2)


def test_a_killed_servers_socket_is_taken_over(serve, connect, path):
    serve("--shm-socket", path).kill()
    assert path.is_socket()
    assert round_trip(connect(serve("--shm-socket", path), "shm")) == [7, 8]


def test_a_live_servers_socket_is_left_alone(connect, path):
    with rr.Server(shm_socket=path) as first:
        with pytest.raises(rr.FailedPrecondition, match="another server"):
            rr.Server(shm_socket=path)
        assert round_trip(connect(first, "shm")) == [7, 8]


def test_a_server_leaves_a_successors_socket_behind(path):
    with rr.Server(shm_socket=path) as first:
        path.rename(path.with_suffix(".old"))
        with rr.Server(shm_socket=path):
            first.stop()
            assert path.is_socket()


def test_old_dead_sockets_with_default_names_are_swept_away(cleanup):
    dead, recent, live = paths = [Path(f"/tmp/replayring-{secrets.token_hex(8)}.sock") for _ in range(3)]
    for path in paths:
        cleanup.callback(path.unlink, missing_ok=True)
        listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(path))
    listener.listen()
    for path in (dead, live):
        os.utime(path, (0, 0))
    with rr.Server():
        assert [path.exists() for path in (dead, recent, live)] == [False, True, True]


def test_a_file_at_the_path_is_left_alone(path):
    path.write_text("notes")
    result = run("replayring", "serve", "--listen", "127.0.0.1:0", "--shm-socket", path)
    assert result.returncode == 1
    assert str(path) in result.stderr
    assert path.read_text() == "notes"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shm_access": "everyone"}, rr.InvalidArgument, "shm_access.*everyone"),
        ({"shm_socket": ""}, rr.InvalidArgument, "shm_socket"),
        ({"shm_socket": "/tmp/" + "x" * 200}, rr.InvalidArgument, "107 bytes"),
        ({"shm_socket": "/tmp/a\0b"}, rr.InvalidArgument, "must be a path"),
        ({"shm_socket": "/no/such/folder/replay.sock"}, rr.FailedPrecondition, "No such file"),
    ],
)
def test_impossible_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        rr.Server(**options)


@pytest.mark.parametrize("garbage", [b"\xff\xff\xff\xff", b"\x03\0\0\0\xff\xff\xff"])
def test_garbage_ends_only_its_own_connection(connect, path, garbage):
    with rr.Server(shm_socket=path) as server, socket.socket(socket.AF_UNIX) as raw:
        raw.settimeout(PATIENCE)
        raw.connect(str(path))
        raw.sendall(garbage)
        while raw.recv(4096):
            pass
        assert round_trip(connect(server, "shm")) == [7, 8]

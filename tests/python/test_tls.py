"""TLS and mutual TLS."""

import shutil
import socket
import time
from types import SimpleNamespace

import numpy as np
import pytest

import replayring as rr
from certificates import Authority
from processes import run
from proxy import reserved_address
from tables import new_writer, stored, table, write
from waiting import PATIENCE, in_background

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """The options of servers and of clients, by name."""
    folder = tmp_path_factory.mktemp("certificates")
    ours, theirs = Authority(folder, "ours"), Authority(folder, "theirs")
    server = ours.issue("server", "IP:127.0.0.1", "DNS:replay.test")
    trusting = {"tls_ca": ours.path}
    servers = {
        "plain": {},
        "tls": server,
        "mutual": server | {"tls_client_ca": ours.path},
        "elsewhere": ours.issue("elsewhere", "DNS:replay.test"),
        "foreign": theirs.issue("foreign", "IP:127.0.0.1"),
    }
    clients = {
        "plain": {},
        "system": {"tls": True},
        "trusting": trusting,
        "naming": trusting | {"tls_server_name": "replay.test"},
        "misnaming": trusting | {"tls_server_name": "other.test"},
        "member": trusting | ours.issue("member"),
        "stranger": trusting | theirs.issue("stranger"),
    }
    return SimpleNamespace(servers=servers, clients=clients, ours=ours.path, theirs=theirs.path)


def flags(options):
    return [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]


def round_trip(client):
    with new_writer(client) as writer:
        write(writer, [7, 8])
    return stored(client, 2)


@pytest.mark.parametrize(("server", "client"), [("tls", "trusting"), ("mutual", "member"), ("elsewhere", "naming")])
def test_steps_and_weights_pass(pki, start, connect, remote_transport, server, client):
    client = connect(start(**pki.servers[server]), remote_transport, **pki.clients[client])
    assert round_trip(client) == [7, 8]
    weights = np.arange(1 << 20)  # Several messages.
    client.publish("policy", {"w": weights})
    np.testing.assert_array_equal(client.fetch("policy")["w"], weights)


def test_a_certificate_does_not_stand_in_for_a_token(pki, start, connect):
    server = start(table(), tokens={"actor": "a"}, **pki.servers["mutual"])
    with pytest.raises(rr.PermissionDenied, match="needs a token"):
        connect(server, "grpc", **pki.clients["member"])
    assert connect(server, "grpc", token="a", **pki.clients["member"]).tables() == ["t"]


@pytest.mark.parametrize(
    ("server", "client", "cause"),
    [
        ("foreign", "trusting", "not from an authority of tls_ca"),
        ("tls", "system", "not from an authority of tls_ca"),
        ("elsewhere", "trusting", "for other names.*tls_server_name"),
        ("tls", "misnaming", "for other names.*other.test"),
        ("tls", "plain", "it uses TLS; give tls"),
        ("mutual", "plain", "it uses TLS; give tls"),
        ("plain", "trusting", "doesn't use TLS"),
        ("mutual", "trusting", "needs a client certificate"),
        ("mutual", "stranger", "refuses tls_cert.*tls_client_ca"),
    ],
)
def test_settings_that_can_never_connect_fail_without_waiting(pki, start, server, client, cause):
    address = start(**pki.servers[server]).address
    began = time.monotonic()
    with pytest.raises(rr.Unavailable, match=f"{address}.*{cause}"):
        rr.connect(address, timeout=PATIENCE, **pki.clients[client])
    assert time.monotonic() - began < PATIENCE / 4


@pytest.mark.parametrize(("server", "client"), [("plain", "plain"), ("mutual", "member")])
def test_a_port_that_hangs_up_until_the_server_starts_is_waited_for(pki, start, cleanup, server, client):
    address = cleanup.enter_context(reserved_address())
    host, port = address.split(":")
    with socket.create_server((host, int(port))) as tunnel:
        tunnel.settimeout(PATIENCE)
        connecting = in_background(rr.connect, address, timeout=PATIENCE, **pki.clients[client])
        for _ in range(3):
            tunnel.accept()[0].close()
    start(address=address, **pki.servers[server])
    with connecting.result(PATIENCE) as connected:
        assert round_trip(connected) == [7, 8]


def test_a_client_rides_out_a_restart_with_a_wrong_certificate(pki, start, connect, cleanup):
    address = cleanup.enter_context(reserved_address())
    with start(address=address, **pki.servers["tls"]) as server:
        client = connect(server, "grpc", **pki.clients["trusting"])
    with start(address=address, **pki.servers["foreign"]), pytest.raises(rr.Unavailable, match="gave up"):
        client.tables(timeout=0.3)
    start(address=address, **pki.servers["tls"])
    assert round_trip(client) == [7, 8]


def test_files_may_be_bundles_with_crlf_a_bom_and_notes(pki, start, connect, tmp_path):
    def bundle(name, *parts):
        text = "".join(f"# {part.name}\n{part.read_text()}\n" for part in parts)
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        return tmp_path / name

    own, member = pki.servers["tls"], pki.clients["member"]
    authorities = bundle("authorities.pem", pki.theirs, pki.ours)
    server = bundle("server.pem", own["tls_key"], own["tls_cert"], pki.ours)
    client = bundle("client.pem", member["tls_cert"], member["tls_key"])
    started = start(tls_cert=server, tls_key=server, tls_client_ca=authorities)
    assert round_trip(connect(started, "grpc", tls_ca=authorities, tls_cert=client, tls_key=client)) == [7, 8]


@pytest.mark.parametrize("end", ["server", "client"])
def test_a_bad_file_is_refused_by_name(pki, start, tmp_path, end):
    ca = "tls_client_ca" if end == "server" else "tls_ca"
    good = pki.servers["tls"] | {ca: pki.ours}
    cert, key = good["tls_cert"], good["tls_key"]

    def saved(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    def without_a_line(path):
        lines = path.read_text().splitlines(keepends=True)
        return "".join(lines[:1] + lines[2:])

    locked = run("openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:word").stdout
    use = start if end == "server" else lambda **options: rr.connect(start().address, timeout=0, **options)
    for changes, cause in [
        *(({name: tmp_path / "absent"}, f'{name} ".*absent": No such file') for name in good),
        *(({name: saved(name, without_a_line(path))}, f"{name} .* is damaged") for name, path in good.items()),
        ({"tls_cert": saved("chain", cert.read_text() + pki.ours.read_text()[:200])}, "tls_cert .* is damaged"),
        ({"tls_key": pki.clients["member"]["tls_key"]}, "member.key.* is not the key of .*server.pem"),
        ({"tls_key": saved("locked", locked)}, "tls_key .* passphrase"),
        ({"tls_key": key.read_text()}, "^tls_key must be the path of a PEM file, not its contents$"),
        ({"tls_cert": key, "tls_key": cert}, "tls_cert .* has no CERTIFICATE"),
        ({"tls_key": None}, "both tls_cert and tls_key"),
        ({"tls_cert": None}, "tls_cert and tls_key"),
    ]:
        with pytest.raises(rr.InvalidArgument, match=cause):
            use(**good | changes)


def test_settings_that_make_no_sense_are_refused(pki, start):
    with pytest.raises(rr.InvalidArgument, match="tls_client_ca needs tls_cert"):
        start(tls_client_ca=pki.ours)
    with pytest.raises(rr.InvalidArgument, match="tls_server_name"):
        rr.connect(start().address, timeout=0, tls_server_name="")


def test_tls_alone_is_not_enough_to_listen_beyond_loopback(pki, start):
    with pytest.raises(rr.InvalidArgument, match="allow_unauthenticated"):
        # Were the address accepted, the table would still stop the start before anything listens.
        start(table(), address="0.0.0.0:0", memory_limit=1, **pki.servers["tls"])


@pytest.mark.parametrize("source", ["flags", "config"])
def test_the_commands_use_tls(pki, serve, tmp_path, source):
    options = pki.servers["mutual"]
    config = tmp_path / "replay.yaml"
    config.write_text("".join(f"{name}: {path}\n" for name, path in options.items()))
    settings = flags(options) if source == "flags" else ["--config", config]
    server = serve(*settings, "--checkpoint-dir", tmp_path / "saved", "--shm-access", "none")
    member = pki.clients["member"] | pki.clients["naming"]
    for command in ("health", "info", "checkpoint"):
        for client, cause in [(member, ""), ({}, "it uses TLS"), (pki.clients["trusting"], "client certificate")]:
            result = run("replayring", command, server.address, "--timeout", PATIENCE, *flags(client))
            assert (result.returncode, cause in result.stderr) == (int(bool(cause)), True), result.stderr

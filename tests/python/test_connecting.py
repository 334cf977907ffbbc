"""Addresses, listening and connecting."""

import gc

import pytest

import replayring as rr
from conftest import REMOTE_TRANSPORTS
from proxy import reserved_address
from tables import table
from waiting import blocked


def test_auto_picks_a_transport_that_works(server):
    with rr.connect(server.address, timeout=60) as client:
        assert client.transport in REMOTE_TRANSPORTS
        assert client.tables() == []


def test_an_unknown_transport_is_refused(server):
    with pytest.raises(rr.InvalidArgument, match="pigeon"):
        rr.connect(server.address, transport="pigeon")


@pytest.mark.parametrize("address", ["", "127.0.0.1", "127.0.0.1:", "127.0.0.1:port", "127.0.0.1:0", 1234])
def test_a_malformed_address_is_refused_without_waiting(address):
    with pytest.raises(rr.InvalidArgument, match="address"):
        rr.connect(address, timeout=1)


@pytest.mark.parametrize("timeout", [0, 0.2])
def test_connecting_to_nothing_is_unavailable_and_names_the_address(remote_transport, timeout):
    with reserved_address() as address, pytest.raises(rr.Unavailable, match=address):
        rr.connect(address, transport=remote_transport, timeout=timeout)


def test_connect_waits_for_a_server_that_starts_late(remote_transport):
    with reserved_address() as address:
        connecting = blocked(rr.connect, address, transport=remote_transport, timeout=60)
        with rr.Server([table()], address=address), connecting.result() as client:
            assert client.tables() == ["t"]


def test_two_servers_cannot_share_a_port(server):
    with pytest.raises(rr.FailedPrecondition, match=server.address):
        rr.Server(address=server.address)


def test_listening_beyond_loopback_is_refused_without_the_flag():
    with pytest.raises(rr.InvalidArgument, match="allow_unauthenticated"):
        rr.Server(address="0.0.0.0:0")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tables": [table(), table()]}, "twice"),
        ({"tables": table()}, "list"),
        ({"threads": 0}, "threads"),
        ({"memory_limit": 0}, "memory_limit"),
        ({"lease_timeout": 0}, "lease_timeout"),
    ],
)
def test_impossible_server_options_are_refused(options, message):
    with pytest.raises(rr.InvalidArgument, match=message):
        rr.Server(**options)


def test_a_local_client_keeps_its_server_alive():
    client = rr.Server([table()]).client(timeout=60)
    gc.collect()
    assert client.tables() == ["t"]


def test_proxy_variables_are_ignored(server, python, remote_transport):
    script = f"""
        import replayring as rr
        print(rr.connect({server.address!r}, transport={remote_transport!r}, timeout=10).tables())
    """
    with reserved_address() as closed:
        env = dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], f"http://{closed}")
        assert python(script, env=env | {"no_proxy": "", "no_grpc_proxy": ""}).finish() == ["[]"]

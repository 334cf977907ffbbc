"""A server without tokens serves only its own user and root. Acting as another user takes root's rights."""

import os
import subprocess

import pytest

import isolated
from processes import faulty_system
from waiting import wait_until

OWNER, STRANGER = 60001, 60002
HOSTS = ["127.0.0.1", "[::1]", "localhost"]

# Everything is imported first, because another user may not be able to read it.
SERVER = """
    import os, sys
    import replayring as rr
    from tables import table
    os.setuid(int(sys.argv[1]))
    host = sys.argv[2] + ":0"
    with rr.Server([table()], address=host, metrics_address=host, **eval(sys.argv[3])) as server:
        server.client().publish("policy", {"w": bytes(4)})
        print(server.address, server.metrics_address)
        input()
"""
VISITOR = """
    import base64, encodings.idna, grpc._channel, http.client, os, sys
    import replayring as rr
    import wire
    os.setuid(int(sys.argv[1]))
    class server:
        address, metrics_address, token = sys.argv[2], sys.argv[3], sys.argv[4] or None

    try:
        with rr.connect(server.address, token=server.token, timeout=60) as client:
            print(client.fetch("policy").version)
    except rr.PermissionDenied as error:
        print("denied" if "another user" in str(error) else error)
    stock = lambda method: wire.call(server, method, authorization=f"Bearer {server.token}")[0].name
    print(stock("/replayring.v1.ReplayService/ListTables"), stock("/grpc.health.v1.Health/Check"))
    scraper = http.client.HTTPConnection(server.metrics_address)
    password = base64.b64encode(f":{server.token}".encode())
    scraper.request("GET", "/metrics", headers={"Authorization": b"Basic " + password})
    print(scraper.getresponse().status)
"""
SERVED, REFUSED = ["1", "OK OK", "200"], ["denied", "PERMISSION_DENIED OK", "403"]


@pytest.fixture(autouse=True)
def as_root():
    if subprocess.run(["setpriv", "--reuid", str(STRANGER), "true"], capture_output=True).returncode != 0:
        isolated.unavailable("needs root's right to act as other users")


@pytest.fixture
def visit(python):
    """Starts a server as OWNER, and returns a function that tells how a user fares there."""

    def visit(host="127.0.0.1", env=None, **options):
        addresses = python(SERVER, OWNER, host, repr(options), env=env).read_line().split()
        return lambda user, token="": python(VISITOR, user, *addresses, token).finish()

    return visit


@pytest.mark.parametrize("fault", [None, "no-netlink"])
@pytest.mark.parametrize("host", HOSTS)
def test_by_default_only_the_owner_and_root_get_in(visit, host, fault):
    fares = visit(host, env=fault and faulty_system(fault))
    assert [fares(user) for user in (STRANGER, OWNER, 0)] == [REFUSED, SERVED, SERVED]


def test_tokens_or_allow_unauthenticated_let_others_in(visit):
    assert visit(allow_unauthenticated=True)(STRANGER) == SERVED
    assert visit(tokens={"actor": "secret"})(STRANGER, "secret") == SERVED


def test_a_stranger_who_has_already_hung_up_is_not_taken_for_root(serve, python):
    """The kernel shows root as the owner of a socket that its process has closed."""
    server = serve()
    server.pause()
    script = f"""
        import encodings.idna, os, socket, sys
        os.setuid({STRANGER})
        socket.create_connection(sys.argv[1].split(":")).close()
    """
    python(script, server.address).finish()
    server.resume()
    wait_until(lambda: "another user of this host" in server.stderr, timeout=10)


def test_the_shared_memory_socket_is_no_way_around_it(start, python):
    path = f"/tmp/replayring-test-{os.getpid()}.sock"
    start(shm_socket=path, shm_access="all")
    script = """
        import os, socket, sys
        os.setuid(int(sys.argv[1]))
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(sys.argv[2])
            print("greeted" if link.recv(100) else "turned away")
    """
    assert [python(script, user, path).finish() for user in (STRANGER, 0)] == [["turned away"], ["greeted"]]

"""Fixtures for every test. Whatever one of them starts, it also ends."""

import contextlib
import os
import signal
import tempfile

import pytest

import hand_over
import replayring as rr
from devices import DEVICE
from processes import ServeProcess, start_python
from proxy import Proxy
from waiting import PATIENCE

TRANSPORTS = ["local", "grpc", "shm"]
REMOTE_TRANSPORTS = [transport for transport in TRANSPORTS if transport != "local"]


def pytest_configure():
    # A shell starts a background job with signals ignored, and the tests' child processes would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
    for name in list(os.environ):
        if name.startswith("REPLAYRING_") and "TOKEN" in name:  # A developer's own would close every server.
            del os.environ[name]


@pytest.fixture(autouse=True)
def hands_over(request, monkeypatch):
    """Whether this is a conformance test on a GPU, whose batches then read as NumPy's."""
    needed = DEVICE != "cpu" and request.node.get_closest_marker("conformance") is not None
    if needed:
        hand_over.install(monkeypatch.setattr)
    return needed


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture(params=REMOTE_TRANSPORTS)
def remote_transport(request):
    return request.param


@pytest.fixture
def server():
    """An empty server in this process."""
    with rr.Server() as server:
        yield server


@pytest.fixture
def start(cleanup):
    """Starts an `rr.Server` with a shared-memory socket in a folder of its own."""

    def start(*tables, **options):
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))  # A socket's path must be short.
        return cleanup.enter_context(rr.Server(tables, **{"shm_socket": f"{folder}/shm"} | options))

    return start


@pytest.fixture
def connect(cleanup):
    """Makes clients of anything with an `address`. The local transport needs an `rr.Server`."""

    def close(client):
        # A test may have stopped the server first.
        with contextlib.suppress(rr.Error):
            client.close(timeout=0)

    def connect(server, transport, timeout=PATIENCE, **options):
        if transport == "local":
            client = server.client(timeout=timeout, **options)
        else:
            client = rr.connect(server.address, transport=transport, timeout=timeout, **options)
        cleanup.callback(close, client)
        assert client.transport == transport
        return client

    return connect


@pytest.fixture
def client(server, connect, transport):
    """A client of `server`, on each transport in turn."""
    with connect(server, transport) as client:
        yield client


@pytest.fixture
def serve(cleanup):
    """Starts `replayring serve` with further flags, and returns once it listens."""
    return lambda *flags, **options: cleanup.enter_context(ServeProcess(*flags, **options))


@pytest.fixture
def python(cleanup, hands_over):
    """Starts a script in an interpreter of its own."""
    prelude = "import hand_over; hand_over.install()\n" if hands_over else ""
    return lambda *arguments, **options: cleanup.enter_context(start_python(*arguments, prelude=prelude, **options))


@pytest.fixture
def proxy(server):
    """A TCP proxy in front of `server`."""
    with Proxy(server.address) as proxy:
        yield proxy


@pytest.fixture
def record(client):
    """Wraps an environment in a `Recording` on `client`."""
    from recording import Recording  # Most tests do without Gymnasium.

    with contextlib.ExitStack() as stack:

        def record(env, **options):
            recording = Recording(client, env, **options)
            stack.callback(recording.env.close)
            return recording

        yield record

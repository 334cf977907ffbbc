"""A fault that passes is not taken for one that lasts."""

import concurrent.futures
import socket

import grpc
import numpy as np
import pytest

import replayring as rr
from checkpoints import files, running
from processes import faulty_system, run
from tables import new_writer, stored, table, write
from waiting import PATIENCE, blocked, wait_until

MIB = 1 << 20


def test_a_failed_read_stops_the_start_and_leaves_the_checkpoint(tmp_path):
    with running(tmp_path) as client:
        writer = new_writer(client)
        for x in (1, 2):
            write(writer, [x])
            client.checkpoint()
    before = files(tmp_path)
    command = ["timeout", "10", "replayring", "serve", "--listen", "127.0.0.1:0", "--checkpoint-dir", tmp_path]
    result = run(*command, env=faulty_system("bad-read"))
    assert (result.returncode, files(tmp_path)) == (1, before)
    assert "Input/output error" in result.stderr
    with running(tmp_path) as client:
        assert stored(client, 2) == [1, 2]


def test_a_file_system_without_locks_serves_one_server_at_a_time(tmp_path, serve, connect):
    lustre = faulty_system("no-locks")
    first = serve("--checkpoint-dir", tmp_path, env=lustre)
    client = connect(first, "grpc")
    write(new_writer(client), [1, 2])
    client.checkpoint()
    second = run("replayring", "serve", "--listen", "127.0.0.1:0", "--checkpoint-dir", tmp_path, env=lustre)
    assert (second.returncode, "another server is using" in second.stderr) == (1, True)
    first.kill()
    assert stored(connect(serve("--checkpoint-dir", tmp_path, env=lustre), "grpc"), 2) == [1, 2]


def test_a_server_that_has_run_out_of_descriptors_accepts_again(python):
    server = python("""
        import os, resource
        import replayring as rr
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        server = rr.Server(metrics_address="127.0.0.1:0")
        files = []
        try:
            while True:
                files.append(os.dup(0))
        except OSError:
            print(server.address, server.metrics_address)
        input()
        for file in files:
            os.close(file)
        input()
    """)
    address, metrics_address = server.read_line().split()
    with socket.create_connection(metrics_address.split(":"), PATIENCE) as scraper:
        scraper.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        connecting = blocked(rr.connect, address, timeout=PATIENCE)
        wait_until(lambda: "ulimit -n" in server.stderr, timeout=10)
        server.write_line()
        assert connecting.result().tables() == []
        assert b" 200 " in scraper.recv(100)


class BusyRelay(grpc.GenericRpcHandler):
    """Passes calls on to a server, but refuses every other one, as gRPC does when it has no thread to spare."""

    def __init__(self, channel):
        self._channel = channel
        self._refusing = {}

    def service(self, details):
        def relay(requests, context):
            self._refusing[details.method] = not self._refusing.get(details.method)
            if self._refusing[details.method]:
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "Server Threadpool Exhausted")
            yield from self._channel.stream_stream(details.method)(requests)

        return grpc.stream_stream_rpc_method_handler(relay)


def test_calls_are_tried_again_when_grpc_itself_is_too_busy(server, cleanup):
    channel = cleanup.enter_context(grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]))
    relay = grpc.server(concurrent.futures.ThreadPoolExecutor(8), [BusyRelay(channel)])
    port = relay.add_insecure_port("127.0.0.1:0")
    relay.start()
    cleanup.callback(relay.stop, 0)
    with rr.connect(f"127.0.0.1:{port}", transport="grpc", timeout=PATIENCE) as client:
        write(new_writer(client), [1, 2])
        assert stored(client, 2) == [1, 2]


def test_a_writer_waits_for_memory_that_a_learner_has_for_the_moment(start, connect):
    frames = table({"x": rr.Field("uint8", 6 * MIB)}, capacity=2)
    server = start(frames, table(name="other"), transit_limit=8 * MIB)
    learner = connect(server, "grpc")
    waiting = blocked(learner.sample, "other", batch_size=100_000)  # Its memory is set aside while it waits.
    writer = connect(server, "grpc").writer("t", envs=1)
    writer.append({"x": np.ones((1, 6 * MIB), np.uint8)})
    with pytest.raises(rr.Timeout):
        writer.flush(timeout=1)
    learner.close()
    assert waiting.exception()
    writer.flush()
    assert server.client().info("t").steps == 1

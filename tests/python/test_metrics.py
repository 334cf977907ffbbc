"""/metrics, as Prometheus's own parser reads it."""

import base64
import contextlib
import re
import socket
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import replayring as rr
from tables import new_writer, table, write
from waiting import PATIENCE, blocked, wait_until

ANY_PORT = "127.0.0.1:0"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(address, password=None):
    request = urllib.request.Request(f"http://{address}/metrics")
    if password is not None:
        request.add_header("Authorization", "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode())
    with DIRECT.open(request, timeout=PATIENCE) as response:
        families = text_string_to_metric_families(response.read().decode())
    return [family for family in families if not family.name.startswith("exposer_")]  # Those are the library's own.


def metric(server, name, **labels):
    (value,) = [
        sample.value
        for family in fetch(server.metrics_address)
        for sample in family.samples
        if sample.name == f"replayring_{name}" and labels.items() <= sample.labels.items()
    ]
    return value


@pytest.fixture
def server(start):
    return start(metrics_address=ANY_PORT, memory_limit=1 << 30)


def test_fill_rates_and_leases(server, client):
    client.create_table(table(num_envs=3, capacity=10, samplers={"per": rr.Prioritized(length=2)}))
    writer = client.writer("t", envs=2)
    write(writer, range(9))
    write(writer, range(7))
    client.sample("t", batch_size=5, length=4)
    client.sample_transitions("t", batch_size=6, n_step=3, reward="x")
    ids = client.sample("t", batch_size=3, sampler="per").ids
    client.update_priorities("t", ids, 2)
    expected = {
        "stored_steps": 10,
        "capacity_steps": 30,
        "envs": 3,
        "leased_envs": 2,
        "writers": 1,
        "learners": 1,
        "appended_steps_total": 16,
        "sampled_slices_total": 14,
        "sampled_steps_total": 5 * 4 + 6 + 3 * 2,
        "replay_ratio": 2,
    }
    assert {name: metric(server, name, table="t") for name in expected} == expected
    calls = {"append": 2, "sample": 3, "update": 1}
    assert {call: metric(server, "call_duration_seconds_count", call=call) for call in calls} == calls
    assert metric(server, "call_duration_seconds_bucket", call="sample", le="+Inf") == 3
    assert metric(server, "call_duration_seconds_sum", call="sample") > 0
    writer.close()
    assert (metric(server, "writers"), metric(server, "leased_envs")) == (0, 0)


def test_the_age_of_a_slice_is_the_steps_since_its_first(server, client):
    write(new_writer(client, capacity=500), range(400))
    ages = 399 - client.sample("t", batch_size=32, length=2)["x"][:, 0]
    assert metric(server, "sample_age_steps_sum") == ages.sum()
    assert metric(server, "sample_age_steps_bucket", le="100") == (ages <= 100).sum()
    client.sample("t", batch_size=1001)
    assert metric(server, "sample_age_steps_count") == 1033


def test_each_learner_counts_once(server, connect):
    write(new_writer(server.client()), [1])
    for transport in ("local", "grpc", "shm"):
        client = connect(server, transport)
        client.sample("t", batch_size=1)
        with client.stream("t", batch_size=1) as stream:
            next(stream)
    assert metric(server, "learners") == 3


LIMITER = {"limiter": rr.SamplesPerInsert(1, unit="slices", tolerance=4)}


@pytest.mark.parametrize(
    ("call", "reason", "settings"),
    [
        ("sample", "no_data", {}),
        ("sample", "min_steps", {"min_steps": 50}),
        ("sample", "limiter", LIMITER),
        ("append", "limiter", LIMITER),
        ("append", "queue_full", {"capacity": 4, "samplers": {"q": rr.Queue(length=1, period=1)}}),
    ],
)
def test_a_wait_shows_with_its_reason_while_it_lasts(server, connect, call, reason, settings):
    client = connect(server, "local")
    writer = new_writer(client, **settings)
    write(writer, [1, 2])

    def without_end():
        while True:
            if call == "append":
                write(writer, [3])
            else:
                client.sample("t", batch_size=2, length=5 if reason == "no_data" else 1)

    waiting = blocked(without_end)
    wait_until(lambda: metric(server, "blocked_seconds_total", call=call, reason=reason) > 0.1)
    (family,) = [family for family in fetch(server.metrics_address) if family.name == "replayring_blocked_calls"]
    assert {(s.labels["call"], s.labels["reason"]): s.value for s in family.samples if s.value} == {(call, reason): 1}
    client.delete_table("t")
    assert isinstance(waiting.exception(PATIENCE), rr.NotFound)


def test_a_wait_that_has_ended_stops_counting(server, client):
    client.create_table(table())
    with pytest.raises(rr.Timeout):
        client.sample("t", batch_size=1, timeout=0.1)
    labels = {"call": "sample", "reason": "no_data"}
    wait_until(lambda: metric(server, "blocked_calls", **labels) == 0)
    assert metric(server, "blocked_seconds_total", **labels) == metric(server, "blocked_seconds_total", **labels) > 0


def test_a_silent_writer_counts_as_expired(start, python):
    server = start(table(), metrics_address=ANY_PORT, lease_timeout=1)
    script = "import sys, replayring; w = replayring.connect(sys.argv[1]).writer('t', envs=1); print(); input()"
    actor = python(script, server.address)
    actor.read_line()
    actor.pause()
    wait_until(lambda: metric(server, "expired_leases_total") == 1)


def test_memory_follows_the_tables_and_a_deleted_table_leaves_no_series(server):
    client = server.client()
    client.create_table(table({"x": rr.Field("uint8", 1000)}, capacity=10_000))
    assert 1e7 <= metric(server, "memory_stored_bytes") < 1.5e7
    assert metric(server, "memory_limit_bytes") == 1 << 30
    assert metric(server, "memory_resident_bytes") > 1e6
    client.delete_table("t")
    assert metric(server, "memory_stored_bytes") == 0
    assert not any(sample.labels for family in fetch(server.metrics_address) for sample in family.samples)


def test_checkpoints_show_and_a_restore_is_no_burst_of_appends(start, tmp_path):
    with start(metrics_address=ANY_PORT, checkpoint_dir=tmp_path) as server:
        write(new_writer(server.client()), range(7))
        path = Path(server.client().checkpoint())
        assert (metric(server, "checkpoints_total"), metric(server, "checkpoint_failures_total")) == (1, 0)
        assert metric(server, "checkpoint_size_bytes") == path.stat().st_size
        uptime = metric(server, "uptime_seconds")
        wait_until(lambda: metric(server, "checkpoint_age_seconds") > uptime)
    server = start(metrics_address=ANY_PORT, checkpoint_dir=tmp_path)
    assert (metric(server, "stored_steps"), metric(server, "appended_steps_total")) == (7, 0)


def test_a_tables_name_stays_a_label(server):
    name = 'é"} 1 \\ {a="\\n'
    write(writer := new_writer(server.client(), name=name), [1])
    writer.close()
    assert metric(server, "stored_steps", table=name) == 1


def test_a_server_with_tokens_takes_one_as_the_password(start):
    address = start(metrics_address=ANY_PORT, tokens={"monitor": "a:b", "admin": "c"}).metrics_address
    assert fetch(address, "a:b")
    for wrong in (None, "", "a", "a:bc"):
        with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
            fetch(address, wrong)
        refusal.value.close()


def test_requests_that_are_odd_or_never_finished_do_not_stop_a_scrape(server):
    odd = [b"", b"\r\n\r\n", b"GET\r\n\r\n", b"GET /x HTTP/1.1\r\nAuthorization: Basic *\r\n\r\n", bytes(20_000)]
    with contextlib.ExitStack() as stack:
        for request in [*odd, b"GET /metrics?a=b HTTP/1.1\r\n"]:
            link = stack.enter_context(socket.create_connection(server.metrics_address.split(":"), timeout=60))
            link.sendall(request)
        assert metric(server, "memory_limit_bytes") == 1 << 30
        link.sendall(b"\r\n")
        assert link.recv(100).startswith(b"HTTP/1.1 200 OK")


def test_bad_addresses_stop_the_start(start, server):
    # Were the address accepted, the table would still stop the start before anything listens.
    with pytest.raises(rr.InvalidArgument, match="allow_unauthenticated"):
        start(table(), metrics_address="0.0.0.0:0", memory_limit=1)
    with pytest.raises(rr.InvalidArgument, match="metrics"):
        start(metrics_address="7374")
    with pytest.raises(rr.FailedPrecondition, match="in use"):
        start(metrics_address=server.metrics_address)
    assert start().metrics_address is None


@pytest.mark.parametrize("by_flag", [True, False])
def test_the_command_serves_them(serve, tmp_path, by_flag):
    (tmp_path / "config").write_text(f"metrics_listen: {ANY_PORT}")
    process = serve(*(["--metrics-listen", ANY_PORT] if by_flag else ["--config", tmp_path / "config"]))
    address = re.search(r"http://(\S+)/metrics", process.stderr)[1]
    assert "replayring_uptime_seconds" in [family.name for family in fetch(address)]


def test_the_docs_list_every_metric_and_the_alerts_use_no_other(start, tmp_path):
    server = start(metrics_address=ANY_PORT, checkpoint_dir=tmp_path)
    write(new_writer(server.client()), np.arange(2))
    names = {family.name + "_total" * (family.type == "counter") for family in fetch(server.metrics_address)}
    root = Path(__file__).parents[2]
    rows = re.findall(r"^\| (`.*?) \|", (root / "docs/monitoring.md").read_text(), re.MULTILINE)
    assert {f"replayring_{name}" for name in re.findall(r"`(\w+)`", "".join(rows))} == names
    assert set(re.findall(r"replayring_\w+", (root / "deploy/alerts.yml").read_text())) <= names

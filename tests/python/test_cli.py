"""The `replayring` executable."""

import signal

import pytest

import replayring as rr
from processes import run
from proxy import reserved_address
from tables import new_writer, table, write

SERVE = ["replayring", "serve", "--listen", "127.0.0.1:0"]


def test_serve_needs_no_config_and_prints_nothing_but_its_address(serve, connect, remote_transport):
    server = serve()
    client = connect(server, remote_transport)
    assert client.tables() == []
    client.create_table(table())
    server.send_signal(signal.SIGTERM)
    assert server.finish() == []
    assert 'created table "t"' in server.stderr


def test_the_log_can_be_turned_off(serve):
    server = serve("--log-level", "off")
    server.send_signal(signal.SIGTERM)
    server.finish()
    assert server.stderr == ""


def test_info_describes_each_table(server, connect):
    client = connect(server, "local")
    client.create_table(table({"obs": {"pixels": rr.Field("uint8", (84, 84))}}, name="atari", min_steps=50))
    writer = new_writer(client, num_envs=2, capacity=4)
    write(writer, range(6))
    client.sample("t", batch_size=3)
    result = run("replayring", "info", server.address)
    assert (result.returncode, result.stderr) == (0, "")
    heading, atari, counted = (" ".join(part.split()) for part in result.stdout.split("\n\n"))
    assert heading == f"{server.address} has 2 tables"
    for fact in ('"atari"', '"obs/pixels" uint8[84, 84]', "sampling starts at 50"):
        assert fact in atari
    for fact in (
        "2 rings of 4 steps",
        "stored 4 steps (50% full)",
        "appended 6 steps",
        "sampled 3 slices",
        "writers 1",
    ):
        assert fact in counted


def test_health_succeeds_while_a_server_is_serving(server):
    result = run("replayring", "health", server.address)
    assert (result.returncode, result.stdout) == (0, f"{server.address} is serving\n")


@pytest.mark.parametrize("command", ["info", "health"])
def test_an_absent_server_is_exit_status_1(command):
    with reserved_address() as address:
        result = run("replayring", command, address, "--timeout", "0.1")
    assert (result.returncode, result.stdout) == (1, "")
    assert address in result.stderr


def test_a_paused_server_is_not_healthy(serve):
    server = serve()
    server.pause()
    assert run("replayring", "health", server.address, "--timeout", "0.1").returncode == 1


def test_a_port_in_use_is_exit_status_1(server):
    result = run("replayring", "serve", "--listen", server.address)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"cannot listen on {server.address}" in result.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["replayring"], "serve"),
        (["replayring", "sevre"], "sevre"),
        ([*SERVE, "--confg", "a.yaml"], "--confg"),
        ([*SERVE, "--threads", "0"], "threads"),
        ([*SERVE, "--threads", "many"], "threads"),
        ([*SERVE, "--memory-limit", "lots"], "--memory-limit"),
        ([*SERVE, "--memory-limit", "4G"], "4GiB or 4GB"),
        ([*SERVE, "--log-level", "loud"], "--log-level"),
        (["replayring", "serve", "--listen", "127.0.0.1"], "HOST:PORT"),
        (["replayring", "serve", "--listen", "0.0.0.0:0"], "--allow-unauthenticated"),
        (["replayring", "info", "127.0.0.1"], "HOST:PORT"),
        (["replayring", "health", "127.0.0.1"], "HOST:PORT"),
    ],
    ids=lambda value: " ".join(value[1:]) if isinstance(value, list) else "",
)
def test_bad_usage_is_exit_status_2_and_says_why(command, message):
    result = run(*command)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["replayring"], ["serve", "info", "top", "checkpoint", "health", "Example"]),
        (SERVE, ["--config", "--listen", "--metrics-listen", "--memory-limit", "Example"]),
        (["replayring", "info", "127.0.0.1:0"], ["HOST:PORT", "--timeout", "--json", "Example"]),
        (["replayring", "top", "127.0.0.1:0"], ["HOST:PORT", "--interval", "Example"]),
        (["replayring", "checkpoint", "127.0.0.1:0"], ["HOST:PORT", "--timeout", "Example"]),
        (["replayring", "health", "127.0.0.1:0"], ["HOST:PORT", "--timeout", "Example"]),
    ],
)
def test_help_lists_what_a_command_takes(command, words):
    result = run(*command, "--help")
    assert result.returncode == 0
    assert [word for word in words if word not in result.stdout] == []


def test_the_executable_and_the_package_have_one_version():
    assert run("replayring", "--version").stdout == f"replayring {rr.__version__}\n"

"""`replayring top` and `replayring info --json`."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import termios

import pytest

import replayring as rr
from processes import Process, run
from proxy import reserved_address
from tables import new_writer, table, write
from waiting import PATIENCE, blocked, in_background, wait_until


def view(server, *flags):
    result = run("replayring", "top", server.address, "--count", 1, "--interval", 0.2, "--timeout", "1min", *flags)
    assert (result.returncode, result.stderr) == (0, "")
    assert "\x1b" not in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80
    return result.stdout


def test_it_shows_fill_and_clients(server, connect):
    assert "no tables" in view(server)
    client = connect(server, "grpc")
    write(writer := new_writer(client, capacity=2000), range(500))
    client.sample("t", batch_size=1)
    text = view(server)
    assert '"t" on cpu: idle' in text
    assert f"[{'#' * 9}{'.' * 27}]  25%  500 of 2k steps" in text
    assert re.search(r"1 writer +0 steps/s\n.*1 client +0 slices/s", text)
    writer.close()


@pytest.mark.parametrize("slow", ["actors", "learners"])
def test_it_names_the_side_that_the_other_waits_for(server, connect, slow):
    client = connect(server, "local")
    writer = new_writer(client, limiter=rr.SamplesPerInsert(1, unit="slices", tolerance=4))
    write(writer, [1])

    def hurry():
        while True:
            client.sample("t", batch_size=1) if slow == "actors" else write(writer, [1])

    blocked(hurry)
    text = view(server)
    assert f"{slow} are the bottleneck" in text
    assert re.search(rf"^  (?!{slow})\w+ .* held \d+% for the limiter$", text, re.MULTILINE)


def test_it_shows_rates_and_the_replay_ratio(server, connect):
    client = connect(server, "local")
    writer = new_writer(client, capacity=4)
    write(writer, range(4))

    def work():
        while True:
            write(writer, [1])
            client.sample("t", batch_size=3, length=4)

    in_background(work)
    ratio, age = wait_until(lambda: re.search(r"ratio ([\d.]+), mean age ([\d.]+) steps", view(server))).groups()
    assert (float(ratio), float(age)) == (pytest.approx(12, rel=0.2), 3)


def test_it_shows_one_table_and_blames_learners_for_a_queue_that_drops(start, connect):
    name = "long " * 50
    queue = table(name=name, capacity=2, samplers={"q": rr.Queue(length=1, period=1, on_full="drop")})
    server = start(table(name="other"), queue)
    writer = connect(server, "local").writer(name, envs=1)

    def work():
        while True:
            write(writer, [1])

    in_background(work)
    text = wait_until(lambda: "learners are the bottleneck" in (text := view(server, "--table", name)) and text)
    assert "other" not in text
    result = run("replayring", "top", server.address, "--table", "typo")
    assert (result.returncode, result.stderr) == (1, 'replayring: there is no table "typo"\n')


def test_it_rides_out_a_stall(serve, cleanup):
    server = serve()
    top = cleanup.enter_context(Process(["replayring", "top", server.address, "--interval", 0.05, "--timeout", 1]))
    wait_until(lambda: "no tables" in top.read_line())
    server.pause()
    wait_until(lambda: "does not answer" in top.read_line())
    server.resume()
    wait_until(lambda: "no tables" in top.read_line())


def test_output_that_cannot_be_written_is_a_failure(server):
    result = run("sh", "-c", f"replayring info --json {server.address} >/dev/full")
    assert (result.returncode, "No space" in result.stderr) == (1, True)


def test_it_rides_out_a_restart(start, cleanup):
    address = cleanup.enter_context(reserved_address())
    with start(table(name="old"), address=address):
        top = cleanup.enter_context(Process(["replayring", "top", address, "--interval", 0.05, "--timeout", 1]))
        wait_until(lambda: '"old"' in top.read_line())
    wait_until(lambda: "does not answer" in top.read_line())
    start(table(name="new"), address=address)
    wait_until(lambda: '"new"' in top.read_line())
    top.send_signal(signal.SIGTERM)
    assert top.wait() == 0


@pytest.mark.parametrize("leave", ["q", signal.SIGINT, signal.SIGTERM])
def test_it_leaves_a_terminal_as_it_found_it(start, cleanup, leave):
    ours, theirs = pty.openpty()
    cleanup.callback(os.close, ours)
    cleanup.callback(os.close, theirs)
    settings = termios.tcgetattr(theirs)
    os.set_blocking(ours, False)
    top = cleanup.enter_context(
        subprocess.Popen(["replayring", "top", start(table()).address], stdin=theirs, stdout=theirs)
    )
    cleanup.callback(top.kill)
    output = bytearray()

    def has_shown(text):
        with contextlib.suppress(BlockingIOError):
            output.extend(os.read(ours, 1 << 16))
        return text in output

    wait_until(lambda: has_shown(b'"t" on cpu'))
    assert termios.tcgetattr(theirs) != settings
    os.write(ours, b"q") if leave == "q" else top.send_signal(leave)
    assert top.wait(PATIENCE) == 0
    wait_until(lambda: has_shown(b"\x1b[?25h\x1b[?1049l"))
    assert termios.tcgetattr(theirs) == settings


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--interval", "0"], 2, "--interval"),
        (["--interval", "x"], 2, "--interval"),
        (["--count", "0"], 2, "--count"),
        (["--timeout", "0.1"], 1, "127.0.0.1"),
    ],
)
def test_its_failures(flags, status, message):
    with reserved_address() as address:
        result = run("replayring", "top", address, *flags)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_info_as_json(server):
    name = 'é "\\'
    settings = {
        "num_envs": 2,
        "samplers": {"per": rr.Prioritized(n_step=3, alpha=0.5), "q": rr.Queue(length=2, period=2, on_full="drop")},
        "limiter": rr.SamplesPerInsert(2, unit="slices", tolerance=100),
    }
    write(writer := new_writer(server.client(), name=name, **settings), range(5))
    result = run("replayring", "info", "--json", server.address)
    assert json.loads(result.stdout) == {
        "address": server.address,
        "tables": [
            {
                "name": name,
                "num_envs": 2,
                "capacity": 100,
                "device": "cpu",
                "min_steps": 0,
                "fields": {"x": {"dtype": "int64", "shape": []}},
                "samplers": {
                    "per": {"type": "prioritized", "n_step": 3, "period": 1, "history": 0, "alpha": 0.5},
                    "q": {"type": "queue", "length": 2, "period": 2, "boundary": "cross", "history": 0}
                    | {"on_full": "drop"},
                },
                "limiter": {"ratio": 2, "unit": "slices", "tolerance": 100},
                "steps": 5,
                "appended": 5,
                "sampled": 0,
                "writers": 1,
                "dropped": 0,
                "stale_updates": 0,
            }
        ],
    }
    writer.close()

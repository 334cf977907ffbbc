"""A server with a checkpoint_dir saves however its process ends, short of a crash."""

import re
import signal
import textwrap
from pathlib import Path

import pytest

from checkpoints import running
from processes import Process
from tables import new_writer, stored, table, write
from waiting import wait_until

STEPS = list(range(1000))
START = """
import multiprocessing, os, signal, sys, threading, time
import replayring as rr
from tables import table

def start(transport="local"):
    global server, client, writer
    server = rr.Server([table(capacity=2000)], checkpoint_dir=sys.argv[1])
    client = server.client() if transport == "local" else rr.connect(server.address, transport=transport)
    writer = client.writer("t", envs=1)
    for x in range(1000):
        writer.append({"x": [x]})

def linger():
    print("ready")
    while True:
        time.sleep(60)
"""


@pytest.fixture
def script(python, tmp_path):
    return lambda text: python(START + textwrap.dedent(text), tmp_path)


def saved_steps(folder):
    with running(folder, table(capacity=2000)) as client:
        steps = client.info("t").steps
        return stored(client, steps) if steps else []


def catches(process, number):
    mask = re.search(r"SigCgt:\s+(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(mask, 16) >> (number - 1) & 1


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT", "SIGUSR1", "SIGUSR2", "SIGALRM"])
def test_a_signal_saves_and_then_has_its_usual_effect(script, tmp_path, name):
    process = script("start(); linger()")
    process.read_line()
    process.send_signal(signal.Signals[name])
    assert process.wait() == -signal.Signals[name]
    assert saved_steps(tmp_path) == STEPS


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("threading.Thread(target=lambda: (start(), linger())).start()", id="started in a thread"),
        pytest.param("start(); import ctypes; print('ready'); ctypes.PyDLL(None).getchar()", id="stuck in C"),
        pytest.param("start(); print('ready'); client.sample('t', batch_size=1, length=1500)", id="in a call"),
    ],
)
def test_it_saves_whatever_the_program_is_doing(script, tmp_path, text):
    process = script(text)
    process.read_line()
    process.send_signal(signal.SIGTERM)
    assert (process.wait(), process.stderr) == (-signal.SIGTERM, "")
    assert saved_steps(tmp_path) == STEPS


def test_steps_that_a_writer_of_the_same_process_has_buffered_are_saved(script, tmp_path, remote_transport):
    process = script(f"start({remote_transport!r}); os.kill(os.getpid(), signal.SIGTERM); linger()")
    assert process.wait() == -signal.SIGTERM
    assert saved_steps(tmp_path) == STEPS


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    ("name", "ending", "status"),
    [
        ("SIGTERM", "sys.exit(3)", 3),
        ("SIGTERM", "os._exit(3)", 3),
        ("SIGTERM", "signal.signal(number, signal.SIG_DFL); signal.raise_signal(number); sys.exit()", -signal.SIGTERM),
        ("SIGUSR1", "signal.signal(number, signal.SIG_DFL); os.kill(os.getpid(), number)", -signal.SIGUSR1),
    ],
)
def test_a_handler_of_the_programs_own_still_runs(script, tmp_path, when, name, ending, status):
    steps = [f"signal.signal(signal.{name}, handle)", "start()"]
    process = script(f"""
        def handle(number, frame):
            print("handled", client.info("t").steps)
            {ending}
        {"; ".join(steps if when == "before" else steps[::-1])}
        linger()
    """)
    process.read_line()
    process.send_signal(signal.Signals[name])
    assert (process.read_line(), process.wait()) == ("handled 1000", status)
    assert saved_steps(tmp_path) == STEPS


def test_a_handler_in_c_that_ends_the_process_at_once_runs_after_a_save(script, tmp_path):
    process = script(
        "import ctypes; libc = ctypes.CDLL(None); libc.signal(signal.SIGTERM, libc._exit); start(); linger()"
    )
    process.read_line()
    process.send_signal(signal.SIGTERM)
    assert process.wait() == signal.SIGTERM  # The handler's argument, as an exit status.
    assert saved_steps(tmp_path) == STEPS


def test_a_signal_that_the_program_ignores_or_survives_leaves_the_server_running(script, tmp_path):
    process = script("""
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: print("handled"))
        start()
        print("ready")
        input()
        writer.append({"x": [1000]})
    """)
    process.read_line()
    process.send_signal(signal.SIGHUP)
    for _ in range(2):
        process.send_signal(signal.SIGTERM)
        assert process.read_line() == "handled"
    process.write_line()
    process.finish()
    assert saved_steps(tmp_path) == [*STEPS, 1000]


def test_it_saves_after_a_c_library_has_given_the_signal_its_default_action(script, tmp_path):
    process = script("import ctypes; start(); ctypes.CDLL(None).signal(signal.SIGTERM, None); linger()")
    process.read_line()
    wait_until(lambda: catches(process, signal.SIGTERM), timeout=10)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == -signal.SIGTERM
    assert saved_steps(tmp_path) == STEPS


def test_a_forked_child_dies_of_a_signal_without_touching_the_server(script, tmp_path):
    process = script("""
        start()
        if (child := os.fork()) == 0:
            os.kill(os.getpid(), signal.SIGTERM)
            linger()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), os.listdir(sys.argv[1]), client.info("t").steps)
    """)
    assert process.finish() == ["-15 ['lock'] 1000"]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", 0),
        ("sys.exit(3)", 3),
        ("1 / 0", 1),
        ("os._exit(3)", 3),
        ("import ctypes; ctypes.CDLL(None).exit(3)", 3),
    ],
)
def test_the_end_of_a_script_saves_although_a_daemon_thread_holds_the_server(script, tmp_path, ending, status):
    process = script(f"start(); threading.Thread(target=linger, daemon=True).start(); {ending}")
    assert process.wait() == status, process.stderr
    assert saved_steps(tmp_path) == STEPS


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.kill(os.getpid(), signal.SIGTERM); signal.pause()"])
def test_steps_that_a_limiter_still_holds_are_reported(script, ending):
    process = script(f"""
        limiter = rr.SamplesPerInsert(1, unit="slices", tolerance=0)
        server = rr.Server([table(limiter=limiter)], checkpoint_dir=sys.argv[1])
        writer = rr.connect(server.address).writer("t", envs=1)
        for x in range(5):
            writer.append({{"x": [x]}})
        {ending}
    """)
    process.wait()
    assert "4 steps unsent" in process.stderr or "ends with 4 steps" in process.stderr


def test_the_programs_exit_handlers_can_still_use_the_server(script, tmp_path):
    script("import atexit; atexit.register(lambda: client.publish('last', {'w': [1]})); start()").finish()
    with running(tmp_path) as client:
        assert client.fetch("last", timeout=0).version == 1


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_the_end_of_a_multiprocessing_worker_saves_after_its_threads(python, tmp_path, method):
    main = f"""
        def work():
            start()
            later = lambda: (threading.main_thread().join(), writer.append({{"x": [1000]}}))
            threading.Thread(target=later).start()

        if __name__ == "__main__":
            multiprocessing.get_context({method!r}).Process(target=work).start()
    """
    (tmp_path / "main.py").write_text(START + textwrap.dedent(main))
    launch = "import os, sys; os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    python(launch, tmp_path / "main.py", tmp_path / "saved").finish()
    assert saved_steps(tmp_path / "saved") == [*STEPS, 1000]


@pytest.mark.parametrize(("name", "status"), [("SIGHUP", 0), ("SIGUSR1", -signal.SIGUSR1)])
def test_the_command_saves_when_its_terminal_closes_and_on_other_signals(serve, connect, tmp_path, name, status):
    server = serve("--checkpoint-dir", tmp_path)
    write(new_writer(connect(server, "grpc"), capacity=2000), STEPS)
    server.send_signal(signal.Signals[name])
    assert server.wait() == status
    assert saved_steps(tmp_path) == STEPS


def test_under_nohup_the_command_outlives_its_terminal():
    with Process(["nohup", "replayring", "serve", "--listen", "127.0.0.1:0"]) as server:
        server.read_line()
        server.send_signal(signal.SIGHUP)
        server.send_signal(signal.SIGTERM)  # Of two that are pending, the lower number is taken first.
        assert server.wait() == 0
        assert "stopping on SIGTERM" in server.stderr

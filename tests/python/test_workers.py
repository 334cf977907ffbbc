"""A writer's steps arrive, and its lease ends, however its process ends normally."""

import sys

import numpy as np
import pytest

import replayring as rr
from processes import Process
from tables import stored, table
from tunnel import Tunnel

SCRIPT = """
import concurrent.futures, multiprocessing, os, sys, threading
import replayring as rr

def act(client=None):
    global writer
    writer = (client or rr.connect(sys.argv[1])).writer("t", envs=1)
    for x in range(1000):
        writer.append({"x": [x]})

def act_and_exit():
    act()
    sys.exit()

def act_on_a_thread():
    threading.Thread(target=act).start()

def run(target, *arguments):
    process = context.Process(target=target, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[2])
    %s
"""
ENDINGS = {
    "returns": "run(act)",
    "exits": "run(act_and_exit)",
    "has a thread": "run(act_on_a_thread)",
    "pool": "with context.Pool(1) as pool: pool.apply(act)",
    "executor": "with concurrent.futures.ProcessPoolExecutor(1, context) as pool: pool.submit(act).result()",
}


@pytest.fixture
def check(server, connect, tmp_path):
    def check(statement, method):
        client = connect(server, "local")
        client.create_table(table(capacity=1000))
        (tmp_path / "main.py").write_text(SCRIPT % statement)
        with Process([sys.executable, tmp_path / "main.py", server.address, method]) as process:
            process.finish()
            assert process.stderr == ""
        info = client.info("t")
        assert (info.appended, info.writers) == (1000, 0)
        assert stored(client, 1000) == list(range(1000))

    return check


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_worker_that_never_closes_its_writer_loses_no_step(check, ending, method):
    check(ENDINGS[ending], method)


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_a_worker_may_be_given_a_client(check, method):
    check("run(act, rr.connect(sys.argv[1]))", method)


def test_terminate_still_ends_a_worker_that_never_lets_go_of_the_gil(server, python):
    script = """
        import ctypes, multiprocessing, os, sys
        import replayring as rr
        from tables import new_writer

        def act():
            writer = new_writer(rr.connect(sys.argv[1]))
            writer.append({"x": [1]})
            libc = ctypes.PyDLL(None)
            libc.write(ready, b"!", 1)
            libc.read(never, ctypes.create_string_buffer(1), 1)

        (started, ready), (never, _) = os.pipe(), os.pipe()
        worker = multiprocessing.get_context("fork").Process(target=act)
        worker.start()
        os.read(started, 1)
        worker.terminate()
        worker.join()
        print(worker.exitcode)
    """
    assert python(script, server.address).finish() == ["-15"]
    info = server.client().info("t")
    assert (info.appended, info.writers) == (1, 0)


def test_os_exit_loses_no_step(check):
    check("act(); os._exit(0)", "fork")


def test_a_dropped_writer_waits_for_as_long_as_its_steps_are_getting_through(start, connect):
    server = start(table({"x": rr.Field("uint8", 100_000)}))
    with Tunnel(server.address, rate=500_000) as tunnel:
        writer = connect(tunnel, "grpc").writer("t", envs=1)
        for _ in range(35):  # Seven seconds' worth, which is more than it waits without progress.
            writer.append({"x": np.ones((1, 100_000), np.uint8)})
        del writer
        assert connect(server, "local").info("t").appended == 35


@pytest.mark.parametrize(
    "run",
    [
        "context.Process(target=act).start()",
        "with context.Pool(1) as pool: pool.apply(act)",
        "with context.Pool(3) as pool: pool.apply(act)",
    ],
)
def test_a_recorder_that_a_worker_leaves_open_writes_its_final_row(server, connect, python, run):
    client = connect(server, "local")
    script = """
        import multiprocessing, sys
        import replayring as rr
        from recording import Counter, Recording

        def act():
            global recording
            recording = Recording(rr.connect(sys.argv[1]), Counter(first=10))
            recording.env.reset()
            recording.env.step(1)

        context = multiprocessing.get_context("fork")
        %s
    """
    python(script % run, server.address).finish()
    batch = client.read("t", envs=[1], starts=[0], length=2)
    assert (batch["obs"].ravel().tolist(), batch.is_interrupted.any()) == ([10, 11], False)

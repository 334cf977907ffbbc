"""`fork`, and the end of an interpreter."""

import pytest

from tables import rows, stored, table

PRELUDE = """
import os, signal, sys, threading
import replayring as rr
from tables import new_writer, stored, table, write

def connect(server):
    if sys.argv[1] == "local":
        return server.client(timeout=60)
    return rr.connect(server.address, transport=sys.argv[1], timeout=60)
"""


def test_use_after_fork_works_or_names_fork_and_leaves_the_parent_alone(python, transport):
    script = """
server = rr.Server()
client = connect(server)
writer = new_writer(client)
write(writer, [1])
stream = client.stream("t", batch_size=1)
if os.fork() == 0:
    signal.alarm(30)
    for call in (
        lambda: client.sample("t", batch_size=1),
        lambda: writer.append({"x": [1]}, mask=[False]),
        writer.flush,
        lambda: next(stream),
        lambda: connect(server).tables(),
        lambda: rr.Server().stop(),
        stream.close,
        writer.close,
        client.close,
        server.stop,
    ):
        try:
            call()
        except rr.Error as error:
            assert "fork" in str(error), error
    sys.exit()
print(os.waitstatus_to_exitcode(os.wait()[1]))
write(writer, [2])
print(client.sample("t", batch_size=1, length=2)["x"].tolist())
"""
    process = python(PRELUDE + script, transport)
    assert process.finish() == ["0", "[[1, 2]]"], process.stderr


def test_a_forked_child_that_just_exits_does_not_close_the_parents_writer(python, transport):
    script = """
server = rr.Server()
client = connect(server)
writer = new_writer(client)
writer.append({"x": [1]})
stream = client.stream("t", batch_size=1)
if os.fork() == 0:
    signal.alarm(30)
    sys.exit()
print(os.waitstatus_to_exitcode(os.wait()[1]))
write(writer, [2])
print(client.info("t").appended, client.sample("t", batch_size=1, length=2)["x"].tolist())
"""
    # From 3.12 on, Python warns of any fork in a process with threads.
    process = python(PRELUDE + script, transport, env={"PYTHONWARNINGS": "ignore:This process"})
    assert (process.finish(), process.stderr) == (["0", "2 [[1, 2]]"], "")


def test_a_child_forked_before_any_connection_works(python, transport):
    script = """
declared = table()
if os.fork() == 0:
    signal.alarm(30)
    with rr.Server([declared]) as server, connect(server) as client:
        write(client.writer("t", envs=1), [1, 2])
        print(stored(client, 2))
    sys.exit()
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python(PRELUDE + script, transport).finish() == ["[1, 2]", "0"]


def test_the_interpreter_exits_cleanly_with_daemon_threads_in_calls(python, transport):
    script = """
server = rr.Server([table(name="empty")])
client = connect(server)
writer = new_writer(client)
write(writer, [1])
full, empty = client.stream("t", batch_size=1), client.stream("empty", batch_size=1)
calls = [
    lambda: client.sample("empty", batch_size=1),
    lambda: client.fetch("policy"),
    lambda: next(empty),
    lambda: next(full)["x"],
    lambda: client.sample("t", batch_size=1000)["x"],
    lambda: writer.append({"x": [1]}),
]

def repeat(call):
    try:
        while True:
            call()
    except rr.FailedPrecondition:  # The writer is closed at exit.
        pass

for call in calls:
    threading.Thread(target=repeat, args=[call], daemon=True).start()
while (info := client.info("t")).sampled < 10_000 or info.appended < 100:
    pass
"""
    for process in [python(PRELUDE + script, transport) for _ in range(3)]:
        process.finish()
        assert process.stderr == ""


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("sys.exit(3)", 3), ("raise RuntimeError", 1)])
def test_a_writer_that_is_never_closed_loses_no_step(server, connect, python, remote_transport, ending, status):
    client = connect(server, "local")
    client.create_table(table(capacity=1000))
    script = f"""
        import sys
        import replayring as rr

        writer = rr.connect({server.address!r}, transport={remote_transport!r}).writer("t", envs=1)
        for x in range(1000):
            writer.append({{"x": [x]}})
        {ending}
    """
    assert python(script).wait() == status
    assert stored(client, 1000) == list(range(1000))
    assert rows(client, 1, start=999).is_interrupted.all()


def test_a_server_and_its_clients_work_on_one_cpu(python, transport):
    script = """
        import os, sys
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import numpy as np
        import replayring as rr
        from tables import new_writer

        server = rr.Server(threads=8)
        client = server.client() if sys.argv[1] == "local" else rr.connect(server.address, transport=sys.argv[1])
        with new_writer(client, {"x": rr.Field("int64", 1000)}, capacity=1000) as writer:
            writer.extend({"x": np.arange(1000).repeat(1000).reshape(1, 1000, 1000)})
        with client.stream("t", batch_size=64, length=16) as stream:
            print(all((batch["x"] == batch.steps[..., None]).all() for batch, _ in zip(stream, range(5))))
    """
    assert python(script, transport).finish() == ["True"]

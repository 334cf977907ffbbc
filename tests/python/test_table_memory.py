"""Creating, deleting and appending while memory is short, or slow to come."""

import json
import signal

import pytest

import replayring as rr
from processes import faulty_system
from tables import new_writer, stored, table, write
from waiting import in_background, wait_until

MIB = 1 << 20
LARGE = table(name="large", num_envs=1 << 20, capacity=32)


class Holdup:
    """Keeps a server inside one system call, until `release`."""

    def __init__(self, fault, folder):
        self._folder = folder
        self.env = faulty_system(fault) | {"FAULTY_SYSTEM_FOLDER": str(folder)}

    def await_arrival(self):
        wait_until((self._folder / "arrived").exists)

    def release(self):
        (self._folder / "released").touch()


def test_other_tables_go_on_while_a_large_one_is_created(serve, connect, remote_transport, tmp_path):
    holdup = Holdup("slow-mmap", tmp_path)
    client = connect(serve(env=holdup.env), remote_transport)
    writer = new_writer(client)
    creating = in_background(client.create_table, LARGE)
    holdup.await_arrival()

    write(writer, [1, 2])
    assert stored(client, 2) == [1, 2]
    client.create_table(table(name="small"))
    assert client.tables() == ["small", "t"]
    holdup.release()
    creating.result()
    assert client.tables() == ["large", "small", "t"]


def test_creates_of_one_name_wait_for_the_first(serve, connect, tmp_path):
    holdup = Holdup("slow-mmap", tmp_path)
    client = connect(serve(env=holdup.env), "grpc")
    first = in_background(client.create_table, LARGE)
    holdup.await_arrival()

    with pytest.raises(rr.Timeout, match='table "large" is being created by another call'):
        wait_until(lambda: reasons_of_server(client.create_table, LARGE))
    equal = in_background(client.create_table, LARGE)
    different = in_background(client.create_table, table(name="large"))
    holdup.release()
    assert (first.result(), equal.result()) == (None, None)
    assert isinstance(different.exception(), rr.FailedPrecondition)
    assert client.info("large").table.num_envs == LARGE.num_envs


def reasons_of_server(call, *arguments):
    """Polls with a call. On a busy machine the client may give up before the server's own reason has arrived."""
    try:
        call(*arguments, timeout=0)
    except rr.Timeout as error:
        if "has not answered" in str(error):
            return False
        raise
    return True


def test_a_server_that_stops_while_a_table_is_created_does_not_save_it(serve, connect, tmp_path):
    holdup = Holdup("slow-mmap", tmp_path)
    server = serve("--checkpoint-dir", tmp_path / "saved", env=holdup.env)
    client = connect(server, "grpc")
    write(new_writer(client), [1, 2])
    in_background(client.create_table, LARGE)
    holdup.await_arrival()

    def has_stopped():
        try:
            client.tables(timeout=0)
        except (rr.Unavailable, rr.Timeout) as error:
            return isinstance(error, rr.Unavailable)
        return False

    server.send_signal(signal.SIGTERM)
    wait_until(has_stopped)
    holdup.release()
    assert server.wait() == 0
    with rr.Server(checkpoint_dir=tmp_path / "saved") as restored:
        assert restored.client().tables() == ["t"]


def test_a_create_waits_for_the_memory_of_a_deleted_table_that_is_being_saved(serve, connect, tmp_path):
    holdup = Holdup("slow-save", tmp_path)
    client = connect(serve("--checkpoint-dir", tmp_path / "saved", "--memory-limit", "64MiB", env=holdup.env), "grpc")
    half = table({"x": rr.Field("uint8", MIB)}, capacity=34)
    client.create_table(half)
    saving = in_background(client.checkpoint)
    holdup.await_arrival()

    client.delete_table("t")
    with pytest.raises(rr.Timeout, match='waiting for the memory of the deleted table "t"'):
        wait_until(lambda: reasons_of_server(client.create_table, half))
    creating = in_background(client.create_table, half)
    holdup.release()
    saving.result()
    creating.result()
    assert client.tables() == ["t"]


@pytest.mark.parametrize("with_queue", [False, True])
def test_an_append_at_the_limit_of_the_process_is_stored_whole_or_not_at_all(python, connect, with_queue):
    server = python(
        """
        import json, re, resource, sys
        from pathlib import Path
        import numpy as np
        import replayring as rr
        from tables import table

        samplers = {"fifo": rr.Queue(length=1, period=1)} if sys.argv[1] == "True" else {}
        server = rr.Server([table(num_envs=2, capacity=1_000_000, samplers=samplers)], threads=2)
        writer = server.client().writer("t", envs=2)
        x = np.tile(np.arange(20_000), (2, 1))
        is_last = x % 2 == 1
        # These have to be converted, for which there is no memory.
        too_many = np.zeros((2, 500_000), np.int32)
        used = int(re.search(r"VmData:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) << 10
        unlimited = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (used + (6 << 20), unlimited[1]))

        def is_stored(values, **options):
            try:
                writer.extend({"x": values}, **options)
            except rr.ResourceExhausted:
                return False
            return True

        stored = [is_stored(too_many), *(is_stored(x, is_last=is_last) for _ in range(40))]
        resource.setrlimit(resource.RLIMIT_DATA, unlimited)
        stored.append(is_stored(x, is_last=is_last))
        print(json.dumps([server.address, stored]))
        input()
        """,
        with_queue,
    )
    server.address, (converted, *appends) = json.loads(server.read_line())
    assert (converted, appends[-1]) == (False, True)
    client = connect(server, "grpc")
    length = 20_000 * sum(appends)
    assert client.info("t").steps == 2 * length
    batch = client.read("t", envs=[0, 1], starts=[0, 0], length=length)
    assert (batch["x"].reshape(-1, 20_000) == range(20_000)).all()
    assert (batch.is_last == batch["x"] % 2).all()
    assert client.sample("t", batch_size=1, length=2).probability == pytest.approx(1 / length)
    if with_queue:
        assert len(client.sample("t", sampler="fifo", batch_size=2 * length + 1, min_batch_size=0)["x"]) == 2 * length

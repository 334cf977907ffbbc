"""The files of a checkpoint_dir: which are kept, and what happens when they are damaged or cannot be written."""

import os
import resource
import signal
import struct

import numpy as np
import pytest

import replayring as rr
from checkpoints import files, name, running
from tables import new_writer, stored, table, write

FILE_START, RECORD_HEADER = 16, 32


def test_only_the_newest_are_kept_and_other_files_are_left_alone(tmp_path):
    others = ["checkpoint-1.rr", name(1, "rr.copy"), "notes.txt"]
    for other in others:
        (tmp_path / other).write_text("mine")
    with running(tmp_path, checkpoint_keep=2) as client:
        for _ in range(3):
            client.checkpoint()
        assert files(tmp_path) == sorted([*others, name(2), name(3)])
    with running(tmp_path, checkpoint_keep=1) as client:
        client.create_table(table())
    assert files(tmp_path) == sorted([*others, name(4)])


def test_only_the_owner_can_read_what_is_saved(tmp_path):
    umask = os.umask(0o022)
    try:
        with running(tmp_path / "saved", table()) as client:
            client.publish("policy", {"w": [1]})
            client.checkpoint()
    finally:
        os.umask(umask)
    saved = [tmp_path / "saved", *(tmp_path / "saved").iterdir()]
    assert {path.name: path.stat().st_mode & 0o077 for path in saved} == {path.name: 0 for path in saved}


def test_a_folder_serves_one_server_at_a_time(tmp_path, serve):
    def expect_refusal():
        with pytest.raises(rr.FailedPrecondition, match="another server is using"):
            rr.Server(checkpoint_dir=tmp_path)

    with running(tmp_path):
        expect_refusal()
    other = serve("--checkpoint-dir", tmp_path)
    expect_refusal()
    other.kill()
    rr.Server(checkpoint_dir=tmp_path).stop()


def test_a_server_that_fails_to_start_saves_nothing(tmp_path):
    with pytest.raises(rr.ResourceExhausted):
        rr.Server([table(capacity=1_000_000)], checkpoint_dir=tmp_path, memory_limit=1 << 20)
    assert files(tmp_path) == []
    rr.Server(checkpoint_dir=tmp_path).stop()


def test_names_of_tables_and_weights_never_reach_file_names(tmp_path):
    names = ["../outside", "a/b", ".", "lock", "näme with spaces", "x" * 256]
    folder = tmp_path / "folder"
    with running(folder, *(table(name=odd) for odd in names)) as client:
        for odd in names:
            client.publish(odd, {"w": [1]})
    assert (files(tmp_path), files(folder)) == (["folder"], [name(1)])
    with running(folder) as client:
        assert client.tables() == sorted(names)
        assert all(client.fetch(odd, timeout=0).version == 1 for odd in names)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Two checkpoints, of two steps and then three. Each has two sets of weights, a table, its rows and an end."""
    folder = tmp_path_factory.mktemp("saved")
    with running(folder, table(samplers={"per": rr.Prioritized()})) as client:
        writer = client.writer("t", envs=1)
        for value in (1, 2):
            write(writer, [1, 2] if value == 1 else [3])
            client.publish("a", {"w": [value]})
            client.publish("b", {"w": [value]})
            client.checkpoint()
    return [(folder / name(number)).read_bytes() for number in (1, 2)]


def split(data):
    """The file's start, and then each record."""
    parts = [data[:FILE_START]]
    while (at := sum(map(len, parts))) < len(data):
        parts.append(data[at : at + RECORD_HEADER + struct.unpack_from("<Q", data, at + 8)[0]])
    return parts


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]


def spliced(data, other):
    start, a, b, config, rows, end = split(data)
    return [
        b"".join(parts)
        for parts in [
            (start, b, a, config, rows, end),
            (start, a, config, rows, end),
            (start, a, b, config, end),
            (start, a, b, config, rows, rows, end),
            (start, a, split(other)[2], config, rows, end),
        ]
    ]


def test_no_damage_goes_unnoticed(tmp_path, saved):
    older, data = saved
    for damaged in [
        *(flipped(data, at) for at in range(len(data))),
        *(data[:size] for size in range(len(data))),
        *(data + more for more in (b"\0", split(data)[-1], data)),
        *spliced(data, older),
        bytes(len(data)),
    ]:
        (tmp_path / name(1)).write_bytes(damaged)
        with pytest.raises(rr.DataLoss, match=f"{name(1)}. is damaged"):
            rr.Server(checkpoint_dir=tmp_path)


def test_a_server_refuses_to_start_for_as_long_as_all_checkpoints_are_damaged(tmp_path, saved):
    for number, data in enumerate(saved, 1):
        (tmp_path / name(number)).write_bytes(data[:-1])
    for _ in range(2):
        with pytest.raises(rr.DataLoss, match=f"{name(2)}.*no older one is whole"):
            rr.Server([table()], checkpoint_dir=tmp_path)
    assert files(tmp_path) == [name(1), name(2)]


def test_it_falls_back_loudly_and_keeps_nothing_of_the_damaged_ones(tmp_path, saved, capfd):
    older, newer = saved
    for number, data in enumerate([older, flipped(newer, len(newer) - 1), b""], 1):
        (tmp_path / name(number)).write_bytes(data)
    with running(tmp_path, checkpoint_keep=2) as client:
        assert (client.info("t").steps, client.fetch("a").version) == (2, 1)
        client.checkpoint()
    log = capfd.readouterr().err
    assert f'{name(3)}" is damaged' in log
    assert f'{name(2)}" is damaged' in log
    assert f'fell back to the older checkpoint "{tmp_path / name(1)}"' in log
    assert files(tmp_path) == [name(1), name(2, "damaged"), name(3, "damaged"), name(4)]
    with running(tmp_path) as client:
        assert stored(client, 2) == [1, 2]
    assert "damaged" not in capfd.readouterr().err


def test_a_partial_file_is_removed_unread(tmp_path, saved):
    (tmp_path / name(1)).write_bytes(saved[0])
    (tmp_path / name(2, "partial")).write_bytes(saved[1])
    with running(tmp_path) as client:
        assert client.info("t").steps == 2
        assert files(tmp_path) == [name(1)]


def test_a_later_format_is_refused_and_not_skipped(tmp_path, saved):
    (tmp_path / name(1)).write_bytes(saved[0])
    (tmp_path / name(2)).write_bytes(saved[1][:8] + struct.pack("<Ii", 999, ~999) + saved[1][FILE_START:])
    with pytest.raises(rr.FailedPrecondition, match=r"format version 999.*upgrade"):
        rr.Server(checkpoint_dir=tmp_path)
    assert files(tmp_path) == [name(1), name(2)]


def test_a_full_disk_harms_neither_the_server_nor_the_previous_checkpoint(tmp_path, serve, connect):
    server = serve("--checkpoint-dir", tmp_path, "--checkpoint-keep", 1)
    unlimited = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    full = (50_000, unlimited[1])
    client = connect(server, "grpc")
    writer = new_writer(client, capacity=20_000)
    write(writer, [0, 1, 2])
    client.checkpoint()
    previous = (tmp_path / name(1)).read_bytes()

    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, full)
    write(writer, np.arange(3, 10_000))
    with pytest.raises(rr.ResourceExhausted, match="the checkpoint failed"):
        client.checkpoint()
    assert files(tmp_path) == [name(1)]
    assert (tmp_path / name(1)).read_bytes() == previous

    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, unlimited)
    write(writer, [10_000])
    client.checkpoint()
    write(writer, [10_001])
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, full)
    server.send_signal(signal.SIGTERM)
    assert server.wait() == 1
    assert server.stderr.count("the checkpoint failed") == 2
    with running(tmp_path) as client:
        assert stored(client, 10_001) == list(range(10_001))


def test_stop_raises_if_it_cannot_save_and_stops_all_the_same(tmp_path):
    server = rr.Server(checkpoint_dir=tmp_path / "folder")
    client = server.client()
    (tmp_path / "folder").rename(tmp_path / "moved")
    with pytest.raises(rr.FailedPrecondition, match="the checkpoint failed"):
        server.stop()
    with pytest.raises(rr.Unavailable):
        client.tables(timeout=0)

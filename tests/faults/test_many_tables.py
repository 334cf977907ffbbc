"""What many tables cost. Times are printed, and never asserted."""

import time

import pytest

import replayring as rr
from tables import table


def cpu_seconds_for(count, folder):
    """Creates, looks up, saves and deletes so many tables."""
    tables = [table(name=f"t{index:05}", capacity=4) for index in range(count)]
    with rr.Server(checkpoint_dir=folder) as server, server.client() as client:
        began = time.process_time()
        for each in tables:
            with pytest.raises(rr.NotFound):
                client.info(each.name)
            client.create_table(each)
        assert client.tables() == [each.name for each in tables]
        with pytest.raises(rr.NotFound, match=rf'has "t00000", .* and {count - 41} more$'):
            client.info("missing")
        client.checkpoint()
        for each in tables:
            client.delete_table(each.name)
        return time.process_time() - began


def test_ten_times_the_tables(full, figure, tmp_path):
    few, rounds = (1600, 5) if full else (50, 1)
    seconds = [
        min(cpu_seconds_for(count, tmp_path / f"{count}-{run}") for run in range(rounds)) for count in (few, 10 * few)
    ]
    figure(f"CPU for {10 * few} tables / for {few}", f"{seconds[1]:.2f} s / {seconds[0]:.2f} s")

"""That the conformance tests run where `--device` says."""

import numpy as np

from devices import DEVICE
from tables import new_writer, rows, write


def test_tables_are_on_the_chosen_device_and_their_batches_are_read_from_there(client):
    write(new_writer(client), [1, 2])
    batch = rows(client, 2)
    assert client.info("t").table.device == DEVICE
    assert isinstance(batch["x"], np.ndarray)
    assert isinstance(batch._storage.get("x")[0], np.ndarray) == (DEVICE == "cpu" or client.transport == "grpc")


def test_a_child_process_uses_the_same_device(python):
    assert python("from tables import table; print(table().device)").finish() == [DEVICE]

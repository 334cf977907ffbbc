"""Ids name slices of one table in one run of one server."""

import pickle

import numpy as np
import pytest

import replayring as rr
from proxy import reserved_address
from tables import new_writer, stored, write

SELECTIONS = {
    "a slice": (lambda ids: ids[1:3], [1, 2]),
    "a negative stride": (lambda ids: ids[::-2], [3, 1]),
    "indices": (lambda ids: ids[[2, 0]], [2, 0]),
    "a mask": (lambda ids: ids[np.array([True, False, False, True])], [0, 3]),
    "one": (lambda ids: ids[2], [2]),
    "a list": (lambda ids: [ids[3], ids[0]], [3, 0]),
    "joined": (lambda ids: np.concatenate([ids[2:], ids[:1]]), [2, 3, 0]),
    "pickled": (lambda ids: pickle.loads(pickle.dumps(ids[1:])), [1, 2, 3]),
    "none": (lambda ids: ids[:0], []),
}


def fill(client, name="t"):
    """Stores four zeros, and returns their ids."""
    with new_writer(client, name=name, samplers={"per": rr.Prioritized(alpha=1)}) as writer:
        write(writer, [0] * 4)
    return client.read(name, envs=[0] * 4, starts=[0, 1, 2, 3]).ids


def assert_stale(client, ids):
    client.update("t", ids, {"x": np.ones((4, 1), np.int64)})
    client.update_priorities("t", ids, [1, 2, 3, 4])
    batch = client.sample("t", batch_size=100, sampler="per", seed=0)
    assert not batch["x"].any()
    assert (batch.probability == 0.25).all()
    assert client.info("t").stale_updates == 8


@pytest.mark.parametrize("selection", SELECTIONS)
def test_any_selection_of_ids_works_from_another_client(server, connect, client, selection):
    select, steps = SELECTIONS[selection]
    ids = select(fill(connect(server, "grpc")))
    values = np.arange(1, len(steps) + 1)
    client.update("t", ids, {"x": values[:, None]})
    client.update_priorities("t", ids, 1 + values)
    expected = np.zeros(4, np.int64)
    expected[steps] = values
    assert stored(client, 4) == expected.tolist()
    batch = client.sample("t", batch_size=100, sampler="per", seed=0)
    np.testing.assert_allclose(batch.probability, (1 + expected[batch.start]) / (1 + expected).sum())


def test_ids_of_another_table_are_stale(client):
    fill(client)
    assert_stale(client, fill(client, "other"))
    assert client.info("other").stale_updates == 0


def test_ids_of_a_deleted_table_of_the_same_name_are_stale(client):
    ids = fill(client)
    client.delete_table("t")
    fill(client)
    assert_stale(client, ids)


def test_ids_from_before_a_clear_are_stale(client):
    ids = fill(client)
    client.clear("t")
    write(client.writer("t", envs=1), [0] * 4)
    assert_stale(client, ids)


def test_ids_of_an_earlier_run_of_the_server_are_stale(serve, connect, remote_transport):
    with reserved_address() as address:
        server = serve(listen=address)
        client = connect(server, remote_transport)
        ids = fill(client)
        client.update_priorities("t", ids, 1)
        server.kill()
        serve(listen=address)
        fill(client)
        assert_stale(client, ids)


def test_a_foreign_id_does_not_keep_the_others_from_working(client):
    ids = np.concatenate([fill(client, "other")[:1], fill(client)[1:2]])
    client.update("t", ids, {"x": [[1], [2]]})
    assert (stored(client, 4), client.info("t").stale_updates) == ([0, 2, 0, 0], 1)

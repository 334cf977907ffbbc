"""The nesting of published weights."""

import sys
from collections import OrderedDict
from typing import NamedTuple

import jax
import numpy as np
import pytest
import torch

import replayring as rr
from checkpoints import running

A, B, C = np.ones(2), np.zeros(2), np.arange(3)
TREES = {
    "dictionaries": {"a": {"b": A, "c": B}, "d": C},
    "a list": {"layers": [A, B]},
    "a list of tuples at the top": [(A, B), (C, A)],
    "Haiku": {"mlp/~/linear_0": {"w": A, "b": B}, "mlp/~/linear_1": {"w": C}},
    "integer keys": {"layers": {0: A, 1: {"kernel": B}}},
    "tuple keys": {("dense", 0): A, ("dense", 1): B},
    "parts without arrays": {"w": A, "none": None, "dict": {}, "list": [], "tuple": ((), B)},
    "numbers": {"w": A, "betas": (0.9, 0.999), "sizes": [[1, 2], (3, 4)], "mixed": [1.5, A]},
    "ragged numbers": {"w": [[1, 2], [3]]},
}


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    jax.tree.map(np.testing.assert_array_equal, found, expected)


@pytest.mark.parametrize("name", TREES)
def test_tree_has_the_structure_that_was_published(client, name):
    client.publish("w", TREES[name])
    assert_same(client.fetch("w").tree(), TREES[name])
    client.publish("again", client.fetch("w"))
    assert_same(client.fetch("again").jax().tree(), TREES[name])


def test_the_mapping_has_each_array_by_its_path_and_nothing_else(client):
    client.publish("w", {"layers": [A, C], "sizes": [1, 2]})
    weights = client.fetch("w")
    np.testing.assert_equal(dict(weights), {"layers": {"0": A, "1": C}, "sizes": np.array([1, 2])})
    for missing in ("layers/2", "sizes/0", "layers/0/0", "", 0):
        assert missing not in weights


def test_a_named_tuple_keeps_its_attributes_and_one_type(client):
    class State(NamedTuple):
        mean: object
        count_: object

    client.publish("w", State(A, [C]))
    first, second = client.fetch("w").tree(), client.fetch("w").tree()
    assert (type(first).__name__, first.mean.tolist(), first.count_[0].tolist()) == ("State", [1, 1], [0, 1, 2])
    assert type(first) is type(second)


def test_a_torch_optimizer_is_published_and_loaded(client):
    models = [torch.nn.Linear(2, 1) for _ in range(2)]
    learner, heir = (torch.optim.Adam(model.parameters(), lr=0.5) for model in models)
    models[0](torch.ones(2)).backward()
    learner.step()
    client.publish("w", OrderedDict(optimizer=learner.state_dict()))
    heir.load_state_dict(client.fetch("w").torch().tree()["optimizer"])
    torch.testing.assert_close(heir.state_dict()["state"], learner.state_dict()["state"])
    assert heir.param_groups[0]["betas"] == (0.9, 0.999)


def test_the_structure_survives_a_restart(tmp_path):
    with running(tmp_path) as client:
        client.publish("w", TREES["Haiku"])
    with running(tmp_path) as client:
        assert_same(client.fetch("w").tree(), TREES["Haiku"])


def test_names_that_collide_and_a_list_within_itself_are_refused(client):
    endless = [A]
    endless.append(endless)
    for tree, message in (({1: A, "1": B}, "both be named '1'"), (endless, "too deeply"), ([None], "got 0")):
        with pytest.raises(rr.InvalidArgument, match=f'"w".*{message}'):
            client.publish("w", tree)


def test_looking_at_all_groups_takes_work_in_proportion_to_their_number(server):
    client = server.client()

    def calls(count):
        client.publish("w", {f"layer{i}": {"w": A, "b": B} for i in range(count)})
        weights, events = client.fetch("w"), []
        sys.setprofile(lambda *event: events.append(None))
        try:
            assert len(dict(weights)) == count
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(800) < 11 * calls(80)

"""A bad sampler, limiter, request or update is refused, with the argument named, and changes nothing."""

import re
from dataclasses import replace

import numpy as np
import pytest

import replayring as rr
from tables import new_writer, table

FIELDS = {"x": rr.Field("uint8"), "reward": rr.Field("float32"), "done": rr.Field("bool")}
SAMPLERS = {
    "per": rr.Prioritized(length=2, history=1),
    "nstep": rr.Prioritized(n_step=3),
    "fifo": rr.Queue(length=2, period=2),
}


def refused(word):
    return pytest.raises(rr.InvalidArgument, match=re.escape(word))


def cases(name, values, **others):
    """Options with each of the bad `values` for `name`, and the word that their refusal has."""
    return [(others | {name: value}, name) for value in values]


def snapshot(client):
    drawn = client.sample("t", batch_size=50, sampler="per", seed=0)
    return drawn["x"].tolist(), drawn["reward"].tolist(), drawn.probability.tolist()


@pytest.fixture
def writer(client):
    """Of a table with 6 steps, which the test must leave as it is."""
    writer = new_writer(client, FIELDS, samplers=SAMPLERS)
    writer.extend({"x": np.arange(6)[None], "reward": np.ones((1, 6)), "done": np.zeros((1, 6), bool)})
    writer.flush()
    before = snapshot(client)
    yield writer
    writer.flush()
    info = client.info("t")
    assert (info.appended, info.sampled, info.stale_updates) == (6, 50, 0)
    assert snapshot(client) == before


@pytest.fixture
def ids(client, writer):
    return client.read("t", envs=[0, 0], starts=[0, 2], length=2).ids


@pytest.mark.parametrize(
    ("options", "word"),
    [
        *cases("length", [0, -1, 1.5, "2", True]),
        *cases("n_step", [0, -1, 1.5, 2**62]),
        *cases("period", [0, -1, None]),
        *cases("history", [-1, 2**40, None]),
        *cases("alpha", [-0.1, np.nan, np.inf, "0.6", None]),
        *cases("boundary", ["wrap", None]),
        ({"length": 101}, "capacity"),
        ({"n_step": 3, "length": 4}, "n_step"),
        ({"n_step": 3, "boundary": "cross"}, "n_step"),
    ],
    ids=str,
)
def test_a_bad_prioritized_sampler(options, word):
    with refused(word):
        table(samplers={"per": rr.Prioritized(**options)})


@pytest.mark.parametrize(
    ("options", "word"),
    [
        *cases("length", [0, None, 101]),
        *cases("period", [0, -1, None]),
        *cases("history", [-1, 99]),
        *cases("boundary", ["wrap"]),
        *cases("on_full", ["wait", None]),
    ],
    ids=str,
)
def test_a_bad_queue(options, word):
    with refused(word):
        table(samplers={"fifo": rr.Queue(**{"length": 2, "period": 1} | options)})


def test_a_queue_needs_its_period():
    with pytest.raises(TypeError, match="period"):
        rr.Queue(length=16)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        *cases("ratio", [0, -1, np.nan, np.inf, "8", None]),
        *cases("tolerance", [-1, np.nan, np.inf, None]),
        *cases("unit", ["batches", None]),
    ],
    ids=str,
)
def test_a_bad_limiter(options, word):
    with refused(word):
        table(limiter=rr.SamplesPerInsert(**{"ratio": 8, "tolerance": 100} | options))


@pytest.mark.parametrize(
    "options",
    [
        {"samplers": [rr.Prioritized()]},
        {"samplers": {"per": rr.Prioritized}},
        {"samplers": {"": rr.Prioritized()}},
        {"samplers": {1: rr.Prioritized()}},
        {"samplers": {str(index): rr.Prioritized() for index in range(17)}},
        {"limiter": 8.0},
    ],
)
def test_something_else_in_place_of_samplers_or_a_limiter(options):
    with pytest.raises(rr.InvalidArgument, match=r"sampler|limiter"):
        table(**options)


@pytest.mark.parametrize(
    "changes",
    [
        {"samplers": {}},
        {"samplers": SAMPLERS | {"per": replace(SAMPLERS["per"], alpha=0.7)}},
        {"samplers": SAMPLERS | {"fifo": replace(SAMPLERS["fifo"], on_full="drop")}},
        {"limiter": None},
        {"limiter": rr.SamplesPerInsert(8, unit="slices", tolerance=100)},
    ],
)
def test_a_table_that_differs_in_a_sampler_or_its_limiter(client, changes):
    created = table(samplers=SAMPLERS, limiter=rr.SamplesPerInsert(8, unit="steps", tolerance=100))
    client.create_table(created)
    client.create_table(replace(created, samplers=dict(reversed(SAMPLERS.items()))))
    with pytest.raises(rr.FailedPrecondition, match=r"sampler|limiter"):
        client.create_table(replace(created, **changes))
    assert client.info("t").table == created


BAD_STACKS = [
    ({"stack": rr.Stack(2)}, "stack"),
    ({"stack": {"x": 4}}, "Stack"),
    *(({"stack": {"x": rr.Stack(frames)}}, "frames") for frames in (0, -1, 1.5, 2**40)),
    ({"stack": {"x": rr.Stack(2, pad="edge")}}, "edge"),
    ({"stack": {"typo": rr.Stack(2)}}, "typo"),
    ({"stack": {"x": rr.Stack(2)}, "fields": ["done"]}, '"x"'),
]


@pytest.mark.usefixtures("writer")
def test_a_bad_request_for_slices(client):
    requests = [
        *BAD_STACKS,
        *cases("sampler", ["typo", "", 1]),
        *cases("min_batch_size", [-1, 3, 0.5], sampler="fifo"),
        *cases("min_batch_size", [1]),
        *cases("min_batch_size", [1], sampler="per"),
        *cases("length", [1, 3], sampler="per"),
        *cases("length", [1], sampler="fifo"),
        *cases("boundary", ["cross"], sampler="per"),
        *cases("boundary", ["episode"], sampler="fifo"),
        ({"sampler": "nstep"}, "n_step=3"),
        ({"sampler": "per", "stack": {"x": rr.Stack(3)}}, "history=2"),
        ({"sampler": "fifo", "stack": {"x": rr.Stack(2)}}, "history=1"),
    ]
    for options, word in requests:
        with refused(word):
            client.sample("t", batch_size=2, **options)
        with refused(word), client.stream("t", batch_size=2, **options) as stream:
            next(stream)


@pytest.mark.usefixtures("writer")
def test_an_out_array_that_does_not_fit_the_request(client):
    out = {"x": np.zeros((2, 2), np.uint8)}
    with refused("out"):
        client.sample("t", batch_size=2, sampler="fifo", min_batch_size=1, out=out)
    with refused("out"):
        client.sample("t", batch_size=3, sampler="fifo", out=out)
    with refused("out"):
        client.sample("t", batch_size=2, length=2, stack={"x": rr.Stack(2)}, out=out)


@pytest.mark.usefixtures("writer")
def test_a_bad_request_for_transitions(client):
    requests = [
        *BAD_STACKS,
        *cases("batch_size", [0, -1]),
        *cases("n_step", [0, -1, 1.5, True, 2**62]),
        *cases("n_step", [2], sampler="nstep"),
        *cases("gamma", [-0.1, 1.1, np.nan, "0.9", None]),
        *cases("reward", [None]),
        ({"reward": "typo"}, "typo"),
        ({"reward": ""}, "name"),
        ({"stack": {"reward": rr.Stack(2)}}, "reward"),
        ({"sampler": "per"}, "transitions"),
        ({"sampler": "fifo"}, "transitions"),
    ]
    for options, word in requests:
        with refused(word):
            client.sample_transitions("t", **{"batch_size": 2} | options)
        with refused(word), client.stream_transitions("t", **{"batch_size": 2} | options) as stream:
            next(stream)


def test_bad_priorities_in_an_append(writer):
    priorities = [
        (1.0, "name the sampler"),
        ({"typo": 1}, "typo"),
        ({"fifo": 1}, "queue"),
        ({1: 1}, "name"),
        ({"per": [1, 2]}, "priorit"),
        ({"per": [[1, 2, 3]]}, "priorit"),
        ({"per": "high"}, "priorit"),
        ({"per": 1, "nstep": -1}, "negative"),
    ]
    for priority, word in priorities:
        with refused(word):
            writer.append({"x": [0], "reward": [0], "done": [False]}, priority=priority)
        with refused(word):
            writer.extend({"x": [[0, 0]], "reward": [[0, 0]], "done": [[False, False]]}, priority=priority)


def test_priorities_for_a_table_without_a_prioritized_sampler(client):
    writer = new_writer(client)
    with refused("no prioritized sampler"):
        writer.append({"x": [0]}, priority=1)
    writer.append({"x": [0]})
    with refused("no prioritized sampler"):
        client.update_priorities("t", client.sample("t", batch_size=1).ids, [1])


def test_a_bad_update_of_priorities(client, ids):
    updates = [
        *cases("sampler", [None, "", "typo", 1]),
        ({"sampler": "fifo"}, "queue"),
        *(({"priorities": bad}, "priorit") for bad in ([5], [5, 6, 7], [[5], [6]], [], "high", None, [5j, 6j])),
        *cases("ids", [None, [0, 1], np.arange(2), ids.tobytes(), ids[None], np.zeros_like(ids)]),
    ]
    for options, word in updates:
        with refused(word):
            client.update_priorities("t", **{"ids": ids, "priorities": [5, 6], "sampler": "per"} | options)
    with pytest.raises(rr.NotFound, match="typo"):
        client.update_priorities("typo", ids, [5, 6], sampler="per")


def test_a_bad_update_of_values(client, ids):
    good = [[9, 9], [9, 9]]
    bad_arrays = [9, [9, 9], [[9, 9]], [[9, 9, 9]] * 2, [[[9], [9]]] * 2, [[9, 300]] * 2, [[9, 1.5]] * 2]
    updates = [
        *(({"values": {"reward": good, "x": bad}}, '"x"') for bad in bad_arrays),
        ({"values": {"reward": good, "x": [[9], [9]]}}, "as many rows"),
        ({"values": {"x": good, "typo": good}}, "typo"),
        ({"values": {}}, "field"),
        ({"values": good}, "field"),
        ({"values": {"x": good, "done": np.ones((2, 2), bool)}, "reduce": "add"}, "bool"),
        *cases("offset", [-1, 1, 2**62, 0.5, None]),
        *cases("reduce", ["sum", None]),
        *cases("ids", [None, [0, 1], ids[None], np.zeros_like(ids)]),
    ]
    for options, word in updates:
        with refused(word):
            client.update("t", **{"ids": ids, "values": {"x": good}} | options)
    with pytest.raises(rr.NotFound, match="typo"):
        client.update("typo", ids, {"x": good})


@pytest.mark.usefixtures("writer")
def test_bad_arguments_for_weights(client):
    batch = client.read("t", envs=[0], starts=[0])
    for options, word in [*cases("beta", [np.nan, -1, "0.4", None]), *cases("normalize", ["max", None])]:
        with refused(word):
            batch.weights(**options)

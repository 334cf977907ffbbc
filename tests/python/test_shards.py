"""Shards act as one server."""

import collections
import contextlib
import pickle

import numpy as np
import pytest

import replayring as rr
from shards import chances, fill, join
from tables import table, write
from waiting import blocked, in_background

METADATA = ["is_first", "is_last", "is_terminal", "is_interrupted", "mask", "steps"]


@pytest.fixture
def servers(start):
    return [start() for _ in range(3)]


@pytest.fixture
def client(servers, cleanup):
    return join(cleanup, servers)


@pytest.fixture
def each(servers, connect):
    return [connect(server, "grpc") for server in servers]


def store_random_episodes(client, width):
    """Fills a table of two environments on each shard."""
    fields = {
        "obs": {"pixels": rr.Field("uint8", (width,)), "speed": rr.Field("int16", (3,))},
        "reward": rr.Field("float32"),
    }
    client.create_table(table(fields, num_envs=2, capacity=30))
    random = np.random.default_rng(0)
    for _ in client.shards:
        writer = client.writer("t", envs=2)
        obs = {"pixels": random.integers(1, 256, (2, 30, width), np.uint8), "speed": random.integers(1, 99, (2, 30, 3))}
        is_last = random.random((2, 30)) < 0.15
        is_terminal = is_last & (random.random((2, 30)) < 0.5)
        writer.extend({"obs": obs, "reward": random.random((2, 30))}, is_last=is_last, is_terminal=is_terminal)
        writer.flush()
        yield writer


def by_start(batch, arrays, first_env=0):
    keys = zip((batch.env + first_env).tolist(), batch.start.tolist(), strict=True)
    return [(key, [array[row].tobytes() for array in arrays]) for row, key in enumerate(keys)]


def assert_as_on_their_shards(client, each, draw, arrays_of):
    """Compares each slice with the one that its shard gives to a client of its own."""
    expected = {}
    for index, shard in enumerate(each):
        batch = draw(shard, 1000)
        expected.update(by_start(batch, arrays_of(batch), 2 * index))
    batch = draw(client, 700)
    assert set(batch.env.tolist()) == set(range(6))
    for key, values in by_start(batch, arrays_of(batch)):
        assert values == expected[key], key
    np.testing.assert_allclose(batch.probability, 1 / len(expected))


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize(
    ("width", "options"),
    [
        (3, {"boundary": "episode"}),
        (3, {"boundary": "pad"}),
        (1, {"boundary": "cross", "stack": {"obs/pixels": rr.Stack(3, pad="zero")}}),
        (5003, {"boundary": "cross"}),  # Several messages from each shard.
    ],
)
def test_slices_are_those_of_their_shards(client, each, time_major, width, options):
    writers = list(store_random_episodes(client, width))
    assert sorted(env for writer in writers for env in writer.envs) == list(range(6))

    def draw(source, size):
        return source.sample("t", batch_size=size, length=4, time_major=time_major, seed=0, **options)

    def arrays_of(batch):
        arrays = [
            batch["obs/pixels"],
            batch["obs/speed"],
            batch["reward"],
            *(getattr(batch, name) for name in METADATA),
        ]
        return [array.swapaxes(0, 1) if time_major else array for array in arrays]

    assert_as_on_their_shards(client, each, draw, arrays_of)


def test_transitions_are_those_of_their_shards(client, each):
    writers = list(store_random_episodes(client, 5))
    assert len(writers) == 3

    def draw(source, size):
        return source.sample_transitions("t", batch_size=size, n_step=3, stack={"obs/pixels": rr.Stack(2)}, seed=0)

    assert_as_on_their_shards(
        client, each, draw, lambda t: [t["obs/pixels"], t["reward"], t.next["obs/pixels"], t.discount]
    )


def test_environment_ids_run_on_in_the_order_of_the_addresses(client, servers, each):
    assert (client.shards, client.transport) == ([server.address for server in servers], "grpc")
    client.create_table(table(num_envs=2))
    with client.writer("t", envs=[5, 4]) as writer:
        writer.append({"x": [50, 40]})
        writer.append({"x": [41]}, envs=[4])
        with pytest.raises(rr.InvalidArgument, match="environment 0"):
            writer.append({"x": [0]}, envs=[0])
        with pytest.raises(rr.FailedPrecondition):
            client.writer("t", envs=[4])
    fill(client, 1, [10])
    assert each[2].read("t", envs=[0], starts=[0], length=2)["x"].tolist() == [[40, 41]]

    out = np.zeros((3, 2), np.int64)[:, ::2]
    batch = client.read("t", envs=[5, 1, 4], starts=[0, 0, 1], out={"x": out})
    assert (batch.env.tolist(), out.tolist()) == ([5, 1, 4], [[50], [10], [41]])
    with pytest.raises(rr.NotFound, match="shard 1"):
        client.read("t", envs=[5, 2], starts=[0, 0])
    for call in (lambda: client.read("t", envs=[6], starts=[0]), lambda: client.writer("t", envs=[6])):
        with pytest.raises(rr.InvalidArgument, match="from 0 to 5, got 6"):
            call()
    with pytest.raises(rr.InvalidArgument, match="different shards"):
        client.writer("t", envs=[1, 2])


def test_writers_spread_over_the_shards_until_all_are_full(client):
    client.create_table(table(num_envs=2))
    writers = [client.writer("t", envs=1) for _ in range(6)]
    assert sorted(writer.envs[0] for writer in writers[:3]) == [0, 2, 4]
    with pytest.raises(rr.FailedPrecondition, match="no shard has room"):
        client.writer("t", envs=1)


def test_tables_are_made_counted_cleared_and_deleted_everywhere(client, each):
    client.create_table(table())
    fill(client, 0, [1, 2])
    fill(client, 2, [3])
    client.sample("t", batch_size=10)
    info = client.info("t")
    assert (client.tables(), info.table, info.steps, info.appended, info.sampled) == (["t"], table(), 3, 3, 10)
    client.clear("t")
    assert [shard.info("t").steps for shard in each] == [0, 0, 0]
    client.delete_table("t")
    assert [shard.tables() for shard in each] == [[], [], []]
    for call in (lambda: client.delete_table("t"), lambda: client.sample("t", batch_size=1), lambda: client.info("t")):
        with pytest.raises(rr.NotFound):
            call()


def test_updates_go_home_from_any_client(client, servers, cleanup):
    client.create_table(table())
    for shard in range(3):
        fill(client, shard, [0, 0, 0])
    batch = client.sample("t", batch_size=100, length=2, seed=0)
    values = np.arange(200).reshape(100, 2)
    join(cleanup, servers).update("t", pickle.loads(pickle.dumps(batch.ids)), {"x": values}, reduce="add")
    expected = np.zeros((3, 3), np.int64)
    np.add.at(expected, (batch.env[:, None], batch.steps), values)
    assert client.read("t", envs=[0, 1, 2], starts=[0, 0, 0], length=3)["x"].tolist() == expected.tolist()
    assert client.info("t").stale_updates == 0


def test_ids_mean_the_same_to_a_client_with_another_order_of_shards(client, servers, each, cleanup):
    client.create_table(table())
    for shard in range(3):
        fill(client, shard, [shard])
    ids = client.read("t", envs=[0, 1, 2], starts=[0, 0, 0]).ids
    join(cleanup, [servers[1], servers[2], servers[0]]).update("t", ids, {"x": [[7], [8], [9]]})
    assert client.read("t", envs=[0, 1, 2], starts=[0, 0, 0])["x"].ravel().tolist() == [7, 8, 9]
    client.update("t", each[2].read("t", envs=[0], starts=[0]).ids, {"x": [[19]]})
    each[1].update("t", ids[1:2], {"x": [[18]]})
    assert (chances(client).keys(), client.info("t").stale_updates) == ({7, 18, 19}, 0)
    join(cleanup, servers[:2]).update("t", ids, {"x": [[0], [1], [2]]})
    assert (chances(client).keys(), client.info("t").stale_updates) == ({0, 1, 19}, 1)


def test_clear_empties_the_shards_that_have_the_table(client, each):
    client.create_table(table())
    for shard in range(3):
        fill(client, shard, [shard])
    each[1].delete_table("t")
    client.clear("t")
    assert client.info("t").steps == 0
    with pytest.raises(rr.NotFound):
        client.clear("absent")


@pytest.mark.parametrize(
    "call",
    [
        lambda client, ids: client.update("t", ids, {"x": [[5], [300]]}),
        lambda client, ids: client.update("t", ids, {"x": [[5.0], [6.5]]}),
        lambda client, ids: client.update("t", ids, {"x": [[5]]}),
        lambda client, ids: client.update("t", ids, {"x": [[[5]], [[6]]]}),
        lambda client, ids: client.update("t", ids, {"y": [[5], [6]]}),
        lambda client, ids: client.update_priorities("t", ids, [5, np.nan], sampler="per"),
        lambda client, ids: client.update_priorities("t", ids, [5], sampler="per"),
    ],
)
def test_a_refused_update_changes_no_shard(client, call):
    client.create_table(table({"x": rr.Field("int8")}, samplers={"per": rr.Prioritized(length=1)}))
    fill(client, 0, [1])
    fill(client, 1, [2])
    with pytest.raises((rr.InvalidArgument, rr.NotFound)):
        call(client, client.read("t", envs=[0, 1], starts=[0, 0]).ids)
    assert chances(client, sampler="per") == {1: 0.5, 2: 0.5}


def test_queues_hand_out_each_slice_once_and_oldest_first(client):
    client.create_table(table(samplers={"q": rr.Queue(length=1, period=1)}))
    assert len(client.sample("t", batch_size=4, sampler="q", min_batch_size=0).env) == 0
    waiting = blocked(client.sample, "t", batch_size=4, sampler="q")
    fill(client, 2, range(20, 26))
    assert (waiting.result()["x"].ravel().tolist(), waiting.result().env.tolist()) == ([20, 21, 22, 23], [2] * 4)
    fill(client, 0, range(3))
    with pytest.raises(rr.Timeout, match="5 of the 6 slices"):
        client.sample("t", batch_size=6, sampler="q", timeout=0)
    taken = [client.sample("t", batch_size=4, sampler="q", min_batch_size=0)["x"].ravel().tolist() for _ in range(3)]
    assert taken == [[0, 1, 24, 25], [2], []]


@pytest.mark.parametrize("time_major", [False, True])
def test_a_queues_batch_is_put_together_from_shards_that_each_have_too_little(client, time_major):
    client.create_table(table(samplers={"q": rr.Queue(length=2, period=2)}))
    for shard in range(3):
        fill(client, shard, np.arange(4) + 10 * shard)
    batch = client.sample("t", batch_size=6, sampler="q", time_major=time_major, timeout=5)
    assert (batch["x"].T if time_major else batch["x"]).tolist() == [
        [0, 1],
        [2, 3],
        [10, 11],
        [12, 13],
        [20, 21],
        [22, 23],
    ]
    assert (batch.env.tolist(), batch.start.tolist()) == ([0, 0, 1, 1, 2, 2], [0, 2] * 3)
    assert (batch.is_first.T if time_major else batch.is_first)[:, 0].tolist() == [True, False] * 3
    client.update("t", batch.ids, {"x": np.full((6, 2), -1)})
    assert chances(client).keys() == {-1}


def test_learners_that_race_and_time_out_lose_no_slice(client, servers, cleanup):
    client.create_table(table(samplers={"q": rr.Queue(length=1, period=1)}))
    learners = [join(cleanup, servers) for _ in range(3)]
    writers = [client.writer("t", envs=[shard]) for shard in range(3)]

    def take(learner, **options):
        with contextlib.suppress(rr.Timeout):
            return learner.sample("t", sampler="q", timeout=0, **options)["x"].ravel().tolist()
        return []

    for _ in range(50):
        for shard, writer in enumerate(writers):
            write(writer, [2 * shard, 2 * shard + 1], env=shard)
        races = [in_background(take, learner, batch_size=6) for learner in learners]
        taken = [x for race in races for x in race.result()]
        for learner in learners:
            while rest := take(learner, batch_size=1, min_batch_size=0):
                taken += rest
        assert sorted(taken) == list(range(6))


def test_learners_that_share_queues_lose_nothing(client):
    client.create_table(table(capacity=8, samplers={"q": rr.Queue(length=1, period=1)}))

    def act(shard):
        with client.writer("t", envs=[shard]) as writer:
            for x in range(60):
                writer.append({"x": [100 * shard + x]})

    def learn():
        return [x for _ in range(15) for x in client.sample("t", batch_size=4, sampler="q")["x"].ravel().tolist()]

    actors = [in_background(act, shard) for shard in range(3)]
    taken = collections.Counter(x for learner in [in_background(learn) for _ in range(3)] for x in learner.result())
    assert [actor.result() for actor in actors] == [None] * 3
    assert taken == {100 * shard + x: 1 for shard in range(3) for x in range(60)}


def test_the_limiter_keeps_the_ratio_of_the_whole_table(client):
    client.create_table(table(limiter=rr.SamplesPerInsert(4, unit="slices", tolerance=40)))

    def act(shard, steps):
        with client.writer("t", envs=[shard]) as writer:
            for x in range(steps):
                writer.append({"x": [x]})
                writer.flush()

    actors = [in_background(act, shard, steps) for shard, steps in enumerate([100, 100, 30])]
    while client.info("t").sampled < 4 * 230:
        client.sample("t", batch_size=8)
        info = client.info("t")
        assert abs(info.sampled - 4 * info.appended) <= 3 * (40 + 8)
    with pytest.raises(rr.Timeout, match="limiter"):
        list(client.stream("t", batch_size=8, prefetch=0, timeout=0.3))
    assert [actor.result() for actor in actors] == [None] * 3


def test_weights_reach_every_shard_under_one_version(client, each):
    waiting = blocked(client.fetch, "policy")
    assert client.publish("policy", {"w": [1.0]}) == waiting.result().version == 1
    each[1].publish("policy", {"w": [2.0]})
    assert client.fetch("policy", newer_than=1, timeout=0)["w"].tolist() == [2.0]
    assert client.publish("policy", {"w": [3.0]}) == 3
    assert [(w.version, w["w"].tolist()) for w in (shard.fetch("policy") for shard in each)] == [(3, [3.0])] * 3
    with pytest.raises(rr.Timeout):
        client.fetch("policy", newer_than=3, timeout=0)


@pytest.mark.parametrize(
    "other",
    [
        {"num_envs": 2},
        {"fields": {"x": rr.Field("int32"), "y": rr.Field("int32")}},
        {"fields": {"x": rr.Field("float64")}},
        {"samplers": {"per": rr.Prioritized(length=1, alpha=1)}},
        {"samplers": {"per": rr.Prioritized(length=2, alpha=0.5)}},
        {"samplers": {"per": rr.Queue(length=1, period=1)}},
    ],
)
def test_tables_that_differ_are_never_mixed(client, each, other):
    usual = {"samplers": {"per": rr.Prioritized(length=1, alpha=0.5)}}
    for shard, options in zip(each, [usual, usual, usual | other], strict=True):
        created = table(**options)
        shard.create_table(created)
        with shard.writer("t", envs=1) as writer:
            writer.extend({name: [[1, 2, 3]] for name in created.fields})
    for call in (client.info, lambda name: client.sample(name, batch_size=1, sampler="per")):
        with pytest.raises(rr.FailedPrecondition, match="shard 2"):
            call("t")


def test_shards_may_differ_in_capacity_and_in_the_order_of_fields(client, each):
    fields = {"x": rr.Field("int64"), "y": rr.Field("int64")}
    for index, shard in enumerate(each):
        shard.create_table(table(dict(list(fields.items())[:: 1 if index else -1]), capacity=10 + index))
        with client.writer("t", envs=[index]) as writer:
            writer.append({"x": [index], "y": [10 + index]})
    batch = client.sample("t", batch_size=100, seed=0)
    assert set(zip(batch["x"][:, 0].tolist(), batch["y"][:, 0].tolist(), strict=True)) == {(0, 10), (1, 11), (2, 12)}


def test_bad_lists_of_addresses_are_refused(servers):
    first, second, _ = (server.address for server in servers)
    for addresses, options, message in [
        ([], {}, "empty"),
        ([first, second, first], {}, "same server"),
        ([first, first.replace("127.0.0.1", "localhost")], {}, "same server"),
        ([first, second], {"transport": "shm"}, "over gRPC"),
        ([first, "no port"], {}, "HOST:PORT"),
        ([first, 7], {}, "address"),
        ([first] * 1025, {}, "at most 1024"),
    ]:
        with pytest.raises(rr.InvalidArgument, match=message):
            rr.connect(addresses, **options)


def test_a_list_of_one_is_a_plain_server(servers):
    with rr.connect([servers[0].address]) as client:
        assert (client.transport, client.shards) == ("shm", [servers[0].address])


def test_info_has_the_least_capacity_and_a_read_may_use_the_largest(client, each):
    for shard, capacity in zip(each, [20, 10, 100], strict=True):
        shard.create_table(table(capacity=capacity))
    fill(client, 2, range(50))
    assert client.info("t").table.capacity == 10
    assert client.read("t", envs=[2], starts=[0], length=30)["x"].tolist() == [list(range(30))]
    with pytest.raises(rr.NotFound, match="counting from environment 2"):
        client.read("t", envs=[2], starts=[50])

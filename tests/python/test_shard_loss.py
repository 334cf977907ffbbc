"""A client goes on without a shard that is lost, and takes it back."""

import signal

import pytest

import replayring as rr
from proxy import reserved_address
from shards import chances, fill, join
from tables import table
from waiting import blocked, in_background, wait_until

ALL = dict.fromkeys(range(4), 0.25)
FIRST_TWO = {0: 0.5, 1: 0.5}


class Fleet:
    """Two `replayring serve` processes that have saved two steps each."""

    def __init__(self, serve, cleanup, folder):
        addresses = [cleanup.enter_context(reserved_address()) for _ in range(2)]
        self.start = lambda index: serve("--checkpoint-dir", folder / str(index), listen=addresses[index])
        self.servers = [self.start(0), self.start(1)]
        self.client = join(cleanup, self.servers)
        self.client.create_table(table(samplers={"per": rr.Prioritized(length=1, alpha=1)}))
        fill(self.client, 0, [0, 1])
        fill(self.client, 1, [2, 3])
        assert [path.split("/")[-2] for path in self.client.checkpoint().splitlines()] == ["0", "1"]


@pytest.fixture
def fleet(serve, cleanup, tmp_path):
    return Fleet(serve, cleanup, tmp_path)


@pytest.mark.parametrize("sampler", [None, "per"])
def test_sampling_goes_on_with_true_probabilities_until_the_shard_rejoins(fleet, capfd, sampler):
    assert chances(fleet.client, sampler=sampler) == ALL
    fleet.servers[1].kill()
    assert [chances(fleet.client, sampler=sampler) for _ in range(3)] == [FIRST_TWO] * 3
    assert capfd.readouterr().err.count(f"shard 1 ({fleet.servers[1].address}) is lost") == 1
    fleet.start(1)
    wait_until(lambda: chances(fleet.client, sampler=sampler) == ALL)
    wait_until(lambda: "has rejoined" in capfd.readouterr().err)


def test_a_frozen_shard_is_left_out(fleet):
    with fleet.client.stream("t", batch_size=100) as stream:
        fleet.servers[1].pause()
        wait_until(lambda: set(next(stream).probability) == {0.5})
        fleet.servers[1].resume()
        wait_until(lambda: set(next(stream).probability) == {0.25})


def test_a_poll_is_answered_by_those_that_are_not_frozen(fleet):
    fleet.servers[1].pause()
    try:
        assert chances(fleet.client, timeout=0) == FIRST_TWO
    finally:
        fleet.servers[1].resume()


def test_a_shard_that_dies_in_mid_batch_leaves_no_hole(fleet):
    def learn():
        while True:
            batch = fleet.client.sample("t", batch_size=200_000)
            x = batch["x"][:, 0]
            assert (x == 2 * batch.env + batch.start).all()
            assert set(batch.probability.tolist()) == {1 / len(set(x.tolist()))}
            if x.max() < 2:
                return True

    learner = in_background(learn)
    wait_until(lambda: fleet.client.info("t").sampled)
    fleet.servers[1].kill()
    assert learner.result()


def test_updates_for_a_lost_shard_are_counted_and_the_others_applied(fleet):
    ids = fleet.client.read("t", envs=[0, 1, 1], starts=[0, 0, 1]).ids
    fleet.servers[1].kill()
    fleet.client.update_priorities("t", ids, [3, 9, 9], sampler="per")
    assert chances(fleet.client, sampler="per") == {0: 0.75, 1: 0.25}
    assert fleet.client.info("t").stale_updates == 2


def test_what_needs_the_lost_shard_waits_for_it(fleet):
    client = fleet.client
    fleet.servers[1].kill()
    for call in (
        lambda **options: client.read("t", envs=[1], starts=[0], **options),
        lambda **options: client.writer("t", envs=[1], **options),
        client.checkpoint,
    ):
        with pytest.raises(rr.Unavailable, match="shard 1"):
            call(timeout=0.2)
    assert client.writer("t", envs=1).envs == [0]
    waiting = blocked(client.read, "t", envs=[1], starts=[0])
    fleet.start(1)
    assert waiting.result()["x"].tolist() == [[2]]


def test_a_writer_stays_with_its_shard_through_a_restart(fleet):
    with fleet.client.writer("t", envs=[1]) as writer:
        fleet.servers[1].send_signal(signal.SIGTERM)
        assert fleet.servers[1].wait() == 0
        writer.append({"x": [4]})
        flushed = blocked(writer.flush)
        fleet.start(1)
        flushed.result()
    assert fleet.client.read("t", envs=[1], starts=[2])["x"].tolist() == [[4]]


def test_a_shard_that_was_away_catches_up_with_the_weights(fleet, cleanup):
    fleet.servers[1].kill()
    assert [fleet.client.publish("policy", {"w": [w]}) for w in (1, 2)] == [1, 2]
    back = fleet.start(1)
    wait_until(lambda: chances(fleet.client) == ALL)
    assert {join(cleanup, fleet.servers).fetch("policy", newer_than=1).version for _ in range(2)} == {2}
    assert fleet.client.publish("policy", {"w": [3]}) == 3
    assert join(cleanup, [back]).fetch("policy").version == 3


def test_versions_never_go_back_to_those_of_a_shard_that_was_away(fleet, cleanup):
    fleet.client.publish("policy", {"w": [1]})
    fleet.client.checkpoint()
    fleet.servers[1].kill()
    assert [fleet.client.publish("policy", {"w": [w]}) for w in (2, 3)] == [2, 3]
    fleet.start(1)
    wait_until(lambda: chances(fleet.client) == ALL)
    assert {join(cleanup, fleet.servers).fetch("policy").version for _ in range(20)} == {3}
    fleet.servers[0].kill()
    assert fleet.client.publish("policy", {"w": [4]}) == 4


def test_a_client_connects_while_a_shard_is_away(fleet, cleanup):
    fleet.servers[0].kill()
    client = join(cleanup, fleet.servers)
    assert set(client.sample("t", batch_size=10).env.tolist()) == {1}
    fleet.start(0)
    wait_until(lambda: chances(client) == ALL)


def test_with_no_shard_left_calls_ride_it_out(fleet):
    for server in fleet.servers:
        server.kill()
    with pytest.raises(rr.Unavailable):
        fleet.client.sample("t", batch_size=1, timeout=0.2)
    waiting = blocked(chances, fleet.client)
    fleet.start(0)
    assert waiting.result() == FIRST_TWO


def test_a_shard_that_comes_back_without_the_table_is_left_out(fleet, serve, capfd):
    ids = fleet.client.read("t", envs=[0, 1], starts=[0, 0]).ids
    fleet.servers[1].kill()
    serve(listen=fleet.servers[1].address)
    wait_until(lambda: chances(fleet.client) == FIRST_TWO and 'has no table "t"' in capfd.readouterr().err)
    fleet.client.update("t", ids, {"x": [[7], [8]]})
    fleet.client.create_table(fleet.client.info("t").table)
    fill(fleet.client, 1, [2, 3])
    assert chances(fleet.client) == dict.fromkeys([7, 1, 2, 3], 0.25)

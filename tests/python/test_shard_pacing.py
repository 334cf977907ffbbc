"""Queues and limiters treat the actors of several shards as one server would treat them."""

import collections
import contextlib
import threading

import numpy as np
import pytest

import replayring as rr
from proxy import reserved_address
from shards import join
from tables import table
from waiting import in_background, wait_until

QUEUE = {"samplers": {"q": rr.Queue(length=1, period=1)}, "capacity": 24}
LIMITER = {"limiter": rr.SamplesPerInsert(2, unit="slices", tolerance=16)}


class Actors:
    """One thread for each environment, which appends its number as fast as the table lets it.

    An actor in `stragglers` takes a step only for every so many batches that `draw` has fetched.
    """

    def __init__(self, client, envs, stragglers=None):
        self._client, self._stragglers = client, stragglers or {}
        self._stopping = threading.Event()
        self._turns = {actor: threading.Semaphore(0) for actor in self._stragglers}
        self._batches = 0
        self.steps = collections.Counter()
        self._running = [
            in_background(self._act, actor, client.writer("t", envs=[env])) for actor, env in enumerate(envs)
        ]

    def _act(self, actor, writer):
        with contextlib.suppress(rr.Timeout):
            while not self._stopping.is_set():
                if actor in self._turns:
                    self._turns[actor].acquire()
                with contextlib.suppress(rr.DataLoss, rr.Timeout, rr.Unavailable):  # A restart may outlast the timeout.
                    writer.append({"x": [actor]}, timeout=0.1)
                    self.steps[actor] += 1
            writer.close(timeout=0)

    def draw(self, learner, batches, **options):
        """How many of the slices came from each actor."""
        drawn = collections.Counter()
        for _ in range(batches):
            drawn.update(learner.sample("t", batch_size=8, timeout=10, **options)["x"].ravel().tolist())
            self._batches += 1
            for actor, every in self._stragglers.items():
                if self._batches % every == 0:
                    self._turns[actor].release()
            self.let_them_catch_up()
        return drawn

    def let_them_catch_up(self):
        """Makes the learner the slower side, whatever the machine: it goes on once appends have stopped coming."""
        counts = [None, -1]
        while counts[-1] != counts[-2]:
            counts.append(self._client.info("t").appended)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._stopping.set()
        for turn in self._turns.values():
            turn.release()
        for actor in self._running:
            actor.result()


def shares(counts):
    return {actor: count / counts.total() for actor, count in counts.items()}


def test_equal_actors_get_equal_shares_of_a_queue_however_they_are_spread(start, cleanup):
    client = join(cleanup, [start(table(num_envs=2, **QUEUE)) for _ in range(2)])
    with Actors(client, [0, 1, 2]) as actors:
        wait_until(lambda: client.info("t").steps == 3 * 24)
        assert shares(actors.draw(client, 150, sampler="q")) == pytest.approx(dict.fromkeys(range(3), 1 / 3), rel=0.2)


def test_a_shard_that_never_has_a_whole_batch_still_has_its_turn(start, cleanup):
    client = join(cleanup, [start(table(num_envs=3, **QUEUE | {"capacity": 4})) for _ in range(2)])
    with Actors(client, [0, 1, 2, 3]) as actors:
        assert actors.draw(client, 50, sampler="q")[3] > 50


def test_an_actor_that_has_stopped_stalls_nobody_and_the_ratio_is_the_whole_tables(start, cleanup):
    client = join(cleanup, [start(table(**LIMITER)) for _ in range(2)])
    with client.writer("t", envs=[1]) as straggler:
        straggler.extend({"x": np.ones((1, 100), np.int64)})
    with Actors(client, [0]) as actors:
        drawn = actors.draw(client, 300)
        info = client.info("t")
    assert drawn[1] > 0.4 * drawn.total(), "the straggler's steps must keep their chance"
    assert info.sampled / info.appended == pytest.approx(2, rel=0.05)


def test_the_actor_of_a_shard_that_restarts_empty_keeps_its_pace(start, cleanup):
    replay = table(capacity=1_000_000, min_steps=1, **LIMITER)
    client = join(cleanup, [start(replay), start(replay)])
    with client.writer("t", envs=[0]) as writer:
        waiting = in_background(client.sample, "t", batch_size=1, length=1_000_000)  # Lets the steps in for free.
        writer.extend({"x": np.zeros((1, 20), np.int64)})
        writer.extend({"x": np.zeros((1, 999_980), np.int64)})
        waiting.result()
    with Actors(client, [0, 1]) as actors:
        actors.draw(client, 300)
        assert shares(actors.steps) == pytest.approx({0: 0.5, 1: 0.5}, rel=0.2)


def test_a_poll_of_shards_is_not_held_and_an_empty_shard_does_not_lift_its_limiter(start, cleanup):
    limiter = rr.SamplesPerInsert(1, unit="slices", tolerance=0)
    replay = table(limiter=limiter, samplers={"q": rr.Queue(length=3, period=3)})
    client = join(cleanup, [start(replay), start(replay)])
    long, short = (client.writer("t", envs=[env]) for env in range(2))
    long.extend({"x": [[0, 1, 2]]})
    long.flush()
    for _ in range(2):
        client.sample("t", batch_size=4)
    assert len(client.sample("t", batch_size=2, sampler="q", min_batch_size=0).ids) == 1
    short.extend({"x": np.zeros((1, 6), np.int64)}, is_last=True)
    short.flush()
    client.sample("t", batch_size=1, length=3)  # Only the first shard has such a slice.
    short.append({"x": [0]})
    with pytest.raises(rr.Timeout, match="limiter"):
        short.close(timeout=0.3)


def test_a_learners_own_request_for_too_long_a_slice_does_not_lift_the_limiter(start, cleanup):
    client = join(cleanup, [start(table(capacity=1_000_000, **LIMITER)) for _ in range(2)])
    with Actors(client, [0, 1]) as actors:

        def learn(rounds):
            for _ in range(rounds):
                actors.draw(client, 1)
                with pytest.raises(rr.Timeout):
                    client.sample("t", batch_size=1, length=1_000_000, timeout=0.05)
            return client.info("t")

        before, after = learn(2), learn(20)
    assert after.appended - before.appended < 2 * (after.sampled - before.sampled)


@pytest.mark.parametrize(
    "pacing",
    [QUEUE, LIMITER, QUEUE | {"limiter": rr.SamplesPerInsert(3, unit="slices", tolerance=16)}],
    ids=["queue", "limiter", "both"],
)
def test_three_shards_with_uneven_actors_a_straggler_and_a_restart_act_as_one_server(start, cleanup, pacing):
    def measure(shards):
        """Actors 0 to 2 share the first shard, 3 has the second, and 4 and the straggler have the third."""
        replay = table(num_envs=9 // shards, **pacing)
        addresses = [cleanup.enter_context(reserved_address()) for _ in range(shards)]
        servers = [start(replay, address=address) for address in addresses]
        client = join(cleanup, servers, transport="grpc")
        from_queue = collections.Counter()

        def learn(rounds):
            for _ in range(rounds):
                if "samplers" in pacing:
                    from_queue.update(actors.draw(client, 1, sampler="q"))
                if "limiter" in pacing:
                    actors.draw(client, 2)

        with Actors(client, [0, 1, 2, 3, 6, 7], stragglers={5: 6}) as actors:
            wait_until(lambda: len(actors.steps) == 5)
            learn(100)
            servers[shards // 2].stop()
            start(replay, address=addresses[shards // 2])
            wait_until(lambda: client.info("t").writers == 6)
            from_queue.clear()
            before, steps_before = client.info("t"), actors.steps.copy()
            learn(600)
            after = client.info("t")
        ratio = (after.sampled - before.sampled) / (after.appended - before.appended)
        return shares(from_queue or actors.steps - steps_before), ratio

    (one_shares, one_ratio), (three_shares, three_ratio) = measure(1), measure(3)
    print(f"one server: {one_shares}, {one_ratio:.3f}; three shards: {three_shares}, {three_ratio:.3f}")
    # One server favours none of the five busy actors. Their differences there are the scheduler's noise.
    one_shares |= dict.fromkeys(range(5), (1 - one_shares[5]) / 5)
    assert three_ratio == pytest.approx(one_ratio, rel=0.2)
    assert three_shares == pytest.approx(one_shares, rel=0.2)

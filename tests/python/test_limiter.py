"""SamplesPerInsert holds back whichever side is ahead."""

import contextlib

import pytest

import replayring as rr
from tables import new_writer, rows, table, write
from waiting import blocked, in_background, wait_until


def limited_writer(client, ratio, tolerance, unit="slices", **options):
    return new_writer(client, limiter=rr.SamplesPerInsert(ratio, unit=unit, tolerance=tolerance), **options)


def count_admitted(sample, **options):
    """How many requests for one slice pass before the limiter holds one."""
    for count in range(1000):
        try:
            sample("t", batch_size=1, timeout=0, **options)
        except rr.Timeout:
            return count
    raise AssertionError("the limiter holds nothing back")


@pytest.mark.parametrize(
    ("unit", "min_steps", "admitted"), [("slices", 0, 24), ("slices", 4, 16), ("steps", 0, 6), ("steps", 4, 4)]
)
def test_samples_wait_once_the_balance_is_below_the_tolerance(client, unit, min_steps, admitted):
    write(limited_writer(client, 2, 3, unit, min_steps=min_steps), range(10))
    assert count_admitted(client.sample, length=4) == admitted


def test_a_transition_counts_as_one_step(client):
    write(limited_writer(client, 2, 3, "steps"), range(10))
    assert count_admitted(client.sample_transitions, n_step=3, reward="x") == 24


def test_a_request_of_any_size_passes_and_the_wait_says_how_many_inserts_it_needs(client):
    writer = limited_writer(client, 2, 4)
    write(writer, [0])
    client.sample("t", batch_size=20)
    with pytest.raises(rr.Timeout, match=r"needs inserts.* 7 more steps"):
        client.sample("t", batch_size=1, timeout=0)
    write(writer, range(6))
    waiting = blocked(client.sample, "t", batch_size=1)
    write(writer, [0])
    waiting.result()


def test_appends_wait_while_the_balance_is_above_the_tolerance(client):
    writer = limited_writer(client, 2, 4)
    write(writer, [0, 1])
    write(writer, [2, 3, 4])
    client.sample("t", batch_size=5)
    held = blocked(write, writer, [5])
    assert client.info("t").appended == 5
    client.sample("t", batch_size=1)
    held.result()


def test_appends_up_to_min_steps_never_wait(client):
    writer = limited_writer(client, 100, 0, min_steps=5)
    for x in range(6):
        write(writer, [x])
    held = blocked(write, writer, [6])
    client.sample("t", batch_size=100)
    held.result()


def test_reading_is_free(client):
    write(limited_writer(client, 1, 0), [0, 1])
    rows(client, 2)
    assert count_admitted(client.sample) == 3
    rows(client, 2)


def test_prefetched_batches_are_charged(client):
    write(limited_writer(client, 1, 0), range(10))
    with client.stream("t", batch_size=3, prefetch=2):
        wait_until(lambda: client.info("t").sampled == 6)
        assert count_admitted(client.sample) == 5


def test_clearing_forgets_debt_and_credit(client):
    writer = limited_writer(client, 1, 0)
    write(writer, [0])
    client.sample("t", batch_size=100)
    client.clear("t")
    write(writer, range(50))
    held = blocked(write, writer, [0, 1])
    client.clear("t")
    held.result()
    assert count_admitted(client.sample) == 3


def test_appends_are_not_held_while_a_request_is_short_of_data(client):
    writer = limited_writer(client, 10, 0)
    write(writer, [0])
    waiting = blocked(client.sample, "t", batch_size=1, length=4)
    for x in (1, 2, 3):
        write(writer, [x])
    assert waiting.result()["x"].tolist() == [[0, 1, 2, 3]]
    held = blocked(write, writer, [4])
    client.sample("t", batch_size=39)
    held.result()


@pytest.mark.parametrize("poll", ["min_batch_size", "timeout"])
def test_a_poll_that_found_nothing_lets_appends_through_until_it_would_succeed(client, poll):
    writer = limited_writer(client, 10, 0, samplers={"fifo": rr.Queue(length=3, period=3)})
    write(writer, [0])
    held = blocked(write, writer, [1])
    if poll == "timeout":
        with pytest.raises(rr.Timeout):
            client.sample("t", batch_size=1, sampler="fifo", timeout=0)
    else:
        assert len(client.sample("t", batch_size=1, sampler="fifo", min_batch_size=0).ids) == 0
    held.result(timeout=10)
    write(writer, [2])
    held = blocked(write, writer, [3])
    client.clear("t")
    held.result()


def test_samples_are_not_held_while_a_full_queue_holds_an_append(client):
    writer = limited_writer(client, 1, 0, capacity=3, samplers={"fifo": rr.Queue(length=1, period=1)})
    write(writer, [0, 1, 2])
    client.sample("t", batch_size=100)
    waiting = blocked(client.sample, "t", batch_size=1, sampler="fifo")
    write(writer, [3])
    assert waiting.result()["x"].item() == 0
    assert count_admitted(client.sample, sampler="fifo") == 0


def test_the_limiter_holds_again_after_an_abandoned_request_which_leaves_no_debt(client):
    writer = limited_writer(client, 1, 100)
    with pytest.raises(rr.Timeout):
        client.sample("t", batch_size=1, length=50, timeout=0)

    def is_held():
        try:
            writer.flush(timeout=0.2)
            writer.extend({"x": [range(10)]}, is_last=[[False] * 9 + [True]], timeout=0)
        except rr.Timeout as error:
            return "the limiter holds appends until 10 more" in str(error)
        return False

    wait_until(is_held, timeout=10)
    client.sample("t", batch_size=20)
    write(writer, [0])


@pytest.mark.parametrize("bursts", [False, True])
def test_a_request_for_too_much_of_a_queue_does_not_lift_the_limiter_for_its_learner(start, connect, bursts):
    samplers = {"q": rr.Queue(length=1, period=1, on_full="drop")}
    server = start(
        table(capacity=10_000, samplers=samplers, limiter=rr.SamplesPerInsert(1, unit="slices", tolerance=100))
    )
    learner, greedy = (connect(server, "local") for _ in range(2))
    writer = learner.writer("t", envs=1)
    write(writer, range(200))
    learner.sample("t", batch_size=1, sampler="q")
    held_for = 1.5 if bursts else 0.2  # The longer one is beyond what a learner without known pauses is given.
    for _ in range(2):
        with pytest.raises(rr.Timeout):
            writer.append({"x": [0]}, timeout=held_for)
        for _ in range(30 if bursts else 1):
            learner.sample("t", batch_size=1, sampler="q")
        in_background(greedy.sample, "t", batch_size=5000, sampler="q")


@pytest.mark.parametrize("who", ["another client", "the same client"])
def test_a_request_that_is_short_of_data_does_not_lift_the_limiter_for_a_learner(
    server, connect, client, transport, who
):
    writer = limited_writer(client, 1, 100)
    write(writer, range(10), finish=True)
    learner = client if who == "the same client" else connect(server, transport)
    learner.sample("t", batch_size=1)
    with client.stream("t", batch_size=1, length=50):
        actor = in_background(lambda: [write(writer, range(10), finish=True) for _ in range(60)])
        while not actor.done():
            info = client.info("t")
            assert info.appended <= info.sampled + 150
            with contextlib.suppress(rr.Timeout):
                learner.sample("t", batch_size=1, timeout=0.1)
        actor.result()


def test_a_poll_is_charged_but_not_held_and_does_not_lift_the_limiter(client):
    writer = limited_writer(client, 1, 0, capacity=1000, samplers={"fresh": rr.Queue(length=4, period=4)})
    polled = []
    for _ in range(31):
        write(writer, range(4))
        client.sample("t", batch_size=client.info("t").appended - client.info("t").sampled + 1)
        polled.append(len(client.sample("t", batch_size=8, sampler="fresh", min_batch_size=0).ids))
    assert polled == [1] * 31
    write(writer, range(3))  # The balance was -2, and is now 1.
    assert len(client.sample("t", batch_size=8, sampler="fresh", min_batch_size=0).ids) == 0
    held = blocked(write, writer, [3])
    client.sample("t", batch_size=1)
    held.result()


def test_a_full_queue_with_a_learner_of_its_own_does_not_lift_the_limiter_for_others(
    server, connect, client, transport
):
    writer = limited_writer(client, 1, 0, capacity=3, samplers={"fifo": rr.Queue(length=1, period=1)})
    write(writer, [0, 1, 2])
    client.sample("t", batch_size=100)
    held = blocked(write, writer, [3, 4])
    other = connect(server, transport)
    other.sample("t", batch_size=1, sampler="fifo")
    assert count_admitted(client.sample) == 0
    other.sample("t", batch_size=1, sampler="fifo")
    held.result()

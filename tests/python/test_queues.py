"""A queue hands out each slice once, in order, and holds writers back or counts what it loses."""

import numpy as np
import pytest

import replayring as rr
from tables import new_writer, rows, stored, table, write
from waiting import blocked, in_background, wait_until


def queue_table(*, length=1, period=1, on_full="block", history=0, **options):
    return table(samplers={"fifo": rr.Queue(length=length, period=period, on_full=on_full, history=history)}, **options)


def queue_writer(client, **options):
    client.create_table(created := queue_table(**options))
    return client.writer("t", envs=created.num_envs)


def take(client, count, **options):
    """The first value of each slice."""
    return client.sample("t", batch_size=count, sampler="fifo", **options)["x"][:, 0].tolist()


def test_every_pair_of_consecutive_rows_is_delivered_once(client):
    steps = 1 + 15 * 40
    x = np.arange(2 * steps).reshape(2, steps)
    is_last = np.random.default_rng(0).random(x.shape) < np.array([[0.3], [0.03]])
    writer = queue_writer(client, length=16, period=15, num_envs=2, capacity=40)

    def act():
        for step in range(steps):
            writer.append({"x": x[:, step]}, is_last=is_last[:, step])

    acting = in_background(act)
    with client.stream("t", batch_size=4, sampler="fifo") as stream:
        batches = [next(stream) for _ in range(2 * 40 // 4)]
    acting.result()
    slices = np.concatenate([batch["x"] for batch in batches])
    assert (np.diff(slices) == 1).all()
    np.testing.assert_array_equal(np.sort(slices[:, :-1], axis=None), x[:, :-1].ravel())
    np.testing.assert_array_equal(np.concatenate([batch.is_last for batch in batches]), is_last.ravel()[slices])
    assert take(client, 1, min_batch_size=0) == []


def test_a_request_that_times_out_names_the_shortfall_and_takes_nothing(client):
    write(queue_writer(client), [0, 1, 2])
    with pytest.raises(rr.Timeout, match=r"3 slices.*1 short"):
        take(client, 4, timeout=0.05)
    assert take(client, 3) == [0, 1, 2]


def test_min_batch_size_waits_for_that_many_and_takes_what_there_is(client):
    writer = queue_writer(client)
    write(writer, [0])
    waiting = blocked(take, client, 5, min_batch_size=2)
    write(writer, [1, 2])
    assert waiting.result() == [0, 1, 2]


def test_an_empty_batch_has_its_shapes_and_can_be_written_back(client):
    client.create_table(queue_table(length=3))
    batch = client.sample("t", batch_size=5, sampler="fifo", min_batch_size=0, time_major=True)
    assert batch["x"].shape == batch.mask.shape == (3, 0)
    assert batch.ids.shape == batch.weights().shape == (0,)
    client.update("t", batch.ids, {"x": batch["x"].T})


def test_a_smaller_time_major_batch_is_laid_out_for_its_own_size(client):
    write(queue_writer(client, length=3, period=2), range(5))
    batch = client.sample("t", batch_size=100, sampler="fifo", min_batch_size=1, time_major=True)
    assert batch["x"].tolist() == batch.steps.tolist() == [[0, 2], [1, 3], [2, 4]]


def test_other_ways_of_reading_consume_nothing(client):
    samplers = {"fifo": rr.Queue(length=1, period=1), "other": rr.Queue(length=1, period=1)}
    write(new_writer(client, samplers=samplers), [0, 1])
    client.sample("t", batch_size=2, sampler="other")
    client.sample("t", batch_size=10)
    rows(client, 2)
    assert take(client, 2) == [0, 1]


def test_learners_that_share_a_queue_get_each_slice_once(client):
    writer = queue_writer(client, capacity=16)
    learners = [in_background(lambda: [x for _ in range(50) for x in take(client, 2)]) for _ in range(3)]
    for first in range(0, 300, 5):
        write(writer, range(first, first + 5))
    taken = [learner.result() for learner in learners]
    assert all(values == sorted(values) for values in taken)
    assert sorted(x for values in taken for x in values) == list(range(300))


@pytest.mark.parametrize("release", [lambda client: take(client, 1), lambda client: client.clear("t")])
def test_a_full_queue_holds_an_append_until_there_is_room(client, release):
    writer = queue_writer(client, capacity=3)
    write(writer, [0, 1, 2])
    held = blocked(write, writer, [3])
    assert stored(client, 3) == [0, 1, 2]
    release(client)
    held.result()
    assert (take(client, 3, min_batch_size=1)[-1], client.info("t").dropped) == (3, 0)


def test_a_held_writer_says_why_and_stops_taking_steps(client):
    writer = queue_writer(client, capacity=3)
    write(writer, [0, 1, 2])
    buffered = 0 if client.transport == "local" else 16
    for x in range(3, 3 + buffered):
        writer.append({"x": [x]})

    def refusal():
        with pytest.raises(rr.Timeout) as caught:
            writer.append({"x": [-1]}, timeout=0.05)
        return str(caught.value)

    wait_until(lambda: "queue is full" in refusal())
    assert [take(client, 1)[0] for _ in range(3 + buffered)] == list(range(3 + buffered))
    write(writer, [100])
    assert take(client, 1) == [100]


def test_a_dropping_queue_keeps_the_newest_and_counts_the_rest(client):
    writer = queue_writer(client, length=2, period=2, capacity=4, on_full="drop")
    write(writer, range(4))
    write(writer, range(4, 11))
    assert (take(client, 2, min_batch_size=0), client.info("t").dropped) == ([8], 4)


def test_a_slice_of_an_episode_that_began_after_a_clear_is_counted_when_dropped(client):
    writer = queue_writer(client, history=2, capacity=4, on_full="drop")
    write(writer, [0])
    client.clear("t")
    writer.extend({"x": [[1, 2, 3, 4, 5, 6]]}, is_last=[[True] + [False] * 5])
    writer.flush()
    # Step 1 lost its history to the clear. Steps 2, 3 and 4 lost theirs to overwriting.
    assert (take(client, 4, min_batch_size=0), client.info("t").dropped) == ([5, 6], 3)


def test_a_start_that_lost_its_history_to_a_clear_refuses_no_extend(client):
    writer = queue_writer(client, period=3, history=2, capacity=4)
    write(writer, [0, 1, 2])
    client.clear("t")
    write(writer, [3, 4, 5, 6, 7])
    assert take(client, 1) == [6]


def test_an_extend_that_would_overwrite_its_own_slices_is_refused(client):
    writer = queue_writer(client, length=2, capacity=4)
    with pytest.raises(rr.InvalidArgument, match="overwrite"):
        writer.extend({"x": [[0, 1, 2, 3, 4]]})
    write(writer, [10, 11, 12, 13])
    assert take(client, 3) == [10, 11, 12]


def test_a_batch_that_the_queue_can_never_hold_is_refused_at_once(client):
    queue_writer(client, capacity=3)
    with pytest.raises(rr.FailedPrecondition, match="full"):
        take(client, 4)


@pytest.mark.parametrize(
    ("min_steps", "options"),
    [(0, {"sampler": "fifo", "batch_size": 4}), (5, {"batch_size": 1})],
    ids=["queue", "min_steps"],
)
def test_a_request_that_only_a_held_append_could_satisfy_fails(client, min_steps, options):
    writer = queue_writer(client, num_envs=2, capacity=3, min_steps=min_steps)
    write(writer, [0, 1, 2])
    waiting = blocked(client.sample, "t", **options)
    held = in_background(write, writer, [3])
    with pytest.raises(rr.FailedPrecondition, match="full queue"):
        waiting.result()
    client.clear("t")
    held.result()


@pytest.mark.parametrize("other", ["not started", "idle", "closes"])
def test_a_request_waits_while_another_writer_could_satisfy_it(client, other):
    client.create_table(queue_table(num_envs=2, capacity=3))
    fast = client.writer("t", envs=[0])
    slow = None if other == "not started" else client.writer("t", envs=[1])
    write(fast, [0, 1, 2])
    held = blocked(write, fast, [3])
    waiting = blocked(take, client, 4, timeout=10)
    if other == "closes":
        slow.close()
        with pytest.raises(rr.FailedPrecondition, match="full queue"):
            waiting.result()
        assert take(client, 3) == [0, 1, 2]
    else:
        write(slow or client.writer("t", envs=[1]), [10], env=1)
        assert waiting.result() == [0, 1, 2, 10]
    held.result()


def test_a_stream_takes_nothing_ahead_unless_asked_to(client):
    write(queue_writer(client), range(10))
    with client.stream("t", batch_size=1, sampler="fifo") as stream:
        for x in (0, 2, 4):
            assert next(stream)["x"].item() == x
            assert take(client, 1) == [x + 1]
    with client.stream("t", batch_size=1, sampler="fifo", prefetch=3) as stream:
        wait_until(lambda: client.info("t").sampled == 9)
        assert [next(stream)["x"].item() for _ in range(4)] == [6, 7, 8, 9]


def test_a_stream_that_timed_out_has_consumed_nothing(client):
    writer = queue_writer(client)
    with client.stream("t", batch_size=2, sampler="fifo") as stream:
        write(writer, [0])
        with pytest.raises(rr.Timeout):
            stream.next(timeout=0.05)
        write(writer, [1, 2])
        assert take(client, 1) == [0]
        assert next(stream)["x"].tolist() == [[1], [2]]


@pytest.mark.parametrize("prefetch", [None, 2])
def test_a_stream_that_is_closed_while_it_waits_has_consumed_nothing(client, prefetch):
    writer = queue_writer(client)
    stream = client.stream("t", batch_size=1, sampler="fifo", prefetch=prefetch)
    waiting = blocked(list, stream)
    stream.close()
    assert waiting.result() == []
    write(writer, [0, 1, 2])
    assert take(client, 3, timeout=5) == [0, 1, 2]


def test_the_lease_of_a_held_writer_outlives_one_that_fell_silent_later(connect, python, cleanup, transport):
    server = cleanup.enter_context(rr.Server([queue_table(num_envs=2, capacity=3)], lease_timeout=1))
    client = connect(server, transport)
    writer = client.writer("t", envs=[0])
    write(writer, [0, 1, 2])
    held = blocked(write, writer, [3])
    script = """
        import sys
        import replayring as rr

        writer = rr.connect(sys.argv[1], timeout=60).writer("t", envs=[1])
        print("leased")
        input()
    """
    actor = python(script, server.address)
    assert actor.read_line() == "leased"
    actor.kill()
    wait_until(lambda: client.info("t").writers < 2)
    assert take(client, 3) == [0, 1, 2]
    held.result()
    write(writer, [4])
    assert not rows(client, 3, start=2).is_last.any()


def test_an_exception_leaves_a_held_writers_block_and_stays_itself(server, connect, remote_transport):
    def act():
        with queue_writer(connect(server, remote_transport, timeout=None), capacity=2) as writer:
            for x in range(3):
                writer.append({"x": [x]})
            raise ZeroDivisionError

    with pytest.warns(RuntimeWarning, match="1 step unsent"), pytest.raises(ZeroDivisionError):
        act()


def test_a_learner_outwaits_an_actor_that_reopens_its_writer_but_not_one_that_is_gone(client):
    client.create_table(queue_table(num_envs=2, capacity=2))
    held, other = client.writer("t", envs=[0]), client.writer("t", envs=[1])
    write(held, [0, 1])
    writing = blocked(write, held, [2])
    other.close()
    with pytest.raises(rr.Timeout, match='a writer waits for room in the full queue "fifo"'):
        take(client, 3, timeout=0)
    with pytest.raises(rr.FailedPrecondition, match="every writer"):
        take(client, 3)
    assert take(client, 2) == [0, 1]
    writing.result()


def test_a_request_that_a_paused_server_never_saw_consumes_nothing(serve, connect):
    server = serve()
    client = connect(server, "shm")
    write(queue_writer(client), range(3))
    assert take(client, 1) == [0]
    server.pause()
    with pytest.raises(rr.Timeout):
        take(client, 1, timeout=0)
    server.resume()
    assert take(client, 2) == [1, 2]

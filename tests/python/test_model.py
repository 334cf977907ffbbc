"""Random sequences of calls, against a model that keeps every row in a list."""

import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import replayring as rr
from model import FLAGS, Model, Row, Shape, Target
from tables import new_writer

NUM_ENVS = 2
FIELDS = {"x": rr.Field("int64"), "reward": rr.Field("float32")}
# With few starts and priorities this close together, so many draws find every start.
DRAWS = 1000
PRIORITIES = st.sampled_from([1.5, 0, 1, 2, 3])
# These make every return exact.
GAMMAS = st.sampled_from([0.5, 0.75, 0, 1])

ENVS = st.integers(0, NUM_ENVS - 1)
ENDINGS = st.sampled_from(["none"] * 4 + ["truncated", "terminated"])
STACKS = st.none() | st.builds(rr.Stack, st.integers(1, 4), pad=st.sampled_from(["repeat", "zero"]))
SLICES = st.builds(Shape, st.integers(1, 4), st.sampled_from(["episode", "cross", "pad"]))
TRANSITIONS = st.builds(Shape, n_step=st.integers(1, 4))


def for_sampler(shapes):
    return st.builds(replace, shapes, period=st.sampled_from([1, 1, 2, 3]), history=st.integers(0, 3))


def shape_options(shape):
    return {"n_step": shape.n_step} if shape.n_step else {"length": shape.length, "boundary": shape.boundary}


def sampler_options(shape):
    return shape_options(shape) | {"period": shape.period, "history": shape.history}


def history_of(stack):
    return 0 if stack is None else stack.frames - 1


def keys_of(batch):
    return list(zip(batch.env.tolist(), batch.start.tolist(), strict=True))


def contents(batch, index):
    columns = {"x": batch["x"], "reward": batch["reward"]}
    if isinstance(batch, rr.Transitions):
        columns |= {"next": batch.next["x"], "discount": batch.discount}
    else:
        columns |= {name: getattr(batch, name) for name in FLAGS}
    return {name: column[index].tolist() for name, column in columns.items()}


class Machine(RuleBasedStateMachine):
    def __init__(self, client, on_full):
        super().__init__()
        self.client = client
        self.on_full = on_full
        self.writer = None
        self.numbers = itertools.count(1)
        self.batches = []  # For later updates: ids, what they name, and their length.

    def teardown(self):
        if self.writer is not None:
            self.writer.close()
            self.client.delete_table("t")

    @initialize(
        capacity=st.integers(4, 9),
        prioritized=for_sampler(SLICES | TRANSITIONS),
        alpha=st.sampled_from([0.6, 0, 1]),
        queued=for_sampler(SLICES),
        first_steps=st.lists(st.tuples(ENDINGS, PRIORITIES), min_size=6, max_size=10),
    )
    def create(self, capacity, prioritized, alpha, queued, first_steps):
        capacity = max(capacity, queued.length + queued.history)
        self.model = Model(NUM_ENVS, capacity, prioritized, alpha, queued)
        samplers = {
            "per": rr.Prioritized(alpha=alpha, **sampler_options(prioritized)),
            "fifo": rr.Queue(on_full=self.on_full, **sampler_options(queued)),
        }
        self.writer = new_writer(self.client, FIELDS, num_envs=NUM_ENVS, capacity=capacity, samplers=samplers)
        # Hypothesis leaves some rules out of each run, so without these many runs would have an empty table.
        for step in first_steps:
            self.extend_rows({env: [self.new_row(*step)] for env in range(NUM_ENVS)}, given=True)

    def new_row(self, ending, priority):
        x = next(self.numbers)
        return Row(x, x % 7 - 2, ending != "none", ending == "terminated", priority)

    def write(self, call, send):
        if self.on_full == "block" and self.model.overwrites_own_slices(call):
            with pytest.raises(rr.InvalidArgument, match="overwrite"):
                send()
            return
        if self.on_full == "block" and self.model.overwrites_queued_slices(call):
            self.write_to_full_queue(call, send)
        else:
            send()
        self.model.store(call)

    def write_to_full_queue(self, call, send):
        buffers = self.client.transport != "local"
        self.writer.flush()
        if buffers:
            send()
        with pytest.raises(rr.Timeout):
            self.writer.flush(timeout=0.005) if buffers else send(timeout=0)
        while self.model.overwrites_queued_slices(call):
            self.take(1, None)
        self.writer.flush() if buffers else send()

    @rule(env=ENVS, steps=st.lists(st.tuples(ENDINGS, PRIORITIES), min_size=1, max_size=12), given=st.booleans())
    def extend(self, env, steps, given):
        rows = [self.new_row(ending, priority if given else None) for ending, priority in steps]
        self.extend_rows({env: rows}, given)

    @rule(envs=st.permutations(range(NUM_ENVS)), endings=st.lists(ENDINGS, min_size=2, max_size=6))
    def extend_all(self, envs, endings):
        self.extend_rows({env: [self.new_row(ending, None) for ending in endings] for env in envs}, given=False)

    def extend_rows(self, call, given):
        def column(name):
            return [[getattr(row, name) for row in rows] for rows in call.values()]

        send = functools.partial(
            self.writer.extend,
            {name: column(name) for name in FIELDS},
            is_last=column("is_last"),
            is_terminal=column("is_terminal"),
            envs=list(call),
            priority={"per": column("priority")} if given else None,
        )
        self.write(call, send)

    @rule(calls=st.lists(st.tuples(st.sets(ENVS), ENDINGS, st.none() | PRIORITIES), min_size=1, max_size=4))
    def append_without_flushing(self, calls):
        for envs, ending, priority in calls:
            rows = [self.new_row(ending, priority) for _ in range(NUM_ENVS)]
            step = {name: [getattr(row, name) for row in rows] for name in FIELDS}
            options = {"mask": [env in envs for env in range(NUM_ENVS)], "is_terminal": ending == "terminated"}
            if ending != "none" and priority is None:
                send = functools.partial(self.writer.end_episode, step, **options)
            else:
                send = functools.partial(
                    self.writer.append, step, is_last=ending != "none", priority=priority, **options
                )
            self.write({env: [rows[env]] for env in sorted(envs)}, send)

    @rule()
    def replace_writer(self):
        self.writer.close()
        self.writer = self.client.writer("t", envs=NUM_ENVS)
        self.model.interrupt()

    @precondition(lambda self: sum(ring.oldest - ring.cleared for ring in self.model.rings) >= 8)
    @rule()
    def clear(self):
        self.client.clear("t")
        self.model.clear()

    def check_contents(self, batch, shape, stack, gamma=None):
        """Returns the ids of the batch's different starts, and what they name."""
        indices = {key: index for index, key in enumerate(keys_of(batch))}
        for (env, start), index in indices.items():
            ring = self.model.rings[env]
            expected = ring.transition(start, shape, stack, gamma) if shape.n_step else ring.slice(start, shape, stack)
            assert contents(batch, index) == expected, (env, start)
        targets = [Target(env, start, self.model.rings[env].span(start, shape)) for env, start in indices]
        return batch.ids[list(indices.values())], targets

    def remember(self, ids, targets, shape):
        if targets:
            self.batches.append((ids, targets, shape.n_step + 1 if shape.n_step else shape.length))

    def draw(self, probabilities, shape, stack, gamma, **options):
        sample = functools.partial(self.client.sample_transitions, gamma=gamma) if shape.n_step else self.client.sample
        options |= {"batch_size": DRAWS, "stack": stack and {"x": stack}, "seed": self.model.sampled}
        if not probabilities:
            with pytest.raises(rr.Timeout):
                sample("t", timeout=0, **options)
            return
        batch = sample("t", **options)
        self.model.sampled += DRAWS
        keys = keys_of(batch)
        assert set(keys) == set(probabilities)
        expected = np.array([probabilities[key] for key in keys])
        np.testing.assert_allclose(batch.probability, expected, rtol=1e-12)
        weights = (expected / min(probabilities.values())) ** -0.7
        np.testing.assert_allclose(batch.weights(beta=0.7, normalize="table"), weights, rtol=1e-6)
        self.remember(*self.check_contents(batch, shape, stack, gamma), shape)

    @rule(shape=SLICES | TRANSITIONS, stack=STACKS, gamma=GAMMAS)
    def sample_uniformly(self, shape, stack, gamma):
        eligible = self.model.eligible(replace(shape, history=history_of(stack)))
        self.draw({key: 1 / len(eligible) for key in eligible}, shape, stack, gamma, **shape_options(shape))

    @rule(stack=STACKS, gamma=GAMMAS)
    def sample_by_priority(self, stack, gamma):
        shape = self.model.prioritized
        stack = stack and replace(stack, frames=min(stack.frames, shape.history + 1))
        self.draw(self.model.probabilities(), shape, stack, gamma, sampler="per")

    @rule(count=st.integers(1, 6), stack=STACKS)
    def take(self, count, stack):
        shape = self.model.queued
        stack = stack and replace(stack, frames=min(stack.frames, shape.history + 1))
        least = None if len(self.model.queue) >= count else 0
        options = {"batch_size": count, "min_batch_size": least, "stack": stack and {"x": stack}}
        batch = self.client.sample("t", sampler="fifo", **options)
        expected = self.model.take(count)
        self.model.sampled += len(expected)
        assert keys_of(batch) == expected
        self.remember(*self.check_contents(batch, shape, stack), shape)

    @rule(env=ENVS, place=st.integers(0, 3), length=st.integers(1, 3), stack=STACKS)
    def read(self, env, place, length, stack):
        shape = Shape(length, "cross", history=history_of(stack))
        start = self.model.rings[env].oldest + place
        options = {"envs": [env], "starts": [start], "length": length, "stack": stack and {"x": stack}}
        if (env, start) in self.model.eligible(shape):
            self.remember(*self.check_contents(self.client.read("t", **options), shape, stack), shape)
        else:
            with pytest.raises(rr.NotFound):
                self.client.read("t", **options)

    def pick_slices(self, data):
        """From any earlier batch, with duplicates."""
        ids, targets, length = self.batches[-data.draw(st.integers(1, len(self.batches)))]
        picks = data.draw(st.lists(st.integers(0, len(ids) - 1), min_size=1, max_size=6))
        return ids[picks], [targets[pick] for pick in picks], length

    @precondition(lambda self: self.batches)
    @rule(data=st.data())
    def update_priorities(self, data):
        ids, targets, _ = self.pick_slices(data)
        priorities = [data.draw(PRIORITIES) for _ in targets]
        self.client.update_priorities("t", ids, priorities, sampler="per")
        self.model.update_priorities(targets, priorities)

    @precondition(lambda self: self.batches)
    @rule(data=st.data(), reduce=st.sampled_from(["replace", "add"]))
    def update(self, data, reduce):
        ids, targets, length = self.pick_slices(data)
        offset = data.draw(st.integers(0, length - 1))
        width = length - offset - data.draw(st.integers(0, length - offset - 1))
        values = [[1000 * next(self.numbers) for _ in range(width)] for _ in targets]
        self.client.update("t", ids, {"x": values}, offset=offset, reduce=reduce)
        self.model.update(targets, values, offset, reduce)

    @invariant()
    def the_table_holds_what_the_model_does(self):
        self.writer.flush()
        model, info = self.model, self.client.info("t")
        assert info.appended == sum(len(ring.rows) for ring in model.rings)
        assert info.steps == sum(len(ring.rows) - ring.oldest for ring in model.rings)
        assert (info.sampled, info.dropped, info.stale_updates) == (model.sampled, model.dropped, model.stale_updates)
        assert self.on_full == "drop" or info.dropped == 0
        for env, ring in enumerate(model.rings):
            if length := len(ring.rows) - ring.oldest:
                batch = self.client.read("t", envs=[env], starts=[ring.oldest], length=length)
                self.check_contents(batch, Shape(length, "cross"), None)
        self.check_priorities()

    def check_priorities(self):
        """A small batch is enough to show the sum of all priorities, and may well miss the least."""
        if probabilities := self.model.probabilities():
            sample = self.client.sample_transitions if self.model.prioritized.n_step else self.client.sample
            batch = sample("t", batch_size=3, sampler="per", seed=self.model.sampled)
            self.model.sampled += 3
            expected = np.array([probabilities[key] for key in keys_of(batch)])
            np.testing.assert_allclose(batch.probability, expected, rtol=1e-12)
            for normalize, least in (("batch", expected.min()), ("table", min(probabilities.values()))):
                np.testing.assert_allclose(batch.weights(normalize=normalize), (expected / least) ** -0.4, rtol=1e-6)


@pytest.mark.parametrize("on_full", [pytest.param("block", marks=pytest.mark.slow), "drop"])
def test_the_table_follows_the_model(client, on_full):
    options = settings(
        max_examples=80 if client.transport == "local" else 15,
        stateful_step_count=40,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # Shrinking a failure takes minutes; add Phase.shrink to look into one.
        suppress_health_check=[HealthCheck.too_slow],
    )
    run_state_machine_as_test(lambda: Machine(client, on_full), settings=options)

"""Random sequences of calls, against a model that keeps every row in a list."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import replayring as rr
from tables import new_writer

NUM_ENVS = 2


@dataclass
class Row:
    x: int = 0
    is_first: bool = False
    is_last: bool = False
    is_terminal: bool = False
    is_interrupted: bool = False
    mask: bool = True


def as_rows(batch, index):
    flags = (batch.is_first, batch.is_last, batch.is_terminal, batch.is_interrupted, batch.mask)
    return [Row(*values) for values in zip(*(column[index].tolist() for column in (batch["x"], *flags)), strict=True)]


class Machine(RuleBasedStateMachine):
    def __init__(self, client):
        super().__init__()
        self.client = client
        self.writer = None
        self.rows = [[] for _ in range(NUM_ENVS)]
        self.cleared = [0] * NUM_ENVS
        self.count = 0

    def teardown(self):
        if self.writer is not None:
            self.writer.close()
            self.client.delete_table("t")

    def oldest(self, env):
        return max(self.cleared[env], len(self.rows[env]) - self.capacity)

    def add(self, env, ending):
        rows = self.rows[env]
        self.count += 1
        rows.append(Row(self.count, not rows or rows[-1].is_last, ending != "none", ending == "terminated"))
        return rows[-1]

    def slice_from(self, env, start, length, boundary):
        """None if that start is not eligible."""
        rows = self.rows[env][start : start + length]
        end = next((index + 1 for index, row in enumerate(rows) if row.is_last), None)
        if boundary == "pad" and end is not None:
            return rows[:end] + [Row(mask=False)] * (length - end)
        return rows if len(rows) == length and (boundary == "cross" or end in (None, length)) else None

    @initialize(capacity=st.integers(4, 9))
    def create(self, capacity):
        self.capacity = capacity
        self.writer = new_writer(self.client, num_envs=NUM_ENVS, capacity=capacity)

    @rule(
        env=st.integers(0, NUM_ENVS - 1),
        endings=st.lists(st.sampled_from(["none"] * 4 + ["truncated", "terminated"]), min_size=1, max_size=12),
    )
    def extend(self, env, endings):
        rows = [self.add(env, ending) for ending in endings]
        self.writer.extend(
            {"x": [[row.x for row in rows]]},
            is_last=[[row.is_last for row in rows]],
            is_terminal=[[row.is_terminal for row in rows]],
            envs=[env],
        )

    @rule(mask=st.lists(st.booleans(), min_size=NUM_ENVS, max_size=NUM_ENVS), last=st.booleans())
    def append(self, mask, last):
        x = [self.add(env, "truncated" if last else "none").x if kept else -1 for env, kept in enumerate(mask)]
        (self.writer.end_episode if last else self.writer.append)({"x": x}, mask=mask)

    @rule()
    def replace_writer(self):
        self.writer.close()
        self.writer = self.client.writer("t", envs=NUM_ENVS)
        for rows in self.rows:
            if rows and not rows[-1].is_last:
                rows[-1].is_last = rows[-1].is_interrupted = True

    @rule()
    def clear(self):
        self.client.clear("t")
        self.cleared = [len(rows) for rows in self.rows]

    @rule(length=st.integers(1, 4), boundary=st.sampled_from(["episode", "cross", "pad"]))
    def sample(self, length, boundary):
        eligible = {
            (env, start): rows
            for env in range(NUM_ENVS)
            for start in range(self.oldest(env), len(self.rows[env]))
            if (rows := self.slice_from(env, start, length, boundary))
        }
        options = {"batch_size": 400, "length": length, "boundary": boundary, "seed": self.count}
        if not eligible:
            with pytest.raises(rr.Timeout):
                self.client.sample("t", timeout=0, **options)
            return
        batch = self.client.sample("t", **options)
        drawn = {key: index for index, key in enumerate(zip(batch.env.tolist(), batch.start.tolist(), strict=True))}
        assert {key: as_rows(batch, index) for key, index in drawn.items()} == eligible
        np.testing.assert_allclose(batch.probability, 1 / len(eligible))

    @invariant()
    def the_rings_hold_the_newest_rows(self):
        self.writer.flush()
        kept = [rows[self.oldest(env) :] for env, rows in enumerate(self.rows)]
        info = self.client.info("t")
        assert (info.steps, info.appended) == (sum(map(len, kept)), self.count)
        for env, rows in enumerate(kept):
            if rows:
                assert (
                    as_rows(self.client.read("t", envs=[env], starts=[self.oldest(env)], length=len(rows)), 0) == rows
                )


def test_the_table_follows_the_model(client):
    options = settings(max_examples=40, stateful_step_count=30, derandomize=True, deadline=None, database=None)
    run_state_machine_as_test(lambda: Machine(client), settings=options)

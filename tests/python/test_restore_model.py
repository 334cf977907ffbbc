"""Random calls with restarts between them, against the model and against a table that never restarts."""

import contextlib
import random
import tempfile
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import rule, run_state_machine_as_test

import replayring as rr
from checkpoints import running
from model import FLAGS
from tables import table
from test_model import NUM_ENVS, SLICES, TRANSITIONS, Machine, for_sampler, sampler_options


class RestartingMachine(Machine):
    def __init__(self, parent, on_full):
        self.folder = tempfile.mkdtemp(dir=parent)
        self.server = contextlib.ExitStack()
        super().__init__(self.server.enter_context(running(self.folder)), on_full)

    def teardown(self):
        self.server.close()

    def reopen(self, *tables):
        self.server.close()
        self.client = self.server.enter_context(running(self.folder, *tables))
        self.writer = self.client.writer("t", envs=NUM_ENVS)
        self.batches.clear()
        self.model.interrupt()

    @rule()
    def restart(self):
        self.reopen()

    @rule(
        capacity=st.integers(4, 12), prioritized=for_sampler(SLICES | TRANSITIONS), alpha=st.sampled_from([0.5, 0, 2])
    )
    def restart_with_other_settings(self, capacity, prioritized, alpha):
        model, saved = self.model, self.client.info("t").table
        # The machine takes any slice that a blocking queue drops for a fault.
        least = saved.capacity if self.on_full == "block" else model.queued.length + model.queued.history
        capacity = max(capacity, least)
        for ring in model.rings:
            ring.cleared, ring.capacity = ring.oldest, capacity
            for row in ring.rows if model.alpha == 0 else ():
                row.priority = float(row.priority > 0)
        model.prioritized, model.alpha = prioritized, alpha
        model.store({env: [] for env in range(NUM_ENVS)})
        samplers = saved.samplers | {"per": rr.Prioritized(alpha=alpha, **sampler_options(prioritized))}
        self.reopen(replace(saved, capacity=capacity, samplers=samplers))


@pytest.mark.parametrize("on_full", ["block", "drop"])
def test_the_table_follows_the_model_through_restarts(tmp_path, on_full):
    options = settings(
        max_examples=25,
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=[HealthCheck.too_slow],
    )
    run_state_machine_as_test(lambda: RestartingMachine(tmp_path, on_full), settings=options)


def random_table(rng):
    def starts():
        return {"period": rng.randint(1, 3), "history": rng.randint(0, 3)}

    samplers = {"steps": rr.Prioritized(n_step=rng.randint(1, 4), **starts())}
    for boundary in ("episode", "cross", "pad"):
        on_full = "block" if rng.random() < 0.1 else "drop"
        samplers[f"per {boundary}"] = rr.Prioritized(length=rng.randint(1, 4), boundary=boundary, **starts())
        samplers[f"fifo {boundary}"] = rr.Queue(
            length=rng.randint(1, 4), boundary=boundary, on_full=on_full, **starts()
        )
    limiter = rr.SamplesPerInsert(0.25, unit=rng.choice(["slices", "steps"]), tolerance=50_000)
    return table(num_envs=rng.choice([1, 3, 70]), capacity=rng.randint(7, 20), samplers=samplers, limiter=limiter)


class Player:
    """Makes calls that depend only on the seed and on what they return, and notes all of that."""

    def __init__(self, config, seed):
        self.config = config
        self.rng = np.random.default_rng(seed)
        self.seen = []

    def attach(self, client):
        self.client = client
        self.writer = client.writer("t", envs=self.config.num_envs)

    def play(self, calls):
        for _ in range(calls):
            call = self.rng.choice([self.extend, self.draw, self.draw_uniformly, self.clear], p=[0.4, 0.45, 0.12, 0.03])
            self.note(call)

    def note(self, call):
        try:
            result = call()
        except (rr.Timeout, rr.InvalidArgument) as error:
            result = str(error)
        self.seen.append((result, vars(self.client.info("t")) | {"table": None}))

    def clear(self):
        self.client.clear("t")

    def extend(self):
        envs = self.rng.permutation(self.config.num_envs)[: self.rng.integers(self.config.num_envs) + 1]
        shape = (len(envs), self.rng.choice([1, 1, 2, 3, 9]))
        is_last = self.rng.random(shape) < self.rng.choice([0, 0.15, 0.8])
        given = [name for name in self.config.samplers if not name.startswith("fifo") and self.rng.random() < 0.7]
        self.writer.extend(
            {"x": self.rng.integers(1000, size=shape)},
            is_last=is_last,
            is_terminal=is_last & (self.rng.random(shape) < 0.5),
            envs=envs,
            priority={name: self.rng.integers(5, size=shape) for name in given} or None,
            timeout=0,
        )

    def draw_uniformly(self):
        length, frames = self.rng.integers(1, 5, size=2)
        boundary = self.rng.choice(["episode", "cross", "pad"])
        options = {"length": length, "boundary": str(boundary), "stack": {"x": rr.Stack(frames)}, "timeout": 0}
        return self.client.sample("t", batch_size=1, **options).probability.item()

    def draw(self):
        name = str(self.rng.choice(list(self.config.samplers)))
        options = {"sampler": name, "batch_size": self.rng.integers(1, 60), "timeout": 0}
        if name == "steps":
            batch = self.client.sample_transitions("t", reward="x", seed=0, **options)
            columns = [batch.next["x"], batch.discount]
        else:
            options |= {"min_batch_size": 0} if name.startswith("fifo") else {"seed": 0}
            batch = self.client.sample("t", stack={"x": rr.Stack(self.config.samplers[name].history + 1)}, **options)
            columns = [getattr(batch, flag) for flag in FLAGS]
        if not name.startswith("fifo"):
            self.client.update_priorities("t", batch.ids[:3], self.rng.integers(5), sampler=name)
            self.client.update("t", batch.ids[:1], {"x": [[1000]]}, reduce="add")
        return [column.tolist() for column in (batch.env, batch.start, batch.probability, batch["x"], *columns)]

    def exhaust_limiter(self):
        """The refusal has the balance."""
        self.note(self.extend)
        for _ in range(2):
            self.note(lambda: len(self.client.sample("t", batch_size=100_000, timeout=0).env))


@pytest.mark.parametrize("seed", range(20))
def test_a_restart_does_no_more_than_closing_the_writers(tmp_path, server, connect, seed):
    config = random_table(random.Random(seed))
    restarted, twin = Player(config, seed), Player(config, seed)
    steady = connect(server, "local")
    steady.create_table(config)
    for last in [False] * 5 + [True]:
        with running(tmp_path, config) as client:
            for player, its_client in ((restarted, client), (twin, steady)):
                player.attach(its_client)
                player.play(25)
                if last:
                    player.exhaust_limiter()
        twin.writer.close()
    for got, expected in zip(restarted.seen, twin.seen, strict=True):
        assert got == expected

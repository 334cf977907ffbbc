"""Random limiters, queues, batch sizes and uneven writers, in threads: all finish, and the ratio is kept."""

import random
import threading

import numpy as np
import pytest

import replayring as rr
from tables import table
from waiting import in_background

# Seconds. No call waits nearly this long, unless for ever.
DEADLOCK = 20
LONGEST_EXTEND = 4


class Scenario:
    def __init__(self, seed, on_full, limited):
        choices = self.choices = random.Random(f"{seed} {on_full} {limited}")
        self.on_full = on_full
        self.length = choices.randint(1, LONGEST_EXTEND)
        self.period = choices.randint(1, self.length + 1)
        self.envs = [choices.randint(1, 3) for _ in range(choices.randint(1, 3))]  # Of each writer.
        samplers = {"per": rr.Prioritized(length=self.length, boundary="cross")}
        if on_full:
            samplers["fifo"] = rr.Queue(length=self.length, period=self.period, on_full=on_full)
        unit = choices.choice(["slices", "steps"])
        limiter = rr.SamplesPerInsert(choices.choice([0.1, 1, 3.5]), unit=unit, tolerance=choices.choice([0, 1, 30]))
        self.table = table(
            num_envs=sum(self.envs),
            capacity=choices.choice([8, 13, 50]),
            min_steps=choices.randint(0, LONGEST_EXTEND),
            samplers=samplers,
            limiter=limiter if limited else None,
        )
        self.cost = self.length if unit == "steps" else 1
        # Each learner is a sampler's name and a batch size.
        count = choices.randint(0, 1) * limited if on_full else choices.randint(1, 3)
        self.learners = [(choices.choice([None, "per"]), choices.choice([1, 7, 64])) for _ in range(count)]
        if on_full:
            room = self.table.num_envs * ((self.table.capacity - self.length + 1) // self.period)
            self.learners.append(("fifo", min(room, choices.choice([1, 3, 8, 20]))))
        self.balances = []
        self.heads = {}
        self.delivered = {env: [] for env in range(self.table.num_envs)}
        self.finished = threading.Event()

    def note_balance(self, client):
        if limiter := self.table.limiter:
            info = client.info("t")
            self.balances.append(
                limiter.ratio * max(0, info.appended - self.table.min_steps) - info.sampled * self.cost
            )

    def extend(self, writer, count):
        head = self.heads.get(writer.envs[0], 0)
        writer.extend({"x": np.tile(np.arange(head, head + count), (len(writer.envs), 1))})
        self.heads.update(dict.fromkeys(writer.envs, head + count))

    def act(self, client, writer, seed):
        choices = random.Random(seed)
        longest, flushing = choices.choice([1, LONGEST_EXTEND]), choices.choice([0, 0.1, 1])
        for _ in range(choices.choice([5, 40, 80])):
            self.extend(writer, choices.randint(1, longest))
            if choices.random() < flushing:
                writer.flush()
            self.note_balance(client)
        writer.close()

    def draw(self, client, sampler, batch_size):
        options = {"batch_size": batch_size, "length": self.length, "boundary": "cross", "sampler": sampler}
        try:
            return client.sample("t", **options)
        except rr.FailedPrecondition:
            if sampler != "fifo" or self.on_full != "block":
                raise
        # Every writer is said to be stuck, so the queue cannot have grown.
        batch = client.sample("t", min_batch_size=1, **options)
        assert len(batch.start) < batch_size
        return batch

    def learn(self, client, sampler, batch_size):
        try:
            while True:
                batch = self.draw(client, sampler, batch_size)
                np.testing.assert_array_equal(batch["x"], batch.start[:, None] + np.arange(self.length))
                if sampler == "fifo":
                    for env, start in zip(batch.env.tolist(), batch.start.tolist(), strict=True):
                        self.delivered[env].append(start)
                self.note_balance(client)
        except rr.Error:
            if not self.finished.is_set():
                raise

    def run(self, actors, learners):
        actors.create_table(self.table)
        writers = [actors.writer("t", envs=count) for count in self.envs]
        # From here on only a queue can be short of data, which is what suspends the limiter.
        self.extend(writers[0], LONGEST_EXTEND)
        writers[0].flush()
        learning = [in_background(self.learn, learners, *learner) for learner in self.learners]
        acting = [in_background(self.act, actors, writer, self.choices.random()) for writer in writers]
        errors = [future.exception() for future in acting]
        self.finished.set()
        learners.close()
        errors += [future.exception() for future in learning]
        assert not any(errors), (self.table, self.envs, self.learners, errors)

    def check_balance(self):
        limiter = self.table.limiter
        if self.on_full != "block":
            assert min(self.balances) >= -limiter.tolerance - self.cost * max(size for _, size in self.learners) - 1e-9
        if self.on_full is None:
            assert max(self.balances) <= limiter.tolerance + limiter.ratio * LONGEST_EXTEND * max(self.envs) + 1e-9

    def check_deliveries(self):
        for env, starts in self.delivered.items():
            queued = range(0, self.heads[env] - self.length + 1, self.period)
            if self.on_full == "block":
                overwritten = [start for start in queued if start < self.heads[env] - self.table.capacity]
                assert starts == list(queued[: len(starts)])
                # The learner's last batch may have been on its way when its client was closed.
                assert len(starts) >= len(overwritten) - self.learners[-1][1]
            else:
                assert starts == sorted(set(starts) & set(queued))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("on_full", "limited"), [(None, True), ("drop", True), ("block", True), ("block", False)])
@pytest.mark.slow
def test_nobody_waits_for_ever_and_the_balance_stays_in_bounds(server, connect, transport, seed, on_full, limited):
    scenario = Scenario(seed, on_full, limited)
    actors, learners = (connect(server, transport, timeout=DEADLOCK) for _ in range(2))
    scenario.run(actors, learners)
    assert actors.info("t").appended == sum(scenario.heads.values())
    if limited:
        scenario.check_balance()
    if on_full:
        scenario.check_deliveries()

"""One connection carries appends, updates and a seeded stream, and is cut again and again."""

import collections
import random
import time

import numpy as np

import replayring as rr
from proxy import Proxy
from repeating import repeating
from rows import check_rows, described_table, extend
from tables import new_writer
from waiting import wait_until

ROWS = 200  # Of the table "sums".


class Appends:
    def __init__(self, client, direct):
        direct.create_table(described_table(num_envs=2, capacity=200_000))
        self._writer = client.writer("t", envs=2)
        self._direct = direct
        self._random = random.Random(1)
        self._checked = 0
        self.made = 0

    def call(self):
        for _ in range(self._random.randint(1, 4)):
            count = self._random.randint(1, 20)
            extend(self._writer, self.made, count)
            self.made += count
        self._writer.flush()

    def has_news(self):
        return self._direct.info("t").appended > 2 * self._checked

    def check(self):
        assert self._direct.info("t").appended == 2 * self.made
        batch = self._direct.read("t", envs=[0, 1], starts=[self._checked] * 2, length=self.made - self._checked)
        assert not batch.is_interrupted.any()
        check_rows(batch)
        np.testing.assert_array_equal(batch["serial"], batch.steps)
        self._checked = self.made


class Updates:
    def __init__(self, client, direct):
        self._client, self._direct = client, direct
        self._random = np.random.default_rng(2)
        self._slices = direct.sample("sums", batch_size=64, length=8, seed=0)
        self._expected = np.zeros(ROWS, np.int64)
        self._checked = self._expected.copy()
        self.made = 0

    def _stored(self):
        return self._direct.read("sums", envs=[0], starts=[0], length=ROWS)["sum"][0]

    def call(self):
        values = self._random.integers(1, 1000, self._slices.steps.shape)
        self._client.update("sums", self._slices.ids, {"sum": values}, reduce="add")
        np.add.at(self._expected, self._slices.steps, values)
        self.made += 1

    def has_news(self):
        return not np.array_equal(self._stored(), self._checked)

    def check(self):
        np.testing.assert_array_equal(self._stored(), self._expected)
        self._checked = self._expected.copy()


class Draws:
    def __init__(self, client, direct):
        options = {"batch_size": 64, "length": 16, "fields": ["x"], "seed": 3}
        self._stream, self._expected = client.stream("sums", **options), direct.stream("sums", **options)
        self.made = 0

    def call(self):
        np.testing.assert_array_equal(next(self._stream)["x"], next(self._expected)["x"])
        self.made += 1


def test_no_step_update_or_batch_is_lost_doubled_or_reordered(serve, connect, cleanup, full, figure):
    cuts = 1000 if full else 15
    moments = random.Random(0)
    server = serve()
    proxy = cleanup.enter_context(Proxy(server.address))
    direct, client = connect(server, "grpc"), connect(proxy, "grpc")
    with new_writer(direct, {"x": rr.Field("int64"), "sum": rr.Field("int64")}, name="sums", capacity=ROWS) as writer:
        writer.extend({"x": [range(ROWS)], "sum": np.zeros((1, ROWS), np.int64)})
    appends, updates, draws = Appends(client, direct), Updates(client, direct), Draws(client, direct)

    def traffic():
        return repeating(appends.call, updates.call, draws.call, pause=0.001)

    def between_store_and_acknowledgement():
        proxy.drop_replies()
        with traffic():
            wait_until(lambda: appends.has_news() and updates.has_news())
            proxy.cut()

    def at_a_random_byte():
        before = proxy.cuts
        proxy.cut_after(moments.randint(1, 100_000))
        with traffic():
            wait_until(lambda: proxy.cuts > before)

    def at_a_random_time():
        with traffic():
            time.sleep(moments.uniform(0, 0.01))
            proxy.cut()

    counts = collections.Counter()
    faults = [between_store_and_acknowledgement, at_a_random_byte, at_a_random_time]
    for fault in moments.sample(faults * cuts, cuts):
        fault()
        with traffic():  # So that the next cut finds a connection in use.
            pass
        appends.check()
        updates.check()
        counts[fault.__name__.replace("_", " ")] += 1

    figure("cuts", f"{cuts}: " + ", ".join(f"{count} {name}" for name, count in counts.items()))
    figure("verified", f"{2 * appends.made} steps, {updates.made} updates, {draws.made} batches")
    assert len(counts) == len(faults)
    assert direct.info("sums").stale_updates == 0

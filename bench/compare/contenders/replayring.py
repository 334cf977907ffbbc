"""replayring, through a server in another process that already holds the full table."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import replayring as rr

import steps
import timing
from workloads import BETA, EPISODE_LENGTH, FRAMES, TABLE, TAG, THREADS, Workload

_PREFETCH = 2


def connect(address: str | list[str], transport: Any) -> rr.Client:
    client = rr.connect(address, transport=transport, timeout=60)
    steps.require(client.transport == transport, f"expected the {transport} transport, got {client.transport}")
    return client


class Sample(timing.Sampler):
    within_episodes = True

    def __init__(self, workload: Workload, address: str, transport: str) -> None:
        self.workload = workload
        self.client = connect(address, transport)
        self.names = [field.name for field in workload.fields]

    def sample(self) -> Any:
        batch = self.client.sample(TABLE, batch_size=self.workload.batch_size, length=self.workload.length)
        return {name: batch[name] for name in self.names}

    def close(self) -> None:
        self.client.close()


class SampleAfterTorch(Sample):
    """Each sample follows a parallel torch operation, whose OpenMP threads then spin unless they are told not to."""

    settle_seconds = 0.25  # LLVM's and Intel's OpenMP spin for 200 ms.

    def round(self, seconds: float) -> list[float]:
        import torch

        torch.set_num_threads(THREADS)
        activations = torch.ones(1 << 18)  # Large enough for torch to use every thread.
        return timing.time_calls(self.sample, seconds, before=activations.neg_)


class SampleAfterAppend(Sample):
    """Each sample follows a flushed append, so that it never sees the same table twice."""

    def __init__(self, workload: Workload, address: str, transport: str) -> None:
        super().__init__(workload, address, transport)
        self.writer = self.client.writer(TABLE, envs=workload.num_envs)
        self.step_numbers = itertools.count(workload.capacity)

    def append(self) -> None:
        step, is_last = steps.one_step(self.workload, next(self.step_numbers))
        self.writer.append(step, is_last=is_last)
        self.writer.flush()

    def check(self) -> None:
        self.append()
        super().check()

    def round(self, seconds: float) -> list[float]:
        return timing.time_calls(self.sample, seconds, before=self.append)


class Prioritized(timing.PrioritizedSampler):
    def __init__(self, workload: Workload, address: str, transport: str) -> None:
        super().__init__(workload)
        self.client = connect(address, transport)

    def draw_and_update(self, priorities: Any) -> Any:
        t = self.client.sample_transitions(TABLE, batch_size=self.workload.batch_size, sampler="per")
        batch = {"obs": t["obs"], "action": t["action"], TAG: t[TAG], "next_obs": t.next["obs"]}
        batch |= {"discount": t.discount, "weights": t.weights(beta=BETA)}
        self.client.update_priorities(TABLE, t.ids, priorities)
        return batch

    def check_batch(self, batch: Any) -> steps.Array:
        return steps.check_transitions(self.workload, batch)

    def close(self) -> None:
        self.client.close()


class StackedTransitions(Sample):
    def sample(self) -> Any:
        workload = self.workload
        t = self.client.sample_transitions(
            TABLE, batch_size=workload.batch_size, n_step=workload.length - 1, stack={"obs": rr.Stack(FRAMES)}
        )
        return t, [t[name] for name in self.names], t.next["obs"], t.discount

    def check_batch(self, batch: Any) -> steps.Array:
        t = batch[0]
        first = t.start // EPISODE_LENGTH * EPISODE_LENGTH
        end = np.minimum(t.start + self.workload.length - 1, first + EPISODE_LENGTH - 1)
        for rows, step in ((t, t.start), (t.next, end)):
            frames = np.maximum(step[:, None] + np.arange(1 - FRAMES, 1), first[:, None])
            steps.check_equal(rows, {"obs": steps.rows(self.workload, t.env[:, None], frames)["obs"]})
        return np.array(t.start)


class Stream(Sample):
    settle_seconds = 0.15  # It refills its prefetch queue.

    def __init__(self, workload: Workload, address: str) -> None:
        super().__init__(workload, address, "grpc")
        self.stream = self.client.stream(
            TABLE, batch_size=workload.batch_size, length=workload.length, prefetch=_PREFETCH
        )

    def sample(self) -> Any:
        batch = next(self.stream)
        return {name: batch[name] for name in self.names}

    def round(self, seconds: float) -> list[float]:
        return timing.time_stream(self.sample, seconds, prefetched=_PREFETCH + 2)


class Append(timing.Appender):
    """As the caller sees it: the flush after each round is off the clock."""

    def __init__(self, workload: Workload, address: str, transport: str) -> None:
        super().__init__(workload)
        self.client = connect(address, transport)
        self.writer = self.client.writer(TABLE, envs=workload.num_envs)

    def prepare(self, step: int) -> Any:
        return steps.one_step(self.workload, step)

    def append(self, prepared: Any) -> None:
        self.writer.append(prepared[0], is_last=prepared[1])

    def newest(self) -> Mapping[str, Any]:
        self.writer.flush()
        envs = self.writer.envs
        batch = self.client.read(TABLE, envs=envs, starts=[self.workload.capacity] * len(envs))
        return {field.name: batch[field.name][:, 0] for field in self.workload.fields}

    def round(self, seconds: float) -> list[float]:
        times = super().round(seconds)
        self.writer.flush()
        return times

    def close(self) -> None:
        self.client.close()


class Ingest(Append):
    """Until the server has stored everything."""

    def round(self, seconds: float) -> list[float]:
        return timing.time_flow(self.append_next, seconds, finish=self.writer.flush)


class WriteSlices(timing.Contender):
    """A call writes `length` steps of every environment over gRPC, in one `extend` or one `append` for each step."""

    def __init__(self, workload: Workload, address: str, stepwise: bool) -> None:
        self.workload = workload
        self.stepwise = stepwise
        self.client = connect(address, "grpc")
        self.writer = self.client.writer(TABLE, envs=workload.num_envs)
        self.block = steps.block(workload, 0, workload.length)
        self.steps = [steps.one_step(workload, step)[0] for step in range(workload.length)]
        self.episode_ends = itertools.cycle([False] * (EPISODE_LENGTH // workload.length - 1) + [True])

    def write(self) -> None:
        if self.stepwise:
            for step in self.steps:
                self.writer.append(step)
        else:
            self.writer.extend(self.block)
        if next(self.episode_ends):
            self.writer.end_episode({})

    def check(self) -> None:
        self.write()
        self.writer.flush()
        envs = self.writer.envs
        starts = [self.workload.capacity] * len(envs)
        steps.check_equal(self.client.read(TABLE, envs=envs, starts=starts, length=self.workload.length), self.block)

    def round(self, seconds: float) -> list[float]:
        return timing.time_flow(self.write, seconds, finish=self.writer.flush)

    def close(self) -> None:
        self.client.close()

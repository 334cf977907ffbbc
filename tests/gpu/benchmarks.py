"""Times a local table against torch on the device given. Prints a row of the report for each result."""

import random
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import replayring as rr
from report import Row

EPISODE_LENGTH = 1000
LEAST_SHARE_OF_COPY = 0.8
ROUNDS = 15
CALLS_IN_A_ROUND = 16  # So many batches of `pixels` fit in the pool, so that nothing is allocated on the clock.

Tensors = dict[str, torch.Tensor]


class Workload(NamedTuple):
    num_envs: int
    capacity: int
    fields: dict[str, rr.Field]
    batch_size: int = 0
    length: int = 0
    hot: bool = False  # Every start is 0.


_SCALAR = {"reward": rr.Field("float32")}
_VECTOR = {"obs": rr.Field("float32", 76), "action": rr.Field("float32", 19), **_SCALAR}
_PIXELS = {"obs": rr.Field("uint8", (84, 84)), "action": rr.Field("int64"), **_SCALAR}
WORKLOADS = {
    "scalar": Workload(40, 1_000_000, _SCALAR, 5120, 100),
    "scalar-hot": Workload(40, 1_000_000, _SCALAR, 5120, 100, hot=True),
    "vector": Workload(64, 65_536, _VECTOR, 256, 64),
    "transition": Workload(64, 65_536, _VECTOR, 1024, 2),
    "pixels": Workload(16, 16_384, _PIXELS, 64, 80),
    "ingest": Workload(4096, 1024, _VECTOR),
}


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise RuntimeError(problem)


class Contest:
    """A full table, and the same steps as plain tensors."""

    def __init__(self, client: rr.Client, workload: Workload, device: torch.device) -> None:
        self.client, self.workload, self.device = client, workload, device
        self.on_gpu = device.type == "cuda"
        num_envs, capacity, fields = workload[:3]
        self.buffers = {name: self.noise(field, num_envs, capacity) for name, field in fields.items()}
        self.step = {name: self.noise(field, num_envs) for name, field in fields.items()}
        self.offsets = torch.arange(workload.length, device=device)
        self.head = 0
        client.create_table(rr.Table("t", fields, num_envs=num_envs, capacity=capacity, device=str(device)))
        self.writer = client.writer("t", envs=num_envs)
        for start in range(0, capacity, EPISODE_LENGTH):
            episode = {name: buffer[:, start : start + EPISODE_LENGTH] for name, buffer in self.buffers.items()}
            is_last = torch.arange(min(EPISODE_LENGTH, capacity - start)) == EPISODE_LENGTH - 1
            self.writer.extend(episode, is_last=is_last.expand(num_envs, -1))
        self.writer.flush()

    def noise(self, field: rr.Field, *leading: int) -> torch.Tensor:
        values = torch.empty((*leading, *field.shape), dtype=getattr(torch, field.dtype), device=self.device)
        return values.uniform_(1, 2) if values.is_floating_point() else values.random_(1, 256)

    def draw(self) -> rr.Batch:
        size, length = self.workload.batch_size, self.workload.length
        if not self.workload.hot:
            return self.client.sample("t", batch_size=size, length=length).torch()
        envs = torch.randint(self.workload.num_envs, (size,))
        return self.client.read("t", envs=envs, starts=torch.zeros_like(envs), length=length).torch()

    def sample(self) -> Tensors:
        batch = self.draw()
        return {name: batch[name] for name in self.buffers}

    def index(self) -> Tensors:
        workload = self.workload
        env = torch.randint(workload.num_envs, (workload.batch_size, 1), device=self.device)
        idx = self.offsets
        if not workload.hot:
            idx = idx + torch.randint(workload.capacity - workload.length + 1, env.shape, device=self.device)
        return {name: buffer[env, idx] for name, buffer in self.buffers.items()}

    def check_samples(self) -> None:
        first, second, theirs = self.draw(), self.draw(), self.index()
        require(not torch.equal(first.env, second.env), "two batches in a row are the same")
        for name, buffer in self.buffers.items():
            require(first[name].device == buffer.device, f"{name} is on {first[name].device}")
            require(first[name].shape == theirs[name].shape, f"the contenders' {name} differ in shape")
            require(torch.equal(first[name], buffer[first.env[:, None], first.steps]), f"{name} is wrong")

    def append(self) -> None:
        self.writer.append(self.step)
        self.writer.flush()

    def assign(self) -> None:
        for name, buffer in self.buffers.items():
            buffer[:, self.head] = self.step[name]
        self.head = (self.head + 1) % self.workload.capacity

    def check_append(self) -> None:
        self.append()
        num_envs, capacity = self.workload[:2]
        batch = self.client.read("t", envs=range(num_envs), starts=[capacity] * num_envs).torch()
        require(all(torch.equal(batch[name][:, 0], self.step[name]) for name in self.step), "an append is wrong")

    def time_whole(self, call: Callable[[], object]) -> list[float]:
        """The seconds of each call, from an idle device to an idle device."""
        times = []
        for _ in range(1 + CALLS_IN_A_ROUND):
            start = time.perf_counter()
            call()
            if self.on_gpu:
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return times[1:]

    def time_queued(self, call: Callable[[int], Any]) -> list[float]:
        """The GPU's seconds for a call, without the host's: all calls are queued before the first may start."""
        if not self.on_gpu:
            return self.time_whole(lambda: call(0))
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        for doublings in range(8):
            torch.cuda._sleep(10_000_000 << doublings)  # type: ignore[no-untyped-call]
            self.append()  # The table's stream now waits for this one, and this one for the append.
            start.record()
            results = [call(i) for i in range(CALLS_IN_A_ROUND)]
            end.record()
            in_time = not start.query()  # type: ignore[no-untyped-call]
            torch.cuda.synchronize()
            del results
            self.sample()  # This hand-over returns those batches to the pool, in time for the next round.
            torch.cuda.synchronize()
            if in_time:
                return [start.elapsed_time(end) / 1000 / CALLS_IN_A_ROUND]
        raise RuntimeError("the host never got ahead of the GPU")

    def flat_copy(self) -> Callable[[int], torch.Tensor]:
        """Copies a batch's bytes in one run from a fresh place. On a GPU each output is fresh too, as a batch's is."""
        size = sum(tensor.nbytes for tensor in self.sample().values())
        source = self.buffers["obs"].view(-1)
        outputs = [torch.empty_like(source[:size]) for _ in range(CALLS_IN_A_ROUND)]

        def copy(i: int) -> torch.Tensor:
            start = random.randrange(0, len(source) - size, 256)
            outputs[i].copy_(source[start : start + size])
            return source[start : start + size]

        require(torch.equal(copy(0), outputs[0]), "the copy is wrong")
        return copy


def alternate(timer: Callable[[Any], list[float]], ours: Any, theirs: Any) -> tuple[float, str]:
    """How many times as fast as theirs our median is, and both medians. The first round only warms up."""
    rounds = [(timer(ours), timer(theirs)) for _ in range(1 + ROUNDS)][1:]
    our, their = (statistics.median(t for times in side for t in times) for side in zip(*rounds, strict=True))
    return their / our, f"{our * 1e6:.0f} against {their * 1e6:.0f} µs"


def measure(name: str, contest: Contest) -> list[Row]:
    def judged(check: str, result: str, target: str, met: bool) -> Row:
        return Row(check, result, target, "-" if not contest.on_gpu else "pass" if met else "FAIL")

    if name == "ingest":
        contest.check_append()
        ratio, times = alternate(contest.time_whole, contest.append, contest.assign)
        return [Row("ingest: append against buffer[:, head] = step", f"{ratio:.2f}x ({times})", "none", "-")]
    contest.check_samples()
    ratio, times = alternate(contest.time_whole, contest.sample, contest.index)
    rows = [judged(f"{name}: sample against buffer[env, idx]", f"{ratio:.2f}x ({times})", "above 1x", ratio > 1)]
    if name == "pixels":
        ratio, times = alternate(contest.time_queued, lambda _: contest.sample(), contest.flat_copy())
        result, target = f"{ratio:.0%} ({times})", f"{LEAST_SHARE_OF_COPY:.0%}"
        rows.append(judged("pixels: gather against a flat copy", result, target, ratio >= LEAST_SHARE_OF_COPY))
    return rows


def main(device: torch.device) -> None:
    random.seed(0)
    torch.manual_seed(0)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    for name, workload in WORKLOADS.items():
        with rr.Server(threads=torch.get_num_threads()) as server, server.client(timeout=60) as client:
            require(client.transport == "local", f"the transport is {client.transport}")
            for row in measure(name, Contest(client, workload, device)):
                row.announce()


if __name__ == "__main__":
    main(torch.device(sys.argv[1]))

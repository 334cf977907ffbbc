"""The comparisons, and their targets."""

import math
import statistics
import time
from collections.abc import Callable, Collection

from contest import Contest, Run, Turn
from peers import COPY, CPPRB, FLASHBAX, NUMPY, REPLAYRING, REVERB, SB3, SOCKET, TORCH, TORCHRL, Peer
from processes import Process
from results import Case, Figure
from sharding import shards
from workloads import FRAMES

_OURS = REPLAYRING.label
_TIMES_FASTER_THAN_TORCH = {"scalar": 5.0, "vector": 2.0, "transition": 2.5, "pixels": 8.0}
_SAMPLED = tuple(_TIMES_FASTER_THAN_TORCH)
_WRITERS_CPU = 0.2  # Cores.


def _compare_with_fastest(case: Case, rivals: Collection[Peer], target: float) -> None:
    timed = [peer.label for peer in rivals if peer.label in case.figures]
    fastest = min(timed, key=lambda label: case.figures[label].value, default="none")
    ratio = case.compare(fastest, _OURS, target, what=f"fastest peer ({fastest}) / {_OURS}")
    if len(timed) < len(rivals) and ratio.verdict == "met":
        ratio.verdict = "incomplete"


def sample(run: Run) -> None:
    """`sample` without prefetch, against buffers in the learner's own process."""
    for workload in _SAMPLED:
        with run.contest("sample", workload) as contest:
            case = contest.case
            contest.enter(REPLAYRING, "replayring.Sample", transport=run.transport)
            spinning = f"{_OURS}, OpenMP spinning"
            contest.enter(
                REPLAYRING, "replayring.SampleAfterTorch", label=spinning, spinning=True, transport=run.transport
            )
            rivals = {
                TORCH: "torch.Index",
                NUMPY: "numpy.Windows",
                TORCHRL: "torchrl.Sample",
                FLASHBAX: "flashbax.Sample",
            }
            for peer, factory in {CPPRB: "cpprb.Sample", SB3: "sb3.Sample"}.items():
                if workload == "transition":
                    rivals[peer] = factory
                else:
                    case.absent[peer.label] = "cannot sample slices"
            for peer, factory in rivals.items():
                contest.enter(peer, factory)
            contest.enter(COPY, "torch.FlatCopy")
            contest.play(0.15)
            contest.record_times()

            case.compare(TORCH.label, _OURS, _TIMES_FASTER_THAN_TORCH[workload])
            _compare_with_fastest(case, rivals, 1.5)
            case.compare(_OURS, COPY.label)
            case.compare(spinning, _OURS)


def appending(run: Run) -> None:
    """`sample` right after one step of every environment was appended."""
    for workload in _SAMPLED:
        with run.contest("appending", workload) as contest:
            contest.enter(REPLAYRING, "replayring.SampleAfterAppend", transport=run.transport)
            contest.enter(TORCHRL, "torchrl.SampleAfterAppend")
            contest.play(0.2)
            contest.record_times()
            contest.case.compare(TORCHRL.label, _OURS, 20)


def prioritized(run: Run) -> None:
    """A prioritized draw of transitions from a million steps, and the update of their priorities."""
    with run.contest("prioritized", "prioritized") as contest:
        contest.enter(REPLAYRING, "replayring.Prioritized", transport=run.transport)
        rivals = (TORCHRL, FLASHBAX, CPPRB)
        for peer in rivals:
            contest.enter(peer, f"{peer.name}.Prioritized")
        contest.play(0.2)
        contest.record_times()
        _compare_with_fastest(contest.case, rivals, 3)


def stacked(run: Run) -> None:
    """Transitions of 3 steps with stacked frames, against a flat copy of as many bytes."""
    with run.contest("stacked", "stacked") as contest:
        workload = contest.workload
        row_bytes = workload.step_bytes + (FRAMES - 1) * math.prod(workload.fields[0].shape)
        contest.enter(REPLAYRING, "replayring.StackedTransitions", transport=run.transport)
        contest.enter(COPY, "torch.FlatCopy", batch_bytes=2 * workload.batch_size * row_bytes)
        contest.play(0.2)
        contest.record_times()
        contest.case.compare(_OURS, COPY.label, 2, at_most=True)


def stream(run: Run) -> None:
    """The payload rate of a gRPC stream, against a bare socket."""
    for workload in ("vector", "pixels"):
        with run.contest("stream", workload) as contest:
            contest.enter(REPLAYRING, "replayring.Stream")
            contest.enter(SOCKET, "tcp.Receive", message_bytes=contest.workload.batch_bytes)
            contest.play(0.5)
            contest.record_rates(contest.workload.batch_bytes / 1e9, "GB/s")
            contest.case.compare(_OURS, SOCKET.label, 0.5)


def reverb(run: Run) -> None:
    """Sampling and writing over gRPC, against Reverb."""

    def race(contest: Contest, factory: str, steps_per_call: int, **options: bool) -> None:
        for peer in (REPLAYRING, REVERB):
            contest.enter(peer, f"{peer.name}.{factory}", label=peer.label, **options)
        contest.play(0.6, rounds=7)
        contest.record_rates(steps_per_call, "steps/s")
        contest.case.compare(_OURS, REVERB.label, 5)

    for workload in _SAMPLED:
        with run.contest("reverb", workload, f"sample {workload}") as contest:
            race(contest, "Stream", contest.workload.batch_steps)
    for workload in ("vector", "pixels"):
        for verb in ("append", "extend"):
            with run.contest("reverb", workload, f"{verb} {workload}") as contest:
                steps_per_call = contest.workload.num_envs * contest.workload.length
                race(contest, "WriteSlices", steps_per_call, stepwise=verb == "append")


def append(run: Run) -> None:
    """One step of 64 environments, as the caller sees it. The mean includes the waits for a full buffer."""
    with run.contest("append", "vector") as contest:
        contest.enter(REPLAYRING, "replayring.Append", transport=run.transport)
        for peer in (CPPRB, SB3, FLASHBAX, TORCHRL):
            contest.enter(peer, f"{peer.name}.Append")
        contest.play(0.1)
        contest.record_times()
        contest.record_times(", mean", statistics.fmean)
        contest.case.compare(CPPRB.label, _OURS, 1)
        contest.case.compare(f"{CPPRB.label}, mean", f"{_OURS}, mean")


def ingest(run: Run) -> None:
    """The flushed rate of one gRPC writer of 4096 environments, against a socket that has the machine to itself."""
    with run.contest("ingest", "ingest") as contest:
        step_bytes = contest.workload.num_envs * contest.workload.step_bytes
        alone = f"{_OURS}, no learner"
        writer = contest.enter(REPLAYRING, "replayring.Ingest", label=alone, transport="grpc")
        learner = contest.start("learner", REPLAYRING, "loads.Learner", transport=run.transport)
        if writer and learner:
            contest.turns[_OURS] = Turn(writer, learner)
        contest.enter(SOCKET, "tcp.Receive", message_bytes=step_bytes)
        contest.play(0.5)
        contest.record_rates(step_bytes / 1e9, "GB/s")
        contest.record_load("learner", "batches/s")
        contest.case.compare(_OURS, SOCKET.label, 1 / 3)
        contest.case.compare(alone, SOCKET.label)


def _set_writers_rate(contest: Contest, writers: Process) -> None:
    """Finds the rate at which the writers and the server together use `_WRITERS_CPU`, with nobody sampling."""

    def cores_used(rate: float) -> float:
        writers.call("set_rate", rate)
        processes = (writers, contest.server.process)
        start, cpu = time.perf_counter(), sum(process.cpu_seconds() for process in processes)
        writers.call("round", 0.3 if contest.run.quick else 2.0)
        return (sum(process.cpu_seconds() for process in processes) - cpu) / (time.perf_counter() - start)

    rate = 1000.0
    cores = cores_used(rate)
    for _ in range(8):
        if abs(cores / _WRITERS_CPU - 1) < 0.05:
            break
        rate *= _WRITERS_CPU / cores
        cores = cores_used(rate)
    contest.case.figures["writers' set rate"] = Figure(rate, "appends/s", 1)
    contest.case.figures["CPU of writers and server at that rate"] = Figure(cores, "cores", 1)


def latency(run: Run) -> None:
    """The tail of `sample` while 64 writers append."""
    for workload in ("vector", "transition"):
        with run.contest("latency", workload) as contest:
            learner = contest.enter(REPLAYRING, "replayring.Sample", label="idle", transport=run.transport)
            writers = contest.start("writers", REPLAYRING, "loads.Writers")
            if learner and writers:
                _set_writers_rate(contest, writers)
                contest.turns["with writers"] = Turn(learner, writers)
            contest.play(0.5)
            contest.record_load("writers' rate during sampling", "appends/s")
            contest.record_times(", median")
            contest.record_times(", p99", lambda seconds: statistics.quantiles(seconds, n=100, method="inclusive")[-1])
            contest.case.compare("with writers, p99", "idle, median", 3, at_most=True)


SECTIONS: dict[str, Callable[[Run], None]] = {
    section.__name__: section
    for section in (sample, appending, prioritized, stacked, stream, reverb, append, ingest, latency, shards)
}

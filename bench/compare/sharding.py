"""The CPU time of a batch from several shards, against that of the same batch from one server."""

import statistics
from dataclasses import dataclass, field, replace

from contest import Contest, Run, Turn
from peers import REPLAYRING
from results import Figure
from server import Server, serving

_MORE_SHARDS = {"scalar": [4], "vector": [4], "transition": [4, 16], "pixels": [4]}


@dataclass(kw_only=True)
class _CpuTurn(Turn):
    """Its figure is the CPU seconds of one call, in the learner and the servers together."""

    servers: list[Server]
    learner_seconds: list[float] = field(default_factory=list)

    def take(self, seconds: float) -> tuple[list[float], list[float]]:
        processes = [self.worker, *(server.process for server in self.servers)]
        before = [process.cpu_seconds() for process in processes]
        calls = len(super().take(seconds)[0]) + 1  # The first is not timed.
        used = [(process.cpu_seconds() - start) / calls for process, start in zip(processes, before, strict=True)]
        self.learner_seconds.append(used[0])
        return [sum(used)], []


def _enter(contest: Contest, label: str, servers: list[Server]) -> None:
    addresses = [server.address for server in servers]
    if worker := contest.start(label, REPLAYRING, "replayring.Sample", address=addresses, transport="grpc"):
        contest.turns[label] = _CpuTurn(worker, servers=servers)


def shards(run: Run) -> None:
    """`sample` over gRPC. The shards hold as many steps together as the one server does."""
    for workload, counts in _MORE_SHARDS.items():
        with run.contest("shards", workload) as contest:
            _enter(contest, "1 server", [contest.server])
            for count in counts:
                part = replace(contest.workload, capacity=contest.workload.capacity // count)
                _enter(contest, f"{count} shards", [contest.stack.enter_context(serving(part)) for _ in range(count)])
            contest.play(0.4)
            contest.record_times()
            for label, turn in contest.turns.items():
                assert isinstance(turn, _CpuTurn)
                seconds = turn.learner_seconds[1:]
                contest.case.figures[f"{label}, learner"] = Figure(1e6 * statistics.median(seconds), "µs", len(seconds))
            contest.case.compare("4 shards", "1 server", 1.5, at_most=True)

"""One case: starts its contenders, checks them all, and lets them take turns."""

import contextlib
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import isolation
import workloads
from peers import REPLAYRING, Peer
from processes import FOLDER, Process, ProcessError, running
from results import Case, Figure, Results
from server import Server, serving
from workloads import THREADS, Workload

_PASSIVE_OPENMP = {"OMP_WAIT_POLICY": "passive", "KMP_BLOCKTIME": "0"}
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "2", "RL_LOGGING_LEVEL": "WARNING"}


@dataclass
class Run:
    """What all the cases share."""

    results: Results
    json: Path
    peers: list[str]
    transport: str
    quick: bool
    _launchers: dict[Peer, list[str | Path] | str] = field(default_factory=dict)

    def launcher(self, peer: Peer) -> list[str | Path] | str:
        """The command of a worker for `peer`, which is installed if need be, or the reason that there is none."""
        if peer is not REPLAYRING and peer.name not in self.peers:
            return "not selected"
        if peer not in self._launchers:
            try:
                prefix = isolation.command_prefix() if peer.needs_isolation else ()
                self._launchers[peer] = [*prefix, peer.environment.python(), FOLDER / "worker.py"]
                if peer.packages:
                    self.results.versions[peer.label] = peer.environment.versions(peer.packages)
            except subprocess.CalledProcessError:
                self._launchers[peer] = f"could not be installed: {' '.join(peer.environment.requirements)}"
            except OSError as error:
                self._launchers[peer] = f"cannot run here: {error}"
        return self._launchers[peer]

    @contextlib.contextmanager
    def contest(self, section: str, workload: str, name: str | None = None) -> Iterator["Contest"]:
        """Starts a server with a full table. At the end, stops every process, and prints and saves the case."""
        case = Case(section, name or workload)
        found = workloads.find(workload, quick=self.quick)
        with contextlib.ExitStack() as stack:
            yield Contest(self, case, found, stack.enter_context(serving(found)), stack)
        self.results.cases.append(case)
        self.results.save(self.json)
        print(case.table(), flush=True)


@dataclass
class Turn:
    worker: Process
    load: Process | None = None  # Works during the turn.

    def take(self, seconds: float) -> tuple[list[float], list[float]]:
        """The worker's figures, and the load's rate if there is one."""
        if self.load:
            self.load.call("start")
        try:
            figures = self.worker.call("round", seconds)
        finally:
            rates = [self.load.call("stop")] if self.load else []
        self.worker.call("settle")
        return figures, rates


@dataclass
class Contest:
    run: Run
    case: Case
    workload: Workload
    server: Server
    stack: contextlib.ExitStack
    turns: dict[str, Turn] = field(default_factory=dict)
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    load_rates: list[float] = field(default_factory=list)

    def start(self, label: str, peer: Peer, factory: str, *, spinning: bool = False, **options: Any) -> Process | None:
        """A worker that holds a checked `contenders.<factory>`. If there is none, the case says why."""
        command = self.run.launcher(peer)
        if isinstance(command, str):
            self.case.absent[label] = command
            return None
        environment = {name: value for name, value in os.environ.items() if name not in _PASSIVE_OPENMP}
        environment |= {"OMP_NUM_THREADS": str(THREADS), "JAX_PLATFORMS": "cpu"} | _QUIET
        worker = self.stack.enter_context(running(command, environment if spinning else environment | _PASSIVE_OPENMP))
        if peer is REPLAYRING:
            options.setdefault("address", self.server.address)
        try:
            worker.call("create", factory, self.workload.name, self.run.quick, options)
            worker.call("check")
        except ProcessError as error:
            self._fail(label, error)
            return None
        return worker

    def enter(self, peer: Peer, factory: str, *, label: str | None = None, **options: Any) -> Process | None:
        """Starts a contender, and gives it a turn in each round."""
        label = label or peer.label
        if worker := self.start(label, peer, factory, **options):
            self.turns[label] = Turn(worker)
        return worker

    def play(self, round_seconds: float, rounds: int = 10) -> None:
        """The first round only warms up. Every other one goes in reverse, so that nobody has a fixed predecessor."""
        if self.run.quick:
            round_seconds, rounds = 0.05, 2
        for index in range(rounds + 1):
            for label, turn in list(self.turns.items())[:: 1 if index % 2 else -1]:
                try:
                    seconds, rates = turn.take(round_seconds)
                except ProcessError as error:
                    self._fail(label, error)
                    continue
                if index > 0:
                    self.seconds[label] += seconds
                    self.load_rates += rates

    def record_times(self, suffix: str = "", statistic: Callable[[list[float]], float] = statistics.median) -> None:
        for label, seconds in self.seconds.items():
            self.case.figures[label + suffix] = Figure(1e6 * statistic(seconds), "µs", len(seconds))

    def record_rates(self, amount_per_call: float, unit: str) -> None:
        for label, seconds in self.seconds.items():
            self.case.figures[label] = Figure(amount_per_call / statistics.median(seconds), unit, len(seconds))

    def record_load(self, label: str, unit: str) -> None:
        if self.load_rates:
            self.case.figures[label] = Figure(statistics.median(self.load_rates), unit, len(self.load_rates))

    def _fail(self, label: str, error: ProcessError) -> None:
        self.turns.pop(label, None)
        self.seconds.pop(label, None)
        self.case.absent[label] = f"failed: {error}"
        self.run.results.failures.append(f"{self.case.section}, {self.case.name}: {label}: {error}")
        print(f"{label} failed: {error}", file=sys.stderr)

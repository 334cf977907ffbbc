"""One check of verify.py: its commands, and what their output has said so far."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from report import Row, Verdict

# GoogleTest prints these lines, and pytest_lines.py makes pytest print the same.
_PLANNED = re.compile(r"\[=+\] Running (\d+) tests?\b")
_EVENT = re.compile(r"\[ *(RUN|OK|FAILED|SKIPPED) *\] (.+?)(?:, where GetParam.*)?(?: \(\d+ ms\))?(?:\t(.*))?$")
_UNSUPPORTED = re.compile(r"=+ .*Device not supported")  # From compute-sanitizer, in some sandboxes.


@dataclass
class Stage:
    name: str
    commands: Sequence[Sequence[str]] = ()  # They run side by side.
    obstacle: str = ""  # Why it cannot run.

    started: bool = False
    seconds: float | None = None  # Once it has ended.
    _planned: int = 0
    _reached: int = 0
    _running: dict[int, str] = field(default_factory=dict)  # The current test of each command.
    _outcomes: dict[str, tuple[str, str]] = field(default_factory=dict)  # Each test's, with the reason for a skip.
    _problems: list[str] = field(default_factory=list)
    _measured: list[Row] = field(default_factory=list)

    def read(self, command: int, line: str) -> None:
        """Takes one line of a command's output."""
        if planned := _PLANNED.match(line):
            self._planned += int(planned[1])
        elif event := _EVENT.search(line):
            kind, test, reason = event.groups("")
            if kind == "RUN":
                self._running[command] = test
                self._reached += 1
            elif self._running.get(command) == test:  # GoogleTest's summary repeats some.
                del self._running[command]
                self._outcomes[test] = kind, reason
        elif line.startswith("ROW ["):
            self._measured.append(Row(*json.loads(line.removeprefix("ROW "))))
        elif _UNSUPPORTED.match(line):
            self.obstacle = "it does not support this machine"

    def end_command(self, command: int, problem: str) -> None:
        """`problem` is empty if the command succeeded."""
        if (test := self._running.pop(command, None)) is not None:
            self._outcomes[test] = "FAILED", problem or "its process ended"
        if problem and problem not in self._problems:
            self._problems.append(problem)

    def rows(self) -> list[Row]:
        if self.obstacle or not self.started:
            return [Row(self.name, self.obstacle or "not started", "no failure", "not run")]
        counts = Counter(kind for kind, _ in self._outcomes.values())
        numbers = {"passed": counts["OK"], "failed": counts["FAILED"], "skipped": counts["SKIPPED"]}
        numbers["not reached"] = missed = max(0, self._planned - self._reached)
        parts = [f"{number} {what}" for what, number in numbers.items() if number] + self._problems
        verdict: Verdict = "pass"
        if counts["FAILED"] or self._problems or (missed and self.seconds is not None):
            verdict = "FAIL"
        elif self.seconds is None:
            verdict = "unfinished"
        elif not counts["OK"] and not self._measured:
            verdict = "not run"
        parts.append("running" if self.seconds is None else f"{self.seconds:.0f} s")
        return [Row(self.name, ", ".join(parts), "no failure", verdict), *self._measured]

    def notes(self) -> list[str]:
        """Which tests failed or are running, and why any were skipped."""
        most = 20
        failed = [(test, why) for test, (kind, why) in self._outcomes.items() if kind == "FAILED"]
        skipped = Counter(why for kind, why in self._outcomes.values() if kind == "SKIPPED")
        notes = [f"{count} skipped: {why}" for why, count in skipped.items()]
        notes += [f"failed: {test}" + (f" ({why})" if why else "") for test, why in failed[:most]]
        notes += [f"running: {test}" for test in self._running.values()]
        return [f"{self.name}: {note}" for note in notes]

"""What a run found: its JSON, and its printed tables."""

import json
import os
import platform
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Figure:
    value: float
    unit: str
    count: int  # Of the measurements behind it.


@dataclass
class Ratio:
    what: str
    value: float | None
    target: float | None = None
    at_most: bool = False
    verdict: str | None = None  # "met", "missed", or "incomplete" if a figure that it depends on is absent.


@dataclass
class Case:
    """One table: contenders that took turns on one workload."""

    section: str
    name: str
    figures: dict[str, Figure] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # Why a contender has no figure.
    ratios: list[Ratio] = field(default_factory=list)

    def compare(
        self, top: str, bottom: str, target: float | None = None, *, at_most: bool = False, what: str | None = None
    ) -> Ratio:
        """Records the figure `top` divided by the figure `bottom`."""
        ratio = Ratio(what or f"{top} / {bottom}", None, target, at_most)
        if top in self.figures and bottom in self.figures:
            ratio.value = self.figures[top].value / self.figures[bottom].value
        if target is not None:
            if ratio.value is None:
                ratio.verdict = "incomplete"
            else:
                ratio.verdict = "met" if (ratio.value <= target if at_most else ratio.value >= target) else "missed"
        self.ratios.append(ratio)
        return ratio

    def table(self) -> str:
        rows = [(label, f"{number(figure.value):>10} {figure.unit}") for label, figure in self.figures.items()]
        rows += [(label, f"{'-':>10} {reason}") for label, reason in self.absent.items()]
        for ratio in self.ratios:
            text = f"{'-':>10}  " if ratio.value is None else f"{ratio.value:10.2f} x"
            if ratio.target is not None:
                text += f"   target {'<=' if ratio.at_most else '>='} {ratio.target:.3g}: {ratio.verdict}"
            rows.append((ratio.what, text))
        return "\n".join([f"\n{self.section}: {self.name}", *(f"  {label:<52}{text}" for label, text in rows)])


@dataclass
class Results:
    machine: dict[str, Any]
    settings: dict[str, Any]
    versions: dict[str, dict[str, str]] = field(default_factory=dict)
    cases: list[Case] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # Contenders that started, and then raised or gave wrong output.

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1, ensure_ascii=False) + "\n", encoding="utf-8")

    def summary(self) -> str:
        judged = [(case, ratio) for case in self.cases for ratio in case.ratios if ratio.verdict]
        lines = [f"\n{sum(ratio.verdict == 'met' for _, ratio in judged)} of {len(judged)} targets met"]
        lines += [f"  {r.verdict}: {case.section}, {case.name}: {r.what}" for case, r in judged if r.verdict != "met"]
        lines += [f"  failed: {failure}" for failure in self.failures]
        if self.settings["quick"]:
            lines.append("A quick run only shows that everything works: its tables fit in the caches.")
        return "\n".join(lines)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def describe_machine() -> dict[str, Any]:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    huge_pages = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    return {
        "cpu": models[0].partition(":")[2].strip() if models else platform.machine(),
        "cpus_used": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30, 1),
        "kernel": platform.release(),
        "transparent_huge_pages": huge_pages.read_text().strip() if huge_pages.exists() else None,
        "python": platform.python_version(),
    }

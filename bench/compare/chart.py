"""Draws the README's chart from a run's JSON: the time of one `sample` call, for each workload."""

import json
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import peers
import workloads
from results import number

# The background is transparent. Each colour has a contrast of at least 3:1 on both white and near-black.
_TEXT = "#767d87"
_OURS = "#2f81f7"
_THEIRS = "#8b939e"
_SHOWN = (peers.REPLAYRING, peers.TORCH, peers.NUMPY, peers.TORCHRL, peers.FLASHBAX, peers.CPPRB, peers.SB3)


def _draw_panel(axes: Axes, case: dict[str, Any], rows: int) -> None:
    times = {peer.label: case["figures"][peer.label]["value"] for peer in _SHOWN if peer.label in case["figures"]}
    labels = sorted(times, key=times.__getitem__)
    ours = peers.REPLAYRING.label
    bars = axes.barh(
        labels,
        [times[label] for label in labels],
        0.68,
        color=[_OURS if label == ours else _THEIRS for label in labels],
    )
    values = axes.bar_label(bars, [f"{number(times[label])} µs" for label in labels], padding=4, color=_TEXT)
    for label, name, value in zip(labels, axes.get_yticklabels(), values, strict=True):
        if label == ours:
            name.set(color=_OURS, fontweight="bold")
            value.set(color=_OURS, fontweight="bold")
    workload = workloads.find(case["name"], quick=False)
    title = f"{workload.name}: {workload.batch_size} × {workload.length} steps, {workload.batch_bytes / 1e6:.1f} MB"  # noqa: RUF001
    axes.set_title(title, loc="left", color=_TEXT, fontsize=10, fontweight="bold")
    axes.set(xlim=(0, 1.3 * max(times.values(), default=1)), ylim=(rows - 0.5, -0.5), xticks=[])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw(source: Path, destination: Path) -> None:
    """The same JSON gives the same bytes. Raises `ValueError` if it lacks the `sample` section."""
    results = json.loads(source.read_text(encoding="utf-8"))
    cases = [case for case in results["cases"] if case["section"] == "sample"]
    if len(cases) != 4:
        raise ValueError(f"{source}: the chart needs the whole sample section")
    counts = [sum(peer.label in case["figures"] for peer in _SHOWN) for case in cases]
    heights = [max(1, *counts[:2]), max(1, *counts[2:])]
    settings, machine = results["settings"], results["machine"]
    with matplotlib.rc_context({"svg.hashsalt": "replayring", "font.size": 10, "ytick.labelcolor": _TEXT}):
        figure = Figure(figsize=(9, 1.5 + 0.27 * sum(heights)), layout="constrained")
        for index, axes in enumerate(figure.subplots(2, 2, height_ratios=heights).flat):
            _draw_panel(axes, cases[index], heights[index // 2])
        figure.suptitle("Time to sample one batch from Python (shorter is better)", color=_TEXT, fontweight="bold")
        figure.supxlabel(
            f"replayring's server is in another process ({settings['transport']}); the others are in the learner's. "
            f"Medians on {machine['cpus_used']} cores of {machine['cpu']}."
            + ("\nA quick run, on small tables." if settings["quick"] else ""),
            color=_TEXT,
            fontsize=8.5,
        )
        destination.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(destination, transparent=True, metadata={"Date": None, "Creator": None})

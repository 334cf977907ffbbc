"""The returns of the training episodes: as a status line, and as a picture."""

import math
import shutil
import statistics
import sys
import time
from pathlib import Path

from matplotlib.figure import Figure

WINDOW = 100  # Episodes in the mean return.


class Progress:
    def __init__(self, target: float) -> None:
        self._target = target
        self._start = time.monotonic()
        self._on_terminal = sys.stdout.isatty()
        self._shown_at = -math.inf
        self._times: list[float] = []
        self._returns: list[float] = []
        self._means: list[float] = []

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    @property
    def mean(self) -> float:
        return self._means[-1] if self._means else math.nan

    @property
    def solved(self) -> bool:
        return len(self._returns) >= WINDOW and self._means[-1] >= self._target

    def add(self, episode_return: float) -> None:
        self._times.append(self.seconds)
        self._returns.append(episode_return)
        self._means.append(statistics.fmean(self._returns[-WINDOW:]))

    def show(self, updates: int, *, final: bool = False) -> None:
        """Rewrites one line on a terminal. Elsewhere it prints a line now and then."""
        if not final and self.seconds - self._shown_at < (0.2 if self._on_terminal else 5):
            return
        self._shown_at = self.seconds
        mean = f"{self._means[-1]:5.1f}" if self._means else "    -"
        line = f"{self.seconds:5.1f} s  {updates:6} updates  {len(self._returns):5} episodes  mean return {mean}"
        if self._on_terminal:
            width = shutil.get_terminal_size().columns - 1  # A line that wraps cannot be rewritten.
            print(f"\r{line[:width]}\x1b[K", end="\n" if final else "", flush=True)
        else:
            print(line, flush=True)

    def plot(self, path: Path) -> None:
        figure = Figure(figsize=(8, 4.5), layout="constrained")  # Without pyplot, Agg draws it and needs no display.
        axes = figure.subplots()
        axes.plot(self._times, self._returns, ".", color="tab:blue", alpha=0.3, label="episode")
        axes.plot(self._times, self._means, color="tab:orange", linewidth=2, label=f"mean of the last {WINDOW}")
        axes.axhline(self._target, color="gray", linestyle="--", label="target")
        axes.set(title="Ape-X DQN on CartPole-v1", xlabel="seconds of training", ylabel="return", xlim=0, ylim=0)
        axes.legend(loc="upper left")
        figure.savefig(path, dpi=120, format="png")

"""What the single-file examples share: the command line, and keeping score."""

import argparse
import statistics
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy.typing import NDArray

import replayring as rr

WINDOW = 100  # Episodes in the mean return.
STEPS_PER_LINE = 10_000


class Score:
    """The mean return of the latest training episodes, exploration included. Thread-safe."""

    def __init__(self, target: float, max_steps: int) -> None:
        self._target = target
        self._max_steps = max_steps
        self._lock = threading.Lock()
        self._returns: deque[float] = deque(maxlen=WINDOW)
        self.steps = 0
        self.mean = float("nan")
        self.solved = False

    @property
    def finished(self) -> bool:
        return self.solved or self.steps >= self._max_steps

    def add(self, steps: int, returns: NDArray[np.float64]) -> None:
        with self._lock:
            if self.finished:
                return
            self.steps += steps
            if len(returns):
                self._returns.extend(returns)
                self.mean = statistics.fmean(self._returns)
                self.solved = len(self._returns) == WINDOW and self.mean >= self._target
            if self.steps % STEPS_PER_LINE < steps:
                print(f"{self.steps:8} steps  mean return {self.mean:7.1f}", flush=True)


class Scored(VectorWrapper):
    """Reports an environment's steps and returns to `score`."""

    def __init__(self, env: VectorEnv[Any, Any, Any], score: Score) -> None:
        super().__init__(env)
        self._score = score
        self._returns = np.zeros(env.num_envs)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._returns[:] = 0
        return self.env.reset(**options)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        ended = terminated | truncated
        self._returns += reward
        self._score.add(self.num_envs, self._returns[ended])
        self._returns[ended] = 0
        return obs, reward, terminated, truncated, info


def main(train: Callable[[rr.Client, int, Score], None], about: str | None, *, target: float, max_steps: int) -> None:
    """Calls `train(client, seed, score)` with a server in this process. Exits with 1 if it misses the target."""
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="for the networks, the environments and the draws")
    parser.add_argument("--target", type=float, default=target, help=f"mean return of the last {WINDOW} episodes")
    parser.add_argument("--max-steps", type=int, default=max_steps, help="environment steps after which to give up")
    options = parser.parse_args()
    if not 0 <= options.seed < 2**63:
        parser.error("--seed must be from 0 to 2**63 - 1")
    if torch := sys.modules.get("torch"):  # The JAX example runs without it.
        torch.set_num_threads(1)  # The networks are too small to gain from more.
    score = Score(options.target, options.max_steps)
    start = time.monotonic()
    with rr.Server(threads=1) as server, server.client() as client:
        train(client, options.seed, score)
    result = f"mean return {score.mean:.1f} after {score.steps} steps and {time.monotonic() - start:.1f} s"
    if not score.solved:
        sys.exit(f"Missed the target of {options.target:g}: {result}")
    print(f"Reached the target of {options.target:g}: {result}")

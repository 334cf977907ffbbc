"""Trains Ape-X DQN on CartPole through a replayring server. The server and each actor have a process of their own."""

import argparse
import contextlib
import os
import random
import select
import signal
import sys
from pathlib import Path

import numpy as np

import replayring as rr
from children import Child, ChildExited
from learner import Learner
from progress import WINDOW, Progress

HERE = Path(__file__).resolve().parent
MOST_ACTORS = 8  # replay.yaml has environments for this many.
EPSILONS = 0.1, 0.01  # Those of the first actor and the last. The others are spaced geometrically between them.


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=random.randrange(2**31), help="default: random; timing still varies the run")
    add("--target", type=float, default=200, help=f"mean return of the last {WINDOW} episodes (default: %(default)s)")
    add("--time-limit", type=float, default=180, help="seconds of training (default: %(default)s)")
    add("--actors", type=int, default=2, choices=range(1, MOST_ACTORS + 1), help="default: %(default)s")
    add("--output", type=Path, default=Path("demo-output"), help="folder for the curve (default: %(default)s)")
    options = parser.parse_args()
    if not 0 <= options.seed < 2**63:
        parser.error("--seed must be from 0 to 2**63 - 1")
    if not options.time_limit > 0:
        parser.error("--time-limit must be positive")
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--output: {error}")
    return options


def address_of(server: Child) -> str:
    while not (lines := server.lines()):
        select.select([server], [], [])
    return lines[0].removeprefix("listening on ")


def train(learner: Learner, server: Child, actors: list[Child], options: argparse.Namespace) -> bool:
    """Whether the agent reached the target in time. Saves the curve however it ends."""
    progress = Progress(options.target)
    try:
        while not progress.solved and progress.seconds < options.time_limit:
            with contextlib.suppress(rr.Timeout, rr.Unavailable):  # If a process has died, its lines() says so.
                learner.train()
            server.lines()
            for actor in actors:
                for line in actor.lines():
                    progress.add(float(line))
            progress.show(learner.updates)
    finally:
        seconds = progress.seconds
        progress.show(learner.updates, final=True)
        curve = options.output / "learning-curve.png"
        progress.plot(curve)
        print(f"Saved {curve}")
    if progress.solved:
        print(f"Reached a mean return of {options.target:g} over the last {WINDOW} episodes in {seconds:.1f} s")
    return progress.solved


def run(options: argparse.Namespace) -> bool:
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"  # For the actors' NumPy.
    with contextlib.ExitStack() as stack:
        serve = ["replayring", "serve", "--config", HERE / "replay.yaml", "--listen", "127.0.0.1:0"]
        server = stack.enter_context(Child("the server", *serve))
        address = address_of(server)
        print(f"Server at {address}, actors: {options.actors}, seed: {options.seed}", flush=True)
        actors = []
        for i, epsilon in enumerate(np.geomspace(*EPSILONS, options.actors)):
            flags = ["--seed", options.seed + i, "--epsilon", epsilon]
            actors.append(stack.enter_context(Child(f"actor {i}", sys.executable, HERE / "actor.py", address, *flags)))
        # The timeout bounds how long a dead process or the time limit can go unnoticed.
        client = stack.enter_context(rr.connect(address, timeout=3))
        return train(Learner(client, options.seed), server, actors, options)


def main() -> None:
    options = parse_options()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))  # Unwinds, which stops the children.
    try:
        if not run(options):
            sys.exit(f"demo: no mean return of {options.target:g} within {options.time_limit:g} s")
    except (ChildExited, rr.Error) as error:
        sys.exit(f"demo: {error}")


if __name__ == "__main__":
    main()

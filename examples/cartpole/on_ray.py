"""Trains the demo's Ape-X DQN on a Ray cluster. Each node has a shard and actors, and this process is the learner."""

import argparse
import contextlib
import sys
import time
from collections.abc import Generator
from typing import Any

import gymnasium as gym
import numpy as np
import ray
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import actor
import replayring as rr
from demo import EPSILONS
from learner import N_STEP, Learner
from progress import WINDOW, Progress
from replayring.integrations.gymnasium import fields_for
from replayring.integrations.ray import Handle, start_shards

ray.cloudpickle.register_pickle_by_value(actor)  # So that other hosts need no copy of this folder.


def replay_table(actors_per_shard: int) -> rr.Table:
    return rr.Table(
        "replay",
        fields_for(gym.make("CartPole-v1")),
        num_envs=actors_per_shard * actor.ENVS,
        capacity=20_000,
        min_steps=500,
        samplers={"per": rr.Prioritized(n_step=N_STEP, alpha=0.6)},
        limiter=rr.SamplesPerInsert(8, unit="slices", tolerance=10_000),
    )


def lease(client: rr.Client, envs: range) -> rr.Writer:
    """If Ray is running an actor anew, the lease of the one that died has to expire first."""
    while True:
        with contextlib.suppress(rr.FailedPrecondition):
            return client.writer("replay", envs=envs)
        time.sleep(1)


# The limiter keeps an actor waiting most of the time. Ray runs one anew if it dies, or has given up on its shard.
@ray.remote(num_cpus=0, scheduling_strategy="SPREAD", max_retries=-1, retry_exceptions=[rr.Unavailable])
def run_actor(handle: Handle, index: int, seed: int, epsilon: float, returns: Queue) -> None:
    with handle.connect() as client:
        writer = lease(client, range(index * actor.ENVS, (index + 1) * actor.ENVS))
        actor.act(client, writer, seed + index, epsilon, returns.put)


def train(handle: Handle, actors: int, seed: int, target: float) -> Generator[Progress, None, None]:
    """Yields after every few updates. Closing it ends the actors."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    returns: Any = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
    epsilons = np.geomspace(*EPSILONS, actors)
    tasks = [run_actor.remote(handle, i, seed, epsilon, returns) for i, epsilon in enumerate(epsilons)]
    try:
        with handle.connect(timeout=10) as client:
            learner, progress = Learner(client, seed), Progress(target)
            while True:
                with contextlib.suppress(rr.Timeout):  # If an actor has failed, the next line says so.
                    learner.train()
                ray.get(ray.wait(tasks, timeout=0)[0])
                for episode_return in returns.get_nowait_batch(returns.size()):
                    progress.add(episode_return)
                progress.show(learner.updates)
                yield progress
    finally:
        for task in tasks:
            ray.cancel(task, force=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("checkpoint_dir", help="for the shards, on each node; a later run starts with the steps that are in it")
    add("--address", help="the Ray cluster's; by default as ray.init() finds or starts one")
    add("--actors-per-node", type=int, default=1, help=f"each plays {actor.ENVS} environments")
    add("--seed", type=int, default=0, help="timing still varies the run")
    add("--target", type=float, default=200, help=f"mean return of the last {WINDOW} episodes")
    add("--time-limit", type=float, default=300, help="seconds of training")
    options = parser.parse_args()
    if options.actors_per_node < 1:
        parser.error("--actors-per-node must be at least 1")
    if not 0 <= options.seed < 2**63:
        parser.error("--seed must be from 0 to 2**63 - 1")
    if not options.time_limit > 0:
        parser.error("--time-limit must be positive")
    return options


def main() -> None:
    options = parse_options()
    ray.init(options.address)
    table = replay_table(options.actors_per_node)
    with start_shards([table], checkpoint_dir=options.checkpoint_dir, checkpoint_interval=5, threads=1) as shards:
        print(f"Shards at {', '.join(shards.handle.addresses)}", flush=True)
        actors = options.actors_per_node * len(shards.actors)
        with contextlib.closing(train(shards.handle, actors, options.seed, options.target)) as training:
            progress = next(p for p in training if p.solved or p.seconds > options.time_limit)
            seconds = progress.seconds
    if not progress.solved:
        sys.exit(f"\nNo mean return of {options.target:g} within {options.time_limit:g} s")
    print(f"\nReached a mean return of {options.target:g} over the last {WINDOW} episodes in {seconds:.1f} s")


if __name__ == "__main__":
    main()

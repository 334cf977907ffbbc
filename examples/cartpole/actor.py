"""Plays CartPole with the newest published policy, and records every step. Prints each episode's return."""

import argparse
import itertools
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

import replayring as rr
from replayring.integrations.gymnasium import Recorder

ENVS = 8
WARM_UP_STEPS = 128  # Random ones. Times ENVS they exceed the table's min_steps, so that the learner can start.


def q_values(policy: rr.Weights, obs: NDArray[np.float32]) -> Any:
    """The learner's network in NumPy, which saves each actor the time and memory of importing torch."""
    hidden = np.maximum(obs @ policy["0.weight"].T + policy["0.bias"], 0)
    hidden = np.maximum(hidden @ policy["2.weight"].T + policy["2.bias"], 0)
    return hidden @ policy["4.weight"].T + policy["4.bias"]


def act(client: rr.Client, seed: int, steps_per_version: int) -> None:
    rng = np.random.default_rng(seed)
    with (
        client.writer("replay", envs=ENVS) as writer,
        closing(Recorder(gym.make_vec("CartPole-v1", num_envs=ENVS), writer)) as env,
    ):
        obs, _ = env.reset(seed=int(rng.integers(2**31)))
        returns = np.zeros(ENVS)
        policy = None
        for step in itertools.count(-WARM_UP_STEPS):
            if step >= 0 and step % steps_per_version == 0:
                # Waiting for a newer version paces the actor, and leaves the CPU to the learner.
                policy = client.fetch("policy", newer_than=0 if policy is None else policy.version)
            action = rng.integers(2, size=ENVS)
            if policy is not None:
                action = np.where(rng.random(ENVS) < policy["epsilon"], action, q_values(policy, obs).argmax(axis=1))
            obs, reward, terminated, truncated, _ = env.step(action)
            returns += reward
            for i in np.flatnonzero(terminated | truncated):
                print(returns[i], flush=True)
                returns[i] = 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="the server's HOST:PORT")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps-per-version", type=int, default=8, help="steps to take with each policy fetched")
    options = parser.parse_args()
    with rr.connect(options.address) as client:
        act(client, options.seed, options.steps_per_version)


if __name__ == "__main__":
    main()

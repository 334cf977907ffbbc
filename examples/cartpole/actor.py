"""Plays CartPole with the newest policy, and records every step with a priority. Prints each episode's return."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

import replayring as rr

ENVS = 8
UNROLL = 16  # Rows in one `extend`, and steps between fetches of the policy.
VALUE_SCALE = 10  # Values reach 100, while the actions differ by about 1.
LEAST_PRIORITY = 1e-3  # Priority 0 would never be drawn.


class Rows(NamedTuple):
    """One row of each environment, as [E, ...], or several, as [E, T, ...]."""

    obs: NDArray[Any]
    action: NDArray[Any]
    reward: NDArray[Any]
    is_last: NDArray[Any]
    is_terminal: NDArray[Any]
    q: NDArray[Any]


def q_values(policy: rr.Weights, obs: NDArray[np.float32]) -> Any:
    """The learner's network in NumPy, which saves each actor the time and memory of importing torch."""
    hidden = np.maximum(obs * policy["scale"] @ policy["first.weight"].T + policy["first.bias"], 0)
    hidden = np.maximum(hidden @ policy["second.weight"].T + policy["second.bias"], 0)
    heads = hidden @ policy["heads.weight"].T + policy["heads.bias"]
    value, advantage = heads[:, :1], heads[:, 1:]
    return VALUE_SCALE * value + advantage - advantage.mean(axis=1, keepdims=True)


def td_errors(rows: Rows, n_step: int, gamma: float) -> Any:
    """[E, T - n_step]: the n-step TD errors of all rows but the last n_step, which only serve the targets."""
    value = np.where(rows.is_terminal, 0, rows.q.max(axis=2))  # A time limit is not terminal, so it bootstraps.
    target = value
    for k in range(1, n_step + 1):
        target = np.where(rows.is_last[:, :-k], value[:, :-k], rows.reward[:, :-k] + gamma * target[:, 1:])
    return target - np.take_along_axis(rows.q, rows.action[..., None], axis=2)[:, :-n_step, 0]


def play(client: rr.Client, seed: int, epsilon: float, report: Callable[[float], None]) -> Iterator[Rows]:
    """The step after an episode's end only resets the environment, so it gives the final observation its row."""
    rng = np.random.default_rng(seed)
    env = gym.make_vec("CartPole-v1", num_envs=ENVS)
    obs, _ = env.reset(seed=int(rng.integers(2**31)))
    is_last = is_terminal = np.zeros(ENVS, bool)
    returns = np.zeros(ENVS)
    policy = client.fetch("policy")
    while True:
        # A server that crashed may have no policy, and the learner needs steps before it can publish the next one.
        with suppress(rr.Timeout, rr.Unavailable):
            policy = client.fetch("policy", timeout=0)
        chance = max(epsilon, float(policy["least_epsilon"]))
        for _ in range(UNROLL):
            q = q_values(policy, obs)
            action = np.where(rng.random(ENVS) < chance, rng.integers(2, size=ENVS), q.argmax(axis=1))
            next_obs, reward, terminated, truncated, _ = env.step(action)
            yield Rows(obs, action, reward, is_last, is_terminal, q)
            obs, is_last, is_terminal = next_obs, terminated | truncated, terminated
            returns += reward
            for i in np.flatnonzero(is_last):
                report(float(returns[i]))
                returns[i] = 0


def despite_loss(call: Callable[..., None], *arguments: Any, **options: Any) -> None:
    """After a server's crash, one call raises `DataLoss` and stores nothing. Skipping it would leave a gap."""
    while True:
        with suppress(rr.DataLoss):
            return call(*arguments, **options)


def act(client: rr.Client, writer: rr.Writer, seed: int, epsilon: float, report: Callable[[float], None]) -> None:
    """Plays for ever, and calls `report` with each episode's return."""
    policy = client.fetch("policy")
    n_step, gamma = int(policy["n_step"]), float(policy["gamma"])
    unroll: list[Rows] = []
    for row in play(client, seed, epsilon, report):
        unroll.append(row)
        if len(unroll) == UNROLL + n_step:
            rows = Rows(*(np.stack(column, axis=1) for column in zip(*unroll, strict=True)))
            priority = np.abs(td_errors(rows, n_step, gamma)) + LEAST_PRIORITY
            rows = Rows(*(column[:, :UNROLL] for column in rows))
            steps = {"obs": rows.obs, "action": rows.action, "reward": rows.reward}
            flags = {"is_last": rows.is_last, "is_terminal": rows.is_terminal}
            despite_loss(writer.extend, steps, **flags, priority={"per": priority})
            despite_loss(writer.flush)  # Waits for the limiter, or the actor would run ahead into the writer's buffer.
            del unroll[:UNROLL]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="the server's HOST:PORT")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epsilon", type=float, default=0.1, help="the chance of a random action")
    options = parser.parse_args()
    with rr.connect(options.address) as client:
        writer = client.writer("replay", envs=ENVS)
        try:
            act(client, writer, options.seed, options.epsilon, partial(print, flush=True))
        finally:
            with suppress(rr.Timeout):  # Once the learner has stopped, the limiter holds the last rows for ever.
                writer.close(timeout=1)


if __name__ == "__main__":
    main()

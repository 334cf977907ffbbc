"""Trains Stable-Baselines3's SAC and DQN with their own buffer and through a server, and compares the results.

Exits with 1 if the models learn nothing, or if the two buffers lead to different weights.
"""

import argparse
import statistics
import sys
import time
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import replayring as rr
from replayring.integrations.sb3 import ReplayBuffer

ENVS = 4
TIME_LIMIT = 200  # Ends every episode of Pendulum, and those of a good CartPole policy.
EVALUATION_EPISODES = 20
EVALUATION_SEED = 10_000


@dataclass(frozen=True)
class Task:
    algorithm: type[SAC] | type[DQN]
    env: str
    steps: int
    learnt: float  # A mean return well above a random policy's.
    options: dict[str, Any]


TASKS = {
    "sac": Task(SAC, "Pendulum-v1", 12_000, -500, {"learning_rate": 3e-3, "gamma": 0.98, "tau": 0.02}),
    "dqn": Task(
        DQN,
        "CartPole-v1",
        24_000,
        100,
        {
            "learning_rate": lambda remaining: 3e-3 * remaining,
            "train_freq": 1,
            "target_update_interval": 200,
            "exploration_fraction": 0.3,
        },
    ),
}


def train(task: Task, seed: int, **buffer: Any) -> tuple[float, bytes]:
    """The mean return of the final policy, without exploration, and its weights."""

    def make() -> gym.Env[Any, Any]:
        return gym.make(task.env, max_episode_steps=TIME_LIMIT)

    model = task.algorithm(
        "MlpPolicy",
        make_vec_env(make, ENVS),
        buffer_size=task.steps // 2,  # So that the rings wrap.
        learning_starts=1000,
        batch_size=128,
        policy_kwargs={"net_arch": [64, 64]},
        seed=seed,
        device="cpu",
        **task.options,
        **buffer,
    )
    model.learn(task.steps)
    if isinstance(model.replay_buffer, ReplayBuffer):
        model.replay_buffer.close()
    env = make_vec_env(make, EVALUATION_EPISODES, seed=EVALUATION_SEED)
    mean: Any = evaluate_policy(model, env, EVALUATION_EPISODES)[0]
    return float(mean), model.policy.parameters_to_vector().tobytes()


def compare(name: str, seeds: range, address: str) -> bool:
    task = TASKS[name]
    returns, same = [], True
    for seed in seeds:
        arguments = {"server": address, "table": f"{name}-{seed}"}
        adapter: dict[str, Any] = {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": arguments}
        weights = set()
        for buffer, options in (("own", {}), ("replayring", adapter)):
            start = time.process_time()
            mean, final = train(task, seed, **options)
            seconds = time.process_time() - start
            print(f"{name} seed {seed} {buffer:10} return {mean:7.1f} {seconds:5.1f} CPU s", flush=True)
            returns.append(mean)
            weights.add(final)
        same &= len(weights) == 1
    print(f"{name}: mean return {statistics.fmean(returns):.1f}, {'the same' if same else 'different'} weights")
    return same and statistics.fmean(returns) > task.learnt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithm", choices=list(TASKS), help="default: both")
    parser.add_argument("--seeds", type=int, default=3, help="runs with each buffer (default: 3)")
    parser.add_argument("--first-seed", type=int, default=0, help="default: 0")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    torch.set_num_threads(1)
    with rr.Server(threads=1) as server:
        names = [options.algorithm] if options.algorithm else list(TASKS)
        failed = [name for name in names if not compare(name, seeds, server.address)]
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()

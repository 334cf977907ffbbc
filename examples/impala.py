"""IMPALA on CartPole: actor threads fill a queue, and the learner takes each unroll once, corrected by V-trace."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import gymnasium as gym
import numpy as np
import torch
from harness import Score, Scored, main
from torch import Tensor, nn

import replayring as rr

ACTORS = 2
ENVS = 16  # Of each actor.
UNROLL = 16
BATCH_SIZE = 16
GAMMA = 0.98
HIDDEN = 64
POLICY_LEARNING_RATE = 5e-4  # Small, so that the policy changes little while a slice waits in the queue.
CRITIC_LEARNING_RATE = 3e-3
ENTROPY_BONUS = 0.005
REWARD_SCALE = 0.1
POLL_SECONDS = 0.1  # How long a waiting thread can take to notice that the others have stopped.

TABLE = rr.Table(
    "unrolls",
    fields={
        "obs": rr.Field("float32", (4,)),
        "action": rr.Field("int64"),
        "reward": rr.Field("float32"),
        "log_prob": rr.Field("float32"),
    },
    num_envs=ACTORS * ENVS,
    capacity=3 * UNROLL,  # A full queue holds the actors back, so this bounds how old a slice's policy can be.
    samplers={"fifo": rr.Queue(length=UNROLL + 1, period=UNROLL)},  # The extra row gives the bootstrap value.
)


def mlp(outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(4, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, outputs)
    )


def act(client: rr.Client, seed: int, score: Score, stop: threading.Event) -> None:
    rng = np.random.default_rng(seed)
    policy = mlp(2).requires_grad_(False)
    env = Scored(gym.make_vec("CartPole-v1", num_envs=ENVS), score)
    obs, _ = env.reset(seed=seed)
    is_last = is_terminal = np.zeros(ENVS, bool)
    writer = client.writer("unrolls", envs=ENVS)
    try:
        while not stop.is_set():
            policy.load_state_dict(client.fetch("policy").torch())
            for _ in range(UNROLL):
                log_probs = policy(torch.from_numpy(obs)).log_softmax(dim=1).numpy()
                action = (log_probs + rng.gumbel(size=log_probs.shape)).argmax(axis=1)
                # After a final observation this only resets the environment, and the row is that episode's last.
                next_obs, reward, terminated, truncated, _ = env.step(action)
                row = {"obs": obs, "action": action, "reward": reward, "log_prob": log_probs[np.arange(ENVS), action]}
                while not stop.is_set():
                    with suppress(rr.Timeout):  # The queue is full, and nothing was stored.
                        writer.append(row, is_last=is_last, is_terminal=is_terminal, timeout=POLL_SECONDS)
                        break
                obs, is_last, is_terminal = next_obs, terminated | truncated, terminated
    finally:
        with suppress(rr.Timeout):  # Nobody empties the queue any more.
            writer.close(timeout=POLL_SECONDS)


def vtrace(value: Tensor, reward: Tensor, ratio: Tensor, acted: Tensor) -> tuple[Tensor, Tensor]:
    """Value targets and policy advantages. `value` is [T + 1, B], and 0 on terminal rows; all others are [T, B]."""
    rho = ratio.clamp(max=1) * acted  # 0 on an episode's last row, which keeps the next episode out of the trace.
    target = value.clone()
    advantage = torch.empty_like(reward)
    for t in reversed(range(len(reward))):
        advantage[t] = rho[t] * (reward[t] + GAMMA * target[t + 1] - value[t])
        target[t] += advantage[t]  # Because the ratios rho and c have the same ceiling.
    return target[:-1], advantage


def loss(policy: nn.Module, critic: nn.Module, batch: rr.Batch) -> Tensor:
    value = critic(batch["obs"]).squeeze(2) * ~batch.is_terminal
    log_probs = policy(batch["obs"][:-1]).log_softmax(dim=2)
    log_prob = log_probs.gather(2, batch["action"][:-1, :, None]).squeeze(2)
    acted = ~batch.is_last[:-1]
    with torch.no_grad():
        ratio = (log_prob - batch["log_prob"][:-1]).exp()
        target, advantage = vtrace(value, REWARD_SCALE * batch["reward"][:-1], ratio, acted)
    entropy = -(log_probs.exp() * log_probs).sum(dim=2)
    return torch.mean(acted * ((value[:-1] - target) ** 2 - advantage * log_prob - ENTROPY_BONUS * entropy))


def train(client: rr.Client, seed: int, score: Score) -> None:
    torch.manual_seed(seed)
    policy, critic = mlp(2), mlp(1)
    optimizer = torch.optim.Adam(policy.parameters(), lr=POLICY_LEARNING_RATE, fused=True)
    optimizer.add_param_group({"params": critic.parameters(), "lr": CRITIC_LEARNING_RATE})
    client.create_table(TABLE)
    client.publish("policy", policy.state_dict())
    stop = threading.Event()
    with (
        client.stream("unrolls", batch_size=BATCH_SIZE, sampler="fifo", time_major=True) as batches,
        ThreadPoolExecutor(ACTORS) as pool,
    ):
        try:
            actors = [pool.submit(act, client, seed * ACTORS + i, score, stop) for i in range(ACTORS)]
            while not score.finished and not any(actor.done() for actor in actors):
                with suppress(rr.Timeout):
                    batch = batches.next(timeout=POLL_SECONDS).torch()
                    optimizer.zero_grad()
                    torch.autograd.backward(loss(policy, critic, batch))
                    optimizer.step()
                    client.publish("policy", policy.state_dict())
        finally:
            stop.set()
    for actor in actors:
        actor.result()  # Raises whatever ended it.


if __name__ == "__main__":
    main(train, __doc__, target=400, max_steps=1_000_000)

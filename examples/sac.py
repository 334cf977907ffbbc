"""Soft actor-critic on Pendulum: a Recorder fills the table, and the learner draws uniform transitions."""

import copy
import math
from contextlib import closing

import gymnasium as gym
import torch
from harness import Score, Scored, main
from torch import Tensor, nn

import replayring as rr
from replayring.integrations.gymnasium import Recorder, fields_for

ENVS = 10  # They take one step each for every update.
WARM_UP_STEPS = 1000
BATCH_SIZE = 128
N_STEP = 3
GAMMA = 0.98
HIDDEN = 64
LEARNING_RATE = 3e-3
TAU = 0.02  # How far the target critics move with each update.
TARGET_ENTROPY = -1.0
REWARD_SCALE = 0.1
MAX_TORQUE = 2.0


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, outputs)
    )


def least_q(critics: nn.ModuleList, obs: Tensor, action: Tensor) -> Tensor:
    inputs = torch.cat([obs, action], dim=1)
    return torch.minimum(critics[0](inputs), critics[1](inputs)).squeeze(1)


class Agent:
    def __init__(self) -> None:
        self._actor = mlp(3, 2)
        self._critics = nn.ModuleList([mlp(4, 1), mlp(4, 1)])
        self._targets = copy.deepcopy(self._critics)
        self._log_alpha = torch.tensor(math.log(0.1), requires_grad=True)
        self._actor_parameters = [*self._actor.parameters(), self._log_alpha]
        self._actor_optimizer = torch.optim.Adam(self._actor_parameters, lr=LEARNING_RATE, fused=True)
        self._critic_optimizer = torch.optim.Adam(self._critics.parameters(), lr=LEARNING_RATE, fused=True)

    def act(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Actions from a squashed Gaussian, and their log-densities before scaling to torques."""
        mean, log_std = self._actor(obs).chunk(2, dim=1)
        log_std = log_std.clamp(-5, 2)
        noise = torch.randn_like(mean)
        action = torch.tanh(mean + log_std.exp() * noise)
        log_prob = -0.5 * (noise**2 + math.log(2 * math.pi)) - log_std - torch.log(1 - action**2 + 1e-6)
        return MAX_TORQUE * action, log_prob.sum(dim=1)

    def update(self, t: rr.Transitions) -> None:
        alpha = self._log_alpha.detach().exp()
        with torch.no_grad():
            action, log_prob = self.act(t.next["obs"])
            value = least_q(self._targets, t.next["obs"], action) - alpha * log_prob
            target = REWARD_SCALE * t["reward"] + t.discount * value
        inputs = torch.cat([t["obs"], t["action"]], dim=1)
        q = torch.cat([critic(inputs) for critic in self._critics], dim=1)
        critic_loss = ((q - target[:, None]) ** 2).mean()
        self._critic_optimizer.zero_grad()
        critic_loss.backward()
        self._critic_optimizer.step()

        action, log_prob = self.act(t["obs"])
        actor_loss = alpha * log_prob - least_q(self._critics, t["obs"], action)
        alpha_loss = -self._log_alpha * (log_prob.detach() + TARGET_ENTROPY)
        self._actor_optimizer.zero_grad()
        torch.autograd.backward((actor_loss + alpha_loss).mean(), inputs=self._actor_parameters)
        self._actor_optimizer.step()

        with torch.no_grad():
            for old, new in zip(self._targets.parameters(), self._critics.parameters(), strict=True):
                old.lerp_(new, TAU)


def train(client: rr.Client, seed: int, score: Score) -> None:
    torch.manual_seed(seed)
    agent = Agent()
    pendulums = Scored(gym.make_vec("Pendulum-v1", num_envs=ENVS), score)
    client.create_table(rr.Table("replay", fields_for(pendulums), num_envs=ENVS, capacity=10_000))
    with client.writer("replay", envs=ENVS) as writer, closing(Recorder(pendulums, writer)) as env:
        obs, _ = env.reset(seed=seed)
        while not score.finished:
            with torch.no_grad():
                action, _ = agent.act(torch.from_numpy(obs))
            obs, *_ = env.step(action.numpy())
            if score.steps >= WARM_UP_STEPS:
                t = client.sample_transitions(
                    "replay", batch_size=BATCH_SIZE, n_step=N_STEP, gamma=GAMMA, seed=seed + score.steps
                )
                agent.update(t.torch())


if __name__ == "__main__":
    main(train, __doc__, target=-250, max_steps=100_000)

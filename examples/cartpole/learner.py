"""Double DQN with n-step returns, on slices sampled from the server."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

import replayring as rr

BATCH_SIZE = 128
N_STEP = 5
GAMMA = 0.99
HIDDEN = 64
LEARNING_RATE = 1e-3
UPDATES_PER_VERSION = 16
VERSIONS_PER_TARGET = 4
EXPLORATION_VERSIONS = 80  # Epsilon falls from 1 to its floor over these.
LEAST_EPSILON = 0.02


class Transitions(NamedTuple):
    reward: Tensor  # The discounted sum over the k steps that each slice spans.
    discount: Tensor  # For the value of next_obs: gamma ** k, or 0 if the episode terminated there.
    next_obs: Tensor
    valid: Tensor  # False where a slice starts on a final observation, on which no action was taken.


def transitions(batch: rr.Batch, gamma: float) -> Transitions:
    """From padded torch slices of n + 1 rows. A slice spans fewer than n steps if its episode ends first."""
    acted = (batch.mask & ~batch.is_last)[:, :-1]
    k = acted.sum(dim=1)
    rewards = torch.where(acted, batch["reward"][:, :-1], 0.0)
    slices = torch.arange(len(k))
    return Transitions(
        reward=rewards @ gamma ** torch.arange(acted.shape[1]),
        discount=gamma**k * ~batch.is_terminal[slices, k],  # A time limit is not terminal, so it bootstraps.
        next_obs=batch["obs"][slices, k],
        valid=k > 0,
    )


class Learner:
    def __init__(self, client: rr.Client, seed: int) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        self._client = client
        self._online = nn.Sequential(
            nn.Linear(4, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2)
        )
        self._target = copy.deepcopy(self._online)
        self._optimizer = torch.optim.Adam(self._online.parameters(), lr=LEARNING_RATE, fused=True)
        self._batches = client.stream("replay", batch_size=BATCH_SIZE, length=N_STEP + 1, boundary="pad", seed=seed)
        self._version = 0
        self.updates = 0

    def train(self) -> None:
        """Makes a few updates, and publishes the result."""
        for _ in range(UPDATES_PER_VERSION):
            self._update(next(self._batches).torch())
        epsilon = max(LEAST_EPSILON, 1 - self._version / EXPLORATION_VERSIONS)
        self._version = self._client.publish("policy", {**self._online.state_dict(), "epsilon": epsilon})
        if self._version % VERSIONS_PER_TARGET == 0:
            self._target.load_state_dict(self._online.state_dict())

    def _update(self, batch: rr.Batch) -> None:
        with torch.no_grad():
            t = transitions(batch, GAMMA)
            best = self._online(t.next_obs).argmax(dim=1, keepdim=True)
            target = t.reward + t.discount * self._target(t.next_obs).gather(1, best).squeeze(1)
        value = self._online(batch["obs"][:, 0]).gather(1, batch["action"][:, :1]).squeeze(1)
        loss = (t.valid * (value - target) ** 2).mean()
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        self.updates += 1

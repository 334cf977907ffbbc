"""Dueling double DQN on prioritized n-step transitions from the server."""

import copy

import torch
from torch import Tensor, nn

import replayring as rr
from actor import LEAST_PRIORITY, VALUE_SCALE

BATCH_SIZE = 128
N_STEP = 5  # As the sampler in replay.yaml has it; the server refuses any other.
GAMMA = 0.99
BETA = 0.4
HIDDEN = 64
LEARNING_RATE = 1e-3
UPDATES_PER_VERSION = 16
UPDATES_PER_TARGET = 64
EXPLORATION_UPDATES = 1500  # Over these, every actor's epsilon falls from 1 to its own.


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Buffer(torch.tensor([1.0, 1.0, 10.0, 1.0]))  # The pole's angle stays within 0.21.
        self.first = nn.Linear(4, HIDDEN)
        self.second = nn.Linear(HIDDEN, HIDDEN)
        self.heads = nn.Linear(HIDDEN, 3)

    def forward(self, obs: Tensor) -> Tensor:
        heads: Tensor = self.heads(self.second(self.first(obs * self.scale).relu()).relu())
        value, advantage = heads[:, :1], heads[:, 1:]
        return VALUE_SCALE * value + advantage - advantage.mean(dim=1, keepdim=True)


class Learner:
    def __init__(self, client: rr.Client, seed: int) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        self._client = client
        self._online = Network()
        self._target = copy.deepcopy(self._online)
        self._optimizer = torch.optim.Adam(self._online.parameters(), lr=LEARNING_RATE, fused=True)
        self._batches = client.stream_transitions(
            "replay", batch_size=BATCH_SIZE, sampler="per", n_step=N_STEP, gamma=GAMMA, seed=seed
        )
        self.updates = 0
        self._publish()

    def train(self) -> None:
        """Makes a few updates, and publishes the result."""
        for _ in range(UPDATES_PER_VERSION):
            self._update(next(self._batches).torch())
        self._publish()

    def _publish(self) -> None:
        settings = {"n_step": N_STEP, "gamma": GAMMA, "least_epsilon": 1 - self.updates / EXPLORATION_UPDATES}
        self._client.publish("policy", self._online.state_dict() | settings)

    def _update(self, t: rr.Transitions) -> None:
        with torch.no_grad():
            best = self._online(t.next["obs"]).argmax(dim=1, keepdim=True)
            target = t["reward"] + t.discount * self._target(t.next["obs"]).gather(1, best).squeeze(1)
        error = target - self._online(t["obs"]).gather(1, t["action"][:, None]).squeeze(1)
        loss = (t.weights(beta=BETA) * error**2).mean()
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        self._client.update_priorities("replay", t.ids, error.detach().abs() + LEAST_PRIORITY, sampler="per")
        self.updates += 1
        if self.updates % UPDATES_PER_TARGET == 0:
            self._target.load_state_dict(self._online.state_dict())

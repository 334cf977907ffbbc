"""Recurrent DQN in the style of R2D2, on CartPole with the velocities hidden.

Each row stores the LSTM state from before its observation. The learner starts from a slice's stored state, burns it
in, and writes the fresher state back for the slice that starts there.
"""

import copy

import gymnasium as gym
import numpy as np
import torch
from harness import Score, Scored, main
from torch import Tensor, nn

import replayring as rr

ENVS = 16
STEPS_PER_UPDATE = 2  # Of each environment.
WARM_UP_STEPS = 1000
BURN_IN = 4  # Also the sampler's period, so that one slice's burn-in ends where the next slice starts.
TRAINED = 8  # Rows after the burn-in that have a loss.
N_STEP = 5
BATCH_SIZE = 64
GAMMA = 0.98
HIDDEN = 32
LEARNING_RATE = 3e-3
UPDATES_PER_TARGET = 32
REWARD_SCALE = 0.1
ETA = 0.9  # A slice's priority is this much of its largest error, and the rest of its mean error.

TABLE = rr.Table(
    "replay",
    fields={
        "obs": rr.Field("float32", (3,)),  # The cart's position, the pole's angle and the previous push.
        "state": rr.Field("float32", (2, HIDDEN)),
        "action": rr.Field("int64"),
        "reward": rr.Field("float32"),
    },
    num_envs=ENVS,
    capacity=5000,
    samplers={"per": rr.Prioritized(length=BURN_IN + TRAINED + N_STEP, period=BURN_IN, boundary="pad", alpha=0.9)},
)


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(3, HIDDEN, batch_first=True)
        self.head = nn.Sequential(nn.Linear(HIDDEN, 64), nn.ReLU(), nn.Linear(64, 2))

    def forward(self, obs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Q-values [B, T, 2], and the state [B, 2, HIDDEN] after the last row."""
        outputs, (h, c) = self.lstm(obs, (state[None, :, 0].contiguous(), state[None, :, 1].contiguous()))
        return self.head(outputs), torch.stack([h[0], c[0]], dim=1)


class Learner:
    def __init__(self, client: rr.Client) -> None:
        self.online = Network()
        self._target = copy.deepcopy(self.online)
        self._optimizer = torch.optim.Adam(self.online.parameters(), lr=LEARNING_RATE, fused=True)
        self._client = client
        self._updates = 0

    def update(self, batch: rr.Batch) -> None:
        # An episode's first state is exact, and no other slice covers its first rows, so those are trained too.
        exact = batch.is_first[:, :1]
        early_q, state = self.online(batch["obs"][:, :BURN_IN], batch["state"][:, 0])
        late_q, _ = self.online(batch["obs"][:, BURN_IN:], torch.where(exact[..., None], state, state.detach()))
        q = torch.cat([early_q, late_q], dim=1)
        trained = (batch.mask & ~batch.is_last)[:, :-N_STEP]
        trained[:, :BURN_IN] &= exact

        with torch.no_grad():
            target_q, _ = self._target(batch["obs"], batch["state"][:, 0])
            target = value = target_q.gather(2, q.argmax(dim=2, keepdim=True)).squeeze(2) * ~batch.is_terminal
            for k in range(1, N_STEP + 1):
                longer = REWARD_SCALE * batch["reward"][:, :-k] + GAMMA * target[:, 1:]
                target = torch.where(batch.is_last[:, :-k], value[:, :-k], longer)
        error = trained * (target - q.gather(2, batch["action"][..., None])[:, :-N_STEP, 0])
        loss = (batch.weights(beta=0.6)[:, None] * error**2).mean()
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()

        # A slice that ends within its burn-in gets priority 0, and is never drawn again.
        size = error.detach().abs()
        priority = ETA * size.amax(dim=1) + (1 - ETA) * size.sum(dim=1) / trained.sum(dim=1).clamp(min=1)
        self._client.update_priorities("replay", batch.ids, priority, sampler="per")
        self._client.update("replay", batch.ids, {"state": state.detach()[:, None]}, offset=BURN_IN)
        self._updates += 1
        if self._updates % UPDATES_PER_TARGET == 0:
            self._target.load_state_dict(self.online.state_dict())


def train(client: rr.Client, seed: int, score: Score) -> None:
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    epsilon = np.geomspace(0.2, 0.01, ENVS)
    client.create_table(TABLE)
    learner = Learner(client)
    env = Scored(gym.make_vec("CartPole-v1", num_envs=ENVS), score)
    full_obs, _ = env.reset(seed=seed)
    is_last = is_terminal = np.zeros(ENVS, bool)
    state, push = torch.zeros(ENVS, 2, HIDDEN), np.zeros(ENVS)
    with client.writer("replay", envs=ENVS) as writer:
        while not score.finished:
            for _ in range(STEPS_PER_UPDATE):
                obs = np.stack([full_obs[:, 0], 10 * full_obs[:, 2], push], axis=1, dtype=np.float32)
                with torch.no_grad():
                    q, next_state = learner.online(torch.from_numpy(obs)[:, None], state)
                action = np.where(rng.random(ENVS) < epsilon, rng.integers(2, size=ENVS), q[:, 0].numpy().argmax(1))
                full_obs, reward, terminated, truncated, _ = env.step(action)
                row = {"obs": obs, "state": state, "action": action, "reward": reward}
                writer.append(row, is_last=is_last, is_terminal=is_terminal)
                # After a final observation, that step only reset the environment.
                state = next_state * torch.from_numpy(~is_last)[:, None, None]
                push = np.where(is_last, 0, 2 * action - 1)
                is_last, is_terminal = terminated | truncated, terminated
            if score.steps >= WARM_UP_STEPS:
                batch = client.sample("replay", batch_size=BATCH_SIZE, sampler="per", seed=seed + score.steps)
                learner.update(batch.torch())


if __name__ == "__main__":
    main(train, __doc__, target=150, max_steps=300_000)

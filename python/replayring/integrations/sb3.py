"""A `replay_buffer_class` for Stable-Baselines3's off-policy algorithms."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from replayring._arguments import as_float, as_int, as_text
from replayring._errors import InvalidArgument
from replayring._table import Field, Table
from replayring._tree import nest
from replayring.integrations._connecting import ServerArgument, as_connector
from replayring.integrations._optional import needs

with needs(__name__, "stable-baselines3"):
    import torch
    from gymnasium import Space
    from stable_baselines3.common import buffers
    from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
    from stable_baselines3.common.vec_env import VecNormalize

    from replayring.integrations._sb3_link import Link
    from replayring.integrations._spaces import Layout, to_host

__all__ = ["ReplayBuffer"]


class ReplayBuffer(buffers.ReplayBuffer):
    """Keeps a model's steps in a table. The keyword-only arguments go in `replay_buffer_kwargs`.

    It connects when it is first used, so a saved model loads and predicts without a server. It leases environments
    when it first adds, so a model can train on a table that others fill.

    Args:
        server: An address, or a function that makes a new client. `model.save` pickles it.
        table: Created if it is missing, with a ring for each environment. One that exists is used with its steps.
        n_steps: The most steps that a transition spans. Stable-Baselines3 doesn't pass its own on.
        gamma: The model's. Needed if `n_steps` is above 1.
        handle_timeout_termination: If false, a time limit counts as a termination.
    """

    pos: int

    def __init__(
        self,
        buffer_size: int,
        observation_space: Space[Any],
        action_space: Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        *,
        server: ServerArgument,
        table: str,
        n_steps: int = 1,
        gamma: float | None = None,
        handle_timeout_termination: bool = True,
    ) -> None:
        if optimize_memory_usage:
            raise InvalidArgument("leave optimize_memory_usage off: a table stores each observation once without it")
        self.n_steps = as_int("n_steps", n_steps)
        if self.n_steps < 1:
            raise InvalidArgument(f"n_steps must be at least 1, got {n_steps}")
        if self.n_steps > 1 and (gamma is None or not 0 < as_float("gamma", gamma) <= 1):
            raise InvalidArgument(f"n_steps={n_steps} needs the model's gamma, above 0 and at most 1; got {gamma}")
        self._obs, self._action = Layout("obs", observation_space), Layout("action", action_space)
        rows = max(buffer_size // n_envs, 1)
        # The parent's constructor would allocate its own arrays.
        buffers.BaseBuffer.__init__(self, rows, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self._gamma = gamma if gamma is not None and self.n_steps > 1 else 1.0
        self._connect = as_connector(server)
        fields = nest([*self._obs.fields(), *self._action.fields(), ("reward", Field("float32"))])
        self._table = Table(as_text("table", table), fields, num_envs=n_envs, capacity=rows + self.n_steps + 1)
        self._link: Link | None = None

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict[str, Any]]) -> None:
        count = self.n_envs
        ended = np.array(done, bool).reshape(count)
        limited = np.array(
            [self.handle_timeout_termination and info.get("TimeLimit.truncated") for info in infos], bool
        )
        actions = self._action.copy(np.reshape(action, (count, *(self.action_space.shape or ()))), count)
        self._linked().add(self._obs.copy(obs, count), actions, reward, self._obs.copy(next_obs, count), ended, limited)
        self.pos = (self.pos + 1) % self.buffer_size
        self.full |= self.pos == 0

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Draws uniformly, with a seed from NumPy's global generator, which the model's `seed` sets."""
        if self.n_steps > 1 and env is not None and env.norm_reward:
            raise InvalidArgument(
                "VecNormalize clips each reward, but the server sums them first; use norm_reward=False or n_steps=1"
            )
        seed = int(np.random.randint(2**63, dtype=np.int64))  # noqa: NPY002
        t = self._linked().sample(batch_size, self._gamma, seed)
        action = to_host(t["action"]).reshape(-1, self.action_dim)
        reward = self._normalize_reward(to_host(t["reward"]).reshape(-1, 1), env)
        discount = self.to_torch(to_host(t.discount).reshape(-1, 1), copy=False)
        kind: Any = DictReplayBufferSamples if isinstance(self.obs_shape, dict) else ReplayBufferSamples
        return kind(
            observations=self._observations(t["obs"], env),
            actions=self.to_torch(action.astype(self._maybe_cast_dtype(action.dtype), copy=False), copy=False),
            next_observations=self._observations(t.next["obs"], env),
            dones=(discount == 0).float(),
            rewards=self.to_torch(reward, copy=False),
            discounts=discount if self.n_steps > 1 else None,
        )

    def reset(self) -> None:
        """Empties the table, of other writers' steps too."""
        self._linked().clear()
        super().reset()

    def close(self) -> None:
        """Truncates the open episodes, and frees the environments for another model. Further use connects again."""
        link, self._link = self._link, None
        if link is not None:
            link.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "this replay buffer's steps are on the server, so it cannot be pickled; give the server a checkpoint_dir, "
            "and call client.checkpoint() in place of save_replay_buffer"
        )

    def _linked(self) -> Link:
        if self._link is None:
            self._link = Link(self._connect(), self._table, self.n_steps)
        return self._link

    def _observations(self, obs: Any, env: VecNormalize | None) -> Any:
        shape: Any = self.obs_shape
        if isinstance(obs, Mapping):
            arrays: Any = self._normalize_obs({key: to_host(obs[key]).reshape(-1, *shape[key]) for key in obs}, env)
            return {key: self.to_torch(array, copy=False) for key, array in arrays.items()}
        array: Any = self._normalize_obs(to_host(obs).reshape(-1, *shape), env)
        return self.to_torch(array, copy=False)

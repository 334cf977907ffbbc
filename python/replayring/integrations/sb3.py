"""A `replay_buffer_class` for Stable-Baselines3's off-policy algorithms."""

import os
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from replayring._arguments import as_float, as_int, as_text
from replayring._errors import InvalidArgument, NotFound
from replayring.integrations._connecting import ServerArgument, as_connector
from replayring.integrations._optional import needs

with needs(__name__, "stable-baselines3"):
    import torch
    from gymnasium import Space
    from stable_baselines3.common import buffers
    from stable_baselines3.common.preprocessing import get_obs_shape
    from stable_baselines3.common.save_util import load_from_pkl
    from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
    from stable_baselines3.common.utils import get_device
    from stable_baselines3.common.vec_env import VecNormalize

    from replayring.integrations import _sb3_columns as columns
    from replayring.integrations import _sb3_hooks, _sb3_refilling
    from replayring.integrations._sb3_contents import Contents
    from replayring.integrations._sb3_leases import Claim
    from replayring.integrations._sb3_link import Link, Memory, Settings
    from replayring.integrations._sb3_loading import Source
    from replayring.integrations._sb3_spaces import Spaces, fit
    from replayring.integrations._sb3_steps import DONE, TIMEOUT, Returns, Steps, ending_of, is_terminal
    from replayring.integrations._spaces import Rows

__all__ = ["ReplayBuffer"]


def _stored(read: Callable[["ReplayBuffer"], Any]) -> Any:
    """A read-only property that describes the transitions: those of the table, or those still to be loaded into it."""
    name = read.__name__

    def get(self: "ReplayBuffer") -> Any:
        return read(self) if self._pending is None else getattr(self._pending.buffer, name)

    def refuse(self: "ReplayBuffer", value: Any) -> None:
        raise AttributeError(
            f"{name} cannot be set, because this buffer's steps are on the server; call reset() to empty the buffer, "
            "or load() to replace its steps"
        )

    return property(get, refuse, doc=read.__doc__)


class ReplayBuffer(buffers.ReplayBuffer):
    """Keeps a model's steps in a table, in place of `ReplayBuffer`, `DictReplayBuffer` or `NStepReplayBuffer`.

    The arguments below go in `replay_buffer_kwargs`. The buffer connects when it is first used, so a saved model loads
    and predicts without a server. It leases environments when it first adds, so a model can train on a table that
    others fill. A pickle or a copy of it is one of Stable-Baselines3's own buffers, with the same transitions.

    Args:
        handle_timeout_termination: If false, a time limit counts as a termination.
        server: An address, a client, or a function that makes a new one. `model.save` pickles it.
        table: Created if it is missing, with a ring for each environment. One that exists is used with its steps.
        n_steps: The most steps that a transition spans. Default: the model's, or else 1.
        gamma: Discounts the rewards within a transition. Default: the model's, or else 0.99.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Space[Any],
        action_space: Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        server: ServerArgument,
        table: str,
        n_steps: int | None = None,
        gamma: float | None = None,
    ) -> None:
        # The parents' constructors would allocate arrays, and set counters that are properties here.
        self._spaces = Spaces(observation_space, action_space)
        self.observation_space, self.action_space = observation_space, action_space
        self.obs_shape, self.action_dim = get_obs_shape(observation_space), self._spaces.action_dim
        self.device = get_device(device)
        self.n_envs = as_int("n_envs", n_envs)
        if self.n_envs < 1:
            raise InvalidArgument(f"n_envs must be at least 1, got {n_envs}")
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        self._given_n_steps, self._given_gamma = n_steps, gamma
        self._follow_model(1, 0.99)
        window = max(as_int("buffer_size", buffer_size) // self.n_envs, 1)
        connect, table = as_connector(server), as_text("table", table)
        self._settings = Settings(
            connect, table, self._spaces, self.n_envs, window, optimize_memory_usage, Claim(table)
        )
        self._link: Link | None = None
        self._pending: Source | None = None  # Steps that were saved inside the model, until it adds or samples.

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        spaces, count = self._spaces, self.n_envs
        steps = Steps(
            spaces.obs_rows(obs, count),
            spaces.obs_rows(next_obs, count),
            spaces.action_rows(action, count),
            spaces.rows("reward", reward, count),
            ending_of(fit("done", done, (count,)), self._timeouts_in(infos)),
        )
        link = self._refilled()
        with link.lock:
            _sb3_refilling.lease(link).add(steps)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Draws uniformly with NumPy's global generator, which the model's `seed` sets."""
        contents = Contents(self._refilled())
        if size := contents.even_size():
            try:
                return self._get_samples(np.random.randint(0, size, size=batch_size), env=env)  # noqa: NPY002
            except NotFound:
                pass  # Another client has cleared the table, and the draw below finds out what is left.
        return self._to_samples(contents.sample(batch_size, self._returns(env)), env)

    def size(self) -> int:
        """How many transitions can be drawn, divided by `n_envs` and rounded up."""
        if self._pending is not None:
            return -(-int(self._pending.buffer.size() * self._pending.buffer.n_envs) // self.n_envs)
        return self._contents().fill().size

    def load(self, source: Any) -> None:
        """Replaces this buffer's transitions with saved ones. `model.load_replay_buffer` calls it.

        Args:
            source: One of Stable-Baselines3's replay buffers, or the path or open file of a pickled one.
        """
        if isinstance(source, ReplayBuffer):
            source = source._copy()
        elif isinstance(source, str | os.PathLike):
            source = load_from_pkl(os.fsdecode(source))
        elif hasattr(source, "read"):
            source = load_from_pkl(source)
        link = self._linked()
        with link.lock:
            _sb3_refilling.load(link, Source(source, self._spaces, self.n_envs))
            self._pending = None

    def reset(self) -> None:
        """Empties the table, of other writers' steps too."""
        link = self._linked()
        with link.lock:
            _sb3_refilling.reset(link)
            self._pending = None

    def close(self) -> None:
        """Truncates the open episodes, and frees the environments for another process. Further use connects again."""
        link, self._link = self._link, None
        if link is not None:
            link.close()

    @_stored
    def buffer_size(self) -> int:
        """The most that `size()` can be, given the table that there is."""
        return self._contents().fill().buffer_size

    @_stored
    def pos(self) -> int:
        return self._contents().fill().pos

    @_stored
    def full(self) -> bool:
        return self._contents().fill().full

    @_stored
    def observations(self) -> Any:
        return self._observation_columns(of_next_row=False)

    @_stored
    def next_observations(self) -> Any:
        return self._observation_columns(of_next_row=True)

    @_stored
    def actions(self) -> Any:
        dtype = self._maybe_cast_dtype(self.action_space.dtype)
        return columns.Column(self._linked(), columns.field("action"), (self.action_dim,), dtype)

    @_stored
    def rewards(self) -> Any:
        return columns.Column(self._linked(), columns.field("reward"), (), np.float32)

    @_stored
    def dones(self) -> Any:
        return columns.Dones(self._linked(), columns.ending_bit(DONE), (), np.float32)

    @_stored
    def timeouts(self) -> Any:
        return columns.Column(self._linked(), columns.ending_bit(TIMEOUT), (), np.float32)

    def __reduce__(self) -> tuple[Any, ...]:
        copy = self._copy()
        return object.__new__, (type(copy),), vars(copy)

    def _get_samples(self, batch_inds: Any, env: VecNormalize | None = None) -> Any:
        contents = Contents(self._refilled())
        return self._to_samples(contents.at(np.asarray(batch_inds, np.int64), self._returns(env)), env)

    def _follow_model(self, n_steps: int, gamma: float) -> None:
        self.n_steps = as_int("n_steps", n_steps if self._given_n_steps is None else self._given_n_steps)
        self.gamma = as_float("gamma", gamma if self._given_gamma is None else self._given_gamma)
        if self.n_steps < 1:
            raise InvalidArgument(f"n_steps must be at least 1, got {self.n_steps}")
        if not 0 <= self.gamma <= 1:
            raise InvalidArgument(f"gamma must be from 0 to 1, got {self.gamma}")

    def _resume(self, memory: Memory, saved: Any) -> None:
        self._settings.memory = memory
        if saved is not None:
            self._pending = Source(saved, self._spaces, self.n_envs)

    def _refilled(self) -> Link:
        link = self._linked()
        if self._pending is not None:
            with link.lock:
                if self._pending is not None:
                    _sb3_refilling.load(link, self._pending)
                    self._pending = None
        return link

    def _linked(self) -> Link:
        if self._link is None:
            self._link = Link(self._settings)
        return self._link

    def _contents(self) -> Contents:
        return Contents(self._linked())

    def _copy(self) -> Any:
        if self._pending is not None:
            return deepcopy(self._pending.buffer)
        copy = self._contents().copy(self._returns(None))
        copy.device, copy.handle_timeout_termination = self.device, self.handle_timeout_termination
        return copy

    def _timeouts_in(self, infos: Any) -> Any:
        if not self.handle_timeout_termination:
            return np.zeros(self.n_envs, bool)
        if infos is None or isinstance(infos, Mapping):
            raise InvalidArgument(
                "infos must be a list with a dict for each environment, unless handle_timeout_termination=False"
            )
        return fit("infos", [bool(info.get("TimeLimit.truncated")) for info in infos], (self.n_envs,))

    def _returns(self, env: VecNormalize | None) -> Returns:
        normalizes = env is not None and getattr(env, "norm_reward", True)
        return Returns(self.n_steps, self.gamma, partial(self._normalize_reward, env=env) if normalizes else None)

    def _to_samples(self, steps: Steps, env: VecNormalize | None) -> Any:
        tensor = partial(self.to_torch, copy=False)
        action = steps.action.reshape(len(steps), self.action_dim)
        # Without discounts, a model uses its own gamma.
        discounted = self.n_steps > 1 or None not in (self._given_n_steps, self._given_gamma)
        kind: Any = DictReplayBufferSamples if isinstance(self.obs_shape, dict) else ReplayBufferSamples
        return kind(
            observations=self._observation_tensors(steps.obs, env),
            actions=tensor(action.astype(self._maybe_cast_dtype(action.dtype), copy=False)),
            next_observations=self._observation_tensors(steps.next_obs, env),
            dones=tensor(is_terminal(steps.ending).astype(np.float32).reshape(-1, 1)),
            rewards=tensor(steps.reward.reshape(-1, 1)),
            discounts=tensor(np.reshape(steps.discount, (-1, 1)))
            if discounted and steps.discount is not None
            else None,
        )

    def _observation_tensors(self, rows: Rows, env: VecNormalize | None) -> Any:
        spaces = self._spaces
        shaped = {name: rows[name].reshape(-1, *shape) for name, (_, shape) in spaces.obs.items()}
        obs = self._normalize_obs(spaces.observation(shaped), env)
        return spaces.observation({name: self.to_torch(spaces.part(obs, name), copy=False) for name in spaces.obs})

    def _observation_columns(self, *, of_next_row: bool) -> Any:
        spaces, link = self._spaces, self._linked()
        return spaces.observation(
            {
                name: columns.Column(
                    link, columns.field(name, of_next_row=of_next_row), shape, spaces.fields[name].dtype
                )
                for name, (_, shape) in spaces.obs.items()
            }
        )


_sb3_hooks.install(ReplayBuffer)

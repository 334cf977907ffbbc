"""Records Gymnasium environments: `fields_for` describes the table, and `Recorder` fills it."""

from collections.abc import Mapping
from functools import partial
from typing import Any, SupportsFloat, TypeAlias, overload

import numpy as np

from replayring._errors import InvalidArgument
from replayring._table import Field
from replayring._tree import nest
from replayring._writer import Writer
from replayring.integrations._optional import needs

with needs(__name__, "gymnasium"):
    import gymnasium as gym
    from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv, VectorWrapper

    from replayring.integrations._episodes import Episodes, Mask
    from replayring.integrations._spaces import Layout, Rows, copy_per_env

__all__ = ["Recorder", "fields_for"]

_Env: TypeAlias = gym.Env[Any, Any]
_VectorEnv: TypeAlias = VectorEnv[Any, Any, Any]


def fields_for(env: _Env | _VectorEnv) -> dict[str, Any]:
    """The fields that a `Recorder` of `env` writes: "obs", "action" and a float32 "reward".

    Dict and Tuple spaces become groups, a Tuple's with the keys "0", "1" and so on. The shapes are those of one
    environment, also for a vector environment.
    """
    obs, action = _layouts(env)
    return nest([*obs.fields(), *action.fields(), ("reward", Field("float32"))])


class Recorder:
    """Wraps an environment, and writes every step to `writer`, which needs one leased id for each environment.

    For a `gymnasium.Env` it is a `gymnasium.Wrapper`, and for a `VectorEnv`, in any autoreset mode, a `VectorWrapper`.
    A row holds an observation, the action taken on it and the reward that followed; the final observation gets a row
    of its own. A reset or close in mid-episode is a truncation. Closing the recorder leaves the writer open.

    If a write meets `Timeout`, `Unavailable` or `DataLoss`, its rows are kept and the step still returns. The next
    `step` or `reset` raises the error before it touches the environment, so it can simply be called again. After
    any other exception from a write, the recorder refuses to go on. After one from the environment, it needs a reset.
    """

    @overload
    def __new__(cls, env: _VectorEnv, writer: Writer) -> "_VectorRecorder": ...
    @overload
    def __new__(cls, env: _Env, writer: Writer) -> "_SingleRecorder": ...
    def __new__(cls, env: _Env | _VectorEnv, writer: Writer) -> "Recorder":
        return object.__new__(_VectorRecorder if isinstance(env, VectorEnv) else _SingleRecorder)


class _SingleRecorder(Recorder, gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: _Env, writer: Writer) -> None:
        self._obs, self._action = _layouts(env)
        self._episodes = Episodes(writer, 1, _single_mode(env))
        super().__init__(env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._episodes.before_reset()
        obs, info = self.env.reset(seed=seed, options=options)
        self._episodes.after_reset(self._obs.copy(obs, None), None)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        taken = self._action.copy(action, None)  # The environment may change it in place.
        self._episodes.before_step()
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._episodes.after_step(taken, self._obs.copy(obs, None), reward, terminated, truncated)
        return obs, reward, terminated, truncated, info

    def close(self) -> None:
        try:
            self._episodes.close()
        finally:
            super().close()


class _VectorRecorder(Recorder, VectorWrapper):
    def __init__(self, env: _VectorEnv, writer: Writer) -> None:
        self._obs, self._action = _layouts(env)
        self._count = env.num_envs
        mode = _vector_mode(env)
        self._same_step = mode is AutoresetMode.SAME_STEP
        # Without shared memory, the workers of Gymnasium 1.2 still autoreset after an explicit reset.
        resets_twice = isinstance(env.unwrapped, AsyncVectorEnv) and not env.unwrapped.shared_memory
        self._episodes = Episodes(writer, self._count, mode, reset_cancels_autoreset=not resets_twice)
        super().__init__(env)  # Last: from here on, dropping this wrapper closes `env`.

    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        mask = None
        if options is not None and "reset_mask" in options:  # The environment removes it.
            mask = copy_per_env("reset_mask", options["reset_mask"], self._count).astype(bool)
        self._episodes.before_reset()
        obs: Any
        obs, info = super().reset(seed=seed, options=options)
        self._episodes.after_reset(self._obs.copy(obs, self._count), mask)
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        taken = self._action.copy(actions, self._count)  # The environment may change them in place.
        self._episodes.before_step()
        obs, reward, terminated, truncated, info = self.env.step(actions)
        final_obs = partial(self._final_obs, info) if self._same_step else None
        self._episodes.after_step(taken, self._obs.copy(obs, self._count), reward, terminated, truncated, final_obs)
        return obs, reward, terminated, truncated, info

    def close(self, **kwargs: Any) -> None:
        try:
            self._episodes.close()
        finally:
            super().close(**kwargs)

    def _final_obs(self, info: Any, ended: Mask) -> Rows:
        try:
            # DictInfoToList makes a list of the dictionary.
            finals = [each.get("final_obs") for each in info] if isinstance(info, list) else info["final_obs"]
        except KeyError:
            raise InvalidArgument(
                'the environment declares same-step autoreset, but ended an episode without info["final_obs"]'
            ) from None
        if isinstance(finals, Mapping):  # Batched, like the observations.
            return {name: array[ended] for name, array in self._obs.copy(finals, self._count).items()}
        rows = [self._obs.copy(finals[i], None) for i in np.flatnonzero(ended).tolist()]
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _layouts(env: _Env | _VectorEnv) -> tuple[Layout, Layout]:
    if isinstance(env, VectorEnv):
        return Layout("obs", env.single_observation_space), Layout("action", env.single_action_space)
    if isinstance(env, gym.Env):
        return Layout("obs", env.observation_space), Layout("action", env.action_space)
    raise InvalidArgument(f"expected a gymnasium.Env or a gymnasium.vector.VectorEnv, got {type(env).__name__}")


def _single_mode(env: _Env) -> AutoresetMode:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.Autoreset):
            return AutoresetMode.NEXT_STEP
        env = env.env
    return AutoresetMode.DISABLED


def _vector_mode(env: _VectorEnv) -> AutoresetMode:
    # Vector environments of one class share their metadata, so it holds the mode of whichever was made last, and
    # wrappers copy that. Hence only a wrapper that declares a change is believed, and then the attribute comes first.
    key = "autoreset_mode"
    while isinstance(env, VectorWrapper) and env.metadata.get(key) in (None, env.env.metadata.get(key)):
        env = env.env
    mode = getattr(env, key, env.metadata.get(key))
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise InvalidArgument(
            f'cannot tell how {env} resets: set its metadata["{key}"] to an AutoresetMode; it is {mode!r}'
        ) from None

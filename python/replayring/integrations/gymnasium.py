"""Records Gymnasium environments: `fields_for` describes the table, and `Recorder` fills it."""

import warnings
from functools import partial
from typing import Any, SupportsFloat, TypeAlias, overload

from replayring._errors import Error, InvalidArgument
from replayring._exit import at_end
from replayring._table import Field
from replayring._tree import nest
from replayring._writer import Writer
from replayring.integrations._optional import needs

with needs(__name__, "gymnasium"):
    import gymnasium as gym
    from gymnasium.envs.registration import EnvSpec
    from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

    from replayring.integrations._autoreset import Autoreset, single_autoreset, vector_autoreset
    from replayring.integrations._episodes import REWARD_DTYPE, Episodes
    from replayring.integrations._final_obs import read_final_obs
    from replayring.integrations._spaces import Layout, copy_per_env

__all__ = ["Recorder", "fields_for"]

_DROPPED_RECORDER_SECONDS = 5.0

_Env: TypeAlias = gym.Env[Any, Any]
_VectorEnv: TypeAlias = VectorEnv[Any, Any, Any]


def fields_for(env: _Env | _VectorEnv) -> dict[str, Any]:
    """The fields that a `Recorder` of `env` writes: "obs", "action" and a float32 "reward".

    Dict and Tuple spaces become groups, a Tuple's with the keys "0", "1" and so on. The shapes are those of one
    environment, also for a vector environment.
    """
    obs, action = _layouts(env)
    return nest([*obs.fields(), *action.fields(), ("reward", Field(REWARD_DTYPE))])


class Recorder:
    """Wraps an environment, and writes every step to `writer`, which needs one leased id for each environment.

    For a `gymnasium.Env` it is a `gymnasium.Wrapper`, and for a `VectorEnv`, in any autoreset mode, a `VectorWrapper`.
    A row holds an observation, the action taken on it and the reward that followed; the final observation gets a row
    of its own. A reset or close in mid-episode is a truncation, and so is dropping the recorder, or the end of its
    process. So is closing its writer. Closing the recorder leaves the writer open.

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
        self._autoreset = single_autoreset(env)
        self._episodes = _start_episodes(self, writer, 1, self._autoreset)
        super().__init__(env)

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """That of the environment inside. A spec cannot hold a writer, so what is made from it doesn't record."""
        return self.env.spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._episodes.before_reset()
        obs, info = self.env.reset(seed=seed, options=options)
        self._episodes.after_reset(self._obs.copy(obs, None), None)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        taken = self._action.copy(action, None)  # The environment may change it in place.
        self._episodes.before_step()
        self._autoreset.before_step()
        obs, reward, terminated, truncated, info = self.env.step(action)
        seen, outcome = self._obs.copy(obs, None), self._autoreset.after_step()
        self._episodes.after_step(taken, seen, reward, terminated, truncated, None, outcome)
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
        self._autoreset = vector_autoreset(env)
        self._same_step = self._autoreset.mode is AutoresetMode.SAME_STEP
        self._episodes = _start_episodes(self, writer, self._count, self._autoreset)
        super().__init__(env)

    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        mask = None
        if options is not None and "reset_mask" in options:  # The environment removes it.
            mask = copy_per_env("reset_mask", options["reset_mask"], self._count).astype(bool)
        self._episodes.before_reset()
        env: Any = self.env  # Gymnasium's annotations disagree on whether the seed may be a list.
        obs, info = env.reset(seed=seed, options=options)
        self._episodes.after_reset(self._obs.copy(obs, self._count), self._autoreset.after_reset(mask))
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        taken = self._action.copy(actions, self._count)  # The environment may change them in place.
        self._episodes.before_step()
        self._autoreset.before_step()
        obs, reward, terminated, truncated, info = self.env.step(actions)
        seen, outcome = self._obs.copy(obs, self._count), self._autoreset.after_step()
        final_obs = partial(read_final_obs, self._obs, obs, info) if self._same_step else None
        self._episodes.after_step(taken, seen, reward, terminated, truncated, final_obs, outcome)
        return obs, reward, terminated, truncated, info

    def close(self, **kwargs: Any) -> None:
        try:
            self._episodes.close()
        finally:
            super().close(**kwargs)

    def __del__(self) -> None:
        """Leaves the ending to `_close_dropped`. Gymnasium 1.2 would call `close`, which may wait without a limit."""


def _start_episodes(recorder: Recorder, writer: Writer, count: int, autoreset: Autoreset) -> Episodes:
    episodes = Episodes(writer, count, autoreset.mode, autoreset.observes)
    # It also runs at exit, and then before the writer's own, because it is the newer one.
    at_end(recorder, _close_dropped, episodes)
    return episodes


def _close_dropped(episodes: Episodes) -> None:
    try:
        episodes.close(_DROPPED_RECORDER_SECONDS)
    except Error as error:
        warnings.warn(f"a replayring Recorder was dropped without being closed: {error}", RuntimeWarning, stacklevel=1)


def _layouts(env: _Env | _VectorEnv) -> tuple[Layout, Layout]:
    if isinstance(env, VectorEnv):
        return Layout("obs", env.single_observation_space), Layout("action", env.single_action_space)
    if isinstance(env, gym.Env):
        return Layout("obs", env.observation_space), Layout("action", env.action_space)
    raise InvalidArgument(f"expected a gymnasium.Env or a gymnasium.vector.VectorEnv, got {type(env).__name__}")

"""Finds out what an environment really does when an episode ends, which is not always what its mode declares."""

import sys
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorEnv,
    VectorObservationWrapper,
    VectorWrapper,
)

from replayring._errors import InvalidArgument
from replayring.integrations._episodes import Mask, Outcome
from replayring.integrations._sub_envs import Batched, attach_taps, were_reset

_KEY = "autoreset_mode"


class Autoreset:
    """For an environment that does what its mode says. Each subclass watches a kind of environment that may not."""

    observes = False  # Whether `after_step` gives an outcome whenever a masked reset has left it in doubt.

    def __init__(self, mode: AutoresetMode) -> None:
        self.mode = mode

    def after_reset(self, mask: Mask | None) -> Mask | None:
        """Which environments have been reset, given those that were asked to. None stands for all."""
        return mask

    def before_step(self) -> None:
        pass

    def after_step(self) -> Outcome | None:
        """What the environments did, or None if they followed the mode."""
        return None


class _SingleAutoreset(Autoreset):
    """Gymnasium's Autoreset wrapper. It doesn't know of an ending that a wrapper above it, such as TimeLimit, adds."""

    def __init__(self, wrappers: list[Any]) -> None:
        super().__init__(AutoresetMode.NEXT_STEP)
        self._wrappers = wrappers
        self._outcomes = {due: Outcome(np.array([not due]), np.array([due])) for due in (False, True)}
        self._due = False

    def before_step(self) -> None:
        self._due = any(wrapper.autoreset for wrapper in self._wrappers)

    def after_step(self) -> Outcome:
        return self._outcomes[self._due]


class _BatchedSameStep(Autoreset):
    """A SyncVectorEnv or an AsyncVectorEnv, whose autoreset may overwrite a final observation."""

    def __init__(self, env: Batched) -> None:
        super().__init__(AutoresetMode.SAME_STEP)
        self._untapped: Batched | None = env

    def before_step(self) -> None:
        if self._untapped is not None:
            attach_taps(self._untapped)
            self._untapped = None


class _BatchedNextStep(Autoreset):
    """A SyncVectorEnv or an AsyncVectorEnv, where a reset may leave it in doubt whether an autoreset is still due.

    A worker without shared memory autoresets although it has just been reset, and a wrapper may lose a reset's mask.
    """

    observes = True

    def __init__(self, env: Batched) -> None:
        super().__init__(AutoresetMode.NEXT_STEP)
        self._env = env
        self._resets_twice = isinstance(env, AsyncVectorEnv) and not env.shared_memory
        self._in_doubt = self._tapped = False

    def after_reset(self, mask: Mask | None) -> Mask | None:
        self._in_doubt = self._resets_twice or mask is not None
        return mask

    def before_step(self) -> None:
        if self._in_doubt and not self._tapped:
            attach_taps(self._env)
            self._tapped = True

    def after_step(self) -> Outcome | None:
        if not self._in_doubt:
            return None
        self._in_doubt = False
        restarted = were_reset(self._env)
        return Outcome(~restarted, restarted)


class NativeVector(Autoreset):
    """One of Gymnasium's natively vectorized environments. They ignore `reset_mask`, but show their state."""

    observes = True

    def __init__(self, env: Any) -> None:
        super().__init__(AutoresetMode.NEXT_STEP)
        self._env = env
        self._due: Mask = np.zeros(env.num_envs, bool)

    def after_reset(self, mask: Mask | None) -> Mask | None:
        return None if mask is None else mask | (np.asarray(self._env.steps) == 0)

    def before_step(self) -> None:
        self._due = np.array(self._env.prev_done, bool)

    def after_step(self) -> Outcome:
        return Outcome(~self._due, self._due)


def single_autoreset(env: gym.Env[Any, Any]) -> Autoreset:
    wrappers = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.Autoreset):
            wrappers.append(env)
        env = env.env
    return _SingleAutoreset(wrappers) if wrappers else Autoreset(AutoresetMode.DISABLED)


def vector_autoreset(env: VectorEnv[Any, Any, Any]) -> Autoreset:
    # In Gymnasium 1.2, vector environments of one class share their metadata, so it holds the mode of whichever was
    # made last, and wrappers copy that. Hence only a wrapper that declares a change is believed.
    wrappers = []
    while isinstance(env, VectorWrapper) and env.metadata.get(_KEY) in (None, _declared(env.env)):
        wrappers.append(env)
        env = env.env
    if _is_functional_jax(env):
        from replayring.integrations._functional_jax import FunctionalJax  # It imports JAX.

        return FunctionalJax(env)
    mode = _mode(env)
    if mode is AutoresetMode.SAME_STEP:
        _check_final_obs_are_transformed(wrappers)
    if isinstance(env, SyncVectorEnv | AsyncVectorEnv) and mode is not AutoresetMode.DISABLED:
        return _BatchedSameStep(env) if mode is AutoresetMode.SAME_STEP else _BatchedNextStep(env)
    if isinstance(env, CartPoleVectorEnv) and mode is AutoresetMode.NEXT_STEP:
        return NativeVector(env)
    return Autoreset(mode)


def _is_functional_jax(env: object) -> bool:
    module = sys.modules.get("gymnasium.envs.functional_jax_env")
    return module is not None and isinstance(env, module.FunctionalJaxVectorEnv)


def _declared(env: VectorEnv[Any, Any, Any]) -> Any:
    # The vectorized phys2d/Pendulum-v0 declares no mode.
    return env.metadata.get(_KEY, AutoresetMode.NEXT_STEP if _is_functional_jax(env.unwrapped) else None)


def _mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    mode = getattr(env, _KEY, env.metadata.get(_KEY))
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise InvalidArgument(
            f'cannot tell how {env} resets: set its metadata["{_KEY}"] to an AutoresetMode; it is {mode!r}'
        ) from None


def _check_final_obs_are_transformed(wrappers: list[Any]) -> None:
    # Gymnasium refuses this itself, unless shared metadata misleads it.
    for wrapper in wrappers:
        if type(wrapper).step is VectorObservationWrapper.step or (
            isinstance(wrapper, gym.wrappers.vector.VectorizeTransformObservation)
            and wrapper.autoreset_mode is not AutoresetMode.SAME_STEP
        ):
            raise InvalidArgument(
                f"with same-step autoreset, {type(wrapper).__name__} transforms the observations, but not those in "
                'info["final_obs"]; wrap each sub-environment instead, or use another autoreset mode'
            )

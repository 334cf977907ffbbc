"""Looks into the sub-environments of a SyncVectorEnv or an AsyncVectorEnv, for what its results don't show.

In same-step mode, Gymnasium resets a sub-environment before it copies the final observation. If the environment keeps
its observation in one array, the reset overwrites it. Outside the worker, that cannot be told from an episode that
really ends where the next one starts, so the copy has to be made next to the environment.
"""

import copy
import sys
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from replayring._errors import FailedPrecondition
from replayring.integrations._episodes import Mask

Batched: TypeAlias = SyncVectorEnv | AsyncVectorEnv

# Attributes of each sub-environment.
_ATTACH = "_replayring_attach"
_WAS_RESET = "_replayring_was_reset"


class _Tap:
    """Stands in front of one environment's `step` and `reset`. It copies final observations, and notes the last call.

    It replaces the two methods on the instance. A wrapper would hide the attributes that programs read from `envs[i]`.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._step, self._reset = env.step, env.reset
        self._was_reset = False
        vars(env).update({"step": self.step, "reset": self.reset, _WAS_RESET: self.was_reset})

    def step(self, action: Any) -> tuple[Any, ...]:
        self._was_reset = False
        obs, reward, terminated, truncated, info = self._step(action)
        return copy.deepcopy(obs) if terminated or truncated else obs, reward, terminated, truncated, info

    def reset(self, **kwargs: Any) -> Any:
        self._was_reset = True
        return self._reset(**kwargs)

    def was_reset(self) -> bool:
        return self._was_reset


def attach_taps(env: Batched) -> None:
    """Gives each sub-environment a tap, unless it has one."""
    if isinstance(env, SyncVectorEnv):
        for sub_env in env.envs:
            _attach(sub_env)
        return
    env.set_attr(_ATTACH, _attach_in_worker)
    if not all(env.call(_ATTACH)):
        raise FailedPrecondition(
            f"cannot record {env}: its worker function has no local variable that holds the environment, so the "
            "Recorder cannot check its autoresets; use Gymnasium's own worker, or AutoresetMode.DISABLED"
        )


def were_reset(env: Batched) -> Mask:
    """For each sub-environment, whether its last call was to `reset`. The taps must have been there for that call."""
    return np.array(env.call(_WAS_RESET), bool)


def _attach(env: gym.Env[Any, Any]) -> None:
    if _WAS_RESET not in vars(env):
        _Tap(env)


def _attach_in_worker() -> bool:
    # AsyncVectorEnv.call runs a function in the worker, but doesn't pass it the environment. The caller has that.
    for value in list(sys._getframe(1).f_locals.values()):
        if isinstance(value, gym.Env) and getattr(value, _ATTACH, None) is _attach_in_worker:
            _attach(value)
            return True
    return False

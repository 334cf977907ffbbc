"""Watches a FunctionalJaxVectorEnv, such as the vectorized environments of `gymnasium.envs.phys2d`.

As of Gymnasium 1.4, it departs from next-step autoreset in two ways. A reset doesn't cancel an autoreset that is due.
And while one sub-environment autoresets, the others stand still: they get the reward and the flags of their action, but
keep their old state. Storing that would teach a learner that the action leads back to the same observation.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.envs.functional_jax_env import FunctionalJaxVectorEnv
from gymnasium.experimental.functional import FuncEnv

from replayring.integrations._autoreset import NativeVector
from replayring.integrations._episodes import Outcome


class FunctionalJax(NativeVector):
    def before_step(self) -> None:
        super().before_step()
        self._state = self._env.state  # JAX arrays never change.

    def after_step(self) -> Outcome:
        if self._due.any() and self._others_are_unchanged() and _autoreset_discards_steps():
            return Outcome(np.zeros_like(self._due), self._due)
        return super().after_step()

    def _others_are_unchanged(self) -> bool:
        pairs = zip(jax.tree.leaves(self._state), jax.tree.leaves(self._env.state), strict=True)
        return all(np.asarray(old)[~self._due].tobytes() == np.asarray(new)[~self._due].tobytes() for old, new in pairs)


class _Count(FuncEnv[Any, Any, Any, Any, Any, Any, Any]):
    observation_space = action_space = spaces.Discrete(2)

    def initial(self, rng: Any, params: Any = None) -> Any:
        return jnp.int32(0)

    def transition(self, state: Any, action: Any, rng: Any, params: Any = None) -> Any:
        return state + 1

    def observation(self, state: Any, rng: Any, params: Any = None) -> Any:
        return state

    def reward(self, state: Any, action: Any, next_state: Any, rng: Any, params: Any = None) -> Any:
        return 0.0

    def terminal(self, state: Any, rng: Any, params: Any = None) -> Any:
        return False


@functools.cache
def _autoreset_discards_steps() -> bool:
    """Whether the installed Gymnasium has the fault. If not, an unchanged state is a real step, such as into a wall."""
    env: Any = FunctionalJaxVectorEnv(_Count(), num_envs=2)
    env.reset(seed=0)
    env.prev_done = jnp.array([True, False])
    return bool(env.step(jnp.zeros(2, jnp.int32))[0][1] == 0)

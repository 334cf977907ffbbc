"""Transitions as Stable-Baselines3 has them, each with its own next observation, and their n-step returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from replayring.integrations._spaces import Rows

Array: TypeAlias = NDArray[Any]

# The bits of a transition's `ending`. With none of them, its episode goes on.
DONE = 1
TIMEOUT = 2  # The environment reported "TimeLimit.truncated".
CUT = 4  # The episode stops here for another reason, such as a reset.


@dataclass(frozen=True)
class Steps:
    """A batch of transitions. Observations are keyed by the table's field names, and all arrays are [B, ...]."""

    obs: Rows
    next_obs: Rows
    action: Array
    reward: Array
    ending: Array
    discount: Array | None = None  # Only transitions that were drawn have one.

    def __len__(self) -> int:
        return len(self.reward)

    def take(self, chosen: Array) -> "Steps":
        return _combine([self], lambda arrays: arrays[0][chosen])


def concatenate(parts: Sequence[Steps]) -> Steps:
    return _combine(parts, np.concatenate)


def _combine(parts: Sequence[Steps], join: Callable[[list[Any]], Array]) -> Steps:
    return Steps(
        {name: join([part.obs[name] for part in parts]) for name in parts[0].obs},
        {name: join([part.next_obs[name] for part in parts]) for name in parts[0].obs},
        join([part.action for part in parts]),
        join([part.reward for part in parts]),
        join([part.ending for part in parts]),
        join([part.discount for part in parts]),
    )


def ending_of(done: Array, timeout: Array) -> Array:
    ending: Array = done.astype(bool).view(np.uint8) | timeout.astype(bool).view(np.uint8) * TIMEOUT
    return ending


def ending_before(is_last: Array, is_terminal: Array) -> Array:
    """The endings of the transitions that lead to rows with these flags."""
    return ending_of(is_last, is_last & ~is_terminal)


def is_terminal(ending: Array) -> Array:
    terminal: Array = ending & (DONE | TIMEOUT) == DONE
    return terminal


def differ(first: Rows, second: Rows) -> Array:
    """Which of two batches' observations differ. Bytes are compared, so that a NaN equals itself."""
    different = np.zeros(len(next(iter(first.values()))), bool)
    for name, array in first.items():
        ours, theirs = array.tobytes(), second[name].tobytes()
        if ours != theirs:
            unequal = np.frombuffer(ours, np.uint8) != np.frombuffer(theirs, np.uint8)
            different |= unequal.reshape(len(different), -1).any(axis=1)
    return different


@dataclass(frozen=True)
class Returns:
    """How a transition's rewards are summed. `normalize` applies to each one first, because it clips."""

    n_steps: int = 1
    gamma: float = 1.0
    normalize: Callable[[Array], Array] | None = None

    def sum(self, rewards: Array, spans: Array) -> Array:
        """The discounted sum of the first `spans[i]` of `rewards[i]`, where `rewards` is [B, n_steps]."""
        if self.normalize is not None:
            rewards = self.normalize(rewards)
        if self.n_steps == 1:
            return rewards[:, 0]
        offsets = np.arange(self.n_steps, dtype=np.float32)
        total: Array = np.where(offsets < spans[:, None], rewards * self.gamma**offsets, 0).sum(axis=1)
        return total

    def discount(self, spans: Array) -> Array:
        discount: Array = self.gamma ** spans.astype(np.float32)
        return discount

"""A TensorDict in which a sum of k rewards is never parted from its k."""

from typing import Any

from tensordict import TensorDict

STEPS = "steps_to_next_obs"


class MultiStepTensorDict(TensorDict):  # type: ignore[misc]
    """Keeps "steps_to_next_obs" in every selection that has the reward.

    TorchRL's value estimators discount by gamma ** k if they find that key at the top level, and otherwise silently by
    gamma. The REDQ and IQL losses hand their estimator a selection of "next", the observation and the action, and no
    loss lists the key in its `in_keys`. Indexing, `to`, `clone`, `torch.cat` and pickling all keep this class.
    """

    def _select(self, *keys: Any, **options: Any) -> Any:
        """`select` calls this, and so does that of a lazy stack for each of its members."""
        if any(map(_has_reward, keys)) and STEPS in self.keys():
            keys = (*keys, STEPS)
        return super()._select(*keys, **options)


def _has_reward(key: Any) -> bool:
    return (key[:2] if isinstance(key, tuple) else (key,)) in (("next",), ("next", "reward"))

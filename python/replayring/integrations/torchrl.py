"""Batches as TensorDicts, in the layout that TorchRL's losses and value estimators read."""

import math
from collections.abc import Mapping
from typing import Any

from replayring._arguments import as_float
from replayring._batch import Batch, Transitions
from replayring._errors import InvalidArgument
from replayring._tree import flatten, nest
from replayring.integrations._optional import needs

with needs(__name__, "torchrl"):
    import torch
    from tensordict import TensorDict

__all__ = ["from_slices", "from_transitions"]

_OF_ACTING = ("action", "reward")
_RESERVED = {"next", "done", "terminated", "truncated", "is_init", "collector", "steps_to_next_obs", "priority_weight"}
# Relative. A float32 discount is exact to 6e-8, and this still tells gamma 0.999 from 0.9991.
_DISCOUNT_TOLERANCE = 1e-5


def from_transitions(
    transitions: Transitions, *, gamma: float, beta: float = 0.4, names: Mapping[str, str] | None = None
) -> TensorDict:
    """A TensorDict of size [B]. The fields share the batch's memory.

    ("next", "done") equals ("next", "terminated"): both are false at a time limit, so that a loss bootstraps there.
    "steps_to_next_obs" makes it discount an n-step transition rightly. After a termination it is 1, and unused.

    Args:
        transitions: From `sample_transitions` or `stream_transitions`.
        gamma: The one that they were drawn with. Give the loss the same.
        beta: For the importance weights in "priority_weight".
        names: Top-level fields to their keys. "obs" becomes "observation" unless it is named here.
    """
    if not isinstance(transitions, Transitions):
        raise InvalidArgument(f"expected Transitions, got {type(transitions).__name__}; for a Batch, use from_slices")
    t = transitions.torch()
    fields = _renamed(t, names)
    if (names or {}).get(summed := t.reward_field, summed) != "reward":
        raise InvalidArgument(
            f'the draw summed "{summed}"; use names= to give that field, and no other, the key "reward"'
        )
    reward = _as_column(fields.pop("reward"), batch_dims=1)
    terminated = (t.discount == 0).unsqueeze(-1)
    outcome = {"reward": reward, "terminated": terminated, "done": terminated.clone()}
    following = _states(_rename(t.next, names))
    extras = {"steps_to_next_obs": _spans(t.discount, gamma), "priority_weight": t.weights(beta=beta)}
    return _pack({**fields, **extras, "next": following | outcome}, terminated)


def from_slices(batch: Batch, *, beta: float = 0.4, names: Mapping[str, str] | None = None) -> TensorDict:
    """A TensorDict of size [B, T - 1], whose last dimension is "time". It copies only the actions and rewards.

    "next" is the following row. ("collector", "mask") is false where no action was taken: on padding, and on an
    episode's final observation. Such a step is also done, and its action and reward are zeros.

    The arguments are those of `from_transitions`.
    """
    if not isinstance(batch, Batch):
        raise InvalidArgument(f"expected a Batch, got {type(batch).__name__}; for Transitions, use from_transitions")
    batch = batch.torch()
    _check_batch_major(batch)
    rows = _renamed(batch, names)
    acted = (batch.mask & ~batch.is_last)[:, :-1]
    fields = _steps(rows, slice(None, -1))
    # A final row may hold anything for these, and a NaN would get past the mask into returns and gradients.
    fields |= _zeroed({name: fields[name] for name in _OF_ACTING if name in fields}, ~acted)
    done = (batch.is_last[:, 1:] | ~acted).unsqueeze(-1)
    terminated = (batch.is_terminal[:, 1:] | ~acted).unsqueeze(-1)
    reward = _as_column(fields.pop("reward"), batch_dims=2)
    outcome = {"reward": reward, "done": done, "terminated": terminated, "truncated": done & ~terminated}
    extras = {
        "is_init": batch.is_first[:, :-1, None],
        "collector": {"mask": acted},
        "priority_weight": batch.weights(beta=beta)[:, None].expand_as(acted),
    }
    data = _pack({**fields, **extras, "next": _steps(_states(rows), slice(1, None)) | outcome}, done)
    return data.refine_names(None, "time")


def _rename(fields: Mapping[str, Any], names: Mapping[str, str] | None) -> dict[str, Any]:
    keys = {"obs": "observation", **(names or {})}
    return {keys.get(name, name): value for name, value in fields.items()}


def _renamed(fields: Mapping[str, Any], names: Mapping[str, str] | None) -> dict[str, Any]:
    """Like `_rename`, but checks that the result suits TorchRL."""
    if unknown := sorted(set(names or ()) - set(fields)):
        raise InvalidArgument(f"names has {unknown}, but the batch's fields are {list(fields)}")
    renamed = _rename(fields, names)
    if len(renamed) < len(fields):
        raise InvalidArgument(f"two of the fields {list(fields)} would get the same key; change one with names=")
    if taken := sorted(_RESERVED.intersection(renamed)):
        raise InvalidArgument(f"TorchRL has its own use for {taken}; give such a field another key with names=")
    if not isinstance(renamed.get("reward"), torch.Tensor):
        raise InvalidArgument(f'none of the fields {list(fields)} is the reward; use names={{FIELD: "reward"}}')
    return renamed


def _as_column(reward: torch.Tensor, batch_dims: int) -> torch.Tensor:
    return reward.float().unsqueeze(-1) if reward.ndim == batch_dims else reward.float()


def _states(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _OF_ACTING}


def _steps(fields: dict[str, Any], which: slice) -> dict[str, Any]:
    return nest((name, tensor[:, which]) for name, tensor in flatten(fields))


def _zeroed(fields: dict[str, Any], where: torch.Tensor) -> dict[str, Any]:
    return nest(
        (name, tensor.masked_fill(where.reshape(*where.shape, *[1] * (tensor.ndim - where.ndim)), 0))
        for name, tensor in flatten(fields)
    )


def _spans(discount: torch.Tensor, gamma: float) -> torch.Tensor:
    """Each k for which the discount is gamma ** k. With a gamma of 1 any k will do."""
    if not 0 < as_float("gamma", gamma) <= 1:
        raise InvalidArgument(f"gamma must be above 0 and at most 1, got {gamma}")
    logs = torch.where(discount == 0, gamma, discount.double()).log()
    spans = (logs / math.log(gamma)).round().clamp(min=1) if gamma < 1 else torch.ones_like(logs)
    if ((logs - spans * math.log(gamma)).abs() > _DISCOUNT_TOLERANCE).any():
        raise InvalidArgument(f"these transitions were not drawn with gamma={gamma}; pass the same one to both calls")
    return spans.long().unsqueeze(-1)  # DistributionalDQNLoss broadcasts it against the reward.


def _check_batch_major(batch: Batch) -> None:
    count, length = batch.steps.shape
    offsets = torch.arange(length, device=batch.steps.device)
    if count != len(batch.start) or (batch.mask & (batch.steps != batch.start[:, None] + offsets)).any():
        raise InvalidArgument("TorchRL has time as the last batch dimension; draw without time_major")
    if length < 2:
        raise InvalidArgument("a step needs the row after it; draw slices with a length of at least 2")


def _pack(entries: dict[str, Any], flag: torch.Tensor) -> TensorDict:
    return TensorDict(entries, batch_size=flag.shape[:-1], device=flag.device)

"""Batches as TensorDicts, in the layout that TorchRL's losses and value estimators read."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from replayring._arguments import as_float, as_text
from replayring._batch import Batch, Transitions
from replayring._errors import InvalidArgument
from replayring._tree import flatten, nest
from replayring.integrations._optional import needs

with needs(__name__, "torchrl"):
    import torch
    from tensordict import TensorDict

    from replayring.integrations._multi_step import STEPS, MultiStepTensorDict

__all__ = ["from_slices", "from_transitions"]

_OF_ACTING = ("action", "reward")
_RESERVED = {"next", "done", "terminated", "truncated", "is_init", "collector", STEPS, "priority_weight"}
# Relative. A float32 discount is exact to 6e-8, and this still tells gamma 0.999 from 0.9991.
_DISCOUNT_TOLERANCE = 1e-5


def from_transitions(
    transitions: Transitions, *, gamma: float, beta: float = 0.4, names: Mapping[str, str] | None = None
) -> TensorDict:
    """A TensorDict of size [B]. The fields share the batch's memory.

    ("next", "done") equals ("next", "terminated"): both are false at a time limit, so that a loss bootstraps there.
    "steps_to_next_obs" makes it discount an n-step transition rightly. After a termination it is 1, and unused.
    The result's `select` keeps that key with the reward, because some losses would otherwise drop it.

    Args:
        transitions: From `sample_transitions` or `stream_transitions`.
        gamma: The one that they were drawn with. Give the loss the same.
        beta: For the importance weights in "priority_weight".
        names: Fields or groups to their keys. "obs" becomes "observation" unless it is named here.
    """
    if not isinstance(transitions, Transitions):
        raise InvalidArgument(f"expected Transitions, got {type(transitions).__name__}; for a Batch, use from_slices")
    t = transitions.torch()
    fields = _renamed(t, names)
    if any(_is_in(name, t.reward_field) != _is_in(_key(name, names), "reward") for name, _ in flatten(t)):
        raise InvalidArgument(
            f'the draw summed "{t.reward_field}"; use names= to give that field, and no other, the key "reward"'
        )
    rewards = _pop_rewards(fields, batch_dims=1)
    terminated = (t.discount == 0).unsqueeze(-1)
    steps = {STEPS: _shaped_like(rewards, _spans(t.discount, gamma))}
    outcome = {**rewards, **steps, "terminated": terminated, "done": terminated.clone()}
    following = _states(_rename(t.next, names))
    entries = {**fields, **steps, "priority_weight": t.weights(beta=beta), "next": following | outcome}
    return MultiStepTensorDict(entries, batch_size=t.discount.shape, device=t.discount.device)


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
    rewards = _pop_rewards(fields, batch_dims=2)
    outcome = {**rewards, "done": done, "terminated": terminated, "truncated": done & ~terminated}
    extras = {
        "is_init": batch.is_first[:, :-1, None],
        "collector": {"mask": acted},
        "priority_weight": batch.weights(beta=beta)[:, None].expand_as(acted),
    }
    entries = {**fields, **extras, "next": _steps(_states(rows), slice(1, None)) | outcome}
    return TensorDict(entries, batch_size=acted.shape, device=acted.device).refine_names(None, "time")


def _is_in(name: str, group: str) -> bool:
    return f"{name}/".startswith(f"{group}/")


def _key(name: str, names: Mapping[str, str] | None) -> str:
    """A leaf's name in the TensorDict. If `names` has both the leaf and its group, the leaf's entry counts."""
    keys = {"obs": "observation", **(names or {})}
    given = max((group for group in keys if _is_in(name, group)), key=len, default=None)
    return name if given is None else as_text("a key in names", keys[given]) + name.removeprefix(given)


def _rename(fields: Mapping[str, Any], names: Mapping[str, str] | None) -> dict[str, Any]:
    return nest((_key(name, names), tensor) for name, tensor in flatten(fields))


def _renamed(fields: Mapping[str, Any], names: Mapping[str, str] | None) -> dict[str, Any]:
    """Like `_rename`, but checks that the result suits TorchRL."""
    leaves = [name for name, _ in flatten(fields)]
    if unknown := sorted(given for given in names or () if not any(_is_in(name, given) for name in leaves)):
        raise InvalidArgument(f"names has {unknown}, but the batch's fields are {leaves}")
    # In this order, a key comes just before those that it would have to contain.
    for key, following in pairwise(sorted(f"{_key(name, names)}/" for name in leaves)):
        if following.startswith(key):
            raise InvalidArgument(
                f'two of the fields {leaves} would get the same key, "{key[:-1]}"; change one with names='
            )
    renamed = _rename(fields, names)
    if taken := sorted(_RESERVED.intersection(renamed)):
        raise InvalidArgument(f"TorchRL has its own use for {taken}; give such a field another key with names=")
    if "reward" not in renamed:
        raise InvalidArgument(f'none of the fields {leaves} is the reward; use names={{FIELD: "reward"}}')
    return renamed


def _pop_rewards(fields: dict[str, Any], batch_dims: int) -> dict[str, Any]:
    """Takes out the field or group "reward", as float32 and with a last dimension of 1 for a scalar."""
    return nest(
        (name, reward.float().unsqueeze(-1) if reward.ndim == batch_dims else reward.float())
        for name, reward in flatten({"reward": fields.pop("reward")})
    )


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
    return spans.long()


def _shaped_like(rewards: dict[str, Any], spans: torch.Tensor) -> torch.Tensor:
    """A value estimator needs k in the shape of its reward, which may have a value for each of several agents."""
    shape = next(flatten(rewards))[1].shape
    return spans.reshape(-1, *[1] * (len(shape) - 1)).expand(shape).contiguous()


def _check_batch_major(batch: Batch) -> None:
    count, length = batch.steps.shape
    offsets = torch.arange(length, device=batch.steps.device)
    if count != len(batch.start) or (batch.mask & (batch.steps != batch.start[:, None] + offsets)).any():
        raise InvalidArgument("TorchRL has time as the last batch dimension; draw without time_major")
    if length < 2:
        raise InvalidArgument("a step needs the row after it; draw slices with a length of at least 2")

"""Reads the final observations that a vector environment in same-step mode puts in its info."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from replayring._errors import InvalidArgument
from replayring.integrations._episodes import Mask
from replayring.integrations._spaces import Layout, Rows


def read_final_obs(layout: Layout, obs: Any, info: Any, ended: Mask) -> Rows:
    """The final observations of the environments in `ended`. `obs` and `info` are what the step returned."""
    # DictInfoToList makes a list of the dictionary.
    finals = [each.get("final_obs") for each in info] if isinstance(info, list) else info.get("final_obs")
    indices = np.flatnonzero(ended).tolist()
    batched = isinstance(finals, Mapping) or (isinstance(finals, tuple) and isinstance(obs, tuple))
    if finals is None or (not batched and any(finals[i] is None for i in indices)):
        raise InvalidArgument(
            'the environment declares same-step autoreset, but ended an episode without info["final_obs"]'
        )
    first = layout.parts(obs)
    if batched:
        _check_not_overwritten(layout.parts(finals), first)
        return {name: array[ended] for name, array in layout.copy(finals, len(ended)).items()}
    for i in indices:
        _check_not_overwritten(layout.parts(finals[i]), first)
    rows = [layout.copy(finals[i], None) for i in indices]
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _check_not_overwritten(final: list[Any], first: list[Any]) -> None:
    """A part that never changes, such as a goal, may be shared by the two observations. All of them may not."""
    if all(_share_memory(a, b) for a, b in zip(final, first, strict=True)):
        raise InvalidArgument(
            'info["final_obs"] is in the same memory as the observation that the step returned, so the autoreset has '
            "overwritten it; the vector environment must copy a final observation before it resets"
        )


def _share_memory(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return bool(np.shares_memory(a, b))
    if hasattr(a, "data_ptr") and hasattr(b, "data_ptr"):  # Torch tensors: `a` may be all of `b`, or one of its rows.
        row_bytes = b.stride(0) * b.element_size()
        return a.data_ptr() - b.data_ptr() in range(0, len(b) * row_bytes or 1, row_bytes or 1)
    return False

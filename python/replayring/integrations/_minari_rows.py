"""A Minari episode of T steps as T + 1 rows, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from minari import EpisodeData
from minari.data_collector import EpisodeBuffer
from numpy.typing import NDArray

from replayring._errors import InvalidArgument
from replayring._tree import flatten, nest
from replayring.integrations._spaces import Rows


def to_rows(episode: EpisodeData, seed: int | None, drop: tuple[str, ...]) -> Rows:
    """Leaves of shape [T + 1, ...], without those in the groups or leaves `drop`."""
    label, length = f"episode {episode.id}", len(episode) + 1
    if np.any(episode.terminations[:-1]):
        raise InvalidArgument(f"{label} goes on after it has terminated, which a table cannot express; split it")
    per_step = {
        "action": episode.actions,
        "reward": episode.rewards,
        "minari": {"truncated": np.asarray(episode.truncations, bool)},
    }
    per_row = {
        "obs": episode.observations,
        "info": episode.infos or {},
        "minari": {"seed": np.full(length, seed or 0, np.uint64), "seeded": np.full(length, seed is not None)},
    }
    rows: Rows = {}
    for tree, count in ((per_row, length), (per_step, length - 1)):
        for name, value in _leaves(tree):
            if any(f"{name}/".startswith(f"{group}/") for group in drop):
                continue
            array = np.asarray(value)
            if array.dtype.kind not in "biuf" or array.shape[:1] != (count,):
                raise InvalidArgument(
                    f'{label}, "{name}": expected {count} rows of numbers, got {array.dtype}{list(array.shape)}; '
                    f'to go without it, use drop=["{name}"]'
                )
            rows[name] = array if count == length else np.concatenate([array, np.zeros_like(array[:1])])
    return rows


def to_episode(rows: Rows, terminal: bool, observation_space: Space[Any], action_space: Space[Any]) -> EpisodeBuffer:
    tree = nest(rows.items())
    obs, action, reward = tree.pop("obs"), tree.pop("action"), tree.pop("reward")
    last = np.arange(len(reward) - 1) == len(reward) - 2
    own = tree.pop("minari", {})
    infos = tree.pop("info") if isinstance(tree.get("info"), Mapping) else {}
    if taken := sorted(infos.keys() & tree.keys()):
        raise InvalidArgument(f'the fields {taken} go to the infos, where the group "info" has the same names')
    return EpisodeBuffer(
        seed=int(own["seed"][0]) if "seed" in own and own.get("seeded", [False])[0] else None,
        observations=_as_in(observation_space, obs, slice(None)),
        actions=_as_in(action_space, action, slice(-1)),
        rewards=reward[:-1],
        terminations=last & terminal,
        truncations=own["truncated"][:-1] if "truncated" in own else last & (not terminal),
        infos=infos | tree,
    )


def _leaves(tree: Mapping[str, Any]) -> list[tuple[str, Any]]:
    def as_mappings(value: Any) -> Any:
        if isinstance(value, tuple):
            value = {str(index): part for index, part in enumerate(value)}
        return {key: as_mappings(part) for key, part in value.items()} if isinstance(value, Mapping) else value

    return [(name, value) for name, value in flatten(as_mappings(tree)) if not isinstance(value, Mapping)]


def _as_in(space: Space[Any], value: Any, rows: slice) -> dict[str, Any] | tuple[Any, ...] | NDArray[Any]:
    """The value in the structure of the space, of which it may lack some parts."""
    if isinstance(space, spaces.Dict):
        return {key: _as_in(part, value[key], rows) for key, part in space.spaces.items() if key in value}
    if isinstance(space, spaces.Tuple):
        return tuple(_as_in(part, value[str(i)], rows) for i, part in enumerate(space.spaces) if str(i) in value)
    array: NDArray[Any] = value[rows]
    return array

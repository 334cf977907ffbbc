"""Creates an empty Minari dataset with the spaces and metadata of an environment, or of another dataset."""

import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import gymnasium as gym
import minari
from gymnasium import Space, spaces, wrappers
from gymnasium.envs.registration import EnvSpec
from minari import DataCollector, MinariDataset

from replayring._errors import InvalidArgument
from replayring._table import Table
from replayring._tree import flatten
from replayring.integrations._spaces import Layout
from replayring.integrations.gymnasium import Recorder

_COUNTED_METADATA = {"total_episodes", "total_steps", "dataset_size"}
# These pass observations, actions and rewards on as they are.
_TRANSPARENT = (
    wrappers.TimeLimit,
    wrappers.RecordEpisodeStatistics,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    DataCollector,
)


def as_recorded(like: Any) -> Any:
    """Takes off the wrappers around a `Recorder` that may change the steps, because the table has them unchanged."""
    recorded = env = like
    while isinstance(env, gym.Wrapper):
        if isinstance(env, Recorder):
            return recorded
        if not isinstance(env, _TRANSPARENT):
            recorded = env.env
        env = env.env
    return like


def stored_spaces(table: Table, like: Any) -> dict[str, Space[Any]]:
    """The parts of the spaces of `like` that the table has, as arguments for Minari. Refuses a table that differs."""
    fields = dict(flatten(table.fields))
    found = {name: field.shape for name, field in fields.items() if name.split("/")[0] in ("obs", "action", "reward")}
    wanted: dict[str, tuple[int, ...]] = {"reward": ()}
    stored = {}
    for root, argument in (("obs", "observation_space"), ("action", "action_space")):
        space = _stored_part(getattr(like, argument), root, found, wanted)
        if space is None:
            raise InvalidArgument(
                f'table "{table.name}": expected the shapes of {getattr(like, argument)} in "{root}", got {found}'
            )
        stored[argument] = space
    if found != wanted:
        raise InvalidArgument(f'table "{table.name}": expected the shapes {wanted}, from the spaces, got {found}')
    if halves := [name for name, field in fields.items() if field.dtype == "bfloat16"]:
        raise InvalidArgument(f'table "{table.name}": Minari cannot store the bfloat16 fields {halves}')
    return stored


def _stored_part(
    space: Space[Any], name: str, fields: Collection[str], shapes: dict[str, tuple[int, ...]]
) -> Space[Any] | None:
    """The space without the leaves that are not in `fields`. Adds the shapes of the other leaves to `shapes`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        stored = [(str(key), _stored_part(part, f"{name}/{key}", fields, shapes)) for key, part in parts]
        kept = [(key, part) for key, part in stored if part is not None]
        if not kept:
            return None
        return spaces.Dict(kept) if isinstance(space, spaces.Dict) else spaces.Tuple(part for _, part in kept)
    if name not in fields:
        return None
    shapes.update((leaf, field.shape) for leaf, field in Layout(name, space).fields())
    return space


def create_like(dataset_id: str, like: Any, options: dict[str, Any]) -> MinariDataset:
    """`options` are for `minari.create_dataset_from_buffers`, and include the spaces."""
    if isinstance(evaluation := options.get("eval_env"), gym.Env) and evaluation.spec is not None:
        options = options | {"eval_env": _without_recorders(evaluation.spec)}
    if isinstance(like, gym.Env):
        # Given only a spec, Minari would make the environment once more.
        described: gym.Env[Any, Any] = gym.Env()
        described.spec = like.spec and _without_recorders(like.spec)
        return minari.create_dataset_from_buffers(dataset_id, [], env=described, **options)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # About metadata that is copied below.
        # Given the spec, Minari would make the environment, which need not be installed.
        dataset = minari.create_dataset_from_buffers(dataset_id, [], **options)
    own = dataset.storage.metadata.keys() | _COUNTED_METADATA
    dataset.storage.update_metadata({key: value for key, value in like.storage.metadata.items() if key not in own})
    return dataset


def _without_recorders(spec: EnvSpec) -> EnvSpec:
    """`gymnasium.make` can rebuild neither a `Recorder` nor Minari's own `DataCollector`."""
    kept = (w for w in spec.additional_wrappers if not w.entry_point.startswith(("replayring.", "minari.")))
    return replace(spec, additional_wrappers=tuple(kept))

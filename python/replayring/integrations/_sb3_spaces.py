"""A model's spaces as table fields, and its arrays as values of those fields."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape

from replayring._errors import InvalidArgument
from replayring._table import Field
from replayring.integrations._numbers import copy_numbers
from replayring.integrations._sb3_steps import Array
from replayring.integrations._spaces import Layout, Rows


class Spaces:
    """Converts between Stable-Baselines3's observations and actions and a table's, which are the `Recorder`'s."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.fields: dict[str, Field] = {}
        # For each observation field, its key in a Dict observation, or else None, and Stable-Baselines3's shape.
        self.obs: dict[str, tuple[str | None, tuple[int, ...]]] = {}
        parts: Any = (
            observation_space.spaces if isinstance(observation_space, spaces.Dict) else {None: observation_space}
        )
        for key, part in parts.items():
            name = "obs" if key is None else "obs/" + str(key).replace("/", "%2F")  # A slash would make a group.
            self.fields |= Layout(name, part).fields()
            if name not in self.fields:
                raise InvalidArgument(f'Stable-Baselines3 has no buffer for the space {part} at "{name}"; flatten it')
            self.obs[name] = key, get_obs_shape(part)
        self.fields |= Layout("action", action_space).fields()
        self.fields["reward"] = Field("float32")
        self.action_dim: int = get_action_dim(action_space)

    def obs_rows(self, obs: Any, count: int) -> Rows:
        """Copies the observations of `count` environments."""
        rows = {}
        for name, (key, _) in self.obs.items():
            if key is not None and not (isinstance(obs, Mapping) and key in obs):
                raise InvalidArgument(f'"{name}" is in the space, but missing from the observation')
            rows[name] = self.rows(name, obs if key is None else obs[key], count)
        return rows

    def action_rows(self, action: Any, count: int) -> Array:
        if np.size(action) == count * self.action_dim:
            action = np.reshape(action, (count, *self.fields["action"].shape))
        return self.rows("action", action, count)

    def rows(self, name: str, value: Any, count: int) -> Array:
        field = self.fields[name]
        dtype = np.dtype(field.dtype)
        return copy_numbers(name, fit(name, value, (count, *field.shape)), dtype).astype(dtype, copy=False)

    def observation(self, arrays: Mapping[str, Any]) -> Any:
        """What a model takes for an observation, given something for each observation field."""
        return arrays["obs"] if "obs" in self.obs else {key: arrays[name] for name, (key, _) in self.obs.items()}

    def part(self, observation: Any, name: str) -> Any:
        """The reverse of `observation`, for one field."""
        key = self.obs[name][0]
        return observation if key is None else observation[key]


def fit(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """Gives `value` this shape by adding or dropping axes of size 1, or by broadcasting, as SB3's buffers do."""
    array = np.asarray(value)
    if array.shape == shape:
        return array
    if array.squeeze().shape == tuple(size for size in shape if size != 1):
        return array.reshape(shape)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise InvalidArgument(f'"{name}": expected shape {shape}, got {array.shape}') from None

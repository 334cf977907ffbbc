"""Copies a table's transitions into one of Stable-Baselines3's own buffers, which is what a saved file holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common import buffers

from replayring._errors import NotFound
from replayring.integrations._sb3_rings import Rings
from replayring.integrations._sb3_spaces import Spaces
from replayring.integrations._sb3_steps import CUT, DONE, TIMEOUT, Array, Returns

# Attributes that a copy has beyond Stable-Baselines3's.
MEMORY = "replayring_memory"  # Set if the model had all the rings of its table. A model has this attribute too.
RING_LENGTHS = "replayring_ring_lengths"  # Set if the rings follow one another in a single environment's column.


@dataclass(frozen=True)
class Copier:
    """Makes copies that sum rewards as `returns` says."""

    spaces: Spaces
    returns: Returns

    def side_by_side(self, rings: Rings, buffer_size: int, pos: int, full: bool) -> Any:
        """Copies rings that hold equally many transitions, each to its own environment."""
        buffer = self._new_buffer(buffer_size, len(rings.envs))
        buffer.pos, buffer.full = pos, full
        for ring, count in enumerate(rings.index.counts.tolist()):
            for first in range(0, count, rings.rows_per_request):
                ages = np.arange(first, min(first + rings.rows_per_request, count))
                self._copy(rings, ring, ages, buffer, (pos - 1 - ages) % buffer_size, ring)
        return buffer

    def end_to_end(self, sources: Sequence[Rings]) -> Any:
        """Copies any rings into one environment. Transitions that their writers overwrite meanwhile are left out."""
        total = sum(int(rings.index.counts.sum()) for rings in sources)
        buffer = self._new_buffer(total + 1, 1)
        lengths = []
        for rings in sources:
            for ring in range(len(rings.envs)):
                lengths.append(self._append_ring(rings, ring, buffer))
        setattr(buffer, RING_LENGTHS, lengths)
        return buffer

    def _append_ring(self, rings: Rings, ring: int, buffer: Any) -> int:
        wanted, copied = int(rings.index.counts[ring]), 0
        end = buffer.pos + wanted
        while copied < rings.index.counts[ring]:  # The newest come first, because the oldest may be overwritten.
            ages = np.arange(copied, min(copied + rings.rows_per_request, rings.index.counts[ring]))
            try:
                self._copy(rings, ring, ages, buffer, end - 1 - ages, 0)
                copied += len(ages)
            except NotFound:
                before = rings.index.counts[ring]
                rings.refresh(leased=False)
                if rings.index.counts[ring] == before:
                    raise
        if copied < wanted:
            for array in self._arrays(buffer):
                array[buffer.pos : buffer.pos + copied] = array[end - copied : end]
        buffer.pos += copied
        if copied and not buffer.dones[buffer.pos - 1]:
            buffer.timeouts[buffer.pos - 1] = True  # The next ring does not continue this episode.
        return copied

    def _copy(self, rings: Rings, ring: int, ages: Array, buffer: Any, slots: Array, env: int) -> None:
        steps = rings.transitions(ages, np.full(len(ages), ring), Returns())
        # Stable-Baselines3's n-step returns stop only at a done or a timeout.
        timeouts = steps.ending & (TIMEOUT | CUT if self.returns.n_steps > 1 else TIMEOUT) != 0
        obs = [rows[name] for rows in (steps.obs, steps.next_obs) for name in self.spaces.obs]
        values = [*obs, steps.action, steps.reward, steps.ending & DONE, timeouts]
        for array, value in zip(self._arrays(buffer), values, strict=True):
            array[slots, env] = value.reshape(len(ages), *array.shape[2:])

    def _arrays(self, buffer: Any) -> list[Array]:
        both = buffer.observations, buffer.next_observations
        obs = [self.spaces.part(observations, name) for observations in both for name in self.spaces.obs]
        return [*obs, buffer.actions, buffer.rewards, buffer.dones, buffer.timeouts]

    def _new_buffer(self, size: int, n_envs: int) -> Any:
        arguments = size * n_envs, self.spaces.observation_space, self.spaces.action_space, "cpu", n_envs
        if "obs" not in self.spaces.obs:
            return buffers.DictReplayBuffer(*arguments)
        if self.returns.n_steps > 1:
            return buffers.NStepReplayBuffer(*arguments, n_steps=self.returns.n_steps, gamma=self.returns.gamma)
        return buffers.ReplayBuffer(*arguments)

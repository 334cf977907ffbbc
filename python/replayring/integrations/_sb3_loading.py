"""Reads the transitions of one of Stable-Baselines3's own buffers, in the order in which a table's rings get them."""

import heapq
from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common import buffers

from replayring._errors import InvalidArgument
from replayring.integrations._sb3_link import Memory
from replayring.integrations._sb3_saving import MEMORY, RING_LENGTHS
from replayring.integrations._sb3_spaces import Spaces
from replayring.integrations._sb3_steps import CUT, Array, Steps, differ, ending_of
from replayring.integrations._spaces import Rows

_COMPARED_BYTES = 16 << 20


class Source:
    """The transitions of `buffer`, shared out among `rings` rings. Its number of environments may be another."""

    def __init__(self, buffer: Any, spaces: Spaces, rings: int) -> None:
        _check(buffer, spaces)
        self.buffer, self._spaces = buffer, spaces
        self.memory: Memory = getattr(buffer, MEMORY, Memory())
        count = buffer.size() - (buffer.full and buffer.optimize_memory_usage)  # That slot is half overwritten.
        lengths = getattr(buffer, RING_LENGTHS, [])
        if sum(lengths) != count * buffer.n_envs or not lengths:  # Stable-Baselines3 has made it, or added to it.
            lengths = [count] * buffer.n_envs
        # Transitions are numbered one environment after another, and oldest first within each.
        self._slots = np.tile((buffer.pos - count + np.arange(count)) % buffer.buffer_size, buffer.n_envs)
        self._envs = np.arange(buffer.n_envs).repeat(count)
        streams = np.split(np.arange(len(self._slots)), np.cumsum(lengths)[:-1])
        self._endings = self._find_endings(streams)
        same_shape = lengths == [count] * rings
        own_rings = bool(self.memory) and len(streams) == rings  # As they are, they fit the table that they came from.
        self._shares = streams if same_shape or own_rings else self._deal(streams, rings)
        self.longest = max(map(len, self._shares))
        # Each episode's end takes a row, except that a ring's newest gets its row only at the next add.
        self.capacity = max(len(share) + int(np.count_nonzero(self._endings[share[:-1]])) for share in self._shares)
        self._pos: int | None = buffer.pos if same_shape and buffer.full else None

    def added(self, window: int) -> int:
        """The count of adds that puts each transition in the slot that it had, where that is possible."""
        return self._pos if self._pos is not None and window == self.longest else self.longest

    def parts(self, ring: int, length: int) -> Iterator[Steps]:
        share = self._shares[ring]
        for first in range(0, len(share), length):
            chosen = share[first : first + length]
            cells = self._slots[chosen], self._envs[chosen]
            action = self._spaces.action_rows(self.buffer.actions[cells], len(chosen))
            reward = self.buffer.rewards[cells]
            yield Steps(self._obs(chosen), self._next_obs(chosen), action, reward, self._endings[chosen])

    def _find_endings(self, streams: list[Array]) -> Array:
        dones = self.buffer.dones
        timeouts = getattr(self.buffer, "timeouts", np.zeros_like(dones))  # Early versions have none.
        endings: Array = ending_of(dones, timeouts)[self._slots, self._envs]
        obs_bytes = sum(self._spaces.part(self.buffer.observations, name)[0, 0].nbytes for name in self._spaces.obs)
        length = max(_COMPARED_BYTES // obs_bytes, 1)
        for stream in streams:
            going_on = stream[:-1][endings[stream[:-1]] == 0]
            for first in range(0, len(going_on), length):
                chosen = going_on[first : first + length]
                endings[chosen[differ(self._next_obs(chosen), self._obs(chosen + 1))]] = CUT
        return endings

    def _deal(self, streams: list[Array], rings: int) -> list[Array]:
        """Gives the episodes, newest first, to the emptiest ring. One is split only if it exceeds that ring's share."""
        episodes = [
            (int(stream[-1] - episode[-1]), episode)
            for stream in streams
            for episode in np.split(stream, np.flatnonzero(self._endings[stream]) + 1)
            if len(episode)
        ]
        quota = -(-len(self._slots) // rings)
        shares: list[list[Array]] = [[np.zeros(0, np.int64)] for _ in range(rings)]
        filled = [(0, ring) for ring in range(rings)]
        for _, episode in sorted(episodes, key=lambda aged: aged[0]):
            end = len(episode)
            while end > 0:
                count, ring = filled[0]
                piece = episode[max(end - (quota - count), 0) : end]
                self._endings[piece[-1]] = self._endings[piece[-1]] or CUT
                shares[ring].append(piece)
                heapq.heapreplace(filled, (count + len(piece), ring))
                end -= len(piece)
        return [np.concatenate(share[::-1]) for share in shares]

    def _obs(self, chosen: Array) -> Rows:
        return self._gather(self.buffer.observations, self._slots[chosen], chosen)

    def _next_obs(self, chosen: Array) -> Rows:
        buffer = self.buffer
        if buffer.optimize_memory_usage:
            return self._gather(buffer.observations, (self._slots[chosen] + 1) % buffer.buffer_size, chosen)
        return self._gather(buffer.next_observations, self._slots[chosen], chosen)

    def _gather(self, observations: Any, slots: Array, chosen: Array) -> Rows:
        spaces = self._spaces
        return {
            name: spaces.rows(name, spaces.part(observations, name)[slots, self._envs[chosen]], len(chosen))
            for name in spaces.obs
        }


def _check(buffer: Any, spaces: Spaces) -> None:
    if not isinstance(buffer, buffers.ReplayBuffer):
        raise InvalidArgument(f"expected a Stable-Baselines3 replay buffer, got {type(buffer).__name__}")
    if isinstance(buffer, HerReplayBuffer):
        raise InvalidArgument("a HerReplayBuffer cannot be loaded, because a table does not relabel goals")
    fields = Spaces(buffer.observation_space, buffer.action_space).fields
    if fields != spaces.fields:
        raise InvalidArgument(f"the saved buffer has the fields {fields}, but the model needs {spaces.fields}")

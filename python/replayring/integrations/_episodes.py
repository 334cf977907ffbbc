"""Turns the results of `reset` and `step` into rows. A single environment is a batch of one."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from replayring._errors import FailedPrecondition, InvalidArgument
from replayring._writer import Writer
from replayring.integrations._backlog import Backlog, Write
from replayring.integrations._spaces import Rows, copy_per_env

Mask: TypeAlias = NDArray[np.bool_]


class Episodes:
    """Follows each environment's episode. Call `before_X`, then the environment's X, then `after_X`.

    If `after_X` doesn't follow, the environments may have moved unseen, so each needs a reset.

    Args:
        writer: Has one environment for each of the `count`.
        count: How many environments there are.
        mode: What they do when an episode ends.
        reset_cancels_autoreset: Whether a reset takes the place of a next-step autoreset that is due.
    """

    def __init__(self, writer: Writer, count: int, mode: AutoresetMode, reset_cancels_autoreset: bool = True) -> None:
        if len(writer.envs) != count:
            raise InvalidArgument(
                f"the writer has leased {len(writer.envs)} environments, but there are {count} to record; "
                f"use client.writer(table, envs={count})"
            )
        self._writer = writer
        self._ids = np.array(writer.envs)
        self._count = count
        self._mode = mode
        self._reset_cancels_autoreset = reset_cancels_autoreset
        self._backlog = Backlog()
        self._closed = False
        self._in_call = False
        # Arrays are replaced and never changed, because the backlog may hold them.
        self._obs: Rows = {}  # The latest observations, which have no row yet.
        self._none: Mask = np.zeros(count, bool)
        self._open = self._none  # The episode has rows, but no final one.
        self._autoreset_due = self._none  # The next step ignores the action, and starts an episode.
        self._needs_reset = ~self._none

    def before_reset(self) -> None:
        self._catch_up()
        self._in_call = True

    def after_reset(self, obs: Rows, mask: Mask | None) -> None:
        asked = ~self._none if mask is None else mask
        # Some vector environments ignore the mask. An episode never carries on from an observation that changed.
        ended = self._open & (asked if mask is None or not self._obs else asked | self._changed(obs))
        writes = self._final_rows(self._obs, ended, self._none)
        self._backlog.broken = True  # Until the state below and the backlog agree.
        self._obs = obs
        self._open = self._open & ~ended
        self._needs_reset = self._needs_reset & ~asked
        if self._reset_cancels_autoreset:
            self._autoreset_due = self._autoreset_due & ~asked
        self._in_call = False
        self._backlog.submit(writes)

    def before_step(self) -> None:
        self._catch_up()
        if np.count_nonzero(self._needs_reset):
            which = "the environment"
            if self._count > 1:
                which = f"sub-environments {np.flatnonzero(self._needs_reset).tolist()}"
            raise FailedPrecondition(
                f"reset {which} before this step: the episode has ended or not begun, or the last step or reset failed"
            )
        self._in_call = True

    def after_step(
        self,
        action: Rows,
        obs: Rows,
        reward: Any,
        terminated: Any,
        truncated: Any,
        final_obs: Callable[[Mask], Rows] | None = None,
    ) -> None:
        """In same-step mode, `final_obs` gives the final observations of just the environments in its mask."""
        terminal = copy_per_env("terminated", terminated, self._count).astype(bool, copy=False)
        done = np.logical_or(terminal, copy_per_env("truncated", truncated, self._count))
        acted = ~self._autoreset_due
        row = {**self._obs, **action, "reward": copy_per_env("reward", reward, self._count)}
        writes: list[Write] = [partial(self._writer.append, row, mask=acted)]
        if np.count_nonzero(done):
            ended = done & acted
            if final_obs is None:
                writes += self._final_rows(obs, ended, terminal)
            else:
                writes.append(self._end_episodes(final_obs(ended), ended, terminal))
        self._backlog.broken = True  # Until the state below and the backlog agree.
        self._obs = obs
        self._open = acted & ~done
        if self._mode is AutoresetMode.NEXT_STEP:
            self._autoreset_due = done
        elif self._mode is AutoresetMode.DISABLED:
            self._needs_reset = done
        self._in_call = False
        self._backlog.submit(writes)

    def close(self) -> None:
        """Truncates the open episodes. A second call does nothing."""
        closed, self._closed = self._closed, True
        if closed or self._backlog.broken:
            return
        try:
            self._backlog.finish(self._final_rows(self._obs, self._open, self._none))
        except FailedPrecondition:
            if not self._writer.closed:  # Closing it has ended the episodes, one step earlier.
                raise

    def _catch_up(self) -> None:
        if self._closed:
            raise FailedPrecondition("this Recorder is closed")
        if self._in_call:
            self._needs_reset = ~self._none
            self._in_call = False
        self._backlog.catch_up()

    def _changed(self, obs: Rows) -> Mask:
        return np.array(
            [any(obs[name][i].tobytes() != self._obs[name][i].tobytes() for name in obs) for i in range(self._count)]
        )

    def _final_rows(self, obs: Rows, ended: Mask, terminal: Mask) -> list[Write]:
        if not ended.any():
            return []
        return [self._end_episodes({name: array[ended] for name, array in obs.items()}, ended, terminal)]

    def _end_episodes(self, final: Rows, ended: Mask, terminal: Mask) -> Write:
        return partial(self._writer.end_episode, final, is_terminal=terminal[ended], envs=self._ids[ended])

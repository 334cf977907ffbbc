"""Turns the results of `reset` and `step` into rows. A single environment is a batch of one."""

import os
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from replayring._errors import FailedPrecondition, InvalidArgument, Timeout
from replayring._writer import Writer
from replayring.integrations._backlog import Write, backlog_of
from replayring.integrations._spaces import Rows, copy_per_env

Mask: TypeAlias = NDArray[np.bool_]

REWARD_DTYPE = np.dtype(np.float32)
_USUAL_REASON = "the episode has ended or not begun, or the last step or reset failed"
_UNCLEAR_RESET_REASON = (
    "their episodes had ended, and a reset then changed observations outside its reset_mask, so it is unknown "
    "whether they will still autoreset"
)


class Outcome(NamedTuple):
    """What each environment did with its action in one step. It either took it, restarted, or did nothing."""

    acted: Mask
    restarted: Mask


class Episodes:
    """Follows each environment's episode. Call `before_X`, then the environment's X, then `after_X`.

    If `after_X` doesn't follow, the environments may have moved unseen, so each needs a reset. Several of these may
    take turns on one writer: each truncates the open episodes of the one before it.

    Args:
        writer: Has one environment for each of the `count`.
        count: How many environments there are.
        mode: What they do when an episode ends.
        observed: Whether `after_step` is given an `Outcome` for the first step after each masked reset.
    """

    def __init__(self, writer: Writer, count: int, mode: AutoresetMode, observed: bool = False) -> None:
        if len(writer.envs) != count:
            raise InvalidArgument(
                f"the writer has leased {len(writer.envs)} environments, but there are {count} to record; "
                f"use client.writer(table, envs={count})"
            )
        self._writer = writer
        self._ids = np.array(writer.envs)
        self._count = count
        self._mode = mode
        self._observed = observed
        self._backlog = backlog_of(writer)
        self._ref = weakref.ref(self)
        self._pid = os.getpid()
        self._closed = False
        self._in_call = False
        # Arrays are replaced and never changed, because the backlog may hold them.
        self._obs: Rows = {}  # The latest observations, which have no row yet.
        self._none: Mask = np.zeros(count, bool)
        self._open = self._none  # The episode has rows, but no final one.
        self._autoreset_due = self._none  # The next step ignores the action, and starts an episode.
        self._needs_reset = ~self._none
        self._reason = _USUAL_REASON  # For `_needs_reset`.
        if isinstance(writer, Writer):  # A program may pass a stand-in of its own, which adds a field, say.
            writer._feeders.add(self)

    def before_reset(self) -> None:
        self._catch_up()
        self._in_call = True

    def after_reset(self, obs: Rows, mask: Mask | None) -> None:
        asked = ~self._none if mask is None else mask
        # Some vector environments ignore the mask. An episode never carries on from an observation that changed.
        changed = self._changed(obs, ~asked) if self._obs else self._none
        unclear = self._autoreset_due & ~asked if changed.any() and not self._observed else self._none
        with self._backlog.lock:
            self._check_still_ours()
            writes = self._truncations(asked | changed)
            self._backlog.broken = True  # Until the state below and the backlog agree.
            self._obs = obs
            self._open = self._open & ~(asked | changed)
            self._autoreset_due = self._autoreset_due & ~asked
            self._needs_reset = self._needs_reset & ~asked | unclear
            self._reason = _UNCLEAR_RESET_REASON if unclear.any() else _USUAL_REASON
            self._in_call = False
            self._backlog.submit(writes)

    def before_step(self) -> None:
        self._catch_up()
        if np.count_nonzero(self._needs_reset):
            which = "the environment"
            if self._count > 1:
                which = f"sub-environments {np.flatnonzero(self._needs_reset).tolist()}"
            raise FailedPrecondition(f"reset {which} before this step: {self._reason}")
        self._in_call = True

    def after_step(
        self,
        action: Rows,
        obs: Rows,
        reward: Any,
        terminated: Any,
        truncated: Any,
        final_obs: Callable[[Mask], Rows] | None = None,
        outcome: Outcome | None = None,
    ) -> None:
        """Writes the step's rows.

        In same-step mode, `final_obs` gives the final observations of just the environments in its mask. Without an
        `outcome`, the environments are taken to have done what their mode says.
        """
        terminal = copy_per_env("terminated", terminated, self._count).astype(bool, copy=False)
        done = terminal | copy_per_env("truncated", truncated, self._count).astype(bool, copy=False)
        row = {**self._obs, **action, "reward": copy_per_env("reward", reward, self._count, REWARD_DTYPE)}
        with self._backlog.lock:
            self._check_still_ours()
            if outcome is None:
                writes = []
                still_open = acted = ~self._autoreset_due
            else:
                writes = self._truncations(outcome.restarted)
                acted = outcome.acted
                still_open = acted | self._open & ~outcome.restarted
            writes.append(("append", row, {"mask": acted}))
            if np.count_nonzero(done) and (ended := done & still_open).any():
                final = _select(obs, ended) if final_obs is None else final_obs(ended)
                writes.append(self._end_episodes(final, ended, terminal & acted))
                still_open = still_open & ~done
            self._backlog.broken = True  # Until the state below and the backlog agree.
            self._obs = obs
            self._open = still_open
            if self._mode is AutoresetMode.NEXT_STEP:
                self._autoreset_due = done
            elif self._mode is AutoresetMode.DISABLED:
                self._needs_reset = done
            self._in_call = False
            self._backlog.submit(writes)

    def close(self, timeout: float | None = None) -> None:
        """Truncates the open episodes. A second call only repeats writes that timed out.

        `timeout` limits each wait, in place of the client's own. In a forked child, the episodes are the parent's, so
        nothing is written.
        """
        if os.getpid() != self._pid:
            return
        if not self._backlog.lock.acquire(timeout=-1 if timeout is None else timeout):
            raise Timeout("another thread is still writing a step")
        try:
            self._closed = True
            if self._backlog.user is self._ref and not self._backlog.broken:
                self._backlog.finish(self._truncate_all(), **({} if timeout is None else {"timeout": timeout}))
        except FailedPrecondition:
            if not self._writer.closed:  # It has given up on these writes, and has said so.
                raise
        finally:
            self._backlog.lock.release()

    def _catch_up(self) -> None:
        self._check_not_closed()
        if self._in_call:
            self._needs_reset, self._reason = ~self._none, _USUAL_REASON
            self._in_call = False
        with self._backlog.lock:
            self._backlog.catch_up()
            if self._backlog.user is not self._ref:
                self._take_over()

    def _take_over(self) -> None:
        """Ends the episodes of the writer's previous user, so that ours don't continue them."""
        previous = None if self._backlog.user is None else self._backlog.user()
        self._backlog.broken = True
        self._backlog.user = self._ref
        self._backlog.submit([] if previous is None else previous._truncate_all())
        self._backlog.catch_up()

    def _check_not_closed(self) -> None:
        if self._closed:
            raise FailedPrecondition("this Recorder is closed, or its writer is")

    def _check_still_ours(self) -> None:
        self._check_not_closed()
        if self._backlog.user is not self._ref:
            raise FailedPrecondition(
                "another Recorder used this one's writer during the call: one of them wraps the other, or runs in "
                "another thread; wrap an environment only once, and give each thread a writer of its own"
            )

    def _changed(self, obs: Rows, among: Mask) -> Mask:
        changed = self._none.copy()
        for i in np.flatnonzero(among).tolist():
            changed[i] = any(obs[name][i].tobytes() != self._obs[name][i].tobytes() for name in obs)
        return changed

    def _truncate_all(self) -> list[Write]:
        writes, self._open = self._truncations(self._open), self._none
        return writes

    def _truncations(self, among: Mask) -> list[Write]:
        """The final rows that end those of the episodes that are open, at their latest observations."""
        ended = self._open & among
        if not np.count_nonzero(ended):
            return []
        return [self._end_episodes(_select(self._obs, ended), ended, self._none)]

    def _end_episodes(self, final: Rows, ended: Mask, terminal: Mask) -> Write:
        return "end_episode", final, {"is_terminal": terminal[ended], "envs": self._ids[ended]}


def _select(rows: Rows, mask: Mask) -> Rows:
    return {name: array[mask] for name, array in rows.items()}

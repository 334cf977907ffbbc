"""Appending steps."""

import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Self

from replayring import _core
from replayring._arguments import DEFAULT, TimeoutArgument, as_text, as_timeout
from replayring._errors import Error

_DROPPED_WRITER_SECONDS = 5.0
_FAILED_BLOCK_SECONDS = 2.0


def _close_dropped(core: _core.Writer, client: object) -> None:  # The client only has to live until now.
    try:
        core.close(_DROPPED_WRITER_SECONDS)
    except Error as error:
        warnings.warn(f"a replayring writer was dropped without being closed: {error}", RuntimeWarning, stacklevel=1)


def _as_pairs(priority: Any) -> list[tuple[str, Any]]:
    if not isinstance(priority, Mapping):
        return [("", priority)]
    return [(as_text("a sampler's name", name), value) for name, value in priority.items()]


def close_on_exit(close: Callable[..., None], *, failed: bool) -> None:
    """Ends a `with` block. One that has failed mustn't hang on a full queue, or have its exception replaced."""
    if not failed:
        close()
        return
    try:
        close(timeout=_FAILED_BLOCK_SECONDS)
    except Error as error:
        warnings.warn(f"a replayring writer could not be flushed: {error}", RuntimeWarning, stacklevel=3)


class Writer:
    """Appends steps to the environments that it has leased; from `Client.writer`. Thread-safe, and a context manager.

    A row holds an observation, the action taken on it and the reward that followed. An episode's final observation
    has a row of its own, with `is_last` set.

    Arrays may be anything with DLPack or the buffer protocol, or lists. They are converted between float widths,
    between integer types if every value fits, and from bools and integers to floats. A call that raises has stored
    nothing. Once a call returns its arrays may be reused, and its steps are sent within a few milliseconds.
    """

    def __init__(self, core: _core.Writer, client: object) -> None:
        self._writer = core
        # Also runs at exit, so that a script that never closes its writer loses no step.
        weakref.finalize(self, _close_dropped, core, client)

    @property
    def envs(self) -> list[int]:
        """The table's ids of the leased environments, in the order of the arrays' rows."""
        return self._writer.envs()

    @property
    def closed(self) -> bool:
        """Whether this writer, or its client, has been closed."""
        return self._writer.closed()

    def append(
        self,
        step: Mapping[str, Any],
        *,
        is_last: Any = None,
        is_terminal: Any = None,
        envs: Any = None,
        mask: Any = None,
        priority: Any = None,
        timeout: TimeoutArgument = DEFAULT,
    ) -> None:
        """Appends one step to each environment.

        Args:
            step: Every field, as [E, ...].
            is_last: One bool, or bool [E]: the row holds an episode's final observation.
            is_terminal: Likewise: that episode terminated, rather than ran out of time. Needs `is_last`.
            envs: The table ids that the rows are for, if they are not all of `self.envs`.
            mask: bool [E]. Rows where it is false are skipped.
            priority: By the name of a prioritized sampler, one number or [E]; without the mapping if there is just
                one. Default: the largest priority among the starts that are eligible now, or else 1.
            timeout: How long to wait for a limiter or a full queue, or if the writer's buffer is full.
        """
        seconds = None if timeout is DEFAULT else as_timeout(timeout)
        self._writer.append(
            step, is_last, is_terminal, envs, mask, None if priority is None else _as_pairs(priority), seconds
        )

    def extend(
        self,
        steps: Mapping[str, Any],
        *,
        is_last: Any = None,
        is_terminal: Any = None,
        envs: Any = None,
        priority: Any = None,
        timeout: TimeoutArgument = DEFAULT,
    ) -> None:
        """Like `append`, for T steps at once: fields are [E, T, ...], and flags and priorities one or [E, T]."""
        self._writer.extend(
            steps, is_last, is_terminal, envs, None if priority is None else _as_pairs(priority), as_timeout(timeout)
        )

    def end_episode(
        self,
        step: Mapping[str, Any],
        *,
        is_terminal: Any = False,
        envs: Any = None,
        mask: Any = None,
        timeout: TimeoutArgument = DEFAULT,
    ) -> None:
        """Appends the final observation, with `is_last` set. Fields that `step` leaves out are zeros."""
        self._writer.end_episode(step, is_terminal, envs, mask, as_timeout(timeout))

    def flush(self, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Returns once everything appended so far can be sampled."""
        self._writer.flush(as_timeout(timeout))

    def close(self, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Flushes and releases the lease, which marks open episodes as interrupted.

        If the flush fails, the lease is released all the same, and the error counts the unsent steps.
        """
        self._writer.close(as_timeout(timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        close_on_exit(self.close, failed=kind is not None)

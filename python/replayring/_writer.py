"""Appending steps."""

import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, NoReturn, Protocol, Self

from replayring import _core
from replayring._arguments import DEFAULT, TimeoutArgument, as_text, as_timeout
from replayring._batch import Batch, Transitions
from replayring._copied_slices import SliceCopier
from replayring._errors import Error, InvalidArgument
from replayring._exit import at_end, prepare_to_send

_FAILED_BLOCK_SECONDS = 2.0


class Feeder(Protocol):
    """Holds rows back from a writer, as a Recorder does with each environment's latest observation."""

    def close(self, timeout: float | None) -> None:
        """Writes them. A timeout of None is the client's."""


def close_feeders(writers: Iterable["Writer"], timeout: TimeoutArgument) -> None:
    """Call it before the writers are closed. It tries every feeder, even if one raises."""
    with ExitStack() as stack:
        for writer in writers:
            for feeder in list(writer._feeders):
                stack.callback(feeder.close, None if timeout is DEFAULT else timeout)


def _close_dropped(core: _core.Writer, client: object) -> None:  # The client only has to live until now.
    try:
        core.close_unattended()
    except Error as error:
        warnings.warn(f"a replayring writer was dropped without being closed: {error}", RuntimeWarning, stacklevel=1)


def _as_pairs(priority: Any) -> list[tuple[str, Any]] | None:
    if priority is None:
        return None
    if not isinstance(priority, Mapping):
        return [("", priority)]
    return [(as_text("a sampler's name", name), value) for name, value in priority.items()]


def _refuse_transitions() -> NoReturn:
    raise InvalidArgument(
        "transitions are not consecutive steps, and their rewards are sums; copy steps with extend and a read batch"
    )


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
    between integer types, and from bools and integers to floats, if every value fits. A call that raises has stored
    nothing. Once a call returns its arrays may be reused, and its steps are sent within a few milliseconds.
    """

    def __init__(self, core: _core.Writer, client: object) -> None:
        self._writer = core
        self._copier = SliceCopier(core)
        self._feeders: weakref.WeakSet[Feeder] = weakref.WeakSet()
        prepare_to_send()
        at_end(self, _close_dropped, core, client)  # So that a script that never closes its writer loses no step.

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
                one. Default: the largest priority among the starts that are eligible now, or else 1. A final row gets
                that of the row before it.
            timeout: How long to wait for a limiter or a full queue, or if the writer's buffer is full.
        """
        if type(step) is Transitions:
            _refuse_transitions()
        seconds = None if timeout is DEFAULT else as_timeout(timeout)
        self._writer.append(step, is_last, is_terminal, envs, mask, _as_pairs(priority), seconds)

    def step(
        self,
        step: Mapping[str, Any],
        *,
        terminated: Any = False,
        truncated: Any = False,
        final: Mapping[str, Any] | None = None,
        envs: Any = None,
        mask: Any = None,
        priority: Any = None,
        timeout: TimeoutArgument = DEFAULT,
    ) -> None:
        """Stores one call of `env.step`: a row for each environment, and a final row for each episode that has ended.

        Args:
            step: Every field, as [E, ...]: the observation that was acted on, the action, and the reward.
            terminated: One bool, or bool [E]: the step ended the episode for good.
            truncated: Likewise: the step ended it early, as a time limit does.
            final: What the step led to, such as `{"obs": next_obs}`, as [E, ...]. It is stored only where the episode
                has ended. Fields that it leaves out are zeros.
            envs: As for `append`.
            mask: As for `append`. It skips the final row too.
            priority: As for `append`.
            timeout: As for `append`.
        """
        if type(step) is Transitions:
            _refuse_transitions()
        self._writer.step(step, terminated, truncated, final, envs, mask, _as_pairs(priority), as_timeout(timeout))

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
        """Like `append`, for T steps at once: fields are [E, T, ...], and flags and priorities one or [E, T].

        A `Batch`, as from `Client.read`, brings its own `is_last` and `is_terminal` unless you give others.
        """

        def write(last: Any, terminal: Any) -> None:
            self._writer.extend(steps, last, terminal, envs, _as_pairs(priority), as_timeout(timeout))

        if type(steps) is Batch:
            self._copier.copy(steps, envs, is_last, is_terminal, write)
        elif type(steps) is Transitions:
            _refuse_transitions()
        else:
            write(is_last, is_terminal)

    def end_episode(
        self,
        step: Mapping[str, Any],
        *,
        is_terminal: Any = False,
        envs: Any = None,
        mask: Any = None,
        priority: Any = None,
        timeout: TimeoutArgument = DEFAULT,
    ) -> None:
        """Appends the final observation, with `is_last` set. Fields that `step` leaves out are zeros.

        Without a `priority`, the row has that of the row before it.
        """
        self._writer.end_episode(step, is_terminal, envs, mask, _as_pairs(priority), as_timeout(timeout))

    def flush(self, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Returns once everything appended so far can be sampled."""
        self._writer.flush(as_timeout(timeout))

    def close(self, *, timeout: TimeoutArgument = DEFAULT) -> None:
        """Flushes and releases the lease, which marks open episodes as interrupted.

        If the flush fails, the lease is released all the same, and the error counts the unsent steps.
        """
        seconds = as_timeout(timeout)
        try:
            close_feeders([self], timeout)
        finally:
            self._writer.close(seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        close_on_exit(self.close, failed=kind is not None)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a replayring writer cannot be pickled; pass the client, and make a writer there")

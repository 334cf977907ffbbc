"""Writer calls that have to succeed in order, because a missing row would join two steps that aren't neighbours."""

from collections import deque
from collections.abc import Callable
from typing import TypeAlias

from replayring._errors import DataLoss, Error, FailedPrecondition, Timeout, Unavailable

Write: TypeAlias = Callable[[], None]


class Backlog:
    """Keeps a write that failed without storing anything, and those behind it. Any other failure is final."""

    def __init__(self) -> None:
        self._writes: deque[Write] = deque()
        self._unreported: Error | None = None
        # Set before each write and cleared after it, so that it stays set wherever an interrupt strikes.
        self.broken = False
        self._cause: BaseException | None = None

    def submit(self, writes: list[Write]) -> None:
        """Tries the writes. An error that allows another try is left for `catch_up` to raise."""
        self.broken = True
        self._writes.extend(writes)
        try:
            self._drain()
        except (Timeout, Unavailable, DataLoss) as error:
            self._unreported = error

    def catch_up(self) -> None:
        """Returns only if every write so far has succeeded."""
        if self.broken:
            raise FailedPrecondition(
                "this Recorder has stopped, because an earlier write failed or was interrupted and its episodes "
                "could have a gap; close the writer, and make a new Recorder with a new one"
            ) from self._cause
        if self._unreported is not None:
            error, self._unreported = self._unreported, None
            raise error
        if self._writes:
            self._drain()

    def finish(self, writes: list[Write]) -> None:
        """The last try, with `writes` at the end. Success makes an earlier timeout moot, but not lost steps."""
        error, self._unreported = self._unreported, None
        self._writes.extend(writes)
        try:
            self._drain()
        finally:
            if isinstance(error, DataLoss):
                raise error

    def _drain(self) -> None:
        self.broken = True
        try:
            while self._writes:
                self._writes[0]()
                self._writes.popleft()
        except (Timeout, Unavailable, DataLoss):
            self.broken = False
            raise
        except BaseException as error:
            self._cause = error
            raise
        self.broken = False

"""Writer calls that have to succeed in order, because a missing row would join two steps that aren't neighbours."""

import threading
import weakref
from collections import deque
from typing import Any, TypeAlias

from replayring._errors import DataLoss, Error, FailedPrecondition, Timeout, Unavailable
from replayring._writer import Writer
from replayring.integrations._spaces import Rows

Write: TypeAlias = tuple[str, Rows, dict[str, Any]]  # The name of a method of the writer, its rows and its options.


class Backlog:
    """Keeps a write that failed without storing anything, and those behind it. Any other failure is final.

    Each writer has one, from `backlog_of`. It doesn't keep the writer or its users alive. Hold `lock` to use it.
    """

    def __init__(self, writer: Writer) -> None:
        self._writer = weakref.proxy(writer)
        self._writes: deque[Write] = deque()
        self._unreported: Error | None = None
        self._cause = "it was interrupted"
        self.lock = threading.RLock()
        # Set before each write and cleared after it, so that it stays set wherever an interrupt strikes.
        self.broken = False
        self.user: weakref.ref[Any] | None = None  # Whose episodes are open in the writer's rings.

    def submit(self, writes: list[Write]) -> None:
        """Tries the writes. An error that allows another try is left for `catch_up` to raise."""
        self.broken = True
        self._writes.extend(writes)
        try:
            self._drain()
        except (Timeout, Unavailable, DataLoss) as error:
            self._unreported = error.with_traceback(None)  # Its frames would keep a dropped Recorder alive.

    def catch_up(self) -> None:
        """Returns only if every write so far has succeeded."""
        if self.broken:
            raise FailedPrecondition(
                f"this Recorder has stopped, because an earlier write failed ({self._cause}) and its episodes "
                "could have a gap; close the writer, and make a new Recorder with a new one"
            )
        if self._unreported is not None:
            try:
                raise self._unreported
            finally:
                self._unreported = None
        if self._writes:
            self._drain()

    def finish(self, writes: list[Write], **options: Any) -> None:
        """Tries again, with `writes` at the end. Success makes an earlier timeout moot, but not lost steps."""
        error, self._unreported = self._unreported, None
        self._writes.extend(writes)
        try:
            self._drain(**options)
        finally:
            if isinstance(error, DataLoss):
                raise error

    def _drain(self, **more_options: Any) -> None:
        self.broken = True
        try:
            while self._writes:
                method, rows, options = self._writes[0]
                getattr(self._writer, method)(rows, **options, **more_options)
                self._writes.popleft()
        except (Timeout, Unavailable, DataLoss):
            self.broken = False
            raise
        except BaseException as error:
            self._cause = repr(error)
            raise
        self.broken = False


_backlogs: weakref.WeakKeyDictionary[Writer, Backlog] = weakref.WeakKeyDictionary()


def backlog_of(writer: Writer) -> Backlog:
    return _backlogs.setdefault(writer, Backlog(writer))

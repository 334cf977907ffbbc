"""The Ray actor that runs one shard's server."""

import logging
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import ray

from replayring._errors import Error, FailedPrecondition
from replayring._server import Server
from replayring._table import Table

# Ray may restart an actor while the last process, which has the port and the folder's lock, is still ending.
_SECONDS_TO_TAKE_OVER = 120.0
_SECONDS_BETWEEN_ATTEMPTS = 0.5

_log = logging.getLogger("replayring")


def _is_restart() -> bool:
    with warnings.catch_warnings(action="ignore"):  # Ray calls a deprecated function of its own here.
        return bool(ray.get_runtime_context().was_current_actor_reconstructed)


def _take_over(tables: Sequence[Table], options: Mapping[str, Any]) -> Server:
    """Waits for what the last server held, because Ray gives up for good on an actor whose constructor raises."""
    deadline = time.monotonic() + _SECONDS_TO_TAKE_OVER
    while time.monotonic() < deadline:
        try:
            return Server(tables, **options)
        except FailedPrecondition as error:
            _log.warning("the shard at %s cannot restart yet: %s", options["address"], error)
            time.sleep(_SECONDS_BETWEEN_ATTEMPTS)
    return Server(tables, **options)


class ReplayringShard:
    """Ray restarts it with the same arguments, and so with the same address, token and checkpoint folder."""

    def __init__(self, tables: Sequence[Table], options: Mapping[str, Any]) -> None:
        self._server: Server | None = None
        self._failure: Error | None = None
        if _is_restart():
            self._server = _take_over(tables, options)
            return
        try:
            self._server = Server(tables, **options)
        except Error as error:
            self._failure = error  # Raised here, it would reach the driver only as text.

    def started(self) -> Error | None:
        """Why the server did not start, if it didn't."""
        return self._failure

    def stop(self) -> Error | None:
        """Why the last save failed, if it did."""
        try:
            if self._server is not None:
                self._server.stop()
        except Error as error:
            return error
        return None

"""The Ray actor that keeps one shard's server running."""

import logging
import socket
import threading
import time
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import ray

from replayring._errors import Error, Unavailable
from replayring._table import Table
from replayring.integrations._folder_lock import is_locked
from replayring.integrations._shard_process import ShardProcess

_SECONDS_BETWEEN_CHECKS = 0.1
# The pause after a failed restart begins at the first of these and doubles up to the second.
_SHORTEST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0

_log = logging.getLogger("replayring")


def _is_restart() -> bool:
    with warnings.catch_warnings(action="ignore"):  # Ray calls a deprecated function of its own here.
        return bool(ray.get_runtime_context().was_current_actor_reconstructed)


def _is_listening(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=1).close()
    except OSError:
        return False
    return True


def _await_last_save(folder: str | None, address: str) -> None:
    """Waits while an earlier server, which has closed its port, is still saving to the folder."""
    warned = False
    while is_locked(folder) and not _is_listening(address):
        if not warned:
            _log.warning("the shard at %s waits for another server to finish with %s", address, folder)
            warned = True
        time.sleep(_SECONDS_BETWEEN_CHECKS)


class ReplayringShard:
    """Starts the server, and starts it again whenever it dies.

    Ray restarts this actor with the same arguments, and so with the same address, token and checkpoint folder.

    Attributes:
        process: The one that the server last ran in.
    """

    def __init__(self, tables: Sequence[Table], options: Mapping[str, Any]) -> None:
        self.process: ShardProcess | None = None
        self._tables = tables
        self._options = dict(options)
        self._stopping = threading.Event()
        # These hold errors as results, because a raised one would reach the driver only as text.
        self._started: Future[Error | None] = Future()
        self._stopped: Future[Error | None] = Future()
        restarted = _is_restart()
        if restarted and self._forget_restore():
            # The driver asks only during the first start, and then the restore may not have happened.
            self._started.set_result(Unavailable("its actor was killed during the restore"))
        threading.Thread(target=lambda: self._stopped.set_result(self._supervise(restarted)), daemon=True).start()

    def started(self) -> Error | None:
        """Waits for the server to start, and returns why it didn't, if it didn't."""
        return self._started.result()

    def stop(self) -> Error | None:
        """Has the server save and end, and returns why it could not save, if it couldn't."""
        self._stopping.set()
        return self._stopped.result()

    def _forget_restore(self) -> bool:
        """Makes later starts use the newest checkpoint, if there is a folder. Returns whether that is a change."""
        return "checkpoint_dir" in self._options and self._options.pop("restore", None) is not None

    def _start(self) -> ShardProcess | Error:
        _await_last_save(self._options.get("checkpoint_dir"), self._options["address"])
        try:
            self.process = ShardProcess(self._tables, self._options)
        except Error as error:
            return error
        except Exception as error:  # For example, there was no memory for a new process.
            return Unavailable(f"cannot run the server's process: {error!r}")
        return self.process

    def _restart(self) -> ShardProcess | Error:
        """Tries until it succeeds or `stop` is called. No error says for certain that its cause will last."""
        pause = _SHORTEST_PAUSE
        while True:
            is_last_attempt = self._stopping.is_set()
            outcome = self._start()
            if isinstance(outcome, ShardProcess) or is_last_attempt:
                return outcome
            _log.warning("the shard at %s cannot restart yet: %s", self._options["address"], outcome)
            self._stopping.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _supervise(self, restarted: bool) -> Error | None:
        """Runs until the shard has stopped, and returns the error that kept it from saving, if any."""
        outcome = self._restart() if restarted else self._start()
        if not self._started.done():
            self._started.set_result(outcome if isinstance(outcome, Error) else None)
        self._forget_restore()
        while isinstance(outcome, ShardProcess):
            if outcome.has_ended(_SECONDS_BETWEEN_CHECKS):
                _log.warning("the server of the shard at %s has died, and is restarting", self._options["address"])
                outcome = self._restart()
            elif self._stopping.is_set():
                try:
                    outcome.stop()
                except Error as error:
                    return error
                return None
        return outcome

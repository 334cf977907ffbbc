"""Saves the process's servers at the two endings that Python gives no notice of.

The extension module saves when the interpreter exits, and when a signal comes that has its default action. But
`os._exit` skips all exit handlers, and that is how `multiprocessing` ends a worker. And a handler often ends by giving
its signal the default action back and sending it again, which leaves the module no time to step in. Python has no hook
for either, so the first server with a `checkpoint_dir` wraps the two functions.
"""

import functools
import os
import signal
from typing import Any, NoReturn

from replayring import _core


@functools.cache
def _wrap_once() -> None:
    exit_now, set_handler = os._exit, signal.signal

    @functools.wraps(exit_now)
    def save_and_exit(status: int) -> NoReturn:
        _core.run_end_tasks()
        exit_now(status)

    @functools.wraps(set_handler)
    def set_handler_and_keep_saving(signalnum: Any, handler: Any) -> Any:
        previous = set_handler(signalnum, handler)
        _core.catch_default_signals()
        return previous

    os._exit = save_and_exit
    signal.signal = set_handler_and_keep_saving


def prepare_to_save() -> None:
    """Call it before starting a server that has a `checkpoint_dir`."""
    _wrap_once()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if callable(signal.getsignal(number)):  # However this handler ends the process, there will be a save.
            _core.leave_handler_alone(number)

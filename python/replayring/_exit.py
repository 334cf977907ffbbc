"""Closes writers and saves servers at the endings of a process that Python gives no notice of.

Exit handlers cover the interpreter's usual exit, and the extension module covers a signal that has its default action.
But `os._exit` skips all exit handlers, and that is how `multiprocessing` ends a worker. And a handler often ends by
giving its signal the default action back and sending it again, which leaves the module no time to step in. Python has
no hook for either. So the first writer wraps `os._exit`, and the first server with a `checkpoint_dir` wraps
`signal.signal` too.
"""

import functools
import os
import signal
import sys
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from replayring import _core

_finalizers: dict[object, Callable[[], object]] = {}  # Those that have yet to run, oldest first.


def at_end(owner: object, function: Callable[..., object], *arguments: Any) -> "weakref.finalize[..., Any]":
    """Calls `function` once, when `owner` is dropped or this process ends. The newest call comes first.

    A forked child doesn't make the calls that its parent asked for.
    """
    _wrap_exit()
    key, process = object(), os.getpid()

    def run() -> None:
        _finalizers.pop(key, None)
        if os.getpid() == process:
            function(*arguments)

    _finalizers[key] = finalizer = weakref.finalize(owner, run)
    return finalizer


def prepare_to_send() -> None:
    """Call it when a writer is made. Leaving a `with multiprocessing.Pool()` block ends its workers with SIGTERM."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is not None and multiprocessing.parent_process() is not None:
        _leave_handlers_alone()
        _core.send_steps_on_signals()


def prepare_to_save() -> None:
    """Call it before starting a server that has a `checkpoint_dir`."""
    _wrap_exit()
    _wrap_signal()
    _leave_handlers_alone()


def _leave_handlers_alone() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if callable(signal.getsignal(number)):  # However this handler ends the process, one of our hooks will run.
            _core.leave_handler_alone(number)


@functools.cache
def _wrap_exit() -> None:
    exit_now = os._exit

    @functools.wraps(exit_now)
    def finish_and_exit(status: int) -> NoReturn:
        try:
            while _finalizers:
                try:
                    _finalizers.popitem()[1]()
                except Exception as error:
                    sys.excepthook(type(error), error, error.__traceback__)
            _core.run_end_tasks()
        finally:
            exit_now(status)

    os._exit = finish_and_exit


@functools.cache
def _wrap_signal() -> None:
    set_handler = signal.signal

    @functools.wraps(set_handler)
    def set_handler_and_keep_saving(signalnum: Any, handler: Any) -> Any:
        previous = set_handler(signalnum, handler)
        _core.catch_default_signals()
        return previous

    signal.signal = set_handler_and_keep_saving

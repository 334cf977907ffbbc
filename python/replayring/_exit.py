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
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from replayring import _core

_RUNNING_SECONDS = 2.0  # How long to wait for a call that another thread is making.

# Those that have not ended, oldest first, by the event that says so.
_finalizers: dict[threading.Event, Callable[[], object]] = {}
os.register_at_fork(after_in_child=_finalizers.clear)


def at_end(owner: object, function: Callable[..., object], *arguments: Any) -> Callable[[], None]:
    """Calls `function` once, when `owner` is dropped or this process ends. The newest call comes first.

    A forked child doesn't make the calls that its parent asked for. The result is a function that cancels the call.
    """
    _wrap_exit()
    done, process = threading.Event(), os.getpid()

    def forget() -> None:
        _finalizers.pop(done, None)
        done.set()

    def run() -> None:
        was_finishing = _core.set_finishing(True)
        try:
            if os.getpid() == process:
                function(*arguments)
        finally:
            _core.set_finishing(was_finishing)
            forget()

    def cancel() -> None:
        if finalizer.detach():
            forget()

    _finalizers[done] = finalizer = weakref.finalize(owner, run)
    return cancel


def finish() -> None:
    """Makes all the calls that `at_end` was asked for. The extension module calls it too, when a signal comes."""
    for done, finalizer in reversed(list(_finalizers.items())):
        try:
            finalizer()
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
        done.wait(_RUNNING_SECONDS)


def prepare_to_send() -> None:
    """Call it when a writer is made. Leaving a `with multiprocessing.Pool()` block ends its workers with SIGTERM."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is not None and multiprocessing.parent_process() is not None:
        _leave_handlers_alone()
        _core.finish_on_signals()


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
            finish()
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

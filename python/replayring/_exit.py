"""Saves servers and sends buffered steps at the end of a `multiprocessing` worker.

The extension module does so when the interpreter exits. But a worker that was started by "fork" or "forkserver" ends
with `os._exit`, after nothing but the finalizers of `multiprocessing` and its other threads.
"""

import os
import sys
import threading

from replayring import _core

_prepared_process = 0


def _after_other_threads() -> None:
    this = threading.current_thread()
    while others := [
        each for each in threading.enumerate() if each is not this and each.is_alive() and not each.daemon
    ]:
        others[0].join()
    _core.run_end_tasks()


def _finish_worker() -> None:
    # Before Python 3.13, finalizers run while the worker's threads may still be using the server.
    if threading.main_thread().is_alive():
        threading.Thread(target=_after_other_threads, name="replayring-exit", daemon=False).start()
    else:
        _core.run_end_tasks()


def prepare_for_exit() -> None:
    """Call it before making anything that has work to do at the end of the process."""
    global _prepared_process
    if _prepared_process == os.getpid() or "multiprocessing" not in sys.modules:
        return
    import multiprocessing.util

    if multiprocessing.parent_process() is not None:
        _prepared_process = os.getpid()
        multiprocessing.util.Finalize(None, _finish_worker, exitpriority=-1000)  # After all others.

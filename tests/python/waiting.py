"""Waiting for conditions, and for calls in other threads."""

import threading
import time
from concurrent.futures import Future

# Seconds. Far more than anything should take, so that a bug fails a test rather than hangs it.
PATIENCE = 60


def wait_until(condition, timeout=PATIENCE):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.005)
    return value


def in_background(function, *arguments, **options):
    """The future of a call on a daemon thread, which unlike an executor's cannot keep pytest from exiting."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def blocked(function, *arguments, **options):
    """Like `in_background`, for a call that has to wait: fails if it ends within a moment."""
    future = in_background(function, *arguments, **options)
    ended = threading.Event()
    future.add_done_callback(lambda _: ended.set())
    assert not ended.wait(0.2), f"did not wait, but gave {future.result()!r}"
    return future

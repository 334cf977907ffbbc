"""Load that goes on beside a test."""

import contextlib
import threading

from waiting import PATIENCE, in_background


@contextlib.contextmanager
def repeating(*functions, pause=0):
    """Calls each function at least once, and again until the block ends, on a thread of its own.

    Leaving the block waits for the calls in progress, and raises what any call has raised.
    """
    ended = threading.Event()

    def repeat(function):
        function()
        while not ended.wait(pause):
            function()

    futures = [in_background(repeat, function) for function in functions]
    try:
        yield
    finally:
        ended.set()
        for future in futures:
            future.result(2 * PATIENCE)

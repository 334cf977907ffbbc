"""The last step of a draw, at which the slices of a queue count as consumed."""

from collections.abc import Callable
from typing import Any, TypeVar

Item = TypeVar("Item")


def hand_over(wrap: Callable[[Any], Item], draw: Callable[..., Any], *arguments: Any) -> Item:
    """Returns `wrap(draw(*arguments))`. If anything raises, Ctrl-C included, slices from a queue go back to it.

    The caller must return the result at once.

    Python runs signal handlers when a Python function starts, when a loop repeats, and after a call of a C function. So
    `KeyboardInterrupt` could follow a method that confirms the batch, and lose it. It cannot come between an assignment
    to an attribute and the return, which is why a setter confirms.
    """
    core = draw(*arguments)  # If a handler raises here, nothing refers to the batch, and its destructor puts it back.
    try:
        item = wrap(core)
    except BaseException:
        core.confirmed = False  # This puts it back now: the traceback refers to it, and may live for long.
        raise
    core.confirmed = True
    return item

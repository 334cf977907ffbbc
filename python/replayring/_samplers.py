"""How a table's steps are drawn, and how fast."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

Boundary: TypeAlias = Literal["episode", "cross", "pad"]


@dataclass(frozen=True, kw_only=True)
class Prioritized:
    """A sampler that draws eligible starts in proportion to priority ** alpha. Priority 0 is never drawn.

    Args:
        length: How many rows each slice has. Default: 1.
        n_step: Give this instead of `length` and `boundary` to draw with `sample_transitions`.
        boundary: As for `Client.sample`.
        period: Only every period-th row is a start, from its episode's first row, or for "cross" from step 0.
        history: Lets a request stack up to history + 1 frames.
        alpha: The exponent of the priorities. With 0, every positive priority is drawn equally often.
    """

    length: int | None = None
    n_step: int | None = None
    boundary: Boundary = "episode"
    period: int = 1
    history: int = 0
    alpha: float = 0.6


@dataclass(frozen=True, kw_only=True)
class Queue:
    """A sampler that hands out each slice once, in the order in which they became eligible.

    Args:
        length: How many rows each slice has.
        period: Steps from one start to the next. With length - 1, each slice begins with the last row of the one
            before, as V-trace needs.
        boundary: As for `Client.sample`.
        history: Lets a request stack up to history + 1 frames.
        on_full: An append that would overwrite a queued slice waits ("block"), or overwrites it ("drop").
    """

    length: int
    period: int
    boundary: Boundary = "cross"
    history: int = 0
    on_full: Literal["block", "drop"] = "block"


@dataclass(frozen=True)
class SamplesPerInsert:
    """A limiter that keeps a balance: plus `ratio` for each step appended beyond `min_steps`, minus each unit sampled.

    Args:
        ratio: How many units learners should sample for each step that actors append.
        unit: With "steps", a slice counts as its length, and a transition as one.
        tolerance: Appends wait while the balance is above it, and samples while it is below its negative.
    """

    ratio: float
    _: KW_ONLY
    unit: Literal["slices", "steps"] = "slices"
    tolerance: float


@dataclass(frozen=True)
class Stack:
    """Gives each row of a field an axis of `frames` rows that end with it, oldest first.

    Args:
        frames: How many rows the new axis has.
        pad: Before an episode's first row, "repeat" that row or hold "zero".
    """

    frames: int
    _: KW_ONLY
    pad: Literal["repeat", "zero"] = "repeat"

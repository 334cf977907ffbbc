"""The rows of the table that verify.py prints."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Row(NamedTuple):
    check: str
    result: str
    target: str
    verdict: Literal["pass", "FAIL", "not run", "-"]


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """As Markdown."""
    rows = [Row._fields, *rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)

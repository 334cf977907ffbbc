"""The results of verify.py, which are on disk at every moment."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

Verdict = Literal["pass", "FAIL", "not run", "unfinished", "-"]


class Row(NamedTuple):
    check: str
    result: str
    target: str
    verdict: Verdict

    def announce(self) -> None:
        """Hands the row from a stage's process to verify.py."""
        print("ROW", json.dumps(self), flush=True)


def judge(rows: Sequence[Row]) -> str:
    verdicts = {row.verdict for row in rows}
    return "FAIL" if "FAIL" in verdicts else "INCOMPLETE" if verdicts & {"not run", "unfinished"} else "PASS"


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """As Markdown."""
    rows = [Row._fields, *rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def format_report(rows: Sequence[Row], notes: Sequence[str]) -> str:
    """The table and the verdict come last, where they survive if only the end of the output does."""
    parts = ["\n".join(f"- {note}" for note in notes), format_table(rows), f"Verdict: {judge(rows)}\n"]
    return "\n\n".join(filter(None, parts))


def replace_file(path: Path, text: str) -> None:
    """A kill at any moment leaves either the old text or the new one."""
    draft = path.with_suffix(".draft")
    draft.write_text(text, encoding="utf-8")
    os.replace(draft, path)

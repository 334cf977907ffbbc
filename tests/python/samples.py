"""The code samples of the README and the docs."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def blocks(page):
    """Pairs of language and text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def samples(page, language, replacements=None):
    found = [text for kind, text in blocks(page) if kind == language]
    assert found
    for old, new in (replacements or {}).items():
        assert any(old in text for text in found), old
        found = [text.replace(old, str(new)) for text in found]
    return found

#!/usr/bin/env python3
"""Checks that each folder includes only from itself and from the layers below it. docs/architecture.md has the list."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CORE = "base os memory request device storage index selection batch table checkpoint database"
# From the lowest to the highest.
LAYERS = [*(f"core/{name}" for name in CORE.split()), "wire", "client", "server", "cli", "python"]


def height(path: str) -> int | None:
    return next((index for index, layer in enumerate(LAYERS) if path.startswith(layer + "/")), None)


def complaints(root: Path) -> Iterator[str]:
    for top in dict.fromkeys(layer.split("/")[0] for layer in LAYERS):
        for file in sorted((root / top).rglob("*")):
            if file.suffix not in (".h", ".cc", ".cu"):
                continue
            name = file.relative_to(root).as_posix()
            own = height(name)
            if own is None:
                yield f"{name} is in no layer"
                continue
            for included in re.findall(r'^#include ["<](.+?)[">]', file.read_text(), re.MULTILINE):
                if (height(included) or 0) > own or ".." in included:
                    yield f"{name} includes {included}, which is not in its layer or a lower one"


if __name__ == "__main__":
    sys.exit("\n".join(complaints(Path(sys.argv[1]) if sys.argv[1:] else ROOT)) or None)

#!/usr/bin/env python3
"""Runs clang-tidy on every compilation of a build, skipping those that passed before with the same input.

usage: tidy.py BUILD_FOLDER CACHE_FOLDER
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def fingerprint(entry: dict[str, str]) -> str:
    """Covers the flags, the checks, and the text of every file read but for system headers, which the flags pin."""
    words = shlex.split(entry["command"])
    output = words.index("-o")
    rule = subprocess.check_output([*words[:output], *words[output + 2 :], "-MM"], cwd=entry["directory"], text=True)
    inputs = [Path(entry["directory"], name) for name in shlex.split(rule.replace("\\\n", " "))[1:]]
    texts = [entry["command"], *(path.read_text() for path in [ROOT / ".clang-tidy", *inputs])]
    return hashlib.sha256("\0".join(texts).replace(str(ROOT), "").encode()).hexdigest()


def check(entry: dict[str, str], build: Path, cache: Path) -> bool:
    passed = cache / fingerprint(entry)
    if passed.exists():
        return True
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", "-p", str(build), entry["file"]]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout, result.stderr, sep="", flush=True)
        return False
    passed.touch()
    return True


def main() -> int:
    build, cache = map(Path, sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    ours = [entry for entry in entries if Path(entry["file"]).is_relative_to(ROOT) and ".pb." not in entry["file"]]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda entry: check(entry, build, cache), ours))
    print(f"clang-tidy: {sum(results)} of {len(results)} compilations are clean")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

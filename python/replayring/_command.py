"""The `replayring` command of an installed package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    """Becomes the executable, which lies in the package so that it finds the libraries bundled with it."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would hand that on.
    os.execv(Path(__file__).parent / "bin" / "replayring", sys.argv)

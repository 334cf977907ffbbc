"""Tells whether a server has locked a checkpoint folder. It keeps the lock until its last save is on the disk."""

import fcntl
import os


def is_locked(folder: str | None) -> bool:
    if folder is None:
        return False
    try:
        with open(os.path.join(folder, "lock"), "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False

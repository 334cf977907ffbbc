"""What the disk can do: baselines for saving and restoring. Each returns its seconds."""

import mmap
import os
import time

BLOCK = 4 << 20


def drop_from_cache(path):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write(path, size):
    block = memoryview(os.urandom(BLOCK))
    began = time.monotonic()
    with open(path, "wb", buffering=0) as file:
        while size > 0:
            size -= file.write(block[:size])
        os.fsync(file.fileno())
    seconds = time.monotonic() - began
    path.unlink()
    return seconds


def read(path, *, keep):
    """Reads from the disk into one buffer again and again, or with `keep` into fresh memory on huge pages."""
    drop_from_cache(path)
    size = path.stat().st_size
    began = time.monotonic()
    with (
        open(path, "rb", buffering=0) as file,
        mmap.mmap(-1, size if keep else BLOCK, mmap.MAP_PRIVATE) as memory,
        memoryview(memory) as view,
    ):
        memory.madvise(mmap.MADV_HUGEPAGE)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
        while (done := file.tell()) < size:
            file.readinto(view[done : done + BLOCK] if keep else view)
        return time.monotonic() - began

"""Keeping freed memory. glibc hands large blocks back, and faulting them in again takes a third of a network's time."""

import ctypes
import platform

# For a Ray worker's environment. In the heaps that glibc has by then made for its threads, blocks would not be kept.
ONE_HEAP = {"env_vars": {"MALLOC_ARENA_MAX": "1"}}


def keep_freed_memory() -> None:
    """It holds for the whole process, so it is not for one of the user's."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        for option, value in [(trim_threshold, 1 << 30), (mmap_max, 0), (arena_max, 1)]:
            ctypes.CDLL(None).mallopt(option, value)

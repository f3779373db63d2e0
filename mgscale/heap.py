"""How memory is given back. Each setting holds for a whole process, so none is for one of the user's."""

import atexit
import ctypes
import gc
import platform

# For a Ray worker's environment. In the heaps that glibc has by then made for its threads, blocks would not be kept.
ONE_HEAP = {"env_vars": {"MALLOC_ARENA_MAX": "1"}}


def keep_freed_memory() -> None:
    """glibc hands large blocks back, and faulting them in again takes a third of a network's time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        for option, value in [(trim_threshold, 1 << 30), (mmap_max, 0), (arena_max, 1)]:
            ctypes.CDLL(None).mallopt(option, value)


def spare_old_objects() -> None:
    """Collecting among the libraries' objects, during imports and at exit, takes a third of a short command's time."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    atexit.register(gc.freeze)

"""Keeping a command with many threads small."""

import ctypes

from rocmlock.limits import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def return_freed_memory() -> None:
    """Have glibc give large freed buffers back. Other C libraries are left as they are.

    By default each thread keeps room for the largest index page that it has ever read.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, MIB + MIB // 2)  # above the chunks in which files are read
        mallopt(_M_TRIM_THRESHOLD, 4 * MIB)  # or each such chunk would be paged in afresh
        mallopt(_M_ARENA_MAX, 2)

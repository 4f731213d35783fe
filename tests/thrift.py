"""Spares a process of the tests the upkeep of memory that it is about to use again."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def collect_seldom():
    """Imports and compilers make millions of lasting objects, and a full collection visits all."""
    gc.set_threshold(20_000, 10, 100)


def keep_freed_memory():
    """glibc would return each large temporary to the system, and fault its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 256 << 20) or mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)

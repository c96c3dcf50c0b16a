"""Giving memory back between the steps of a command."""

from __future__ import annotations

import ctypes

from bigpca.engine.cache import trim_heap
from bigpca.engine.runner import Runner

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # The numbers of these settings in glibc's malloc.h.
_LARGEST_ON_HEAP = 32 * 2**20  # The value to which glibc raises the second by itself. The first is twice that.


def free_memory(runner: Runner) -> None:
    """Give back the buffers of one step, since the next is planned with their memory.

    glibc keeps up to 64 MB at the top of each thread's heap, which only a `free` under a lower threshold returns. That
    setting is the whole process's, so it is left alone in a user's own program.
    """
    configure = getattr(ctypes.CDLL(None), "mallopt", None) if runner.runtime.whole_process else None
    if configure:
        configure(_TRIM_THRESHOLD, 0)
    runner.release()
    trim_heap()
    if configure:
        configure(_MMAP_THRESHOLD, _LARGEST_ON_HEAP)
        configure(_TRIM_THRESHOLD, 2 * _LARGEST_ON_HEAP)

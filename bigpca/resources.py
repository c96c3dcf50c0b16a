"""This process's share of its machine: memory, cores, BLAS threads and scratch space, and sizes as text."""

from __future__ import annotations

import ctypes
import math
import numbers
import os
import re
import resource
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

from bigpca.errors import InputError, brief

MB = 1_000_000

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


@cache
def permitted_memory() -> int:
    """Return the bytes of memory that the machine has, or that the tightest cgroup limit (v1 or v2) allows."""
    settings = [
        *_cgroup_settings("", "memory.max"),
        *_cgroup_settings("", "memory.high"),
        *_cgroup_settings("memory", "memory.limit_in_bytes"),
    ]
    limits = [int(words[0]) for words in settings if words[0].isdigit()]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *limits])


@cache
def permitted_cores() -> int:
    """Return the number of cores that the affinity mask and any cgroup quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = list(_cgroup_settings("", "cpu.max"))  # Each is a quota and its period.
    v1_periods = _cgroup_settings("cpu", "cpu.cfs_period_us")
    for quota_words, period_words in zip(_cgroup_settings("cpu", "cpu.cfs_quota_us"), v1_periods, strict=False):
        quotas.append(quota_words + period_words)
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())])


def _cgroup_settings(controller: str, name: str) -> Iterator[list[str]]:
    """Yield the words of the file `name` in this process's cgroup and in each ancestor, since SLURM limits those."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            for folder in (Path(group), *Path(group).parents):
                file = _CGROUPS / controller / folder.relative_to("/") / name
                if os.access(file, os.R_OK):
                    yield file.read_text().split()


def scratch_folder() -> Path:
    """Return the folder for scratch files: $BIGPCA_SCRATCH, or else the system's temporary folder."""
    return Path(os.environ.get("BIGPCA_SCRATCH") or tempfile.gettempdir()).absolute()


def resident_memory() -> int:
    """Return the bytes that this process holds now."""
    import psutil

    return int(psutil.Process().memory_info().rss)


def peak_memory() -> int:
    """Return the most bytes that this process has held. On Linux, getrusage would count what its parent held too."""
    status = Path("/proc/self/status")
    if status.exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def trim_heap() -> None:
    """Return freed memory to the system. glibc would hold on to it, in a separate heap for each thread."""
    trim = _c_function("malloc_trim")
    if trim:
        trim(0)


_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # The numbers of these settings in glibc's malloc.h.
_LARGEST_ON_HEAP = 32 * 2**20  # The value to which glibc raises the second by itself. The first is twice that.


@contextmanager
def returning_memory() -> Iterator[None]:
    """Return to the system all that the block frees, and what was freed before it.

    glibc keeps up to 64 MB at the top of each thread's heap, which only a `free` under a lower threshold returns. That
    setting is the whole process's, so this is for the command line and not for a user's own program.
    """
    configure = _c_function("mallopt")
    if configure:
        configure(_TRIM_THRESHOLD, 0)
    try:
        yield
        trim_heap()
    finally:
        if configure:
            configure(_MMAP_THRESHOLD, _LARGEST_ON_HEAP)
            configure(_TRIM_THRESHOLD, 2 * _LARGEST_ON_HEAP)


@cache
def _c_function(name: str) -> Any:
    """Return the C library's function of this name, or None if it has none."""
    return getattr(ctypes.CDLL(None), name, None)


_SIZE = re.compile(r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})\s*(?:([kmgtp])(i?))?b?", re.ASCII)


def parse_size(size: object) -> int:
    """Return the bytes in `size`: a number, or text such as "512MB", "1.5 GiB" or "4g". A GB is 10⁹ and a GiB 2³⁰."""
    if isinstance(size, bool) or not isinstance(size, str | numbers.Real):
        raise TypeError(f"memory must be a size such as '2GB' or a number of bytes, not {type(size).__name__}.")
    if isinstance(size, str):
        match = _SIZE.fullmatch(size.strip().lower())
        if not match:
            raise InputError(f"Cannot read {size[:40]!r} as a memory size. Write it like '512MB', '2GB' or '1.5GiB'.")
        number, prefix, binary = match.groups()
        value = float(number) * (1024 if binary else 1000) ** ("kmgtp".index(prefix) + 1 if prefix else 0)
        if match[0] == number and 0 < value < 100_000:  # Other programs take megabytes or gigabytes.
            raise InputError(f"A memory size of {number} would be bytes. Add the unit, as in '2GB' or '512MB'.")
    else:
        value = cast(float, size)  # Converting an integer could overflow.
    if not 1 <= value < 2**63:
        raise InputError(f"memory must be a positive size such as '2GB', not {brief(repr(size))}.")
    return int(value)


def format_size(size: float) -> str:
    """Return `size` bytes as text, to three digits, in the units that `parse_size` reads."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"


_lock = threading.Lock()
_limits: list[int] = []  # Those of the `blas_threads` blocks that are open, in any thread.
_original: dict[str, int] = {}  # Each BLAS library's own number of threads, by its path.


@contextmanager
def blas_threads(limit: int) -> Iterator[None]:
    """Hold BLAS to `limit` threads. Some builds limit each thread separately, so every task enters this too."""
    with _lock:
        _limits.append(limit)
        _apply_limits()
    try:
        yield
    finally:
        with _lock:
            _limits.remove(limit)
            _apply_limits()


def _apply_limits() -> None:
    for library in _blas_libraries("scipy.linalg.cython_lapack" in sys.modules):
        if library.filepath not in _original:
            _original[library.filepath] = library.num_threads
        library.set_num_threads(min([_original[library.filepath], *_limits]))
    if not _limits:
        _original.clear()


@cache
def _blas_libraries(with_scipy: bool) -> list[Any]:
    """Return the loaded BLAS libraries. The search takes milliseconds, so only loading SciPy's own repeats it."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers

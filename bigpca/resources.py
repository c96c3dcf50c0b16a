"""What this process may use of its machine: memory and cores, with cgroup limits counted."""

from __future__ import annotations

import math
import numbers
import os
import re
import resource
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

from bigpca.errors import InputError, brief

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def _cgroup_settings(controller: str, name: str) -> Iterator[list[str]]:
    """The words of file `name` in this process's cgroup and in each ancestor: SLURM limits a parent group."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            for folder in (Path(group), *Path(group).parents):
                file = _CGROUPS / controller / folder.relative_to("/") / name
                if os.access(file, os.R_OK):
                    yield file.read_text().split()


@cache
def permitted_memory() -> int:
    """Bytes of memory: the machine's, or the tightest cgroup limit (v1 or v2)."""
    settings = [
        *_cgroup_settings("", "memory.max"),
        *_cgroup_settings("", "memory.high"),
        *_cgroup_settings("memory", "memory.limit_in_bytes"),
    ]
    limits = [int(words[0]) for words in settings if words[0].isdigit()]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *limits])


@cache
def permitted_cores() -> int:
    """Cores that the affinity mask and any cgroup quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    old = zip(_cgroup_settings("cpu", "cpu.cfs_quota_us"), _cgroup_settings("cpu", "cpu.cfs_period_us"), strict=False)
    quotas = [*_cgroup_settings("", "cpu.max"), *(quota + period for quota, period in old)]
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())])


def resident_memory() -> int:
    """Bytes that this process holds now."""
    import psutil

    return int(psutil.Process().memory_info().rss)


def peak_memory() -> int:
    """The most bytes that this process has held. On Linux, getrusage would count what its parent held too."""
    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


MB = 1_000_000
_SIZE = re.compile(r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})\s*(?:([kmgtp])(i?))?b?", re.ASCII)


def parse_size(size: object) -> int:
    """Bytes in `size`: a number, or text such as "512MB", "1.5 GiB" or "4g". 1 GB is 10⁹ bytes and 1 GiB is 2³⁰."""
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
    """`size` bytes to three digits, in the units that `parse_size` reads."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"


_lock = threading.Lock()
_limits: list[int] = []
_original: dict[str, int] = {}


@cache
def _libraries(with_scipy: bool) -> list[Any]:
    """Looking takes milliseconds, so it is done again only once SciPy has loaded its own BLAS."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def blas_threads(limit: int) -> Iterator[None]:
    """Hold BLAS to `limit` threads. Some builds limit each thread separately, so every lane enters this too."""
    with _lock:
        _limits.append(limit)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _limits.remove(limit)
            _apply()


def _apply() -> None:
    for library in _libraries("scipy.linalg.cython_lapack" in sys.modules):
        if library.filepath not in _original:
            _original[library.filepath] = library.num_threads
        library.set_num_threads(min([_original[library.filepath], *_limits]))
    if not _limits:
        _original.clear()

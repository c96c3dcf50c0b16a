"""What this process may use of its machine: memory and cores, with cgroup limits counted."""

from __future__ import annotations

import math
import os
import resource
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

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

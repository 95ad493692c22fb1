"""How many CPUs and how much memory this process may use, in a container too."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """Return the number of CPUs in the affinity mask, or the tightest cgroup quota if that is lower."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _settings(root, "cpu", "cpu.max", "cpu.cfs_quota_us cpu.cfs_period_us")
    return min([cpus, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_memory(root: Path = Path("/")) -> int:
    """Return the bytes of the machine's memory, or the tightest cgroup limit if that is lower."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = _settings(root, "memory", "memory.max", "memory.high", "memory.limit_in_bytes")
    return min([installed, *(limit for (limit,) in limits)])


def _settings(root: Path, controller: str, *settings: str) -> Iterator[list[int]]:
    """Yield the numbers of each limit that is set. A setting names the files that hold one, in version 1 or 2."""
    for folder in _groups(root, controller):
        for names in settings:
            with suppress(OSError, ValueError):  # A group without a limit lacks the file, or has "max" or -1.
                numbers = [
                    int(word) for name in names.split() for word in (folder / name).read_text().split()
                ]
                if min(numbers) > 0:
                    yield numbers


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of the process's cgroups under `controller`, and of their ancestors."""
    mounts = root / "sys/fs/cgroup"
    with suppress(OSError):
        for membership in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = membership.split(":", 2)
            if not controllers:
                hierarchies = [mounts]
            elif controller in controllers.split(","):  # The mount may list them in another order.
                hierarchies = [mount for mount in mounts.iterdir() if controller in mount.name.split(",")]
            else:
                continue
            group = Path(path.lstrip("/"))
            yield from (mount / level for mount in hierarchies for level in (group, *group.parents))

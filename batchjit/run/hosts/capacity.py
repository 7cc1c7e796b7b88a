"""The CPUs and the memory that this process may really use, containers included."""

import math
import os
from collections.abc import Iterator


def _words(path: str) -> list[str]:
    try:
        with open(path) as file:
            return file.read().split()
    except OSError:
        return []


def _cgroups(controller: str, root: str) -> Iterator[str]:
    """The folders of this process's cgroup and its ancestors, in v1 or v2. Each one limits it."""
    for line in _words(f"{root}/proc/self/cgroup"):
        _, controllers, path = [*line.split(":", 2), "", ""][:3]
        if not controllers or controller in controllers.split(","):
            parts = path.strip("/").split("/")
            for depth in range(len(parts) + 1):
                yield "/".join([f"{root}/sys/fs/cgroup", controllers, *parts[:depth]])


def cpus(root: str = "") -> int:
    count = len(os.sched_getaffinity(0))
    for folder in _cgroups("cpu", root):
        words = _words(f"{folder}/cpu.max") or (
            _words(f"{folder}/cpu.cfs_quota_us") + _words(f"{folder}/cpu.cfs_period_us")
        )
        if len(words) == 2 and words[0].isdigit():
            count = min(count, math.ceil(int(words[0]) / int(words[1])))
    return max(count, 1)


def memory(root: str = "") -> int:
    """What workers may take: most of the machine's free memory, or of the cgroup's limit."""
    info = _words(f"{root}/proc/meminfo")
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if "MemAvailable:" in info:
        limits.append(int(info[info.index("MemAvailable:") + 1]) * 1024)
    for folder in _cgroups("memory", root):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += [int(word) for word in _words(f"{folder}/{name}") if word.isdigit()]
    return min(limits) * 4 // 5

"""What this machine, or the container around us, has left."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from lowtide.core.config.quantities import MIB

# For cgroup v2 and v1: a limit, the usage, and the prefix of the figures in memory.stat. Past
# memory.high the kernel stalls a job, which is as bad as killing it.
_LIMITS = (
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
# Page cache that the kernel can take back. Shared memory and tmpfs are on neither list.
_RECLAIMABLE = ("active_file", "inactive_file")


def available_memory(root: Path = Path("/")) -> int:
    rooms = [psutil.virtual_memory().available]
    for folder, (limit, usage, prefix) in _limited_groups(root):
        stats = dict(line.split() for line in _text(folder / "memory.stat").splitlines())
        cache = sum(int(stats.get(prefix + name, 0)) for name in _RECLAIMABLE)
        if (text := _text(folder / limit)).isdigit():
            rooms.append(int(text) - int(_text(folder / usage) or 0) + cache)
    return max(int(min(rooms)), 0)


def default_reserve() -> int:
    """Return enough memory for the watchdog to act before the machine is starved."""
    return min(512 * MIB, available_memory() // 10)


def usable_cores(root: Path = Path("/")) -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    for folder in _groups(root, "cpu"):
        v1 = f"{_text(folder / 'cpu.cfs_quota_us')} {_text(folder / 'cpu.cfs_period_us')}"
        quota, _, period = (_text(folder / "cpu.max") or v1).partition(" ")
        if quota.isdigit() and period.isdigit():
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return max(cores, 1)


@functools.cache
def _limited_groups(root: Path) -> list[tuple[Path, tuple[str, str, str]]]:
    total = psutil.virtual_memory().total
    return [
        (folder, names)
        for folder in _groups(root, "memory")
        for names in _LIMITS
        if (limit := _text(folder / names[0])).isdigit() and int(limit) < total
    ]


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """Yield our cgroup and those above it, since any of them may hold the tightest limit."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / up for up in (group, *group.parents))


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""

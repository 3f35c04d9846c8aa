"""The memory and cores that this process can use: the machine's, or its container's or job's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")
# A group with no limit has no such file, or "max" in it.
_NO_LIMIT = (OSError, ValueError, KeyError)


def _groups(controller: str) -> Iterator[tuple[int, Path]]:
    """The cgroup version and folder of our own group, and of each above it."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                version, mount = (1, _MOUNT / controller) if controllers else (2, _MOUNT)
                own = Path(path.lstrip("/"))
                yield from ((version, mount / group) for group in (own, *own.parents))


def free_memory_bytes() -> int:
    return min(free_bytes for _, free_bytes in _memory_pools())


def total_memory_bytes() -> int:
    return min(total_bytes for total_bytes, _ in _memory_pools())


def _memory_pools() -> Iterator[tuple[int, int]]:
    """The total and the free bytes of the machine, and of each group with a limit."""
    machine = psutil.virtual_memory()
    yield machine.total, machine.available
    for version, group in _groups("memory"):
        limit, used = (
            ("memory.max", "anon") if version == 2 else ("memory.limit_in_bytes", "total_rss")
        )
        with suppress(*_NO_LIMIT):
            limit_bytes = int((group / limit).read_text())
            stats = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
            yield limit_bytes, limit_bytes - int(stats[used])


def usable_cores() -> float:
    pinned = getattr(os, "sched_getaffinity", None)
    cores = float(len(pinned(0)) if pinned else os.cpu_count() or 1)
    for version, group in _groups("cpu"):
        files = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with suppress(*_NO_LIMIT):
            quota_us, period_us = map(int, " ".join((group / x).read_text() for x in files).split())
            if quota_us > 0:
                cores = min(cores, quota_us / period_us)
    return cores

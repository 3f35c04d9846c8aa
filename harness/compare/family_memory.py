"""The memory of all of a script's processes, read from outside, with shared pages counted once."""

import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path

from pitfalls.diagnose.launch.family import Family

_FIELD = re.compile(rb"^(\w+):\s+(\d+) kB", re.MULTILINE)
# The kernel walks every page to answer, and the script has to share the cores with that.
_READING_SHARE = 0.05


def _sizes_bytes(pid: int, file: str) -> dict[str, int]:
    """Empty once the process has begun to exit."""
    try:
        text = Path(f"/proc/{pid}/{file}").read_bytes()
    except OSError:
        return {}
    return {name.decode(): int(kib) * 1024 for name, kib in _FIELD.findall(text)}


@dataclass(frozen=True)
class Reading:
    """Without mapped files, such as libraries, which the system can drop at any time."""

    at_s: float
    total_bytes: int = 0
    resident_bytes: dict[int, int] = field(default_factory=dict)
    """By process, each with all the pages that it shares. Empty if there is only one."""
    brief_bytes: dict[int, int] = field(default_factory=dict)
    """By process, how far its peak lies above that."""

    def beside(self, pid: int) -> int:
        """What the others add to that process, with the highest of their brief peaks."""
        brief_bytes = max((x for other, x in self.brief_bytes.items() if other != pid), default=0)
        return max(0, self.total_bytes - self.resident_bytes.get(pid, 0)) + brief_bytes


class FamilyMemory:
    def __init__(self) -> None:
        self.readings: list[Reading] = []
        self.is_blind = False
        """There were several processes, on a system that does not say what they share."""
        self._can_tell_shares = "Pss_Anon" in _sizes_bytes(os.getpid(), "smaps_rollup")
        self._next_s = 0.0

    def observe(self, family: Family) -> None:
        started_s = time.monotonic()
        if len(family.members) < 2:
            if self.readings and self.readings[-1].resident_bytes:
                self.readings.append(Reading(started_s))
        elif not self._can_tell_shares:
            self.is_blind = True
        elif started_s >= self._next_s:
            self._read(sorted(x.pid for x in family.members))
            self._next_s = started_s + (time.monotonic() - started_s) / _READING_SHARE

    def _read(self, pids: list[int]) -> None:
        before = {pid: x for pid in pids if "RssAnon" in (x := _sizes_bytes(pid, "status"))}
        shares = [_sizes_bytes(pid, "smaps_rollup") for pid in before]
        # One that exits or starts another program meanwhile leaves its pages to be counted twice.
        for pid, status in before.items():
            if _sizes_bytes(pid, "status").get("RssAnon", -1) < status["RssAnon"] / 2:
                return
        self.readings.append(
            Reading(
                time.monotonic(),
                sum(x.get("Pss_Anon", 0) + x.get("Pss_Shmem", 0) for x in shares),
                {pid: x["RssAnon"] + x["RssShmem"] for pid, x in before.items()},
                {pid: x["VmHWM"] - x["VmRSS"] for pid, x in before.items()},
            )
        )

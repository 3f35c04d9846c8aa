"""What the parent, the launcher process and a worker tell each other."""

import json
import os
import sys
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, NoReturn

from pitfalls.run.guard import Guard

SPOOL_FAILED_EXIT_CODE = 74
MAX_LOG_BYTES = 64 * 1024


@dataclass(frozen=True)
class TrialRequest:
    module_path: str
    built_in: bool
    variant: str
    workload: str
    device: str
    batch_size: int
    steps: int
    seed: int
    threads: int = 1
    params: dict[str, Any] = field(default_factory=dict)
    probes: list[str] = field(default_factory=list)
    memory_limit_bytes: int | None = None
    return_freed_memory: bool = False
    ranks: int | None = None


class Seat(NamedTuple):
    """A rank's number, and where it tells the worker that it has ended."""

    rank: int
    report_descriptor: int


@dataclass(frozen=True)
class Order:
    """Run `trial`, or with none describe `device`."""

    device: str
    trial: dict[str, Any] | None
    timeout_s: float
    guard_share: float | None = None
    free_bytes: int = 0
    meeting_path: str = ""
    """A new file, through which the trial's ranks find each other."""
    seat: Seat | None = None

    @property
    def ranks(self) -> int | None:
        return self.trial["ranks"] if self.trial else None

    @property
    def guard(self) -> Guard | None:
        return Guard(self.guard_share, self.free_bytes) if self.guard_share else None


def become_fresh_worker(order: Order, spool_descriptor: int) -> NoReturn:
    """Replaces this process with a new interpreter, where going on after a fork is unsafe."""
    arguments = ["-m", "pitfalls.run.worker", json.dumps(asdict(order)), str(spool_descriptor)]
    os.execv(sys.executable, [sys.executable, "-P", "-u", *arguments])


@dataclass(frozen=True)
class Ending:
    """How a worker ended, as seen from outside. A negative exit code is a signal."""

    exit_code: int
    stopped_for: str | None
    major_faults: int
    other_cpu_cores: float | None

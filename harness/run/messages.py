"""What the parent, the launcher process and a worker tell each other."""

from dataclasses import dataclass, field
from typing import Any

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


@dataclass(frozen=True)
class Order:
    """Run `trial`, or with none describe `device`."""

    device: str
    trial: dict[str, Any] | None
    timeout_s: float
    guard_share: float | None = None
    free_bytes: int = 0

    @property
    def guard(self) -> Guard | None:
        return Guard(self.guard_share, self.free_bytes) if self.guard_share else None


@dataclass(frozen=True)
class Ending:
    """How a worker ended, as seen from outside. A negative exit code is a signal."""

    exit_code: int
    stopped_for: str | None
    major_faults: int
    other_cpu_cores: float | None

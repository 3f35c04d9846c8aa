"""What a rule reports, and what a whole diagnosis says."""

from dataclasses import dataclass, field
from typing import Literal

from pitfalls.store.recording import Place

Verdict = Literal["findings", "no_findings", "could_not_tell"]
Ending = Literal["finished", "stopped", "failed", "interrupted", "killed"]

LEAST_STEPS = 10


@dataclass
class Finding:
    kind: str
    case: str | None
    cause: str
    cost: str
    fix: str
    place: Place | None = None
    made_at: Place | None = None
    holder: str | None = None
    bytes_per_step: float | None = None
    time_per_step_s: float | None = None
    count: float | None = None
    growth_share: float | None = None
    """Of what its process grew by in the same steps."""
    process: str | None = None
    is_note: bool = False
    is_free_here: bool = False
    """It costs only on other hardware, so the terminal leaves it out."""
    slows_over_time: bool = False
    total_bytes: float = 0.0
    """What it has added over the run. With `share`, this ranks it."""
    share: float = 0.0
    """Of a step's time, or of another limited resource."""


@dataclass(frozen=True)
class ProcessSummary:
    name: str
    steps: int


@dataclass
class Diagnosis:
    verdict: Verdict
    script: Ending
    script_exit_code: int | None
    steps: int
    findings: list[Finding]
    notes: list[Finding]
    probe_error: str | None = None
    growth_bytes: float | None = None
    explained_share: float | None = None
    processes: list[ProcessSummary] = field(default_factory=list)
    not_watched: list[str] = field(default_factory=list)

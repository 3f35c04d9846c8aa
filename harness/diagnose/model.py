"""What a check declares and yields, and what a whole diagnosis says."""

import math
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, cast, get_args

from pitfalls.store.records.coverage import Source
from pitfalls.store.records.location import Location
from pitfalls.store.records.memory import HOST, Peak
from pitfalls.store.records.time import Phase
from pitfalls.units import Unit, format_quantity

Verdict = Literal["findings", "no_findings", "could_not_tell"]
Ending = Literal["finished", "stopped", "failed", "interrupted", "killed", "running"]
Group = Literal["growth", "slow_steps", "high_peaks", "any_cost"]
Basis = Literal["measured", "assumed"]
"""`measured` if the fix removes the whole of a measured cost, and no factor was guessed."""

GOOD_ENDINGS = ("finished", "stopped")
LEAST_STEPS = 10
KIB, MIB = 2**10, 2**20
SPECIFIC_KINDS = "*"
"""In `Kind.after`: every kind that does not itself say so."""


@dataclass(frozen=True)
class Kind:
    name: str
    group: Group
    order: float = math.inf
    """Of equally costly findings, the lower comes first."""
    needs: tuple[Source, ...] = ()
    """For all of its messages."""
    after: tuple[str, ...] = ()
    """The kinds whose findings its check gets as a second argument."""
    needs_steps: bool = True
    keeps: Literal["own_memory", "shared_memory"] | None = None
    """What one line keeps adds up, but for what several holders are likely to share."""
    explains_growth: bool = True
    frees_growth: bool = True
    is_about_time: bool = False
    """Even with no saving. In a worker, it then counts only as far as the loop waits."""
    memory: Literal["main", "host", "each"] = "main"
    """Whose figures its check gets. It runs once for each, and `main` has the steps' tensors."""
    is_about_peak: bool = False
    """Its line is the one that ran at the peak."""
    stands_apart: bool = False
    """It is never merged with another kind on its line."""
    ends_runs: bool = False
    """So it is never silenced for a small cost."""


class Thresholds(NamedTuple):
    """The least saving that makes a finding."""

    time_share: float = 0.25
    peak_bytes: float = 12 * MIB
    has_notes: bool = True
    peak_share: float = 0.25


@dataclass(frozen=True, kw_only=True)
class Message:
    """Its texts are templates for `fill`."""

    cause: str
    cost: str = ""
    fix: str
    case: str | None = None
    needs: tuple[Source, ...] = ()
    superseded_by: tuple[str, ...] = ()
    """It is left unsaid if one of these kinds has a finding in the same process."""
    thresholds: Thresholds = Thresholds()  # noqa: RUF009


class _Formatter(string.Formatter):
    def format_field(self, value: Any, spec: str) -> str:
        return (
            format_quantity(value, cast(Unit, spec))
            if spec in get_args(Unit)
            else format(value, spec)
        )


def fill(template: str, values: Mapping[str, object]) -> str:
    """As `str.format`, with units too: `{size:bytes}`, `{time:s}`."""
    return _Formatter().vformat(template, (), values)


@dataclass(frozen=True)
class Waste:
    """What a fault costs. The engine turns it into a `Saving`, or drops a cheap finding."""

    time_s: float = 0.0
    """Over all steps."""
    avoidable: float = 1.0
    """The part of that time which the fix removes."""
    peak_bytes: float = 0.0
    basis: Basis = "assumed"
    is_in_steps: bool = True
    """Then no fix takes the peak below that of the set-up."""


@dataclass(frozen=True)
class Saving:
    basis: Basis | None = None
    time_share: float | None = None
    time_per_step_s: float | None = None
    peak_bytes: float | None = None


class Explained(NamedTuple):
    """Growth that is accounted for, and that no other kind should claim."""

    loop: int
    bytes_per_step: float
    stays: bool = True


@dataclass(frozen=True)
class Finding:
    message: Message
    location: Location | None = None
    values: Mapping[str, object] = field(default_factory=dict)
    """For the message, beside `count` and `holder`."""
    waste: Waste | None = None
    """Without one, the check itself gives `is_note`, `share` and any `saving`."""
    made_at: Location | None = None
    holder: str | None = None
    count: float | None = None
    bytes_per_step: float | None = None
    time_per_step_s: float | None = None
    growth_share: float | None = None
    """Of what its process grew by in the same steps."""
    total_bytes: float = 0.0
    """What it has added over the run. With `share`, this ranks it."""
    share: float = 0.0
    """Of a step's time, or of another limited resource."""
    saving: Saving = Saving()
    explains: Explained | None = None
    is_note: bool = False
    is_free_here: bool = False
    """It costs only on other hardware, so the terminal leaves it out."""
    slows_over_time: bool = False
    # The engine fills in the rest.
    kind: Kind = Kind("", "any_cost")
    advice: str | None = None
    """A framework's words, in place of the message's fix."""
    setting: str | None = None
    wasted_time_share: float | None = None
    memory: str | None = None
    """The one that its bytes are in."""
    process: str | None = None
    silenced_by: Literal["ignore", "comment", "cost"] | None = None
    also: tuple["Finding", ...] = ()
    """Those of other kinds on its line."""
    covers_line: bool = False
    """Its bytes include all else that its line keeps."""

    def filled(self, template: str) -> str:
        return fill(template, {"count": self.count, "holder": self.holder, **self.values})


@dataclass(frozen=True)
class NotChecked:
    """A kind that was not looked for, or not in all of its forms."""

    kind: str
    reasons: tuple[str, ...]
    sources: tuple[Source, ...] = ()
    """Those that it lacked. Empty if its check did not run to its end."""
    is_ignored: bool = False


@dataclass(frozen=True)
class Part:
    """A library function or a module under one of the user's lines."""

    name: str
    amount: float
    """Seconds per step, or bytes."""
    parts: "tuple[Part, ...]" = ()


@dataclass(frozen=True)
class LineBytes:
    location: Location
    size_bytes: int
    parts: tuple[Part, ...] = ()


@dataclass(frozen=True)
class LineTime:
    location: Location
    share: float
    time_per_step_s: float
    during: Literal["steps", "set_up", "workers"] = "steps"
    waiting_s: float | None = None
    """Per step, for an accelerator."""
    device_s: float | None = None
    """Per step, of the work that it gives an accelerator."""
    parts: tuple[Part, ...] = ()

    @property
    def larger_s(self) -> float:
        return max(self.time_per_step_s, self.device_s or 0)


@dataclass(frozen=True)
class Times:
    """Seconds per step, but for the set-up."""

    by_phase: dict[Phase, float]
    by_line: list[LineTime]
    set_up_s: float
    evaluation_s: float = 0.0
    waiting_s: float | None = None
    samples: int = 0
    device_s: float | None = None
    probe_waiting_s: float = 0.0
    """Our own waits for the device, which are in no other figure."""


@dataclass(frozen=True)
class Memory:
    peak: Peak
    has_run_out: bool = False
    requested_bytes: int | None = None
    unused_bytes: int | None = None
    by_line: Sequence[LineBytes] = ()
    """With what has piled up, where a finding tells its line."""
    unplaced_bytes: int = 0
    """The rest of what has piled up."""


@dataclass(frozen=True)
class ProcessSummary:
    name: str
    steps: int


@dataclass(frozen=True)
class Curve:
    """The recorded steps of one process."""

    process: str
    steps: list[int]
    live_bytes: list[int]
    times_s: list[float | None]
    live_source: str
    device_bytes: dict[str, list[tuple[int, int]]]
    """Allocated and reserved."""


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    verdict: Verdict
    script: Ending
    stopped_by: str
    script_exit_code: int | None
    steps: int
    unwatched_s: float
    saw_training: bool
    findings: list[Finding]
    notes: list[Finding]
    silenced: list[Finding]
    not_checked: list[NotChecked] | None
    """None if the recording is too old to tell."""
    not_watched: list[str]
    probe_error: str | None
    is_whole: bool
    """It saw enough to say that the kinds which it checked have no other findings."""
    growth_bytes: float | None
    explained_share: float | None
    processes: list[ProcessSummary]
    times: Times | None
    memories: list[Memory]
    """First the one that ran out, or else the one that has the steps' tensors."""
    growing_memories: list[str]
    curves: list[Curve]
    gpu: str | None
    refused_comments: Sequence[str] = ()

    @property
    def memory(self) -> Memory | None:
        return next(iter(self.memories), None)

    @property
    def has_device(self) -> bool:
        return any(x.peak.device != HOST for x in self.memories)

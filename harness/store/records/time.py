"""Where the time went."""

from dataclasses import dataclass, field
from typing import Literal

from pitfalls.store.records import Record
from pitfalls.store.records.location import Location

Phase = Literal["loading", "forward", "backward", "optimizer", "other"]
Part = Literal["set_up", "first_step", "steps", "ending"]
Activity = Literal[
    "import",
    "compile",
    "layer",
    "new_module",
    "workers",
    "worker_wait",
    "shuffle",
    "format",
    "iterate",
    "pandas",
    "row_lookup",
    "load",
    "save",
    "evaluate",
    "normalize_graph",
    "deep_copy",
    "collective",
    "buffers",
    "new_figure",
    "device_wait",
    "empty_cache",
    "scaler",
    "probe_wait",
    "library",
]
"""What a library was doing for the user's line. `workers` is starting or ending a loader's."""
TASKS: tuple[Activity, ...] = ("save", "evaluate")
"""The calls of their samples begin at the function that has this job."""
WAITS: tuple[Activity, ...] = ("device_wait", "empty_cache", "scaler", "probe_wait")
"""For an accelerator. `scaler` is a GradScaler's look at the gradients, and the last is ours."""


@dataclass(frozen=True)
class StackTime:
    """The samples that found one stack."""

    stack: list[Location]
    """The user's lines, innermost first."""
    phase: Phase
    activity: Activity | None
    time_s: float
    samples: int
    idle_s: float = 0.0
    """In which the thread was on no core."""
    interpreted: int = 0
    """Samples that found Python moving through the user's code, and not in one long call."""
    calls: list[str] = field(default_factory=list)
    """The library functions and modules under the innermost line, outermost first."""


@dataclass(frozen=True)
class TimeSamples(Record, tag="Profile", keeps="sum", by=("part", "loop")):
    """The time since the last such record of the same part and loop."""

    part: Part
    loop: int | None
    steps: int
    spent: list[StackTime]


@dataclass(frozen=True)
class DeviceTime(Record, tag="DeviceTime", keeps="series"):
    """For how long an accelerator worked in one logged step, by the stack that queued the work."""

    loop: int
    spent: list[tuple[list[Location], Phase, float]]
    idle_s: float
    """Which the log itself makes longer."""
    stalled: list[Location]
    """The lines between a wait and the next work for the device."""


@dataclass(frozen=True)
class Contention(Record, tag="Contention", keeps="latest"):
    """How long the watched thread has waited for a core, for each second that it had one."""

    ratio: float


@dataclass(frozen=True)
class Collections(Record, tag="Collections", keeps="latest", by=("loop", "place")):
    """Calls of `gc.collect()` so far, by one line in one loop."""

    loop: int
    place: Location | None
    calls: int
    time_s: float

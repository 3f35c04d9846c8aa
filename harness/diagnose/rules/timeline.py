"""A recording's steps and censuses, lined up in arrays."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pitfalls.analysis.series import Series
from pitfalls.store.diagnosis_folder import Recording
from pitfalls.store.recording import (
    Census,
    LoopDropped,
    LoopFound,
    LoopKind,
    Step,
)

_WARM_UP_STEPS = 3


@dataclass(eq=False)
class LoopSteps:
    number: int
    kind: LoopKind
    steps: int = 0
    records: list[Step] = field(default_factory=list)
    """Those with measurements, after the warm-up."""
    overall_steps: list[int] = field(default_factory=list)
    """For each record, the steps of all loops by then."""

    @cached_property
    def live_bytes(self) -> Series:
        return np.array([record.all_live_bytes for record in self.records], dtype=np.float64)

    @cached_property
    def numbers(self) -> Series:
        return np.array([record.number for record in self.records], dtype=np.float64)

    @cached_property
    def times_s(self) -> Series:
        return np.array([x.time_s for x in self.records if x.time_s], dtype=np.float64)

    def share_of_step(self, time_s: float) -> float:
        """Of the latest steps. 0 if none was timed."""
        return time_s / float(np.median(self.times_s[-16:])) if len(self.times_s) else 0.0


@dataclass(frozen=True)
class Moment:
    census: Census
    vitals: Step
    is_valid: bool
    """False in a loop that turned out to be part of a step."""


class Timeline:
    def __init__(self, recording: Recording) -> None:
        dropped = {record.loop for record in recording.of(LoopDropped)}
        self.loops = {
            found.loop: LoopSteps(found.loop, found.kind)
            for found in recording.of(LoopFound)
            if found.loop not in dropped
        }
        self.moments: list[Moment] = []
        self.steps = 0
        self.last_loop: LoopSteps | None = None
        vitals = Step(-1, 0)
        for record in recording.records:
            if isinstance(record, Step):
                vitals = record
                self._add(record)
            elif isinstance(record, Census):
                self.moments.append(Moment(record, vitals, vitals.loop in self.loops))
        self.looks = [moment for moment in self.moments if moment.is_valid]
        self.live_bytes = np.array([x.vitals.all_live_bytes for x in self.looks], dtype=np.float64)

    def _add(self, step: Step) -> None:
        if loop := self.loops.get(step.loop):
            self.steps += step.number - loop.steps
            loop.steps = step.number
            self.last_loop = self.last_loop if step.live_bytes is None else loop
            if step.live_bytes is not None and step.number > _WARM_UP_STEPS:
                loop.records.append(step)
                loop.overall_steps.append(self.steps)

    def steps_in(self, *loops: LoopSteps) -> Series:
        """By each census."""
        counts = (look.census.steps_by_loop for look in self.looks)
        return np.array([sum(x.get(loop.number, 0) for loop in loops) for x in counts], np.float64)

    def of_kind(self, kind: LoopKind) -> list[LoopSteps]:
        return [loop for loop in self.loops.values() if loop.kind == kind]

    def longest_first(self) -> list[LoopSteps]:
        return sorted(self.loops.values(), key=lambda loop: -loop.steps)

"""A recording's steps and snapshots, lined up in arrays."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType

import numpy as np

from pitfalls.analysis.series import Series, steady_rate
from pitfalls.store.diagnosis_folder import Recording
from pitfalls.store.records.heap import HeapSnapshot
from pitfalls.store.records.process import LoopKind, Step

_WARM_UP_STEPS = 3
_LEAST_LATE_STEPS = 100
_LEAST_LATE_RECORDS = 12


def read_only(values: Iterable[float]) -> Series:
    series = np.fromiter(values, np.float64)
    series.flags.writeable = False
    return series


@dataclass(frozen=True, eq=False)
class LoopSteps:
    number: int
    kind: LoopKind
    steps: int
    records: tuple[Step, ...]
    """Those with measurements, after the warm-up."""
    overall_steps: tuple[int, ...]
    """For each record, the steps of all loops by then."""

    @cached_property
    def live_bytes(self) -> Series:
        return read_only(record.all_live_bytes for record in self.records)

    @cached_property
    def numbers(self) -> Series:
        return read_only(record.number for record in self.records)

    @cached_property
    def times_s(self) -> Series:
        return read_only(x.time_s for x in self.records if x.time_s)

    @cached_property
    def growth(self) -> tuple[float, int]:
        """The steady bytes per step, and for how many steps: all, or those since a late start."""
        span, levels = self.steps, self.live_bytes
        rate = steady_rate(self.numbers, levels)
        while not rate and (span := span // 2) >= _LEAST_LATE_STEPS:
            is_late = self.numbers > self.steps - span
            if _LEAST_LATE_RECORDS <= is_late.sum() < len(levels):
                rate = steady_rate(self.numbers[is_late], levels[is_late])
                # Under the earlier highs, it is one tooth of a saw.
                rate *= bool(levels[-1] - levels[~is_late].max() >= rate * span / 2)
        return rate, span

    def share_of_step(self, time_s: float) -> float:
        """Of the latest steps. 0 if none was timed."""
        return time_s / float(np.median(self.times_s[-16:])) if len(self.times_s) else 0.0


@dataclass(frozen=True)
class Moment:
    snapshot: HeapSnapshot
    step: Step
    is_valid: bool
    """False in a loop that turned out to be part of a step."""


class Timeline:
    def __init__(self, recording: Recording) -> None:
        kinds = recording.loop_kinds
        steps, step = dict.fromkeys(kinds, 0), Step(-1, 0)
        measured: dict[int, list[tuple[Step, int]]] = {loop: [] for loop in kinds}
        moments, self.last_loop = [], None
        for record in recording.records:
            if isinstance(record, HeapSnapshot):
                moments.append(Moment(record, step, step.loop in kinds))
            elif isinstance(record, Step) and (step := record).loop in kinds:
                steps[step.loop] = step.number
                if step.live_bytes is not None:
                    self.last_loop = step.loop
                    measured[step.loop] += [(step, sum(steps.values()))] * (
                        step.number > _WARM_UP_STEPS
                    )
        loops = {
            n: LoopSteps(n, kinds[n], steps[n], tuple(x for x, _ in own), tuple(x for _, x in own))
            for n, own in measured.items()
        }
        self.loops, self.steps = MappingProxyType(loops), sum(steps.values())
        self.moments, self.looks = tuple(moments), tuple(x for x in moments if x.is_valid)
        self.live_bytes = read_only(x.step.all_live_bytes for x in self.looks)

    def steps_in(self, *loops: LoopSteps) -> Series:
        """By each snapshot."""
        counts = (look.snapshot.steps_by_loop for look in self.looks)
        return read_only(sum(x.get(loop.number, 0) for loop in loops) for x in counts)

    def of_kind(self, kind: LoopKind) -> list[LoopSteps]:
        return [loop for loop in self.loops.values() if loop.kind == kind]

    @property
    def counted_steps(self) -> int:
        """As --steps counts them: the training's, if there is any."""
        return sum(x.steps for x in self.of_kind("training") or self.loops.values())

    def longest_first(self) -> list[LoopSteps]:
        return sorted(self.loops.values(), key=lambda loop: -loop.steps)

    def shapes_vary(self, loop: LoopSteps) -> bool:
        return bool(loop.records) and loop.records[-1].input_shapes > self.steps / 4

    def shapes_keep_coming(self, loop: LoopSteps) -> bool:
        """All through the loop, as when sequences are made longer in stages."""
        known = [x.number for x in loop.records], [x.input_shapes for x in loop.records]
        counts = np.interp(loop.steps * np.array([0.25, 0.5, 1]), *known)
        is_in_stages = all(np.diff(counts) > 0) and counts[-1] >= 2 * counts[0]
        return bool(is_in_stages) or self.shapes_vary(loop)

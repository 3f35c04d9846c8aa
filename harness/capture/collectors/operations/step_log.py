"""A step's log of operators, from its start to its records."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import dropwhile, pairwise
from typing import Literal

import torch

from pitfalls.capture.compat.device import Device
from pitfalls.capture.compat.device.arrays import unseen
from pitfalls.capture.compat.operator_profiler import LABEL, MARK, OperatorProfiler
from pitfalls.capture.errors import tolerating
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.tracing.device_timeline import DeviceTimeline, device_timeline
from pitfalls.capture.tracing.operator_log import (
    LoggedStep,
    Operator,
    host_times_by_mark_s,
    operators_in,
    work_by_line,
)
from pitfalls.capture.user_code import Line, user_lines
from pitfalls.store.records.memory import HOST
from pitfalls.store.records.operators import Wait
from pitfalls.store.records.time import DeviceTime, Phase

Key = tuple[Wait | Literal["join"], Line, bool]
"""With whether it is inside a module."""

MOST_SIZED_JOINS = 3
_MOST_READ_EVENTS = 120_000
_IDLE_SHARE = 0.1
_LEAST_WORK_S = 200e-6


@dataclass
class Total:
    calls: int = 0
    time_s: float = 0.0
    line_s: float | None = None
    memory: str = HOST
    sizes_bytes: list[int] = field(default_factory=list)
    """Of a join's first results, and then of ever fewer."""

    @property
    def size_bytes(self) -> int:
        return max([0, *self.sizes_bytes[:MOST_SIZED_JOINS]])

    @property
    def swollen_bytes(self) -> int:
        later = self.sizes_bytes[MOST_SIZED_JOINS:]
        return later[-1] if len(later) > 2 and all(a < b for a, b in pairwise(later)) else 0


class StepLog:
    def __init__(self, step: LoggedStep, device: Device) -> None:
        self.operators: list[Operator] = []
        self.fallbacks: list[Operator] = []
        """Estimates of nodes, in case the log ends before they run."""
        self._step, self._can_wait = step, device.can_wait
        self._untimed = device.obstacle_to_timing
        self._profiler = OperatorProfiler(times_cuda=self._untimed is None)
        self._stacks: list[tuple[Line, ...]] = []
        self._host_times_s: dict[int, float] = {}
        self._waits: set[int] = set()
        self._timeline: DeviceTimeline | None = None

    def start(self) -> bool:
        return self._profiler.start()

    def mark_line(self, line: Line | None) -> None:
        if self._profiler.times_cuda:
            # A function that is returning is still on the stack.
            lines = dropwhile(lambda x: x != line, user_lines(sys._getframe()))
            self._stacks.append(tuple(lines))
        self._profiler.mark(f"{MARK}{len(self._step.lines) - 1}")

    def label_last_operator(self, label: str) -> None:
        self._profiler.mark(LABEL + label)

    def note_wait(self) -> None:
        """One that runs no operator."""
        self._waits.add(len(self._step.lines) - 1)

    def drop(self) -> None:
        self._profiler.stop()

    def stop(self) -> int:
        """It gives the number of events."""
        is_timed = self._profiler.times_cuda and self._step.is_whole
        if is_timed:
            with unseen():
                torch.cuda.current_stream().synchronize()
            self._profiler.mark("pitfalls end")
        threads = self._profiler.stop()
        count = sum(map(len, threads))
        if is_timed and 0 < count <= _MOST_READ_EVENTS:
            with tolerating(RuntimeError):  # its events are of several devices
                self._timeline = device_timeline(threads)
        stamps = self._timeline.stamps if self._timeline else {}
        for number, events in enumerate(threads):
            found = operators_in(events[:_MOST_READ_EVENTS], self._step.lines, stamps)
            self.operators += (x for x in found if not number or x.node is not None)
        if self._can_wait and threads:
            self._host_times_s = host_times_by_mark_s(threads[0])
        return count

    def record(self, recorder: Recorder, totals: defaultdict[Key, Total]) -> None:
        operators, self.operators, lines = self.operators, [], self._step.lines
        logged = {x.node for x in operators}
        operators += (
            [] if self._step.is_whole else [x for x in self.fallbacks if x.node not in logged]
        )
        for operator in operators:
            line = lines[operator.mark]
            if operator.wait and line and not operator.is_in_loader:
                totals[operator.wait, line, False].calls += 1
                totals[operator.wait, line, False].time_s += operator.host_s
        recorder.add(work_by_line(self._step, operators, recorder.locate))
        if self._can_wait:
            for (_, line, _), total in totals.items():
                total.line_s = sum(x for n, x in self._host_times_s.items() if lines[n] == line)
            self._record_device_time(recorder, {x.mark for x in operators if x.wait} | self._waits)

    def _stalled_lines(self, timeline: DeviceTimeline, waits: set[int]) -> Iterator[Line]:
        busy_s: defaultdict[int, float] = defaultdict(float)
        for (mark, _), time_s in timeline.busy_s.items():
            busy_s[mark] += time_s
        is_stalled = False
        for mark, line in enumerate(self._step.lines):
            least_s = max(_LEAST_WORK_S, _IDLE_SHARE * self._host_times_s.get(mark, 0.0))
            is_stalled &= busy_s[mark] < least_s
            if is_stalled and line:
                yield line
            # With work of its own, a line may have left the device busy after its wait.
            is_stalled |= mark in waits and busy_s[mark] < least_s

    def _record_device_time(self, recorder: Recorder, waits: set[int]) -> None:
        loop, timeline = self._step.loop, self._timeline
        if timeline is None:
            reason = self._untimed or "the device's work was not logged for a whole step"
            for source in ("device_time", "device_waits"):
                recorder.miss(source, reason, loop)
            return
        recorder.collect("device_time", loop)
        recorder.collect("device_waits", loop)
        busy_s: defaultdict[tuple[tuple[Line, ...], Phase], float] = defaultdict(float)
        steps = {self._stacks[mark] for mark, phase in timeline.busy_s if phase == "optimizer"}
        for (mark, phase), time_s in timeline.busy_s.items():
            stack = self._stacks[mark]
            in_closure = phase == "optimizer" and any(
                stack[n:] in steps for n in range(1, len(stack))
            )
            busy_s[stack, "forward" if in_closure else phase] += time_s
        spent = [
            ([*map(recorder.locate, stack)], phase, round(time_s, 6))
            for (stack, phase), time_s in busy_s.items()
            if round(time_s, 6)
        ]
        stalled = [recorder.locate(x) for x in dict.fromkeys(self._stalled_lines(timeline, waits))]
        recorder.add(DeviceTime(loop, spent, round(timeline.idle_s, 6), stalled))

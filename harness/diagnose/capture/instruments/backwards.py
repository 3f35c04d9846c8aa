"""Counts the nodes behind each backward, and whether anomaly detection was on for it."""

from collections import Counter, deque
from types import FrameType
from typing import Any

import torch

from pitfalls.diagnose.capture.kit import Instrument, Kit
from pitfalls.diagnose.capture.places import Line, user_line
from pitfalls.diagnose.capture.sites import Site
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.probes.autograd_nodes import nodes_created
from pitfalls.store.recording import Backwards, BusiestLine

_NODES_WORTH_A_TRACE = 4_000
_MOST_TRACES = 3


class BackwardPasses(Instrument):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._counter = self._line_counter = nodes_created()
        self._latest: deque[tuple[int, float]] = deque(maxlen=64)
        self._passes = self._anomaly_passes = self._recorded_passes = self._traces = 0
        self._has_gap = False
        self._line: Line | None = None
        self._anomaly_line: Line | None = None
        self._traced_line: Line | None = None
        self._nodes_by_line: Counter[Line | None] = Counter()

    def set_anomaly(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        if not torch.is_anomaly_enabled():
            self._anomaly_line = user_line(frame)

    def after_passed_steps(self, steps: int) -> None:
        self._passes += steps
        self._has_gap = True

    def after_backward(self, site: Site, outputs: Any, time_s: float) -> None:
        before, self._counter = self._counter, nodes_created()
        if not self._has_gap:
            self._latest.append((max(0, (self._counter or 0) - (before or 0)), time_s))
        self._has_gap = False
        self._passes += 1
        self._anomaly_passes += torch.is_anomaly_enabled()
        self._line = site.line

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        if loop.kind == "forward" and not loop.may_be_inner and loop.steps > 4:
            self._counter = nodes_created()  # an evaluation's nodes belong to no backward
        if loop.kind != "training" or not self._latest:
            return
        self._end_trace()
        self.kit.nodes_per_backward = self._latest[-1][0]
        is_large = self._latest[-1][0] >= _NODES_WORTH_A_TRACE
        if is_large and self._traces < _MOST_TRACES and self.kit.tracer.is_available:
            self._traces += 1
            self._line_counter, self._traced_line = nodes_created(), user_line(frame)
            self.kit.tracer.on_every_line.add(self._on_line)
            self.needs_next_step = True
        if is_large or self._anomaly_passes or self._passes >= 1.25 * self._recorded_passes:
            self._record()

    def _record(self) -> None:
        self._recorded_passes = self._passes
        nodes, time_s = sorted(self._latest)[len(self._latest) // 2]
        self.kit.record(
            Backwards(
                self.kit.place_or_none(self._line),
                self._passes,
                None if self._counter is None else nodes,
                time_s,
                self._anomaly_passes,
                self.kit.place_or_none(self._anomaly_line if self._anomaly_passes else None),
            )
        )

    def _on_line(self, line: Line | None) -> None:
        before, self._line_counter = self._line_counter, nodes_created()
        self._nodes_by_line[self._traced_line] += (self._line_counter or 0) - (before or 0)
        self._traced_line = line

    def _end_trace(self) -> None:
        if self.needs_next_step:
            self.needs_next_step = False
            self.kit.tracer.on_every_line.discard(self._on_line)
            for line, nodes in self._nodes_by_line.most_common(1):
                if line and nodes:
                    self.kit.record(BusiestLine(self.kit.place(line)))
                    self._traces = _MOST_TRACES

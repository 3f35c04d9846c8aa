"""Sees backward passes of one logged step that add up gradients through the same nodes."""

from collections import Counter
from types import FrameType
from typing import Any

from pitfalls.diagnose.capture.graphs import Graph
from pitfalls.diagnose.capture.instruments.gradient_uses import is_cleared
from pitfalls.diagnose.capture.kit import Instrument, Kit
from pitfalls.diagnose.capture.operator_log import LoggedStep
from pitfalls.diagnose.capture.places import Line, user_line
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.store.cost_records import RepeatedBackward


class RepeatedBackwards(Instrument):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._step: LoggedStep | None = None
        self._visits: Counter[int] = Counter()
        self._weights: set[int] = set()
        self._line: Line | None = None

    def before_backward(self, frame: FrameType, graph: Graph | None, fills_all: bool) -> None:
        if graph is None or not fills_all:
            return
        shared = [x for key, x in graph.weights.items() if key in self._weights]
        # Gradients that are cleared or applied in between are wanted apart.
        if self._step is not self.kit.logged_step or (shared and all(map(is_cleared, shared))):
            self._step, self._visits, self._weights = self.kit.logged_step, Counter(), set()
        self._visits.update(graph.names.keys())
        self._weights.update(graph.weights)
        self._line = user_line(frame)

    def after_optimizer(self, optimizer: Any) -> None:
        if self._step and max(self._visits.values(), default=0) < 2:
            self._step = None

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        step, self._step = self._step, None
        passes = max(self._visits.values(), default=0) if step else 0
        if step and passes > 1 and (all_s := sum(step.node_times_s.values())):
            again_s = sum(step.node_times_s[x] * (1 - 1 / n) for x, n in self._visits.items())
            place = self.kit.place_or_none(self._line)
            self.kit.record(RepeatedBackward(step.loop, place, passes, again_s / all_s))

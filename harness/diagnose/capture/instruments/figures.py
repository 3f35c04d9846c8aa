"""Counts the figures that pyplot keeps open."""

import sys
from types import FrameType

from pitfalls.diagnose.capture.kinds import attributes_of, class_attributes
from pitfalls.diagnose.capture.kit import Instrument, Kit
from pitfalls.diagnose.capture.links import size_of
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.store.cost_records import OpenFigures


def _open_figures() -> int:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    registry = helpers is not None and attributes_of(helpers).get("Gcf")
    return (size_of(class_attributes(registry).get("figs")) or 0) if registry else 0


class Figures(Instrument):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._older, self._count = _open_figures(), 0

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        count = _open_figures()
        self._older = min(self._older, count)
        if count - self._older != self._count:
            self._count = count - self._older
            self.kit.record(OpenFigures(self._count))

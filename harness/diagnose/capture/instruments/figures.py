"""Counts the figures that pyplot keeps open."""

import sys
from types import FrameType

from pitfalls.diagnose.capture.kinds import attributes_of, class_attributes
from pitfalls.diagnose.capture.kit import Instrument
from pitfalls.diagnose.capture.links import size_of
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.store.cost_records import OpenFigures


class Figures(Instrument):
    _count = 0

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        helpers = sys.modules.get("matplotlib._pylab_helpers")
        if helpers is not None and (registry := attributes_of(helpers).get("Gcf")):
            count = size_of(class_attributes(registry).get("figs")) or 0
            if count != self._count:
                self._count = count
                self.kit.record(OpenFigures(count))

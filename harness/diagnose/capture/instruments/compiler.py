"""Records what torch.compile has compiled and where it broke, and a wrapper that is passed by."""

import sys
from types import FrameType
from typing import Any

from pitfalls.diagnose.capture.frames import variables_of
from pitfalls.diagnose.capture.kinds import attributes_of, kind_of
from pitfalls.diagnose.capture.kit import Call, Instrument, Kit
from pitfalls.diagnose.capture.places import is_user_file, user_frames
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.probes.compiles import compilations, graph_breaks, graphs_compiled, notes_so_far
from pitfalls.store.cost_records import CompileBypassed, Compiled, GraphBreak

_LONGEST_REASON = 160
_TELLING_CALL = 3


def _first_line(text: object) -> str:
    return str(text).strip().partition("\n")[0][:_LONGEST_REASON]


def _wraps(value: Any, module: Any) -> bool:
    if kind_of(value).name != "OptimizedModule":
        return False
    return any(x is module for x in attributes_of(value).get("_modules", {}).values())


class Compiler(Instrument):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._graphs = 0
        self._older = notes_so_far()
        self._recorded: list[Compiled | GraphBreak] = []

    def before_call(self, frame: FrameType, call: Call, module: Any, inputs: list[Any]) -> None:
        if call.number != _TELLING_CALL or "torch._dynamo.utils" not in sys.modules:
            return
        for outer in user_frames(frame) if graphs_compiled() == 0 else ():
            for name, value in variables_of(outer).items():
                if _wraps(value, module):
                    place = self.kit.place((outer.f_code.co_filename, outer.f_lineno))
                    self.kit.record(CompileBypassed(place, name))
                    return

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        self.on_process_end()

    def on_process_end(self) -> None:
        if "torch._dynamo.utils" not in sys.modules or (graphs_compiled() or 0) == self._graphs:
            return
        self._graphs = graphs_compiled() or 0
        records: list[Compiled | GraphBreak] = []
        for name, own in compilations(self._older).items():
            largest = max(own, key=lambda x: x.operators)
            times_s, reason = [x.time_s for x in own], own[-1].reason
            reason = reason and _first_line(reason)
            records.append(Compiled(name, times_s, largest.operators, largest.inputs, reason))
        for reason, stack in graph_breaks(self._older):
            if stack and is_user_file(stack[-1][0]):
                records.append(GraphBreak(self.kit.place(stack[-1]), _first_line(reason)))
        for record in records:
            if record not in self._recorded:
                self._recorded.append(record)
                self.kit.record(record)

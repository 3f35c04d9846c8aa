"""When memory climbs, traces two steps for new objects that come to refer to themselves."""

import gc
import types
from collections import Counter
from dataclasses import dataclass
from types import FrameType
from typing import Any

from pitfalls.capture.compat.frames import variables_of
from pitfalls.capture.compat.type_info import type_info
from pitfalls.capture.events import Collector
from pitfalls.capture.heap.links import size_of
from pitfalls.capture.heap.sizes import is_array, size_of_item
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.sampling.step_metrics import StepMetrics
from pitfalls.capture.steps.finder import Loop
from pitfalls.capture.tracing.tracer import Look, Tracer
from pitfalls.capture.user_code import Line, user_frames
from pitfalls.store.records.heap import Cycle

_RISE_WORTH_A_TRACE_BYTES = 64 * 1024
_WARM_UP_STEPS = 4
_RISES_IN_A_ROW = 4
_TRACED_STEPS = 3
_MOST_OBJECTS = 400
_MOST_CHECKS = 3_000
_MOST_TRACES = 3
_LEADS_EVERYWHERE = (type, types.ModuleType, types.CodeType)


def bytes_in_cycle(start: Any) -> int | None:
    """The bytes that `start` holds nearby, if it also holds itself."""
    found, queue, is_cyclic = {id(start): start}, [start], False
    for owner in queue:
        base = type_info(owner).base
        if base in _LEADS_EVERYWHERE or is_array(owner) or (size_of(owner) or 0) > _MOST_OBJECTS:
            continue
        is_function = base is types.FunctionType
        held = [owner.__closure__, owner.__defaults__] if is_function else gc.get_referents(owner)
        for child in held:
            is_cyclic |= child is start
            if id(child) not in found and len(found) < _MOST_OBJECTS:
                found[id(child)] = child
                queue.append(child)
    if not is_cyclic:
        return None
    sizes = (size_of_item(value, type_info(value)) for value in queue)
    return sum({id(size.storage): size.size_bytes for size in sizes}.values())


@dataclass
class _Sighting:
    line: Line
    item: str
    variable: str
    size_bytes: int


class Cycles(Collector):
    def __init__(self, recorder: Recorder, tracer: Tracer, metrics: StepMetrics) -> None:
        self._recorder, self._tracer, self._metrics = recorder, tracer, metrics
        self._live_bytes = self._rises = self._steps_left = self._checks_left = 0
        self._traced: set[Loop] = set()
        self._old: set[int] = set()
        self._sightings: dict[int, _Sighting] = {}

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        last, before = self._metrics.last, self._live_bytes
        self._live_bytes = (last.live_bytes or 0) + last.on_devices_bytes
        has_risen = self._live_bytes - before >= _RISE_WORTH_A_TRACE_BYTES
        self._rises = self._rises + 1 if has_risen and loop.steps > _WARM_UP_STEPS else 0
        if self._steps_left:
            self._steps_left -= 1
            if not self._steps_left:
                self._tracer.drop(self._on_look)
                self._record()
        elif (
            self._rises >= _RISES_IN_A_ROW
            and loop not in self._traced
            and len(self._traced) < _MOST_TRACES
        ):
            self._traced.add(loop)
            self._steps_left, self._checks_left = _TRACED_STEPS, _MOST_CHECKS
            scopes = map(variables_of, user_frames(frame))
            self._old = {id(value) for variables in scopes for value in variables.values()}
            self._tracer.listen(self._on_look)
        self.needs_next_step = self._steps_left > 0
        if self.needs_next_step:
            self._tracer.refresh()

    def _on_look(self, look: Look) -> None:
        for name, value in look.variables.items():
            if id(value) in self._old or not gc.is_tracked(value) or is_array(value):
                continue
            if self._checks_left <= 0:
                return
            self._checks_left -= 1
            if (size_bytes := bytes_in_cycle(value)) is None:
                continue
            if sighting := self._sightings.get(id(value)):
                sighting.size_bytes = max(sighting.size_bytes, size_bytes)
                sighting.variable = sighting.variable if name == "self" else name
            elif look.ran:
                self._sightings[id(value)] = _Sighting(
                    look.ran, type_info(value).name, name, size_bytes
                )

    def _record(self) -> None:
        sightings = list(self._sightings.values())
        self._sightings.clear()
        counts = Counter((sighting.line, sighting.item) for sighting in sightings)
        for (line, item), count in counts.items():
            alike = [x for x in sightings if (x.line, x.item) == (line, item)]
            size_bytes = sum(x.size_bytes for x in alike) // _TRACED_STEPS
            self._recorder.add(
                Cycle(self._recorder.locate(line), item, alike[0].variable, count, size_bytes)
            )

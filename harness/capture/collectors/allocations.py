"""When the host's memory climbs and no variable holds it, looks further for a holder.

If none turns up, it logs which lines allocate what stays.
"""

from collections import Counter
from types import FrameType
from typing import Any

from pitfalls.capture.compat.allocation_log import AllocationLog, is_script_profiling
from pitfalls.capture.compat.resizing import may_resize_here
from pitfalls.capture.events import Collector
from pitfalls.capture.heap.far_scopes import FarScopes
from pitfalls.capture.heap.snapshot import Inventory
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.sampling.step_metrics import StepMetrics
from pitfalls.capture.scheduler import Scheduler
from pitfalls.capture.steps.finder import Loop
from pitfalls.capture.tracing.bytecode import is_in_comprehension
from pitfalls.capture.user_code import Line, is_user_file, stack, user_line
from pitfalls.store.records.memory import HOST, Allocated, Comprehension

_RISE_BYTES_PER_STEP = 64 * 1024
_SEARCHING_RISES = (2, 3)
_RISES_IN_A_ROW = 4
_WARM_UP_STEPS = 4
_ALLOCATING_STEPS = 3
_FREEING_STEPS = 2
"""By then what only a step or the next one needs has gone."""
_MOST_ATTEMPTS = 4
_NAMED_LINES = 8


class Allocations(Collector):
    def __init__(
        self, recorder: Recorder, scheduler: Scheduler, metrics: StepMetrics, far_scopes: FarScopes
    ) -> None:
        self._far_scopes = far_scopes
        self._recorder, self._scheduler, self._metrics = recorder, scheduler, metrics
        self._log: AllocationLog | None = None
        self._attempts: list[Loop] = []
        self._logged: set[Loop] = set()
        self._read: set[Loop] = set()
        """Those whose bytecode has been read."""
        self._last: tuple[Loop, int, float, float] | None = None
        """At the last snapshot: its loop and step, the unheld bytes, and the graphs held."""
        self._rises = self._steps = 0

    def on_snapshot(self, loop: Loop, frame: FrameType, inventory: Inventory) -> None:
        tallies = inventory.tallies.values()
        held_bytes = sum(x.bytes_by_memory[HOST] for x in tallies)
        unheld_bytes = (self._metrics.last.live_bytes or 0) - held_bytes
        graphs = sum(x.graphs for x in tallies)
        last, self._last = self._last, (loop, loop.steps, unheld_bytes, graphs)
        if loop.kind == "forward" and loop.steps > _WARM_UP_STEPS and loop not in self._read:
            self._read.add(loop)
            if is_in_comprehension(stack(frame)):
                self._recorder.add(Comprehension(loop.number))
        if last and last[0] is loop and loop.steps > _WARM_UP_STEPS:
            has_risen = unheld_bytes - last[2] >= _RISE_BYTES_PER_STEP * (loop.steps - last[1])
            self._rises = self._rises + 1 if has_risen and graphs <= last[3] else 0
            if self._rises in _SEARCHING_RISES:
                self._far_scopes.search()

    def new_hook(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        if self._far_scopes.is_searched and arguments[1:] and (line := user_line(frame)):
            self._far_scopes.add_hooks(line, arguments[1])

    def before_step_ends(self, loop: Loop) -> None:
        if self._log is None:
            return
        self._steps += 1
        if is_script_profiling():  # the stacks are lost, and the log cannot end until that does
            self.needs_next_step = self._scheduler.logs_allocations = False
        elif loop is not self._attempts[-1] or not self._scheduler.logs_allocations:
            self.close()
        elif self._steps == _ALLOCATING_STEPS:
            self._log.log_only_frees()
        elif self._steps == _ALLOCATING_STEPS + _FREEING_STEPS:
            self._record(loop, self._stop())

    def before_next_step(self, loop: Loop, frame: FrameType) -> None:
        if self._log or loop in self._logged or len(self._attempts) >= _MOST_ATTEMPTS:
            return
        if self._rises >= _RISES_IN_A_ROW and AllocationLog.can_start() and not may_resize_here():
            self._rises = self._steps = 0
            self._attempts.append(loop)
            self._log = AllocationLog()
            self.needs_next_step = self._scheduler.logs_allocations = True
            if not self._log.start():
                self.close()

    def _record(self, loop: Loop, alive: list[tuple[list[Line], int]]) -> None:
        by_line: Counter[Line] = Counter()
        for lines, size_bytes in alive:
            if line := next((x for x in lines if is_user_file(x[0])), None):
                by_line[line] += size_bytes // _ALLOCATING_STEPS
        largest = [(self._recorder.locate(x), n) for x, n in by_line.most_common(_NAMED_LINES)]
        self._logged.add(loop)
        self._recorder.add(Allocated(loop.number, largest))

    def own_profiler(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        self.close()

    def before_fork(self) -> None:
        if not is_script_profiling():
            self.close()

    def on_process_end(self) -> None:
        self.close()

    def close(self) -> None:
        self._stop()

    def _stop(self) -> list[tuple[list[Line], int]]:
        alive = self._log.stop() if self._log else []
        self._log = None
        self.needs_next_step = self._scheduler.logs_allocations = False
        return alive

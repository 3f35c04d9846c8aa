"""Records the operators, waits and joins of the few steps that the scheduler picks."""

from functools import partial
from sys import getprofile
from threading import get_ident, main_thread
from types import FrameType
from typing import Any

from pitfalls.capture.collectors.operations.sampled_step import SampledStep
from pitfalls.capture.collectors.operations.step_log import Key
from pitfalls.capture.compat.device import Device
from pitfalls.capture.compat.device.arrays import is_capturing
from pitfalls.capture.compat.operator_profiler import is_profiler_on, is_scripts_profiler_on
from pitfalls.capture.events import Backward, Collector
from pitfalls.capture.heap.models import Models
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.sampling.memory_tracker import MemoryTracker
from pitfalls.capture.sampling.step_metrics import StepMetrics
from pitfalls.capture.scheduler import Scheduler
from pitfalls.capture.steps.finder import Loop, StepFinder
from pitfalls.capture.tracing.tracer import Tracer, harm_of_tracing
from pitfalls.capture.user_code import user_line
from pitfalls.store.records.operators import Operation, Sample

_EVENT_S = 1e-6
_OWN_PROFILER = "the script runs a profiler of its own"


class Operations(Collector):
    def __init__(
        self,
        recorder: Recorder,
        finder: StepFinder,
        tracer: Tracer,
        scheduler: Scheduler,
        tracker: MemoryTracker,
        metrics: StepMetrics,
        models: Models,
        device: Device,
    ) -> None:
        self._recorder, self._finder, self._tracer = recorder, finder, tracer
        self._scheduler, self._models, self._device = scheduler, models, device
        self._new_sample = partial(SampledStep, recorder, tracer, scheduler, tracker, metrics)
        self._sampling: SampledStep | None = None
        self._script_profiles = False
        self._joined_bytes: dict[Loop, dict[Key, int]] = {}
        self._growing: set[Loop] = set()
        """The loops with a join that may be getting larger."""

    def close(self) -> None:
        self._take()

    def own_profiler(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        self._script_profiles = True
        if sampling := self._take():
            self._recorder.miss("operators", _OWN_PROFILER, sampling.loop.number)

    def own_graph_capture(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        """A log's events would become a part of the graph."""
        self._take()

    def before_fork(self) -> None:
        """A child cannot use CUDA, and would fail on each of the log's events."""
        if self._device.can_wait and self._sampling and self._sampling.thread == get_ident():
            self._take()

    def _take(self, *, is_whole: bool = False) -> SampledStep | None:
        sampling = self._sampling
        if sampling:
            sampling.stop(is_whole=is_whole)
        self._sampling, self.needs_next_step = None, False
        return sampling

    def before_backward(self, frame: FrameType, backward: Backward) -> None:
        if self._sampling:
            self._sampling.before_backward(backward.graph)

    def before_step_ends(self, loop: Loop) -> None:
        events = self._sampling.events if self._sampling else 0
        self._scheduler.budgets.samples.spent_s += events * _EVENT_S
        sampling = self._take(is_whole=True)
        if sampling is None or sampling.loop is not loop:
            return
        if sampling.was_cramped:  # another log would raise the peak further
            self._scheduler.log_no_more(loop)
        recorder, totals = self._recorder, sampling.totals
        joined = {key: total.size_bytes for key, total in totals.items() if total.size_bytes > 0}
        before, self._joined_bytes[loop] = self._joined_bytes.get(loop), joined
        grows = any(before is None or x > 1.1 * before.get(key, x) for key, x in joined.items())
        (self._growing.add if grows else self._growing.discard)(loop)
        operations = [
            Operation(
                kind,
                recorder.locate(line),
                x.calls,
                x.time_s,
                x.size_bytes,
                in_module,
                x.swollen_bytes,
                x.line_s,
                x.memory,
            )
            for (kind, line, in_module), x in totals.items()
            if x.calls
        ]
        can_wait, has_reads = self._device.can_wait, sampling.has_reads
        recorder.add(Sample(loop.number, loop.steps, can_wait, operations, has_reads))
        recorder.collect("joins", loop.number)
        if sampling.has_logged_forward:
            recorder.collect("operators", loop.number)
        elif has_reads:
            recorder.miss("operators", "the log of a step outgrew its limits", loop.number)

    def _obstacle_to_log(self, loop: Loop) -> str | None:
        if lacking := self._recorder.lasting_gap("operators"):
            return lacking
        if self._script_profiles or is_profiler_on():
            return _OWN_PROFILER
        # A log that is still on when its thread ends prints a warning.
        if get_ident() != main_thread().ident:
            return "operators are logged only in the main thread"
        if not self._scheduler.fits_a_log(loop):
            return "a step runs too many operators to log them"
        return self._tracer.obstacle

    def before_next_step(self, loop: Loop, frame: FrameType) -> None:
        due = self._scheduler.look_due(loop, self._finder.has_retained_graph, loop in self._growing)
        # The script's profiler would list the question, and beside it nothing is logged anyway.
        if due is None or (not is_scripts_profiler_on() and is_capturing()):
            return
        no_sample = _OWN_PROFILER if getprofile() is not None else harm_of_tracing()
        if no_sample:
            self._recorder.miss("joins", no_sample, loop.number)
        if no_log := no_sample or self._obstacle_to_log(loop):
            self._recorder.miss("operators", no_log, loop.number)
            if self._device.can_wait:
                self._recorder.miss("device_time", no_log, loop.number)
        elif self._device.can_wait and due != "log":
            self._recorder.miss("device_time", "there were too many loops to log each", loop.number)
        if due != "nothing" and not no_sample:
            self._scheduler.note_look(loop, is_log=due == "log")
            has_one_optimizer = len(self._models.optimizers) == 1
            self._sampling = self._new_sample(loop, due == "log" and not no_log, has_one_optimizer)
            self.needs_next_step = True
            self._sampling.start(user_line(frame), self._models.item_bytes())

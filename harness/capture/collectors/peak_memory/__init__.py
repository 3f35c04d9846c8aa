"""Counts weights, gradients and optimizer state around the first steps, and records the peaks."""

import os
import pickle
from collections import Counter
from copy import copy
from dataclasses import replace
from types import FrameType
from typing import Any

from pitfalls.capture.collectors.peak_memory.arrays import ArraysAtPeak
from pitfalls.capture.collectors.peak_memory.failures import failure_behind, sample_at
from pitfalls.capture.collectors.peak_memory.records import PeakRecords
from pitfalls.capture.compat.device import memory_of
from pitfalls.capture.compat.device.history import Snapshot
from pitfalls.capture.compat.gaps import ONLY_RESIDENT
from pitfalls.capture.compat.tensors import is_tensor, tensor_field
from pitfalls.capture.errors import tolerating
from pitfalls.capture.events import Backward, Collector, ModuleCall
from pitfalls.capture.heap.models import Models, input_tensors, state_of
from pitfalls.capture.heap.sizes import array_bytes
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.sampling.ledger import KEPT, NEW_PEAK_RATIO, CountedBytes, Ledger, MemoryState
from pitfalls.capture.sampling.memory_tracker import COUNTED_STEPS
from pitfalls.capture.sampling.sampler import Sampler
from pitfalls.capture.sampling.step_metrics import StepMetrics
from pitfalls.capture.scheduler import Scheduler
from pitfalls.capture.steps.call_sites import CallSite
from pitfalls.capture.steps.finder import Loop, StepFinder
from pitfalls.capture.tracing.tracer import Guard
from pitfalls.capture.user_code import Line, user_lines
from pitfalls.store.records.memory import Levels, MainMemory, PassMemory

_ANY_LOOP = -1
"""A first pass comes before its loop is known."""
_MOST_COUNTS = 48
_MASKED = "a higher peak from before the watch hid the device's own"


def _bytes_by_memory(tensors: list[Any]) -> Counter[str]:
    sizes_bytes: Counter[str] = Counter()
    for tensor in filter(is_tensor, tensors):
        is_real = not tensor_field(tensor, "is_meta")
        sizes_bytes[memory_of(tensor)] += array_bytes(tensor) * is_real
    return sizes_bytes


class PeakMemory(Collector):
    def __init__(
        self,
        recorder: Recorder,
        finder: StepFinder,
        sampler: Sampler,
        scheduler: Scheduler,
        models: Models,
        metrics: StepMetrics,
        guard: Guard,
    ) -> None:
        self._recorder, self._finder, self._sampler = recorder, finder, sampler
        self._scheduler, self._models, self._metrics = scheduler, models, metrics
        self._tracker, self._records = sampler.tracker, PeakRecords(recorder, sampler.tracker)
        self._arrays = ArraysAtPeak(recorder, sampler.tracker.host, guard)
        sampler.on_sample = self._on_sample
        self._tracker.devices.on_peak = self._keep_snapshot
        self._counts_left = _MOST_COUNTS
        self._start_step = self._passes = self._host_top_bytes = 0
        self._start: tuple[Line | None, int, CountedBytes] | None = None
        self._pass: tuple[int, int] | None = None
        self._top_before: dict[Ledger, MemoryState | None] = {}
        self._tops_before: dict[Loop, dict[Ledger, MemoryState | None]] = {}
        self._last_peaks_bytes: dict[Ledger, int] = {}
        self._main = self._tracker.host
        self._levelled: set[Loop] = set()
        self._rested: set[Loop] = set()
        self._has_failed = False

    def _on_sample(self, is_new_peak: bool) -> None:
        self._records.on_sample(is_new_peak)
        if is_new_peak:
            self._arrays.on_new_peak()

    def close(self) -> None:
        self._arrays.close()
        self._tracker.devices.history.close()

    def _keep_snapshot(self, snapshot: Snapshot) -> None:
        with tolerating(OSError):
            self._recorder.keep_allocator_snapshot(lambda: pickle.dumps(snapshot))

    def own_memory_reset(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        self._tracker.explain_devices()

    def _count(self) -> CountedBytes:
        """In each memory. It gives what is in the main one."""
        self._counts_left -= 1
        tracker = self._tracker
        parameters = [x for x in self._models.parameters().values() if is_tensor(x)]
        leaves = [x for x in parameters if tensor_field(x, "is_leaf")]
        state = [x for optimizer in self._models.optimizers for x in state_of(optimizer)]
        groups = parameters, [tensor_field(x, "grad") for x in leaves], state
        weights, gradients, states = map(_bytes_by_memory, groups)
        for ledger in tracker.ledgers:
            ledger.known = ledger.known._replace(
                parameter_bytes=weights[ledger.name],
                gradient_bytes=gradients[ledger.name],
                state_bytes=states[ledger.name],
            )
            ledger.most_counted = CountedBytes(*map(max, ledger.most_counted, ledger.known))
        if tracker.joins_late:
            tracker.count_older_weights()
        return tracker.main.known

    def before_call(
        self, frame: FrameType, call: ModuleCall, module: Any, inputs: list[Any]
    ) -> None:
        tracker = self._tracker
        if call.number == 0:  # new work may bring a new peak
            tracker.explain_devices()
            tracker.devices.wake()
        if (call.number or 0) >= COUNTED_STEPS or self._counts_left <= 0:
            return
        is_unrolling = self._finder.loop is not None and self._finder.loop.may_be_inner
        if call.loop is None and self._finder.steps != self._start_step and not is_unrolling:
            self._start = None  # that was an evaluation
        self._start_step = self._finder.steps
        known, main = self._count(), tracker.main
        if self._start is None or call.number == 0:
            input_bytes = _bytes_by_memory(input_tensors(inputs))[main.name]
            main.known = known = known._replace(input_bytes=input_bytes)
        level_bytes = tracker.observe_if_cheap(user_lines(frame), "other")
        if self._start is None:
            self._start = call.site.line, level_bytes, known
            main.known = known._replace(other_bytes=max(0, level_bytes - sum(known[:4])))
            if call.number == 0:
                self._top_before = {x: copy(x.peak) for x in tracker.ledgers}
        self._scheduler.awaiting_backward.add(self)

    def after_call(self, frame: FrameType, call: ModuleCall, output: Any) -> None:
        if self in self._scheduler.awaiting_backward:
            self._tracker.observe_if_cheap(user_lines(frame), "forward")

    def before_backward(self, frame: FrameType, backward: Backward) -> None:
        if self not in self._scheduler.awaiting_backward:
            return
        self._scheduler.awaiting_backward.discard(self)
        known = self._count()
        level_bytes = self._tracker.observe_if_cheap(user_lines(frame), "forward")
        self._pass = level_bytes, known.gradient_bytes

    def after_backward(self, site: CallSite, outputs: Any, time_s: float) -> None:
        tracker, lines = self._tracker, (site.line,) if site.line else ()
        tracker.devices.backward = lines
        start, middle, self._start, self._pass = self._start, self._pass, None, None
        if start is None or middle is None:
            return
        (line, start_bytes, at_start) = start
        start_bytes += 0 if self._passes else tracker.device.workspace_bytes
        self._passes += 1
        known = self._count()
        self._records.ends_higher = known.gradient_bytes - middle[1] > middle[0] - start_bytes
        tracker.observe_if_cheap(lines, "backward")
        dropped_bytes = max(0, at_start.gradient_bytes - middle[1])
        activation_bytes = max(0, middle[0] + dropped_bytes - start_bytes)
        if not tracker.is_cheap(tracker.main):
            self._recorder.miss("pass_memory", ONLY_RESIDENT, _ANY_LOOP)
        else:
            self._recorder.collect("pass_memory", _ANY_LOOP)
            place = self._recorder.locate(line)
            retained_at = (
                self._recorder.locate(site.line) if self._finder.has_retained_graph else None
            )
            self._recorder.add(
                PassMemory(
                    place, activation_bytes, dropped_bytes, known.gradient_bytes, retained_at
                )
            )
        # Later steps are not counted, and begin as this one did.
        tracker.main.known = known._replace(gradient_bytes=at_start.gradient_bytes)

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        tracker = self._tracker
        if loop not in self._tops_before:
            self._tops_before[loop] = self._top_before
            for ledger in tracker.ledgers:
                ledger.recent_top_bytes = 0
            if self._counts_left > 0:
                self._count()
        elif loop.steps > COUNTED_STEPS and loop not in self._levelled:
            self._levelled.add(loop)
            for ledger in tracker.ledgers:
                self._recorder.add(self._levels(loop, ledger))
        for ledger in () if tracker.is_in_pass else tracker.ledgers:
            self._count_what_stays(ledger, loop)
        self._write(is_last=False)

    def _levels(self, loop: Loop, ledger: Ledger) -> Levels:
        top, step_bytes = self._tops_before[loop].get(ledger), ledger.recent_top_bytes
        lines = top.when.sample.lines if top else ()
        if ledger.peak and not (step_bytes and self._tracker.is_cheap(ledger)):
            step_bytes = ledger.peak.size_bytes  # too few readings to tell
        place = self._recorder.locate(lines[0]) if lines else None
        return Levels(loop.number, top.size_bytes if top else 0, step_bytes, place, ledger.name)

    def _count_what_stays(self, ledger: Ledger, loop: Loop) -> None:
        """Between two steps, and beside the model: data, workspaces and leaks."""
        last, is_host = self._metrics.last, ledger is self._tracker.host
        if is_host and (self._metrics.live_source == "rss" or not last.live_bytes):
            return
        level_bytes = ledger.level_bytes
        if is_host:  # from the reading that the step was recorded with
            level_bytes = (last.live_bytes or 0) - (ledger.idle_bytes or last.live_bytes or 0)
        known, peak = ledger.known, ledger.peak
        counted_bytes = known.parameter_bytes + known.state_bytes + known.input_bytes
        other_bytes = max(0, level_bytes - counted_bytes - ledger.most_counted.gradient_bytes)
        ledger.known = known._replace(other_bytes=other_bytes) if level_bytes else known
        if is_host:
            self._host_top_bytes = max(self._host_top_bytes, level_bytes)
        if is_host and level_bytes > 0:
            with self._tracker.lock:
                is_first = loop.steps <= COUNTED_STEPS or loop not in self._rested
                ledger.rest_at(level_bytes, is_first=is_first)
            self._rested.add(loop)
        # A device's peak is exact, so it has what this very step has left behind.
        if peak and not is_host and peak.size_bytes != self._last_peaks_bytes.get(ledger):
            self._last_peaks_bytes[ledger] = peak.size_bytes
            if peak.when.part != "set_up" and other_bytes > peak.known.other_bytes:
                peak.known = peak.known._replace(other_bytes=other_bytes)

    def _write(self, *, is_last: bool) -> None:
        if self._tracker.main is not self._main:
            self._main = self._tracker.main
            self._recorder.add(MainMemory(self._main.name))
        if self._tracker.devices.may_have_missed_peak:
            self._recorder.miss("peak_memory", _MASKED)
        self._records.write(is_last=is_last)

    def on_process_end(self) -> None:
        if self._sampler.pid == os.getpid():
            self._tracker.explain_devices()
            host = self._tracker.host
            if host.peak and self._host_top_bytes > NEW_PEAK_RATIO * host.peak.size_bytes:
                # The steps have gone on climbing since the last sample.
                by_origin = Counter(host.peak.by_origin)
                by_origin[KEPT] += self._host_top_bytes - host.peak.size_bytes
                host.peak = replace(
                    host.peak,
                    size_bytes=self._host_top_bytes,
                    known=host.known,
                    by_origin=by_origin,
                )
            self._write(is_last=True)

    def on_error(self, frame: FrameType | None, error: BaseException) -> None:
        failure = failure_behind(error)
        if failure is not None and not (self._has_failed and frame is None):
            self._has_failed = True
            self._count()
            self._records.write_failure(failure, sample_at(failure.error, frame))

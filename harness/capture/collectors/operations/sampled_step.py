"""One step's operators, its waits, and its joins.

Rebinding `Tensor.item` or `torch.cat` would be simpler, and breaks scripts. So torch's profiler
sees the operators, a profile function the calls that reach none, and the tracer gives the lines.
"""

import os
import sys
from collections import defaultdict
from itertools import chain
from math import prod
from sys import getprofile, setprofile
from threading import get_ident
from time import perf_counter
from types import FrameType
from typing import Any

import torch

from pitfalls.capture.collectors.operations.step_log import MOST_SIZED_JOINS, Key, StepLog, Total
from pitfalls.capture.collectors.operations.waits import (
    WAITING_CALLS,
    WaitingCall,
    waiting_call,
)
from pitfalls.capture.compat.dynamo import hide_from_compiler
from pitfalls.capture.compat.resizing import resizes_in_place
from pitfalls.capture.compat.torch_names import WAITS_WITHOUT_OPERATOR
from pitfalls.capture.heap.graphs import Graph, gradient_sizes
from pitfalls.capture.patches import Undo, patch
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.sampling.memory_tracker import MemoryTracker, highest_resident_bytes
from pitfalls.capture.sampling.stack_samples import call_at
from pitfalls.capture.sampling.step_metrics import StepMetrics
from pitfalls.capture.scheduler import Scheduler
from pitfalls.capture.steps.finder import Loop
from pitfalls.capture.tracing.node_lines import NodeLines
from pitfalls.capture.tracing.operator_log import LoggedStep, estimated_nodes
from pitfalls.capture.tracing.tracer import DEPTH_CHECK_EVERY, Tracer, hiding, is_deep
from pitfalls.capture.user_code import Line, user_line

_MOST_EVENTS = 30_000
_MOST_LOGGED_EVENTS = 100_000
_MOST_MARKS = 4_000
_JOINS = frozenset({"cat", "concat", "concatenate", "stack", "vstack", "hstack"})
_WATCHED_CALLS = _JOINS | WAITING_CALLS
# A log's small entries lodge between freed tensors, and glibc then takes new memory for each
# tensor. So it ends once the process has grown by this much, or before a backward that would.
_SPARE_BYTES = 24 * 2**20
_SPARE_BESIDE_DEVICE_BYTES = 128 * 2**20
"""There the host has few tensors, and the log has events too."""
_SPARE_PEAK_SHARE = 0.15
_ROOM_CHECK_EVERY = 8
# What a log itself takes, and is no part of the script's peak.
_LOG_BYTES, _LOG_BYTES_PER_NODE, _LOG_BYTES_PER_MARK = 2**20, 8 * 1024, 4 * 1024
_LOG_BYTES_PER_EVENT = 1024
"""One line can run any number of operators, and they can only be counted afterwards."""


def _is_optimizer_step(frame: FrameType) -> bool:
    return frame.f_code.co_qualname.startswith("Optimizer.profile_hook_step.")


class SampledStep:
    """One step's worth. It ends early in a very long step, or if the script needs the tools."""

    def __init__(
        self,
        recorder: Recorder,
        tracer: Tracer,
        scheduler: Scheduler,
        tracker: MemoryTracker,
        metrics: StepMetrics,
        loop: Loop,
        logs: bool,
        has_one_optimizer: bool,
    ) -> None:
        self.loop, self.thread, self.has_reads = loop, get_ident(), False
        self.has_logged_forward = False
        """The log lasted until a backward, whose nodes can be estimated, or the step's end."""
        self.events = self._most_resident_bytes = 0
        self.was_cramped = self._is_over = self._is_logging = self._ends_at_optimizer = False
        self._is_left_behind = False
        """Another thread has ended it, and only its own can end its log."""
        self.totals: defaultdict[Key, Total] = defaultdict(Total)
        self._recorder, self._tracer, self._scheduler = recorder, tracer, scheduler
        self._tracker, self._metrics = tracker, metrics
        self._step = LoggedStep(loop.number, NodeLines(None))
        self._call: tuple[Line, float, WaitingCall | Key, dict[str, int] | None] | None = None
        self._function = self._on_profile
        self._unhide: Undo = lambda: None
        self._pid, self._has_one_optimizer = os.getpid(), has_one_optimizer
        self._log = StepLog(self._step, tracker.device) if logs else None
        self._earlier_peak = tracker.host.peak

    def start(self, line: Line | None, usual_item_bytes: int) -> None:
        """Apart from `__init__`, so that `stop` can be reached even if a signal raises here."""
        self._step.usual_item_bytes = usual_item_bytes
        self._unhide = patch(sys, "getprofile", hiding(self._function))
        if self._log and self._log.start():
            self.has_reads = self._is_logging = True
            self._most_resident_bytes = highest_resident_bytes() + self._spare_bytes()
            nodes = self._scheduler.nodes_per_backward
            self._tracker.host.own_bytes = _LOG_BYTES + _LOG_BYTES_PER_NODE * nodes
            self._on_line(line)
            self._scheduler.logged_step = self._step
            self._tracer.on_every_line.add(self._on_line)
        self._scheduler.awaiting_backward.add(self)
        setprofile(self._function)

    def stop(self, *, is_whole: bool = False) -> None:
        is_first_call = not self._is_over
        self._is_left_behind = get_ident() != self.thread
        self._is_over = True  # another thread's profile function takes itself off when it sees it
        self._unhide()
        self._tracer.on_every_line.discard(self._on_line)
        if getprofile() is self._function:
            setprofile(None)
        self._scheduler.awaiting_backward.discard(self)
        self._scheduler.logged_step = None
        if self._log and not self._is_left_behind:
            self._end_log(is_whole=is_whole)
            self._log.drop()  # a signal may have broken into its start or its end
            if is_first_call:
                with self._scheduler.budgets.samples:
                    if self._step.lines and self._pid == os.getpid():
                        self._log.record(self._recorder, self.totals)
        self._tracker.host.own_bytes = 0

    def before_backward(self, graph: Graph | None) -> None:
        is_on_host = not self._tracker.device.can_wait  # a device's time needs the whole step
        self._ends_at_optimizer = self.loop.has_optimizer and self._has_one_optimizer and is_on_host
        self.has_logged_forward |= self._is_logging
        sizes, sizes_bytes = gradient_sizes(graph) if graph else None, None
        if sizes is not None:
            sizes_bytes = {node: sum(map(prod, own)) for node, own in sizes.items()}
            self._step.item_bytes.update(chain(*sizes.values()))
        room_bytes = self._spare_bytes() + 2 * self._tracker.host.level_bytes
        if is_on_host and (sizes_bytes is None or sum(sizes_bytes.values()) > room_bytes):
            self._end_log()
        if self._log and graph and sizes_bytes:
            estimates = list(estimated_nodes(graph.names, sizes_bytes))
            (self._log.fallbacks if self._is_logging else self._log.operators).extend(estimates)
        if sizes_bytes is not None:
            self._recorder.collect("backward_operators", self.loop.number)
        elif self.has_reads:
            self._recorder.miss(
                "backward_operators", "its graph could not be walked", self.loop.number
            )

    def _spare_bytes(self) -> int:
        peak = self._tracker.host.peak
        least_bytes = _SPARE_BESIDE_DEVICE_BYTES if self._tracker.device.can_wait else _SPARE_BYTES
        return max(least_bytes, round(_SPARE_PEAK_SHARE * (peak.size_bytes if peak else 0)))

    def _end_log_if_cramped(self) -> None:
        if self._is_logging and highest_resident_bytes() > self._most_resident_bytes:
            self.was_cramped = True
            self._tracer.guard(self._end_log)

    def _end_log(self, *, is_whole: bool = False) -> None:
        """The lines go on being followed, which tells which of them made each autograd node."""
        if self._log and self._is_logging:
            self._is_logging, self._step.is_whole = False, is_whole
            self.has_logged_forward |= is_whole
            with self._scheduler.budgets.samples:
                events = self._log.stop()
            self._tracker.host.discount_since(self._earlier_peak, _LOG_BYTES_PER_EVENT * events)

    def _on_line(self, line: Line | None) -> None:
        step = self._step
        if self._log and len(step.lines) < _MOST_MARKS:
            step.lines.append(line)
            step.nodes.on_line(line)
            if self._is_logging:
                self._log.mark_line(line)
                self._tracker.host.own_bytes += _LOG_BYTES_PER_MARK
                self._end_log_if_cramped()
        else:
            self._tracer.guard(self.stop)
            self._tracer.stop_if_unwanted()

    def _on_profile(self, frame: FrameType, event: str, function: Any) -> None:
        self.events += 1
        if self.events % _ROOM_CHECK_EVERY == 0:
            self._end_log_if_cramped()
        if self._is_over or (self.events >= _MOST_EVENTS and not self._is_logging):
            if self._log and self._is_left_behind:
                self._log.drop()
            setprofile(None)
        elif event == "call" and resizes_in_place(frame.f_code):
            self._tracer.guard(self.stop)
        elif self.events >= _MOST_LOGGED_EVENTS:
            self._tracer.guard(self._end_log)
        elif self.events % (2 * DEPTH_CHECK_EVERY) == 0 and is_deep():
            self._tracer.guard(self.stop)
        elif event == "call" and self._ends_at_optimizer and _is_optimizer_step(frame):
            self._tracer.guard(self._end_early)
        elif event == "c_call":
            if function.__name__ in _WATCHED_CALLS:
                self._tracer.guard(self._before_call, frame, function)
        elif self._call is not None:
            self._tracer.guard(self._after_call, frame, event, function, perf_counter())

    def _end_early(self) -> None:
        """The optimizer can run most of a step's operators, and none of them is the script's."""
        self.stop(is_whole=True)
        self._tracer.stop_if_unwanted()

    def _before_call(self, frame: FrameType, function: Any) -> None:
        name, line = function.__name__, user_line(frame)
        if line is None:
            return
        if name in _JOINS and function is vars(torch).get(name):
            key: Key = ("join", line, self._tracer.nesting.depth > 0)
            calls = self.totals[key].calls
            is_sized = calls < MOST_SIZED_JOINS or calls.bit_count() == 1
            live_bytes = self._metrics.bytes_by_memory() if is_sized else None
            self._call = line, perf_counter(), key, live_bytes
        elif name not in _JOINS and (call := waiting_call(frame, function, self._tracker.device)):
            self._call = line, perf_counter(), call, None

    def _after_call(self, frame: FrameType, event: str, function: Any, now_s: float) -> None:
        call, self._call = self._call, None
        if call is None or event != "c_return":
            return
        (line, started_s, key, live_bytes), device = call, self._tracker.device
        if isinstance(key, WaitingCall):
            label = key.label_after(function, device, now_s - started_s)
            label = "constant" if label == "pageable" and self._tracer.nesting.depth else label
            if device.can_wait and function.__name__ not in WAITS_WITHOUT_OPERATOR:
                if label not in (None, "none"):
                    device.waiting_calls.add(call_at(frame.f_code, frame.f_lasti))
                if label and self._log and self._is_logging:
                    self._log.label_last_operator(label)
                return
            if label is None or label == "none":
                return
            key = label, line, False
            if self._log:
                self._log.note_wait()
        total = self.totals[key]
        total.calls += 1
        total.time_s += now_s - started_s
        if live_bytes is not None:
            now = self._metrics.bytes_by_memory().items()
            size_bytes, total.memory = max((x - live_bytes.get(name, 0), name) for name, x in now)
            total.sizes_bytes.append(size_bytes)


hide_from_compiler(SampledStep._on_profile.__code__, with_callees=True)

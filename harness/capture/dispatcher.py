"""Turns one process's events into steps, and hands both to the collectors."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from itertools import chain
from time import perf_counter
from types import FrameType
from typing import Any

import torch
from torch.utils.data import get_worker_info

from pitfalls.capture.compat.device.arrays import DeviceArray
from pitfalls.capture.compat.gaps import ONLY_RESIDENT
from pitfalls.capture.compat.identity import identify
from pitfalls.capture.compat.type_info import attributes_of, forget_types, is_module_with_weights
from pitfalls.capture.context import CaptureContext
from pitfalls.capture.events import Backward, Collector, ModuleCall, broadcast
from pitfalls.capture.heap.graphs import nodes_of
from pitfalls.capture.heap.models import tensors_of
from pitfalls.capture.heap.scopes import all_scopes
from pitfalls.capture.heap.snapshot import take_snapshot
from pitfalls.capture.steps.call_sites import CallSite, site_of
from pitfalls.capture.steps.fast_path import FastPath
from pitfalls.capture.steps.finder import Loop
from pitfalls.capture.steps.limit import StepLimit
from pitfalls.probes.autograd_nodes import nodes_created
from pitfalls.store.records.process import LoopFound, Step

_ALWAYS_RECORDED_STEPS = 16
_LONGEST_GAP_SHARE = 0.05
_SETTLED_GAP_SHARE = 0.12
_LONGEST_PASSING_S = 1.0
_SETTLED_STEPS = 32
_RISE_BYTES = 64 * 1024
_UNTHINNED_STEPS = 10_000
_MOST_SHAPES = 4096
_FIRST_CALLS = 4
_MOST_CALLERS = 48


def _site_of_step(frame: FrameType) -> CallSite | None:
    """A call by a compiler or exporter, or by a transform in a loader's worker, is no step."""
    site = site_of(frame)
    return None if site.is_rehearsal or get_worker_info() is not None else site


def site_of_model_call(frame: FrameType, module: torch.nn.Module) -> CallSite | None:
    """Losses and transforms have no weights, and may be called for each sample."""
    return _site_of_step(frame) if is_module_with_weights(module) else None


class _Registry(Collector):
    """Tells the services of the script's new objects."""

    def __init__(
        self, context: CaptureContext, limit: StepLimit, follow_this_thread: Callable[[], None]
    ) -> None:
        self._models, self._finder, self._limit = context.models, context.finder, limit
        self._device, self._follow_this_thread = context.device, follow_this_thread

    def before_call(
        self, frame: FrameType, call: ModuleCall, module: Any, inputs: list[Any]
    ) -> None:
        self._device.note(inputs if call.number else [*tensors_of(module), *inputs])

    def after_backward(self, site: CallSite, outputs: Any, time_s: float) -> None:
        if self._device.home is None:
            self._device.note(outputs)

    def new_optimizer(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        self._models.add_optimizer(arguments[0])
        self._finder.has_optimizer = True
        self._limit.note_training()

    def new_fetcher(self, fetcher: Any) -> None:
        self._models.fetchers.add(fetcher)
        if get_worker_info() is not None:
            self._follow_this_thread()


class Dispatcher:
    def __init__(
        self, context: CaptureContext, collectors: list[Collector], limit: StepLimit
    ) -> None:
        self.context, self._finder, self._recorder = context, context.finder, context.recorder
        self._registry = _Registry(context, limit, self.follow_this_thread)
        self.collectors = broadcast([self._registry, *collectors])
        self.is_at_limit = self._is_watched_closely = self._has_risen = False
        self._each_collector, self._limit = collectors, limit
        self._exits = ExitStack()
        for close in (context.tracer.stop, context.sampler.stop, *(x.close for x in collectors)):
            self._exits.callback(close)
        self._calls: dict[tuple[object, int], int] = {}
        self._recorded: dict[Loop, int] = {}
        self._input_shapes: set[int] = set()
        self._live_source: str | None = None
        self._step_started_s = self._passes_until_s = self._recorded_at_s = 0.0
        self._has_emptied_queue = False
        """A look has let the device catch up, so the next step waits less than it would."""
        self._looks = self._passed_steps = self._known_shapes = 0
        self._fast_path = FastPath(self._count_passed_step, self._on_wake)

    def close(self) -> None:
        self._exits.close()
        self.record_step_counts()

    def record_step_counts(self) -> None:
        self._finder.count_calls_elsewhere()
        for loop in self._finder.loops.values():
            if self._recorded.get(loop, loop.steps) != loop.steps:
                self._recorder.add(Step(loop.number, loop.steps))
                self._recorded[loop] = loop.steps

    def on_process_end(self, error: BaseException | None) -> None:
        if error is not None:
            self.collectors.on_error(None, error)
        self.collectors.on_process_end()

    def passes(self, event: Hashable, is_forward: bool = False) -> bool:
        """Whether it is the next event of a steady step, and so needs no handling."""
        fast_path = self._fast_path
        if fast_path.steps_left and fast_path.passes(event):
            self.context.tracker.is_in_pass = is_forward
            return True
        if fast_path.has_room:
            fast_path.note(event, self._finder.state())
        return False

    def is_inner_call(self, frame: FrameType) -> bool:
        return self._finder.is_inner_call(frame)

    def count_call_elsewhere(self, frame: FrameType, module: torch.nn.Module) -> None:
        """In a thread that is not watched, and so outside the guard."""
        if site := site_of_model_call(frame, module):
            self._finder.calls_elsewhere.append((site.key, id(module)))

    def _count_passed_step(self) -> None:
        if loop := self._finder.loop:
            loop.steps += 1
            self._finder.steps += 1
            self._passed_steps += 1
            self._has_emptied_queue = False
            self._step_started_s = perf_counter()
            if self._step_started_s > self._passes_until_s:
                self._fast_path.steps_left = 0

    def _on_wake(self) -> None:
        steps, self._passed_steps = self._passed_steps, 0
        self.collectors.after_passed_steps(steps)

    def _steps_to_pass(self, loop: Loop) -> int:
        """Up to the one before the next that must be recorded."""
        context, shapes = self.context, len(self._input_shapes)
        has_new_shape, self._known_shapes = shapes > self._known_shapes, shapes
        is_busy = (
            self._is_watched_closely
            or context.tracer.on_look
            or context.scheduler.awaiting_backward
            or perf_counter() - self._step_started_s > _LONGEST_PASSING_S
        )
        age = context.snapshots.since_onset(loop.steps)
        if not (loop.has_optimizer and self._is_settled(age)) or is_busy or has_new_shape:
            return 0
        steps = self._recorded.get(loop, 0) + int(_SETTLED_GAP_SHARE * age) - loop.steps - 1
        return 0 if torch.is_anomaly_enabled() else min(steps, self._limit.steps_left - 1)

    def _is_settled(self, age: int) -> bool:
        return age > _SETTLED_STEPS and not self._has_risen

    def before_forward(
        self, frame: FrameType, module: torch.nn.Module, inputs: Any, named_inputs: Any
    ) -> ModuleCall | None:
        if not (site := site_of_model_call(frame, module)):
            return None
        if issubclass(type(module), torch.jit.ScriptModule):
            self._recorder.note_unseen("compiled")
        if inputs and type(inputs[0]) is torch.Tensor and not inputs[0].is_nested:
            self._input_shapes.add(hash(inputs[0].shape) % _MOST_SHAPES)
        loop = self._finder.before_forward(frame, site, module)
        self._end_step(loop, frame)
        if torch.is_grad_enabled():
            self.context.tracker.begin_pass()
        caller = site.key, id(module)
        number = self._calls.get(caller, 0)
        if number >= _FIRST_CALLS or (not number and len(self._calls) >= _MOST_CALLERS):
            return ModuleCall(site, loop, None, nodes_created() or 0) if loop else None
        self._calls[caller] = number + 1
        call = ModuleCall(site, loop, number, nodes_created() or 0)
        self.context.models.add_module(module)
        self.collectors.before_call(frame, call, module, [*inputs, *named_inputs.values()])
        return call

    def after_forward(
        self, frame: FrameType, call: ModuleCall, module: torch.nn.Module, output: Any
    ) -> None:
        if call.loop is not None:
            nodes = range(call.first_node, nodes_created() or 0)
            self.context.tracker.is_in_pass = bool(nodes)
            is_training = attributes_of(module).get("training") is True
            self._finder.after_forward(call.loop, nodes, is_training)
        if call.number is not None:
            self.collectors.after_call(frame, call, output)

    def before_backward(self, frame: FrameType, outputs: Any, fills_all: bool) -> None:
        if site := _site_of_step(frame):
            step, walker = self.context.scheduler.logged_step, self.context.walker
            graph = walker.whole(nodes_of(outputs), step.nodes.first_node) if step else None
            self.collectors.before_backward(frame, Backward(site.line, fills_all, step, graph))

    def after_backward(
        self, frame: FrameType, outputs: Any, time_s: float, is_retained: bool
    ) -> None:
        if not (site := _site_of_step(frame)):
            return
        self.context.tracker.is_in_pass = False
        self._finder.has_retained_graph |= is_retained
        self.collectors.after_backward(site, outputs, time_s)
        loop = self._finder.after_backward(site, lambda: nodes_of(outputs))
        if loop is not None:
            self._limit.note_lone_backward(loop)
        self._end_step(loop, frame)

    def after_optimizer(self, frame: FrameType, optimizer: torch.optim.Optimizer) -> None:
        if not (site := _site_of_step(frame)):
            return
        if self.context.tracker.joins_late:
            self._registry.new_optimizer(frame, (optimizer,))
        self.collectors.after_optimizer(optimizer)
        loop = self._finder.after_optimizer(site, optimizer, self.context.tracer.nesting.depth > 0)
        self._end_step(loop, frame)

    def after_fetch(self, frame: FrameType, batch: Any) -> None:
        if not self._finder.steps:
            self.collectors.after_fetch(batch)
        self._end_step(self._finder.after_fetch(), frame)

    def follow_this_thread(self) -> None:
        self.context.tracker.explain_devices()  # while it is still the set-up
        self.context.sampler.follow_this_thread()

    def _end_step(self, loop: Loop | None, frame: FrameType) -> None:
        if loop is not None and not self.is_at_limit:
            self._on_step(loop, frame)
            self.is_at_limit = self._limit.is_reached_in(loop)

    def _on_step(self, loop: Loop, frame: FrameType) -> None:
        context = self.context
        is_undisturbed = self._finder.loop is loop and self._looks == self._looks_so_far()
        is_typical = is_undisturbed and not self._has_emptied_queue
        time_s = perf_counter() - self._step_started_s if is_typical else None
        context.tracker.end_step(loop.steps)
        self._finder.steps += 1
        if self._is_watched_closely:
            self._record_step(loop, frame, None)
        elif self._is_recorded(loop):
            self._record_step(loop, frame, time_s)
        self._fast_path.end_step(self._steps_to_pass(loop) if self._finder.loop is loop else 0)
        looks = self._looks_so_far()
        self._has_emptied_queue = context.device.can_wait and looks != self._looks
        self._finder.loop, self._looks = loop, looks
        self._step_started_s = perf_counter()
        self._passes_until_s = self._step_started_s + min(_LONGEST_PASSING_S, self._limit.left_s)

    def _looks_so_far(self) -> int:
        return self.context.tracer.looks + DeviceArray.waits

    def _is_recorded(self, loop: Loop) -> bool:
        budgets, age = self.context.budgets, self.context.snapshots.since_onset(loop.steps)
        since = loop.steps - self._recorded.get(loop, 0)
        gap_share = _SETTLED_GAP_SHARE if self._is_settled(age) else _LONGEST_GAP_SHARE
        if age <= _ALWAYS_RECORDED_STEPS or since > age * gap_share:
            return True
        is_overdue = perf_counter() - self._recorded_at_s > _LONGEST_PASSING_S
        return since > age // _UNTHINNED_STEPS and (is_overdue or budgets.allows(budgets.steps))

    def _record_step(self, loop: Loop, frame: FrameType, time_s: float | None) -> None:
        context = self.context
        self.collectors.before_step_ends(loop)
        with context.budgets.steps:
            before = context.metrics.last
            step = context.metrics.read(loop.number, loop.steps, time_s, len(self._input_shapes))
            host_rise_bytes = step.all_live_bytes - before.all_live_bytes
            device_rise_bytes = step.on_devices_bytes - before.on_devices_bytes
            self._has_risen = max(host_rise_bytes, device_rise_bytes) >= _RISE_BYTES
            if self._live_source != context.metrics.live_source:
                self._live_source = context.metrics.live_source
                self._recorder.add(identify(frame, self._live_source))
                if self._live_source == "rss":
                    self._recorder.miss("live_memory", ONLY_RESIDENT)
            if loop not in self._recorded:
                self._recorder.add(
                    LoopFound(loop.number, loop.kind, self._recorder.locate(loop.line))
                )
            self._recorded[loop], self._recorded_at_s = loop.steps, perf_counter()
            self._recorder.add(step)
        context.tracer.most_events = context.budgets.most_trace_events()
        self.collectors.on_step(loop, frame)
        self._take_snapshot_if_due(loop, frame)
        self.collectors.before_next_step(loop, frame)
        self._is_watched_closely = any(x.needs_next_step for x in self._each_collector)
        if context.tracer.on_look and context.tracer.is_displaced:
            self._recorder.note_unseen("lines")
            self._recorder.miss("lines", context.tracer.obstacle or "", loop.number)
        forget_types()

    def _take_snapshot_if_due(self, loop: Loop, frame: FrameType) -> None:
        schedule = self.context.snapshots
        if budget := schedule.budget_if_due(loop):
            with schedule.looking(loop, budget):
                scopes = all_scopes(frame, self.context.models.fetchers, loop.kind == "fetch")
                inventory = take_snapshot(
                    chain(scopes, self.context.far_scopes), schedule.most_objects
                )
                self.collectors.on_snapshot(loop, frame, inventory)

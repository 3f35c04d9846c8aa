"""Turns one process's events into steps, and hands both to the instruments."""

import sys
from contextlib import ExitStack
from time import perf_counter
from types import FrameType
from typing import Any

import torch
from torch.utils.data import get_worker_info

from pitfalls.diagnose.capture.graphs import nodes_of
from pitfalls.diagnose.capture.identity import identify
from pitfalls.diagnose.capture.instruments.backwards import BackwardPasses
from pitfalls.diagnose.capture.instruments.collections import CollectorCalls
from pitfalls.diagnose.capture.instruments.compiler import Compiler
from pitfalls.diagnose.capture.instruments.cycles import Cycles
from pitfalls.diagnose.capture.instruments.figures import Figures
from pitfalls.diagnose.capture.instruments.gradient_uses import GradientUses
from pitfalls.diagnose.capture.instruments.gradient_values import GradientValues
from pitfalls.diagnose.capture.instruments.graph_shapes import GraphShapes
from pitfalls.diagnose.capture.instruments.holders import Holders
from pitfalls.diagnose.capture.instruments.hooks import HookTables
from pitfalls.diagnose.capture.instruments.idle_memory import IdleMemory
from pitfalls.diagnose.capture.instruments.line_results import LineResults
from pitfalls.diagnose.capture.instruments.loaders import Loaders
from pitfalls.diagnose.capture.instruments.model_inputs import ModelInputs
from pitfalls.diagnose.capture.instruments.operations import Operations
from pitfalls.diagnose.capture.instruments.peak_memory import PeakMemory
from pitfalls.diagnose.capture.instruments.repeated_backwards import RepeatedBackwards
from pitfalls.diagnose.capture.instruments.replicas import Replicas
from pitfalls.diagnose.capture.instruments.time_profile import TimeProfile
from pitfalls.diagnose.capture.instruments.unused_graphs import UnusedGraphs
from pitfalls.diagnose.capture.kinds import attributes_of, forget_kinds, is_module_with_weights
from pitfalls.diagnose.capture.kit import Call, Instrument, Kit
from pitfalls.diagnose.capture.routine import Routine
from pitfalls.diagnose.capture.sites import Site, site_of
from pitfalls.diagnose.capture.steps import MOST_ACCUMULATED, Loop
from pitfalls.probes.autograd_nodes import nodes_created
from pitfalls.probes.compiles import graphs_compiled
from pitfalls.store.recording import LoopFound, Step, Unseen

# Operations is last, since it starts a sample of the step to come.
INSTRUMENTS = (
    *(TimeProfile, PeakMemory, BackwardPasses, GradientValues, CollectorCalls, Figures),
    *(Holders, IdleMemory, HookTables, Cycles, Loaders, Replicas, Compiler, ModelInputs),
    *(UnusedGraphs, GraphShapes, GradientUses, RepeatedBackwards, LineResults, Operations),
)
_ALWAYS_RECORDED_STEPS = 16
_LONGEST_GAP_SHARE = 0.05
_SETTLED_GAP_SHARE = 0.12
_MOST_PASSED_STEPS = 8
_SETTLED_STEPS = 32
_RISE_BYTES = 64 * 1024
_UNTHINNED_STEPS = 10_000
_MOST_SHAPES = 4096
_FIRST_CALLS = 4
_MOST_CALLERS = 48


def _site_of_step(frame: FrameType) -> Site | None:
    """A call by a compiler or exporter, or by a transform in a loader's worker, is no step."""
    site = site_of(frame)
    return None if site.is_rehearsal or get_worker_info() is not None else site


class Watch:
    instrument_kinds: tuple[type[Instrument], ...] = INSTRUMENTS

    def __init__(self, kit: Kit, step_limit: int) -> None:
        self.kit = kit
        self.is_at_limit = self._is_watched_closely = self._has_risen = False
        self._step_limit = step_limit
        self._exits = ExitStack()
        self._exits.callback(kit.tracer.stop)
        self._exits.callback(kit.sampler.stop)
        self.instruments = [self._exits.enter_context(kind(kit)) for kind in self.instrument_kinds]
        self._on_backward = self._listening_to("after_backward")
        self._on_optimizer = self._listening_to("after_optimizer")
        self._on_steps = self._listening_to("on_step")
        self._before_steps = self._listening_to("before_step_ends")
        self._after_passed = self._listening_to("after_passed_steps")
        self._before_calls = self._listening_to("before_call")
        self._after_calls = self._listening_to("after_call")
        self._calls: dict[tuple[object, int], int] = {}
        self._recorded: dict[Loop, int] = {}
        self._unseen: set[str] = set()
        self._input_shapes: set[int] = set()
        self._live_source: str | None = None
        self._step_started_s = 0.0
        self._looks = self._passed_steps = self._known_shapes = 0
        self._routine = Routine(self._count_passed_step, self._on_wake)

    def _listening_to(self, event: str) -> list[Instrument]:
        return [x for x in self.instruments if event in vars(type(x))]

    def close(self) -> None:
        self._exits.close()
        for loop in self.kit.finder.loops.values():
            if self._recorded.get(loop, loop.steps) != loop.steps:
                self.kit.record(Step(loop.number, loop.steps))
                self._recorded[loop] = loop.steps

    def on_process_end(self, error: BaseException | None) -> None:
        for instrument in self.instruments:
            if error is not None:
                instrument.on_error(None, error)
            instrument.on_process_end()

    def note_unseen(self, what: Any) -> None:
        if what not in self._unseen:
            self._unseen.add(what)
            self.kit.record(Unseen(what))

    def is_routine(self, event: str, frame: FrameType, subject: object) -> bool:
        """Then it needs no handling. `subject` is the module or the optimizer."""
        routine = self._routine
        key = event if event == "after_backward" else (id(subject), id(frame.f_code), frame.f_lasti)
        if routine.steps_left and routine.passes(key):
            self.kit.ledger.is_in_pass = event == "before_forward"
            return True
        if routine.has_room:
            routine.note(key, self.kit.finder.state())
        return False

    def _count_passed_step(self) -> None:
        if loop := self.kit.loop:
            loop.steps += 1
            self.kit.steps += 1
            self._passed_steps += 1
            self._step_started_s = perf_counter()

    def _on_wake(self) -> None:
        steps, self._passed_steps = self._passed_steps, 0
        for instrument in self._after_passed:
            instrument.after_passed_steps(steps)

    def _steps_to_pass(self, loop: Loop) -> int:
        """Up to the one before the next that must be recorded."""
        kit, shapes = self.kit, len(self._input_shapes)
        has_new_shape, self._known_shapes = shapes > self._known_shapes, shapes
        is_busy = self._is_watched_closely or kit.tracer.on_look or kit.awaiting_backward
        if not (loop.has_optimizer and self._is_settled(loop)) or is_busy or has_new_shape:
            return 0
        steps = self._recorded.get(loop, 0) + int(_SETTLED_GAP_SHARE * loop.steps) - loop.steps - 1
        if self._step_limit:
            steps = min(steps, self._step_limit - kit.steps - 1)
        return 0 if torch.is_anomaly_enabled() else min(steps, _MOST_PASSED_STEPS)

    def _is_settled(self, loop: Loop) -> bool:
        return loop.steps > _SETTLED_STEPS and not self._has_risen

    def before_forward(
        self, frame: FrameType, module: torch.nn.Module, inputs: Any, named_inputs: Any
    ) -> Call | None:
        # Losses and transforms have no weights, and may be called for each sample.
        if not is_module_with_weights(module) or not (site := _site_of_step(frame)):
            return None
        if issubclass(type(module), torch.jit.ScriptModule):
            self.note_unseen("compiled")
        if inputs and type(inputs[0]) is torch.Tensor and not inputs[0].is_nested:
            self._input_shapes.add(hash(inputs[0].shape) % _MOST_SHAPES)
        loop = self.kit.finder.before_forward(frame, site, module)
        # The step that this call begins would be one too many.
        self._on_step(loop, frame, self._step_limit + 1)
        self.kit.ledger.is_in_pass = True
        caller = site.key, id(module)
        number = self._calls.get(caller, 0)
        if number >= _FIRST_CALLS or (not number and len(self._calls) >= _MOST_CALLERS):
            return Call(site, loop, None, nodes_created() or 0) if loop else None
        self._calls[caller] = number + 1
        call = Call(site, loop, number, nodes_created() or 0)
        self.kit.models.add_module(module)
        for instrument in self._before_calls:
            instrument.before_call(frame, call, module, [*inputs, *named_inputs.values()])
        return call

    def after_forward(
        self, frame: FrameType, call: Call, module: torch.nn.Module, output: Any
    ) -> None:
        if call.loop is not None:
            nodes = range(call.first_node, nodes_created() or 0)
            self.kit.ledger.is_in_pass = bool(nodes)
            is_training = attributes_of(module).get("training") is True
            self.kit.finder.after_forward(call.loop, nodes, is_training)
        for instrument in () if call.number is None else self._after_calls:
            instrument.after_call(frame, call, output)

    def before_backward(self, frame: FrameType, outputs: Any, fills_all: bool) -> None:
        if _site_of_step(frame):
            step = self.kit.logged_step
            graph = self.kit.walker.whole(nodes_of(outputs), step.first_nodes[0]) if step else None
            for instrument in self._listening_to("before_backward"):
                instrument.before_backward(frame, graph, fills_all)

    def after_backward(
        self, frame: FrameType, outputs: Any, time_s: float, is_retained: bool
    ) -> None:
        if not (site := _site_of_step(frame)):
            return
        self.kit.ledger.is_in_pass = False
        self.kit.has_retained_graph |= is_retained
        for instrument in self._on_backward:
            instrument.after_backward(site, outputs, time_s)
        finder = self.kit.finder
        loop = finder.after_backward(site, lambda: nodes_of(outputs))
        self._on_step(loop, frame, self._step_limit + finder.has_optimizer * MOST_ACCUMULATED)

    def after_optimizer(self, frame: FrameType, optimizer: torch.optim.Optimizer) -> None:
        if not (site := _site_of_step(frame)):
            return
        if self.kit.ledger.joins_late:
            self.new_optimizer(frame, (optimizer,))
        for instrument in self._on_optimizer:
            instrument.after_optimizer(optimizer)
        self._on_step(self.kit.finder.after_optimizer(site, optimizer), frame, self._step_limit)

    def after_fetch(self, frame: FrameType, batch: Any) -> None:
        for instrument in self.instruments if self.kit.steps == 0 else ():
            instrument.after_fetch(batch)
        self._on_step(self.kit.finder.after_fetch(), frame, None)

    def new_fetcher(self, frame: FrameType, fetcher: Any) -> None:
        self.kit.fetchers.add(fetcher)
        if get_worker_info() is not None:
            self.follow_this_thread()

    def follow_this_thread(self) -> None:
        self.kit.sampler.follow_this_thread()

    def new_optimizer(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        self.kit.models.add_optimizer(arguments[0])
        self.kit.finder.has_optimizer = True

    def _on_step(self, loop: Loop | None, frame: FrameType, limit: int | None) -> None:
        kit = self.kit
        if loop is not None and not self.is_at_limit:
            is_undisturbed = kit.loop is loop and self._looks == kit.tracer.looks
            time_s = perf_counter() - self._step_started_s if is_undisturbed else None
            kit.steps += 1
            if self._is_watched_closely:
                self._record_step(loop, frame, None)
            elif self._is_recorded(loop):
                self._record_step(loop, frame, time_s)
            self._routine.end_step(self._steps_to_pass(loop) if kit.loop is loop else 0)
            kit.loop, self._looks = loop, kit.tracer.looks
            self._step_started_s = perf_counter()
        self._check_limit(limit)

    def _check_limit(self, limit: int | None) -> None:
        if self._step_limit and limit is not None and self.kit.finder.certain_steps >= limit:
            self.is_at_limit = True

    def _is_recorded(self, loop: Loop) -> bool:
        kit = self.kit
        if loop.steps <= _ALWAYS_RECORDED_STEPS:
            return True
        since = loop.steps - self._recorded.get(loop, 0)
        if since > loop.steps * (
            _SETTLED_GAP_SHARE if self._is_settled(loop) else _LONGEST_GAP_SHARE
        ):
            return True
        return since > loop.steps // _UNTHINNED_STEPS and kit.schedule.allows(kit.schedule.steps)

    def _record_step(self, loop: Loop, frame: FrameType, time_s: float | None) -> None:
        kit = self.kit
        for instrument in self._before_steps:
            instrument.before_step_ends(loop)
        with kit.schedule.steps:
            before_bytes = kit.vitals.last.all_live_bytes
            step = kit.vitals.read(loop.number, loop.steps, time_s, len(self._input_shapes))
            self._has_risen = step.all_live_bytes - before_bytes >= _RISE_BYTES
            if self._live_source != kit.vitals.live_source:
                self._live_source = kit.vitals.live_source
                kit.record(identify(frame, self._live_source))
            if loop not in self._recorded:
                kit.record(LoopFound(loop.number, loop.kind, kit.place_or_none(loop.line)))
            self._recorded[loop] = loop.steps
            kit.record(step)
            if "torch._dynamo.utils" in sys.modules and graphs_compiled():
                self.note_unseen("compiled")
        kit.tracer.most_events = kit.schedule.most_trace_events()
        for instrument in self._on_steps:
            instrument.on_step(loop, frame)
        self._is_watched_closely = any(x.needs_next_step for x in self.instruments)
        if kit.tracer.on_look and kit.tracer.is_displaced:
            self.note_unseen("lines")
        forget_kinds()

"""Receives the script's events, decides when a costly probe is worth it, and gathers findings."""

import os
import sys
import time
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from threading import main_thread
from types import FrameType
from typing import Any

import torch

from pitfalls.diagnose import hooks
from pitfalls.diagnose.census import Census, take_census
from pitfalls.diagnose.detectors import kept_tensors, unexplained_growth
from pitfalls.diagnose.detectors.anomaly_mode import AnomalyMode
from pitfalls.diagnose.detectors.gc_per_step import GcPerStep
from pitfalls.diagnose.detectors.hook_pileup import HookPileup
from pitfalls.diagnose.detectors.host_sync import HostSync
from pitfalls.diagnose.detectors.huge_graph import HugeGraph
from pitfalls.diagnose.detectors.repeated_join import RepeatedJoin
from pitfalls.diagnose.detectors.subnormals import Subnormals
from pitfalls.diagnose.findings import StepLimitReached, write_snapshot
from pitfalls.diagnose.holders import Holder, Holders, Moment
from pitfalls.diagnose.locations import user_location
from pitfalls.diagnose.steps import Loop, StepFinder
from pitfalls.diagnose.tracer import LineTracer
from pitfalls.probes.compiles import graphs_compiled
from pitfalls.probes.memory import HostMemory

# The share of the script's time that censuses may take, and more once something is piling up.
CALM_SHARE = 0.02
URGENT_SHARE = 0.25
_ALLOWANCE_S = 0.04
_URGENT_ALLOWANCE_S = 1.0
_TRACED_STEPS = 2
_MOST_TRACES = 25
_MOST_EXTRA_TRACES = 4
_MOST_WATCHES = 8
# Until an optimizer first steps, this many backward passes may all belong to one step.
_MOST_ACCUMULATED = 64
_MOST_RECORDED_STEPS = 200_000


class Watcher:
    def __init__(self, snapshot_path: str, step_limit: int) -> None:
        self.is_on = True
        self.thread = main_thread().ident
        self.step = 0
        self.steps = StepFinder()
        self.hooks = HookPileup()
        self.anomaly = AnomalyMode()
        self.collections = GcPerStep()
        self._graphs = HugeGraph()
        self._subnormals = Subnormals()
        self._reads = HostSync()
        self._joins = RepeatedJoin()
        self._holders = Holders()
        self._memory = HostMemory()

        self._snapshot_path = snapshot_path
        self._step_limit = step_limit
        self._stopped = False
        self._error: str | None = None
        self._parameters: list[weakref.ref[torch.Tensor]] = []
        self._input_shapes: set[int] = set()
        self._last_loop: Loop | None = None
        self._step_started_s = self._first_step_s = self._next_snapshot_s = 0.0
        self._census_s = 0.0
        self._next_census: dict[Loop, int] = {}
        self._is_urgent = False
        self._tracer: LineTracer | None = None
        self._traced: list[Holder] = []
        self._trace_ends_at = 0
        self._extra_traces = 0
        hooks.attach(self)
        os.register_at_fork(after_in_child=self._switch_off)

    def before_forward(self, frame: FrameType, inputs: tuple[Any, ...]) -> Loop | None:
        loop = None
        with self._guarded():
            if inputs and type(inputs[0]) is torch.Tensor and not inputs[0].is_nested:
                self._input_shapes.add(hash(inputs[0].shape) % 4096)
            loop = self.steps.before_forward(frame)
            self._on_step(loop, frame)
        # The step that this call begins would be one too many.
        self._stop_at(self._step_limit + 1)
        return loop

    def after_forward(self, loop: Loop, module: torch.nn.Module, output: Any) -> None:
        if loop.steps <= 4:
            with self._guarded():
                self.steps.watch_output(loop, module, output)

    def after_backward(self, frame: FrameType, loss: Any, duration_s: float) -> None:
        with self._guarded():
            location = user_location(frame)
            self._graphs.on_backward(duration_s, location)
            self.anomaly.on_backward()
            parameters = [x for reference in self._parameters if (x := reference()) is not None]
            self._subnormals.on_backward(parameters, self.steps.steps, location)
            if self._tracer and self._subnormals.wants_trace:
                self._subnormals.loss_made_at = self._tracer.origin(loss)
            self._on_step(self.steps.after_backward(frame), frame)
        self._stop_at(self._step_limit + self.steps.has_optimizer * _MOST_ACCUMULATED)

    def after_optimizer(self, frame: FrameType, optimizer: torch.optim.Optimizer) -> None:
        with self._guarded():
            self._on_step(self.steps.after_optimizer(frame, optimizer), frame)
        self._stop_at(self._step_limit)

    def finish(self, ending: str) -> None:
        self._switch_off()
        self._write_snapshot("stopped" if self._stopped and ending == "finished" else ending)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Keeps the probes out of the script's view: of its modes, its timing and its errors."""
        trace_function = sys.gettrace()
        tracer, self.is_on = self._tracer, False
        if tracer:
            sys.settrace(None)
        try:
            with torch._C.DisableTorchFunction():
                yield
            self.is_on = self._error is None
        except Exception as error:
            self._give_up(error)
        finally:
            if tracer and tracer is self._tracer:
                sys.settrace(trace_function)

    def _give_up(self, error: Exception) -> None:
        self._error = f"{type(error).__name__}: {error}"
        self.is_on = False

    def _switch_off(self) -> None:
        self.is_on = False
        self._reads.stop()
        self._joins.stop()
        self._end_trace(None)

    def _stop_at(self, steps: int) -> None:
        if self._step_limit and self.steps.certain_steps >= steps:
            self._stopped = True
            self._end_trace(sys._getframe())
            raise StepLimitReached

    def _on_step(self, loop: Loop | None, frame: FrameType) -> None:
        if self.steps.needs_reset:  # what looked like steps were parts of one
            self.steps.needs_reset = False
            self._end_trace(frame)
            self._holders, self._is_urgent = Holders(), False
        if loop is None or self._stopped:
            return
        now_s = time.perf_counter()
        self.step += 1
        self._first_step_s = self._first_step_s or now_s
        if len(loop.live_bytes) < _MOST_RECORDED_STEPS:
            loop.live_bytes.append(self._live_bytes())
            if self._last_loop is loop and not self._tracer:
                loop.times_s.append(now_s - self._step_started_s)
        self._last_loop = self.collections.loop = loop
        if not loop.is_training and not loop.may_be_inner and loop.steps > 4:
            self._graphs.restart_count()
        # Wrapped methods would make torch.compile build its graphs again.
        compiles = "torch._dynamo" in sys.modules and graphs_compiled()
        self._reads.on_step(loop, may_watch=not compiles)
        self._joins.on_step(loop, may_watch=not compiles)

        if self.step >= self._trace_ends_at:
            self._end_trace(frame)
        looks = self._census_is_due(loop, now_s)
        if looks:
            started_cpu_s = time.thread_time()  # on a busy machine, waiting is not our cost
            self._look(loop, frame)
            self._census_s += time.thread_time() - started_cpu_s
        # The snapshot is all that is left if the script is killed, as a leak may well get it.
        if (looks and self._is_urgent) or now_s > self._next_snapshot_s:
            self._write_snapshot(None)
            self._next_snapshot_s = now_s + max(0.5, (now_s - self._first_step_s) / 20)
        self._step_started_s = time.perf_counter()

    def _live_bytes(self) -> int:
        live_bytes = self._memory.live_bytes()
        return live_bytes + (torch.cuda.memory_allocated() if torch.cuda.is_initialized() else 0)

    def _census_is_due(self, loop: Loop, now_s: float) -> bool:
        if loop.steps < self._next_census.get(loop, 0):
            return False
        elapsed_s = now_s - self._first_step_s
        budget_s = _ALLOWANCE_S + CALM_SHARE * elapsed_s
        if self._is_urgent:
            budget_s = _URGENT_ALLOWANCE_S + URGENT_SHARE * elapsed_s
        # Whatever they cost, a few are needed early in each loop and then at every doubling.
        is_forced = loop.steps <= 3 or loop.steps.bit_count() == 1
        awaits_trace = self._wants_extra_trace() and self._can_trace()
        return is_forced or awaits_trace or self._census_s < budget_s

    def _can_trace(self) -> bool:
        return self._tracer is None and sys.gettrace() is None  # a debugger has the first claim

    def _wants_extra_trace(self) -> bool:
        """For a finding that needs a line, but has no holder."""
        is_wanted = self._graphs.wants_trace or self._subnormals.wants_trace
        return is_wanted and self._extra_traces < _MOST_EXTRA_TRACES

    def _look(self, loop: Loop, frame: FrameType) -> None:
        resident_bytes = self._memory.read()["resident_bytes"] or 0
        steps_by_loop = Counter({one: one.steps for one in self.steps.loops.values()})
        moment = Moment(loop, self.step, steps_by_loop, self._live_bytes(), resident_bytes)
        census = take_census(frame)
        self._holders.update(census, moment)
        self.hooks.paths |= census.hook_paths
        by_size = sorted(
            census.parameters, key=lambda x: -x.nbytes if x.layout == torch.strided else 0
        )
        self._parameters = [weakref.ref(x) for x in by_size if not torch.nn.parameter.is_lazy(x)]
        self._is_urgent = any(map(kept_tensors.is_urgent, self._holders.by_key.values()))
        self._next_census[loop] = loop.steps + max(1, loop.steps // (24 if self._is_urgent else 8))
        if self._can_trace():
            self._start_trace(census, frame)

    def _start_trace(self, census: Census, frame: FrameType) -> None:
        wanted = [
            (holder, census.holdings[key])
            for key, holder in self._holders.by_key.items()
            if key in census.holdings
            and holder.made_at is None
            and holder.trace_attempts < (_MOST_TRACES if self._is_urgent else 2)
            and kept_tensors.is_suspect(holder)
        ]
        wanted = sorted(wanted, key=lambda pair: pair[0].trace_attempts)[:_MOST_WATCHES]
        extra = self._wants_extra_trace()
        if wanted or extra:
            self._extra_traces += extra
            self._traced = [holder for holder, _ in wanted]
            paths = [holding.newest for _, holding in wanted]
            self._tracer = LineTracer(paths, frame, self._give_up)
            self._trace_ends_at = self.step + _TRACED_STEPS

    def _end_trace(self, frame: FrameType | None) -> None:
        tracer, self._tracer = self._tracer, None
        if tracer is None:
            return
        tracer.stop(frame)
        if self._graphs.wants_trace:
            self._graphs.nodes_by_line = tracer.nodes_by_line
        for holder, watch in zip(self._traced, tracer.watches, strict=True):
            holder.trace_attempts += 1
            holder.stored_at = watch.stored_at or holder.stored_at
            holder.made_at = watch.made_at

    def _write_snapshot(self, ending: str | None) -> None:
        found = kept_tensors.findings(self._holders.by_key.values())
        for detector in (
            self.hooks,
            self._graphs,
            self._subnormals,
            self.anomaly,
            self.collections,
        ):
            found += detector.findings()
        found += self._joins.findings(found)
        shapes_vary = len(self._input_shapes) > self.steps.steps / 4
        found += unexplained_growth.findings(self.steps.loops.values(), found, shapes_vary)
        found += self._reads.findings()
        shown = [finding for finding in found if finding.kind != "bounded"]
        steps = min(self.steps.steps, self._step_limit) if self._stopped else self.steps.steps
        content = {
            "script": ending,
            "steps": steps,
            "findings": [finding.as_json() for finding in shown if not finding.is_note],
            "notes": [finding.as_json() for finding in shown if finding.is_note],
            "probe_error": self._error,
        }
        write_snapshot(self._snapshot_path, content)

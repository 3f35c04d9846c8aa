"""Builds the services of one watched process, and gives each collector those that it uses."""

from pitfalls.capture.budgets import Budgets
from pitfalls.capture.collectors.allocations import Allocations
from pitfalls.capture.collectors.backwards import BackwardPasses
from pitfalls.capture.collectors.compiler import Compiler
from pitfalls.capture.collectors.cycles import Cycles
from pitfalls.capture.collectors.figures import Figures
from pitfalls.capture.collectors.frameworks import FrameworkSettings
from pitfalls.capture.collectors.gc_calls import GcCalls
from pitfalls.capture.collectors.gradient_uses import GradientUses
from pitfalls.capture.collectors.gradient_values import GradientValues
from pitfalls.capture.collectors.graph_shapes import GraphShapes
from pitfalls.capture.collectors.holders import Holders
from pitfalls.capture.collectors.hooks import HookTables
from pitfalls.capture.collectors.idle_memory import IdleMemory
from pitfalls.capture.collectors.line_results import LineResults
from pitfalls.capture.collectors.loaders import Loaders
from pitfalls.capture.collectors.model_inputs import ModelInputs
from pitfalls.capture.collectors.operations import Operations
from pitfalls.capture.collectors.peak_memory import PeakMemory
from pitfalls.capture.collectors.repeated_backwards import RepeatedBackwards
from pitfalls.capture.collectors.replicas import Replicas
from pitfalls.capture.collectors.time_profile import TimeProfile
from pitfalls.capture.collectors.unused_graphs import UnusedGraphs
from pitfalls.capture.collectors.weights import Weights
from pitfalls.capture.compat.device import Device
from pitfalls.capture.errors import describe, tolerating
from pitfalls.capture.events import Collector
from pitfalls.capture.heap.far_scopes import FarScopes
from pitfalls.capture.heap.graphs import GraphWalker
from pitfalls.capture.heap.models import Models
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.sampling.memory_tracker import MemoryTracker
from pitfalls.capture.sampling.sampler import Sampler
from pitfalls.capture.sampling.step_metrics import StepMetrics
from pitfalls.capture.scheduler import Scheduler
from pitfalls.capture.snapshot_schedule import SnapshotSchedule
from pitfalls.capture.steps.finder import StepFinder
from pitfalls.capture.tracing.tracer import Tracer, mark_frame
from pitfalls.probes.memory import LiveMemory
from pitfalls.store.records.process import Fault


class CaptureContext:
    def __init__(
        self, recorder: Recorder, tracer: Tracer, memory: LiveMemory, joins_late: bool
    ) -> None:
        self.recorder, self.tracer = recorder, tracer
        self.budgets, self.walker = Budgets(), GraphWalker()
        self.device, self.models, self.far_scopes = Device(), Models(), FarScopes()
        self.finder = StepFinder(self.walker.reaches, mark_frame, recorder.drop_loop)
        self.metrics = StepMetrics(memory, self.device)
        self.tracker = MemoryTracker(memory, self.device, joins_late)
        self.sampler = Sampler(self.tracker, self._position, self._record_fault, tracer.nesting)
        self.scheduler = Scheduler(self.budgets, self.sampler, self.models, self.device)
        self.snapshots = SnapshotSchedule(self.finder, self.budgets, self.metrics)

    def _position(self) -> tuple[int, int | None]:
        return self.finder.steps, self.finder.loop.number if self.finder.loop else None

    def _record_fault(self, error: Exception) -> None:
        with tolerating(OSError):
            self.recorder.add_now(Fault(describe(error)))

    def collectors(self) -> list[Collector]:
        """The samples and the memory are read first, before the others' work shows in them."""
        recorder, tracer, finder, metrics = self.recorder, self.tracer, self.finder, self.metrics
        scheduler, models, tracker, device = self.scheduler, self.models, self.tracker, self.device
        return [
            TimeProfile(recorder, finder, self.sampler, scheduler),
            PeakMemory(recorder, finder, self.sampler, scheduler, models, metrics, tracer.guard),
            Weights(recorder, models, device),
            BackwardPasses(recorder, tracer, scheduler),
            GradientValues(recorder, finder, tracer, scheduler, device),
            GcCalls(recorder, finder),
            Figures(recorder),
            Holders(recorder, finder, tracer, self.snapshots, self.walker, metrics),
            IdleMemory(recorder, tracker, models),
            FrameworkSettings(recorder),
            HookTables(recorder, finder),
            Cycles(recorder, tracer, metrics),
            Loaders(recorder, finder, metrics, device),
            Replicas(recorder, scheduler),
            Compiler(recorder),
            ModelInputs(recorder, finder, scheduler),
            UnusedGraphs(recorder, tracker, self.walker),
            GraphShapes(recorder),
            GradientUses(recorder, scheduler, models, tracker.joins_late),
            RepeatedBackwards(recorder),
            LineResults(recorder, tracer, scheduler),
            Allocations(recorder, scheduler, metrics, self.far_scopes),
            Operations(recorder, finder, tracer, scheduler, tracker, metrics, models, device),
        ]

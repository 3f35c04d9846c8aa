"""Picks the few steps whose operators, reads and joins are worth a sample, and records those."""

from collections import Counter
from sys import getprofile
from types import FrameType
from typing import Any

import torch

from pitfalls.diagnose.capture.graphs import Graph
from pitfalls.diagnose.capture.kit import Instrument, Kit
from pitfalls.diagnose.capture.places import user_line
from pitfalls.diagnose.capture.sampled_step import Key, SampledStep
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.diagnose.capture.tracer import is_deep
from pitfalls.store.recording import Operation, Sample

_FIRST_SAMPLED_STEP = 2
_MOST_SURE_SAMPLES = 6
_MOST_LOGS = 3
_MOST_LOGS_ON_CPU = 2
_LOG_S_PER_NODE = 3e-4
_EVENT_S = 1e-6
# A log grows until its step ends, so steps known to run very many operators get none.
_MOST_LOGGED_NODES = 20_000
_LONGEST_ITERATING_S = 0.05
_MANY_NODES = 500
_LARGE_PASS_BYTES = 12 * 2**20
# A log's cost goes with the nodes, so many small ones do not make a pass large.
_LARGE_NODE_BYTES = 64 * 1024
_MOST_SURE_LOGS = 6


class Operations(Instrument):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._sampling: SampledStep | None = None
        self._script_profiles = False
        self._samples: Counter[Loop] = Counter()
        self._logs: Counter[Loop] = Counter()
        self._next_step: dict[Loop, int] = {}
        self._next_check: dict[Loop, int] = {}
        self._joined_bytes: dict[Loop, dict[Key, int]] = {}
        self._growing: set[Loop] = set()
        """The loops with a join that may be getting larger."""

    def __exit__(self, *_: object) -> None:
        self._take()

    def own_profiler(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        self._script_profiles = True
        self._take()

    def _take(self, *, is_whole: bool = False) -> SampledStep | None:
        sampling = self._sampling
        if sampling:
            sampling.stop(is_whole=is_whole)
        self._sampling, self.needs_next_step = None, False
        return sampling

    def before_backward(self, frame: FrameType, graph: Graph | None, fills_all: bool) -> None:
        if self._sampling:
            self._sampling.before_backward(graph)

    def before_step_ends(self, loop: Loop) -> None:
        events = self._sampling.events if self._sampling else 0
        self.kit.schedule.samples.spent_s += events * _EVENT_S
        sampling = self._take(is_whole=True)
        if sampling is None or sampling.loop is not loop:
            return
        kit, totals = self.kit, sampling.totals
        if sampling.was_cramped:  # another log would raise the peak further
            self._logs[loop] = _MOST_LOGS
        joined = {key: total.size_bytes for key, total in totals.items() if total.size_bytes > 0}
        before, self._joined_bytes[loop] = self._joined_bytes.get(loop), joined
        grows = any(
            before is None or size > 1.1 * before.get(key, size) for key, size in joined.items()
        )
        (self._growing.add if grows else self._growing.discard)(loop)
        operations = [
            Operation(
                kind, kit.place(line), x.calls, x.time_s, x.size_bytes, in_module, x.swollen_bytes
            )
            for (kind, line, in_module), x in totals.items()
            if x.calls
        ]
        on_accelerator = kit.on_accelerator or torch.cuda.is_initialized()
        kit.record(Sample(loop.number, loop.steps, on_accelerator, operations, sampling.has_reads))

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        kit, taken = self.kit, self._samples[loop]
        if loop.steps < _FIRST_SAMPLED_STEP or loop.kind == "fetch":
            return
        is_promising = self._is_promising(loop)
        is_due = loop.steps >= self._next_step.get(loop, _FIRST_SAMPLED_STEP)
        if not (is_due or is_promising) or getprofile() is not None or is_deep():
            return
        has_room = self._samples.total() < _MOST_SURE_SAMPLES
        # Reads cost time only on an accelerator, so only there is their log a must.
        on_accelerator = kit.on_accelerator or torch.cuda.is_initialized()
        log_s = _LOG_S_PER_NODE * kit.nodes_per_backward * (loop.kind == "training")
        is_affordable = kit.schedule.allows(kit.schedule.samples, cost_s=log_s)
        most_logs = _MOST_LOGS if on_accelerator else _MOST_LOGS_ON_CPU
        logs = self._logs[loop] < most_logs and (is_affordable or (on_accelerator and has_room))
        logs = (logs or is_promising) and self._fits_a_log(loop)
        if logs or (is_due and ((has_room and not taken) or loop in self._growing)):
            self._logs[loop] += logs
            self._samples[loop] += 1
            self._next_step[loop] = loop.steps * 3 // 2 + 1
            self._sampling = SampledStep(kit, loop, logs and not self._script_profiles)
            self.needs_next_step = True
            self._sampling.start(user_line(frame))

    def _is_promising(self, loop: Loop) -> bool:
        """Whether a first log could show a fault. Then it is taken whatever it costs."""
        kit = self.kit
        if self._logs[loop] or self._logs.total() >= _MOST_SURE_LOGS:
            return False
        wanted, kit.wants_log = kit.wants_log, False
        if loop.steps < self._next_check.get(loop, 0):
            return wanted
        self._next_check[loop] = loop.steps * 3 // 2
        known, top_bytes = kit.ledger.known, kit.ledger.peak.size_bytes if kit.ledger.peak else 0
        resting_bytes = known.parameter_bytes + known.state_bytes + known.other_bytes
        large_bytes = _LARGE_PASS_BYTES + _LARGE_NODE_BYTES * kit.nodes_per_backward
        if wanted or top_bytes - resting_bytes >= large_bytes:
            return True
        has_much_backward = kit.nodes_per_backward >= _MANY_NODES or kit.has_retained_graph
        if loop.kind == "training" and (has_much_backward or kit.models.may_waste_gradients()):
            return True
        return bool(kit.costly_lines(loop))

    def _fits_a_log(self, loop: Loop) -> bool:
        tallies = self.kit.profiles.get(loop.number, {})
        iterating_s = sum(x.time_s for spot, x in tallies.items() if spot.activity == "iterate")
        has_many_nodes = self.kit.nodes_per_backward > _MOST_LOGGED_NODES
        return not has_many_nodes and iterating_s <= _LONGEST_ITERATING_S * loop.steps

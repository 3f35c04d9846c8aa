"""Samples a few whole steps for their operators, their reads of a value, and their joins.

Rebinding `Tensor.item` or `torch.cat` would be simpler, and breaks scripts. So torch's profiler
sees the operators, a profile function the calls that reach none, and the tracer gives the lines.
"""

import os
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import islice
from sys import getprofile, setprofile
from threading import get_ident, main_thread
from time import perf_counter
from types import FrameType
from typing import Any, Literal

import torch

from pitfalls.diagnose.capture.kit import Instrument, Kit
from pitfalls.diagnose.capture.operator_log import MARK, LoggedStep, operators_in, work_by_line
from pitfalls.diagnose.capture.patches import Undo, patch
from pitfalls.diagnose.capture.places import Line, is_user_file, user_line
from pitfalls.diagnose.capture.sizes import is_tensor, tensor_field
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.diagnose.capture.tracer import DEPTH_CHECK_EVERY, hiding, is_deep
from pitfalls.probes.autograd_nodes import nodes_created
from pitfalls.probes.internals import OperatorLog, hide_from_compiler
from pitfalls.store.recording import Operation, Sample

_Kind = Literal["read", "masked", "join"]
_Key = tuple[_Kind, Line, bool]

_FIRST_SAMPLED_STEP = 2
_MOST_SURE_SAMPLES = 6
_MOST_LOGS = 3
_MOST_LOGS_ON_CPU = 2
_LOG_S_PER_NODE = 1.5e-4
_MOST_EVENTS = 30_000
_EVENT_S = 1e-6
_MOST_MARKS = 4_000
_MOST_SIZED_JOINS = 3
_JOINS = frozenset({"cat", "concat", "concatenate", "stack", "vstack", "hstack"})
_COPIES = frozenset({"tolist", "cpu", "to"})
_WATCHED_CALLS = _JOINS | _COPIES
# `.to` does not show where to. A cast only queues a kernel, which takes far less than this.
_BLOCKING_COPY_S = 200e-6
_MOST_READ_EVENTS = 120_000
# A log grows until its step ends, so steps known to run very many operators get none.
_MOST_LOGGED_NODES = 20_000
_LONGEST_ITERATING_S = 0.05
_MANY_NODES = 500
_LARGE_PASS_BYTES = 12 * 2**20
_MOST_SURE_LOGS = 6


@dataclass
class _Total:
    calls: int = 0
    time_s: float = 0.0
    size_bytes: int = 0


class _Sampling:
    """One step's worth. It ends early in a very long step, or if the script needs the tools."""

    def __init__(self, kit: Kit, loop: Loop, logs: bool) -> None:
        self.loop, self.thread, self.has_reads = loop, get_ident(), False
        self.events_left = _MOST_EVENTS
        self.totals: defaultdict[_Key, _Total] = defaultdict(_Total)
        self._kit = kit
        self._step = LoggedStep(loop.number)
        self._call: tuple[str, _Key, float, int | None] | None = None
        self._function = self._on_profile
        self._unhide: Undo = lambda: None
        # In any other thread, a log that is still on when the thread ends prints a warning.
        self._log = OperatorLog() if logs and self.thread == main_thread().ident else None

    def start(self, line: Line | None) -> None:
        """Apart from `__init__`, so that `stop` can be reached even if a signal raises here."""
        self._unhide = patch(sys, "getprofile", hiding(self._function))
        if self._log and self._kit.tracer.is_available and self._log.start():
            self.has_reads = True
            self._on_line(line)
            self._kit.logged_step = self._step
            self._kit.awaiting_backward.add(self)
            self._kit.tracer.on_every_line.add(self._on_line)
        setprofile(self._function)

    def stop(self) -> None:
        self.events_left = 0  # another thread's profile function takes itself off when it sees it
        self._unhide()
        self._kit.tracer.on_every_line.discard(self._on_line)
        if getprofile() is self._function:
            setprofile(None)
        self._kit.awaiting_backward.discard(self)
        self._kit.logged_step = None
        if self._log and get_ident() == self.thread:
            with self._kit.schedule.samples:
                self._read(self._log.stop())

    def _read(self, events: list[Any]) -> None:
        if not events or self._kit.sampler.pid != os.getpid():
            return
        operators = list(operators_in(islice(events, _MOST_READ_EVENTS)))
        for operator in operators:
            line = self._step.lines[operator.mark]
            if operator.wait and line and not operator.is_in_loader:
                self.totals[operator.wait, line, False].calls += 1
                self.totals[operator.wait, line, False].time_s += operator.time_s
        self._kit.record(work_by_line(self._step, operators, self._kit.place))

    def _on_line(self, line: Line | None) -> None:
        step = self._step
        if self._log and len(step.lines) < _MOST_MARKS:
            step.lines.append(line)
            step.first_nodes.append(nodes_created() or 0)
            self._log.mark(f"{MARK}{len(step.lines) - 1}")
        else:
            self._kit.guard(self.stop)
            self._kit.tracer.stop_if_unwanted()

    def _on_profile(self, frame: FrameType, event: str, function: Any) -> None:
        self.events_left -= 1
        if self.events_left <= 0:
            setprofile(None)  # the log goes on, as it has a limit of its own
        elif self.events_left % (2 * DEPTH_CHECK_EVERY) == 0 and is_deep():
            self._kit.guard(self.stop)
        elif event == "c_call":
            if function.__name__ in _WATCHED_CALLS:
                self._kit.guard(self._before_call, frame, function)
        elif self._call is not None:
            self._kit.guard(self._after_call, event, perf_counter())

    def _before_call(self, frame: FrameType, function: Any) -> None:
        name, line, live_bytes = function.__name__, user_line(frame), None
        if line is None:
            return
        if name in _JOINS and function is vars(torch).get(name):
            key: _Key = ("join", line, self._kit.nesting.depth > 0)
            live_bytes = (
                self._kit.vitals.live_bytes()
                if self.totals[key].calls < _MOST_SIZED_JOINS
                else None
            )
        elif name in _COPIES and is_tensor(function.__self__):
            is_users_read = name != "to" and is_user_file(frame.f_code.co_filename)
            if tensor_field(function.__self__, "is_cpu") and not is_users_read:
                return
            key = ("read", line, False)
        else:
            return
        self._call = name, key, perf_counter(), live_bytes

    def _after_call(self, event: str, now_s: float) -> None:
        call, self._call = self._call, None
        if call is None or event != "c_return":
            return
        name, key, started_s, live_bytes = call
        if name != "to" or now_s - started_s >= _BLOCKING_COPY_S:
            total = self.totals[key]
            total.calls += 1
            total.time_s += now_s - started_s
            if live_bytes is not None:
                total.size_bytes = max(total.size_bytes, self._kit.vitals.live_bytes() - live_bytes)


hide_from_compiler(_Sampling._on_profile.__code__, with_callees=True)


class Operations(Instrument):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._sampling: _Sampling | None = None
        self._script_profiles = False
        self._samples: Counter[Loop] = Counter()
        self._logs: Counter[Loop] = Counter()
        self._next_step: dict[Loop, int] = {}
        self._next_check: dict[Loop, int] = {}
        self._joined_bytes: dict[Loop, dict[_Key, int]] = {}
        self._growing: set[Loop] = set()
        """The loops with a join that may be getting larger."""

    def __exit__(self, *_: object) -> None:
        self._take()

    def own_profiler(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        self._script_profiles = True
        self._take()

    def _take(self) -> _Sampling | None:
        sampling = self._sampling
        if sampling:
            sampling.stop()
        self._sampling, self.needs_next_step = None, False
        return sampling

    def before_step_ends(self, loop: Loop) -> None:
        events = _MOST_EVENTS - self._sampling.events_left if self._sampling else 0
        self.kit.schedule.samples.spent_s += events * _EVENT_S
        sampling = self._take()
        if sampling is None or sampling.loop is not loop:
            return
        kit, totals = self.kit, sampling.totals
        joined = {key: total.size_bytes for key, total in totals.items() if total.size_bytes > 0}
        before, self._joined_bytes[loop] = self._joined_bytes.get(loop), joined
        grows = any(
            before is None or size > 1.1 * before.get(key, size) for key, size in joined.items()
        )
        (self._growing.add if grows else self._growing.discard)(loop)
        operations = [
            Operation(kind, kit.place(line), total.calls, total.time_s, total.size_bytes, in_module)
            for (kind, line, in_module), total in totals.items()
            if total.calls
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
            self._sampling = _Sampling(kit, loop, logs and not self._script_profiles)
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
        if wanted or top_bytes - resting_bytes >= _LARGE_PASS_BYTES:
            return True
        if loop.kind == "training":
            if kit.nodes_per_backward >= _MANY_NODES or kit.models.may_waste_gradients():
                return True
        return bool(kit.costly_lines(loop))

    def _fits_a_log(self, loop: Loop) -> bool:
        tallies = self.kit.profiles.get(loop.number, {})
        iterating_s = sum(x.time_s for spot, x in tallies.items() if spot.activity == "iterate")
        has_many_nodes = self.kit.nodes_per_backward > _MOST_LOGGED_NODES
        return not has_many_nodes and iterating_s <= _LONGEST_ITERATING_S * loop.steps

"""Writes the sampler's tallies into the recording, in stretches that grow with the run."""

import os
from time import perf_counter
from types import FrameType
from typing import Any

from pitfalls.capture.errors import tolerating
from pitfalls.capture.events import Collector, ModuleCall
from pitfalls.capture.heap.models import names_in
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.sampling.sampler import Sampler, Stretch, Tallies, add_up
from pitfalls.capture.scheduler import Scheduler
from pitfalls.capture.steps.finder import Loop, StepFinder
from pitfalls.capture.tracing.tracer import Nesting
from pitfalls.capture.user_code import stack
from pitfalls.store.records.time import WAITS, Contention, StackTime, TimeSamples

_STRETCH_RATIO = 2
_LONGEST_STRETCH_S = 30.0
_MOST_HURRIED_LOOPS = 4
_EXCHANGES = ("collective", "buffers")
_TELLING_SAMPLES = 16
_NOTABLE_IDLE_SHARE = 0.1


def _contention() -> Contention | None:
    """Only Linux tells."""
    with tolerating(OSError), open("/proc/thread-self/schedstat", "rb") as counters:
        running_ns, queued_ns = map(int, counters.read().split()[:2])
        return Contention(round(queued_ns / running_ns, 3)) if running_ns else None
    return None


class TimeProfile(Collector):
    def __init__(
        self, recorder: Recorder, finder: StepFinder, sampler: Sampler, scheduler: Scheduler
    ) -> None:
        self._recorder, self._finder, self._sampler = recorder, finder, sampler
        self._scheduler = scheduler
        self._unwritten: dict[Stretch, Tallies] = {}
        self._written_steps: dict[int, int] = {}
        self._written_at_s = perf_counter()
        self._next_step = 1
        self._next_check: dict[int, int] = {}

    def before_call(
        self, frame: FrameType, call: ModuleCall, module: Any, inputs: list[Any]
    ) -> None:
        if call.number == 0:
            self._sampler.loop_code_ids.update(map(id, call.site.codes))
            Nesting.names.update(names_in(module))

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        if loop.number not in self._sampler.by_loop:
            self._sampler.by_loop[loop.number] = {}
            self._sampler.loop_code_ids.update(id(outer.f_code) for outer in stack(frame))
            if 1 < len(self._sampler.by_loop) <= _MOST_HURRIED_LOOPS:
                self._sampler.hurry()
        self._collect(is_last=False)
        if obstacle := self._sampler.obstacle:
            self._recorder.miss("time_samples", obstacle)
            self._recorder.miss("peak_memory", obstacle)
        if loop.steps >= self._next_check.get(loop.number, 0):
            self._next_check[loop.number] = loop.steps * 3 // 2
            self._sampler.is_calm = self._is_calm(loop)
        is_late = perf_counter() - self._written_at_s > _LONGEST_STRETCH_S
        if self._finder.steps >= self._next_step or is_late:
            self._next_step = _STRETCH_RATIO * self._finder.steps + 1
            self._write()

    def _is_calm(self, loop: Loop) -> bool:
        tallies = self._sampler.by_loop[loop.number]
        samples = sum(x.samples for x in tallies.values())
        waits = (
            x
            for sample, x in tallies.items()
            if sample.phase == "loading" or sample.activity in (*_EXCHANGES, *WAITS)
        )
        has_waits = sum(x.samples for x in waits) > _NOTABLE_IDLE_SHARE * samples
        return (
            samples >= _TELLING_SAMPLES and not has_waits and not self._scheduler.costly_lines(loop)
        )

    def on_process_end(self) -> None:
        if self._sampler.pid == os.getpid():
            self._collect(is_last=True)
            self._write()

    def _collect(self, *, is_last: bool) -> None:
        for (part, loop), tallies in self._sampler.take(is_last=is_last).items():
            add_up(self._unwritten.setdefault((part, loop), {}), tallies)

    def _write(self) -> None:
        self._written_at_s = perf_counter()
        # The time after a step is its loop's, so the last step of all has none yet.
        ended = {
            loop.number: loop.steps - (loop is self._finder.loop) - (loop.kind == "forward")
            for loop in self._finder.loops.values()
        }
        every = [x for tallies in self._unwritten.values() for x in tallies.values()]
        is_idle = sum(x.idle_s for x in every) > _NOTABLE_IDLE_SHARE * sum(x.time_s for x in every)
        for (part, loop), tallies in self._unwritten.items():
            steps = 0
            if loop in ended:
                steps = ended[loop] - self._written_steps.get(loop, 0)
                self._written_steps[loop] = ended[loop]
            spent = [
                StackTime(
                    [self._recorder.locate(line) for line in sample.lines],
                    sample.phase,
                    sample.activity,
                    round(tally.time_s, 6),
                    tally.samples,
                    round(tally.idle_s, 6),
                    tally.interpreted,
                    list(sample.calls),
                )
                for sample, tally in tallies.items()
            ]
            self._recorder.add(TimeSamples(part, loop, steps, spent))
        self._unwritten.clear()
        if is_idle and (contention := _contention()):
            self._recorder.add(contention)

"""Writes the sampler's tallies into the recording, in stretches that grow with the run."""

import os
from time import perf_counter
from types import FrameType
from typing import Any

from pitfalls.diagnose.capture.errors import tolerating
from pitfalls.diagnose.capture.kit import Call, Instrument, Kit
from pitfalls.diagnose.capture.places import stack
from pitfalls.diagnose.capture.sampler import Stretch, Tallies, add_up
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.store.cost_records import Contention, Profile, Spent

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


class TimeProfile(Instrument):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._unwritten: dict[Stretch, Tallies] = {}
        self._written_steps: dict[int, int] = {}
        self._written_at_s = perf_counter()
        self._next_step = 1
        self._next_check: dict[int, int] = {}

    def before_call(self, frame: FrameType, call: Call, module: Any, inputs: list[Any]) -> None:
        if call.number == 0:
            self.kit.sampler.loop_code_ids.update(map(id, call.site.codes))

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        kit = self.kit
        if loop.number not in kit.profiles:
            kit.profiles[loop.number] = {}
            kit.sampler.loop_code_ids.update(id(outer.f_code) for outer in stack(frame))
            if 1 < len(kit.profiles) <= _MOST_HURRIED_LOOPS:
                kit.sampler.hurry()
        self._collect(is_last=False)
        if loop.steps >= self._next_check.get(loop.number, 0):
            self._next_check[loop.number] = loop.steps * 3 // 2
            kit.sampler.is_calm = self._is_calm(loop)
        is_late = perf_counter() - self._written_at_s > _LONGEST_STRETCH_S
        if kit.steps >= self._next_step or is_late:
            self._next_step = _STRETCH_RATIO * kit.steps + 1
            self._write()

    def _is_calm(self, loop: Loop) -> bool:
        tallies = self.kit.profiles[loop.number]
        samples = sum(x.samples for x in tallies.values())
        waits = (
            x
            for spot, x in tallies.items()
            if spot.phase == "loading" or spot.activity in _EXCHANGES
        )
        has_waits = sum(x.samples for x in waits) > _NOTABLE_IDLE_SHARE * samples
        return samples >= _TELLING_SAMPLES and not has_waits and not self.kit.costly_lines(loop)

    def on_process_end(self) -> None:
        if self.kit.sampler.pid == os.getpid():
            self._collect(is_last=True)
            self._write()

    def _collect(self, *, is_last: bool) -> None:
        for (part, loop), tallies in self.kit.sampler.take(is_last=is_last).items():
            add_up(self._unwritten.setdefault((part, loop), {}), tallies)
            if loop is not None:
                add_up(self.kit.profiles.setdefault(loop, {}), tallies)

    def _write(self) -> None:
        kit = self.kit
        self._written_at_s = perf_counter()
        # The time after a step is its loop's, so the last step of all has none yet.
        ended = {
            loop.number: loop.steps - (loop is kit.loop) - (loop.kind == "forward")
            for loop in kit.finder.loops.values()
        }
        every = [x for tallies in self._unwritten.values() for x in tallies.values()]
        is_idle = sum(x.idle_s for x in every) > _NOTABLE_IDLE_SHARE * sum(x.time_s for x in every)
        for (part, loop), tallies in self._unwritten.items():
            steps = 0
            if loop in ended:
                steps = ended[loop] - self._written_steps.get(loop, 0)
                self._written_steps[loop] = ended[loop]
            spent = [
                Spent(
                    [kit.place(line) for line in spot.lines],
                    spot.phase,
                    spot.activity,
                    round(tally.time_s, 6),
                    tally.samples,
                    round(tally.idle_s, 6),
                    tally.interpreted,
                )
                for spot, tally in tallies.items()
            ]
            kit.record(Profile(part, loop, steps, spent))
        self._unwritten.clear()
        if is_idle and (contention := _contention()):
            kit.record(contention)

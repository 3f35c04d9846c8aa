"""A read-only view of one process's recording, which is all that a check gets."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from pitfalls.diagnose.model import Ending, Memory
from pitfalls.diagnose.profile.device_time import Overlap, by_cost, overlap_in
from pitfalls.diagnose.profile.heap import Heap
from pitfalls.diagnose.profile.memories import memories_in, only_in
from pitfalls.diagnose.profile.operators import Operators
from pitfalls.diagnose.profile.time import TimeView
from pitfalls.diagnose.profile.timeline import Timeline
from pitfalls.store.diagnosis_folder import Launch, Recording
from pitfalls.store.records import Record
from pitfalls.store.records.data import Loader, ModelInput
from pitfalls.store.records.heap import WideData
from pitfalls.store.records.location import Location
from pitfalls.store.records.memory import HOST, MainMemory, OutOfMemory, Peak, PeakArray, PeakArrays
from pitfalls.store.records.operators import Sample
from pitfalls.store.records.process import Identity, Step, Stopped
from pitfalls.store.records.time import Contention, DeviceTime, TimeSamples

_R = TypeVar("_R", bound=Record)
_NEAR_PEAK_SHARE = 0.8


def largest_line(peak: Peak) -> Location | None:
    return peak.by_line[0][0] if peak.by_line else None


@dataclass(frozen=True, eq=False)
class Run:
    """All the processes of a script."""

    launch: Launch
    recordings: Sequence[Recording]

    @cached_property
    def profiles(self) -> "tuple[Profile, ...]":
        """One for each process, with its main memory."""
        mains = (x.last(MainMemory) or MainMemory(HOST) for x in self.recordings)
        return tuple(
            Profile(x, self, y.device) for x, y in zip(self.recordings, mains, strict=True)
        )

    @cached_property
    def ending(self) -> Ending:
        if self.launch.is_running or self.launch.was_late:
            return "running" if self.launch.is_running else "stopped"
        code, stopped = self.launch.exit_code, {x.pid for x in self.recordings if x.last(Stopped)}
        # Once --steps has ended a child or a thread, what becomes of the rest is our doing.
        if stopped and (code == 0 or stopped != {self.launch.pid} or (code or 0) < 0):
            return "stopped"
        if code == -signal.SIGINT:
            return "interrupted"
        return "killed" if code is None or code < 0 else "failed" if code else "finished"


@dataclass(frozen=True, eq=False)
class Profile:
    """With the figures of one of the process's memories."""

    whole: Recording
    run: Run
    memory: str

    @cached_property
    def recording(self) -> Recording:
        return only_in(self.whole, self.memory) if len(self._memories) > 1 else self.whole

    @cached_property
    def _memories(self) -> list[str]:
        return memories_in(self.whole)

    @property
    def main(self) -> "Profile":
        """For the memory that has the steps' tensors."""
        return next(x for x in self.run.profiles if x.whole is self.whole)

    @cached_property
    def each_memory(self) -> "tuple[Profile, ...]":
        """The main one first."""
        if self.main is not self:
            return self.main.each_memory
        others = (Profile(self.whole, self.run, x) for x in self._memories if x != self.memory)
        return self, *others

    def of(self, kind: type[_R]) -> tuple[_R, ...]:
        return self.recording.of(kind)

    def last(self, kind: type[_R]) -> _R | None:
        return self.recording.last(kind)

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.recording)

    @cached_property
    def host_time(self) -> TimeView:
        """As it was sampled."""
        return TimeView(self.of(TimeSamples), self.timeline, self.last(Contention))

    @cached_property
    def overlaps(self) -> dict[int, Overlap]:
        """By loop. Empty without an accelerator."""
        if not (self.last(MainMemory) or any(x.on_accelerator for x in self.of(Sample))):
            return {}
        logs = {n: [x for x in self.of(DeviceTime) if x.loop == n] for n in self.timeline.loops}
        return {n: overlap_in(n, self.host_time, self.operators, x) for n, x in logs.items()}

    @cached_property
    def time(self) -> TimeView:
        """By what each stack adds to the run. On a CPU that is the host's time."""
        return self._by_cost(with_launches=True)

    @cached_property
    def arithmetic(self) -> TimeView:
        """What smaller tensors can save: an operator takes as long to launch at any size."""
        return self._by_cost(with_launches=False)

    def _by_cost(self, *, with_launches: bool) -> TimeView:
        if not self.overlaps:
            return self.host_time
        stretches = list(self.of(TimeSamples))
        for loop, overlap in self.overlaps.items():
            own = [x for x in self.host_time.stretches if x.loop == loop]
            if own:
                priced = by_cost(own, overlap, with_launches=with_launches)
                stretches = [*(x for x in stretches if x not in own), priced]
        return TimeView(stretches, self.timeline, self.last(Contention))

    @cached_property
    def operators(self) -> Operators:
        return Operators(self.recording, self.timeline)

    @cached_property
    def heap(self) -> Heap:
        return Heap(self.recording, self.timeline, self.run.ending in ("failed", "killed"))

    @property
    def peak(self) -> Peak | None:
        return self.last(Peak)

    @property
    def peak_arrays(self) -> Sequence[PeakArray]:
        """Empty unless they were looked at near the host's peak, and in its line."""
        seen, peak = self.last(PeakArrays), self.peak
        if seen and peak and peak.device == HOST and peak.stack[:1] == [seen.place]:
            return seen.arrays if seen.size_bytes >= _NEAR_PEAK_SHARE * peak.size_bytes else ()
        return ()

    @cached_property
    def wide_data(self) -> tuple[WideData, ...]:
        """What the loop's variables hold, and what was only there at the peak."""
        lasting = self.of(WideData)
        brief = (
            WideData(what, x.place, x.name, x.size_bytes, round(share * x.size_bytes))
            for x in self.peak_arrays
            for what, share in [x.redundancy or ("data", 1)]
            if what != "data" and all(x.size_bytes != y.size_bytes for y in lasting)
        )
        return (*lasting, *brief)

    @cached_property
    def loaders(self) -> tuple[Loader, ...]:
        return tuple({x.place: x for x in self.of(Loader)}.values())

    @cached_property
    def latest_inputs(self) -> tuple[ModelInput, ...]:
        """One for each stack from which a module was called."""
        return tuple({tuple(x.stack): x for x in self.of(ModelInput) if x.stack}.values())

    @cached_property
    def identity(self) -> Identity:
        return self.last(Identity) or Identity(0)

    @cached_property
    def parent(self) -> "Profile | None":
        """Only of a loader's worker."""
        parents = (
            x for x in self.run.profiles[::-1] if x.recording.pid == self.identity.parent_pid
        )
        return None if self.identity.worker is None else next(parents, None)

    @cached_property
    def workers(self) -> "tuple[Profile, ...]":
        return tuple(x for x in self.run.profiles if x.parent is self.main)

    @cached_property
    def peers(self) -> "tuple[Profile, ...]":
        """The script's other processes, but for workers."""
        others = (x for x in self.run.profiles if x is not self.main and x.parent is None)
        return () if self.parent else tuple(others)

    @property
    def name(self) -> str:
        own = self.identity
        if own.worker is not None:
            rank = self.parent and self.parent.identity.rank
            return f"DataLoader worker {own.worker}" + f" of rank {rank}" * (rank is not None)
        if own.rank is not None:
            return f"rank {own.rank}"
        is_main = self.recording.pid == self.run.launch.pid
        return "main process" if is_main else f"process {own.name or self.recording.pid}"

    @cached_property
    def failure(self) -> Memory | None:
        """Where memory ran out. A script may catch that and go on, as a search for a size does."""
        ending = self.run.ending
        for record in reversed(self.recording.records if ending in ("failed", "killed") else ()):
            if isinstance(record, OutOfMemory):
                return Memory(record.peak, True, record.requested_bytes, record.unused_bytes)
            if isinstance(record, Step) and record.live_bytes is not None:
                break
        # A launcher turns its child's kill into an error of its own.
        was_killed = self.run.launch.exit_code == -signal.SIGKILL or ending == "failed"
        return Memory(self.peak, True) if was_killed and self.peak and self.peak.is_rising else None

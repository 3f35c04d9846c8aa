"""Turns the recordings of a timed run into one of the suite's trials."""

import math
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pitfalls.compare.family_memory import FamilyMemory
from pitfalls.store.diagnosis_folder import Recording
from pitfalls.store.records.process import Identity, Stopped
from pitfalls.store.records.timed import LAG, WORK_COLUMNS, Finish, Start, TimedStep
from pitfalls.store.script_comparison import TimedTrial

_HOST_PEAK, _DEVICE_PEAK = "peak_resident_bytes", "device_peak_bytes"
_LIVE_COLUMNS = ("live_bytes", "device_allocated_bytes")
_SUMMED_COLUMNS = ("samples", "tokens", "input_values")
# What a process keeps for a shorter part of the loop goes when it ends, as after an epoch.
_LASTING_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class _Process:
    recording: Recording

    @cached_property
    def kind(self) -> str:
        kinds = self.recording.loop_kinds.values()
        return next((x for x in ("training", "forward") if x in kinds), "fetch")

    @cached_property
    def steps(self) -> list[TimedStep]:
        """Those of its training, if it has any."""
        kinds = self.recording.loop_kinds
        return [x for x in self.recording.of(TimedStep) if kinds.get(x.loop) == self.kind]

    @property
    def identity(self) -> Identity:
        return self.recording.last(Identity) or Identity(0)

    @property
    def readings(self) -> list[TimedStep | Finish]:
        return [x for x in self.recording.records if isinstance(x, TimedStep | Finish)]


@dataclass(frozen=True)
class TimedRun:
    recordings: list[Recording]
    family: FamilyMemory
    wall_s: float

    @cached_property
    def _processes(self) -> list[_Process]:
        return [_Process(x) for x in self.recordings if x.last(Start)]

    @cached_property
    def _main(self) -> _Process | None:
        """The one that trained longest, and of equal ranks the first."""
        return max(
            (x for x in self._processes if x.kind != "fetch"),
            key=lambda x: (x.kind == "training", len(x.steps), -(x.identity.rank or 0)),
            default=None,
        )

    @property
    def finish(self) -> Finish | None:
        return self._main.recording.last(Finish) if self._main else None

    @property
    def live_source(self) -> str | None:
        return self._main.identity.live_source if self._main else None

    @property
    def counted_steps(self) -> int:
        """As a diagnosis counts them."""
        return sum({x.loop: x.number for x in self._main.steps}.values()) if self._main else 0

    def _host_peaks(self, main: _Process) -> tuple[dict[int, int], int | None]:
        """Of all processes, above one import of torch: for each reading of `main`, and in all."""
        if self.family.is_blind:
            return {}, None
        pid, outside = main.recording.pid, self.family.readings
        first_idle_bytes, idle_bytes = (
            x.recording.of(Start)[0].idle_resident_bytes for x in (self._processes[0], main)
        )
        times_s, since, peaks = [x.at_s for x in outside], 0, {}
        for reading in main.readings:
            if (own_bytes := reading.memory.get(_HOST_PEAK)) is not None:
                until = bisect_right(times_s, reading.at_s)
                meanwhile = outside[since:until] or outside[max(0, until - 1) : until]
                others = (x.beside(pid) for x in meanwhile if pid in x.resident_bytes)
                own_bytes += idle_bytes - first_idle_bytes
                peaks[id(reading)], since = own_bytes + max(others, default=0), until
        apart = [x.beside(pid) - first_idle_bytes for x in outside if pid not in x.resident_bytes]
        return peaks, max([*peaks.values(), *apart]) if peaks else None

    def _device_peak_bytes(self) -> int | None:
        peaks = [
            max(known)
            for one in self._processes
            if (known := [y for x in one.readings if (y := x.memory.get(_DEVICE_PEAK)) is not None])
        ]
        return sum(peaks) if peaks else None

    def _rows(self, main: _Process, host_peaks: dict[int, int]) -> list[dict[str, Any]]:
        """What lies between two steps, such as an evaluation, counts in the second."""
        on_device, wanted = (
            self.finish.device_values if self.finish else {},
            set(map(id, main.steps)),
        )
        ranks = len({x.identity.rank for x in self._processes if x.kind == main.kind})
        rows: list[dict[str, Any]] = []
        peaks: defaultdict[str, int] = defaultdict(int)
        sums: defaultdict[str, float] = defaultdict(float)
        last, last_lag_s, seen_loops = None, 0.0, set()
        for index, step in enumerate(main.recording.of(TimedStep)):
            memory = step.memory | {_HOST_PEAK: host_peaks.get(id(step))}
            for name in (_HOST_PEAK, _DEVICE_PEAK):
                if (peak_bytes := memory.get(name)) is not None:
                    peaks[name] = max(peaks[name], peak_bytes)
            values = step.values | {name: x[index] for name, x in on_device.items() if index in x}
            # The first step's backward passes are steps of their own, until an optimizer follows.
            if id(step) in wanted or "loss" in values:
                for name in values.keys() & {"loss", "output_is_nan", *WORK_COLUMNS}:
                    sums[name] += values[name] * (ranks if name in _SUMMED_COLUMNS else 1)
            if id(step) in wanted:
                row: dict[str, Any] = dict.fromkeys(("wall_s", "paused_s", "loss"))
                lag_s = values.get(LAG, last_lag_s)  # a step ends when its queued work does
                if last and step.loop in seen_loops:  # a first step cannot be told from its set-up
                    wall_s = step.clock_s - last.clock_s
                    paused_s = step.at_s - last.at_s - wall_s
                    wall_s = max(0.0, wall_s + lag_s - last_lag_s)
                    row |= {"wall_s": round(wall_s, 9), "paused_s": round(paused_s, 7)}
                row["yardstick_s"] = step.yardstick_s and round(step.yardstick_s, 9)
                rows.append(row | memory | peaks | sums)
                seen_loops.add(step.loop)
                last, last_lag_s = step, lag_s
                peaks.clear()
                sums.clear()
        return rows

    def _add_growth_of_others(self, main: _Process, rows: list[dict[str, Any]]) -> None:
        """Each one's steps are spread evenly over the loop's, since workers fetch ahead."""
        loop_s = main.steps[-1].at_s - main.steps[0].at_s
        for other in (x for x in self._processes if x is not main and x.steps):
            if other.steps[-1].at_s - other.steps[0].at_s < _LASTING_SHARE * loop_s:
                continue
            for name in _LIVE_COLUMNS:
                known = [x for x in other.steps if x.memory.get(name) is not None]
                if not known:
                    continue
                is_worker = other.kind == "fetch"
                places = [x.number if is_worker else x.at_s for x in known]
                wanted = (
                    np.linspace(places[0], places[-1], len(rows))
                    if is_worker
                    else np.array([x.at_s for x in main.steps])
                )
                sizes = np.interp(wanted, places, [x.memory[name] or 0 for x in known])
                for row, size_bytes in zip(rows, sizes - sizes[0], strict=True):
                    if row.get(name) is not None:
                        row[name] += round(size_bytes)

    def trial(self, variant: str, repeat: int) -> TimedTrial:
        trial = TimedTrial(variant=variant, kind="timing", repeat=repeat, seed=0, status="ok")
        trial.was_stopped = any(x.last(Stopped) for x in self.recordings)
        if (main := self._main) is None:
            trial.trains = False
            return trial
        host_peaks, trial.host_peak_bytes = self._host_peaks(main)
        rows, first, last = self._rows(main, host_peaks), main.steps[0], main.steps[-1]
        self._add_growth_of_others(main, rows)
        for number, row in reversed(list(enumerate(rows, 1))):
            if row.pop("output_is_nan", False) or not math.isfinite(row["loss"] or 0):
                trial.first_nonfinite_step, row["loss"] = number, None
        names = dict.fromkeys(name for row in rows for name in row)
        trial.steps = {name: [row.get(name) for row in rows] for name in names}

        is_idle = self.finish is not None and self.finish.has_idle_optimizer
        trial.trains = main.kind == "training" and not is_idle
        device_peak_bytes = self._device_peak_bytes()
        trial.peak_bytes = trial.host_peak_bytes if device_peak_bytes is None else device_peak_bytes
        has_workers = any(x.kind == "fetch" and x.steps for x in self._processes)
        trial.works_ahead = has_workers or device_peak_bytes is not None
        trial.setup_s = round(first.clock_s, 6)
        trial.loop_s = round(last.clock_s - first.clock_s, 6)
        ours_s = self._processes[0].recording.of(Start)[0].import_s
        ours_s += last.at_s - first.at_s - trial.loop_s
        trial.case_s = round(self.wall_s - ours_s, 6)
        return trial

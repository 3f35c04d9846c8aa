"""Runs two scripts in turn, each time in a fresh process, until it is clear what changed."""

import math
import random
import sys
import time

from pitfalls.compare.script_changes import LOOKS, ScriptChanges
from pitfalls.compare.script_wording import progress
from pitfalls.compare.side_runs import OutOfTimeError, SideRuns
from pitfalls.diagnose.launch.target import Target
from pitfalls.diagnose.model import LEAST_STEPS
from pitfalls.report.markup import printable
from pitfalls.store.script_comparison import SIDES, ComparisonFolder, ScriptComparison

USUAL_MINUTES = 10


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _duration(time_s: float) -> str:
    return f"{time_s:.0f} s" if time_s < 120 else f"{time_s / 60:.0f} minutes"


class Rounds:
    def __init__(
        self,
        stored: ScriptComparison,
        targets: dict[str, Target],
        step_limit: int,
        minutes: float | None,
        out: ComparisonFolder | None,
    ) -> None:
        self._stored, self._step_limit, self._minutes, self._out = stored, step_limit, minutes, out
        self._sides = {x: SideRuns(stored, x, target, step_limit) for x, target in targets.items()}
        self._deadline_s = time.monotonic() + 60 * (minutes or USUAL_MINUTES)
        # The usual budget ends no run, since what is cut short before the first look is lost.
        self._cut_off_s = self._deadline_s if minutes else math.inf

    def _save(self) -> None:
        if self._out:
            self._out.write(self._stored)

    @property
    def _round_s(self) -> float:
        working = (x for side, x in self._sides.items() if not self._stored.scripts[side].failure)
        return sum(x.last_run_s for x in working)

    def _has_time_for_a_round(self) -> bool:
        return time.monotonic() + self._round_s < self._deadline_s

    def _diagnose(self) -> None:
        for side, runs in self._sides.items():
            if not self._stored.has_ended:
                _say(f"Diagnosing {self._stored.scripts[side].name}")
                runs.diagnose(self._cut_off_s)
                self._check_steps_of_before()
                self._save()

    def _check_steps_of_before(self) -> None:
        """Where only after takes too few, that may be the very regression."""
        stored, diagnosis = self._stored, self._sides["before"].diagnosis
        if diagnosis and diagnosis.steps < LEAST_STEPS and not stored.before.failure:
            stored.obstacle = stored.obstacle or (
                f"{stored.before.name} took {diagnosis.steps} steps, and a comparison needs "
                f"{LEAST_STEPS}" + f". {diagnosis.probe_error}" * bool(diagnosis.probe_error)
            )

    def _time_a_round(self, repeat: int) -> None:
        # Each goes first once in two rounds, in a seeded order.
        is_swapped = (random.Random(repeat // 2).random() < 0.5) != repeat % 2
        for side in SIDES[::-1] if is_swapped else SIDES:
            if not (self._stored.has_ended or self._stored.scripts[side].failure):
                self._sides[side].time(repeat, self._cut_off_s)
                self._save()

    def _time(self) -> None:
        repeat = 0
        while repeat < (changes := ScriptChanges(self._stored)).rounds_due:
            if repeat >= LOOKS[0] and not self._has_time_for_a_round():
                raise OutOfTimeError
            if repeat in LOOKS:
                _say(f"{progress(changes)} Ctrl-C reports that.")
            pace = f"about {_duration(self._round_s)} each"
            _say(f"Timing, round {repeat + 1} of at least {changes.rounds_due}, {pace}")
            self._time_a_round(repeat)
            repeat += 1
        if {"stops_early", "no_training"} & set(changes.breakages):
            self._sides["after"].show_output("did not finish the training")

    def _announce(self) -> None:
        runs = 2 + 2 * LOOKS[0]
        length = f"of {self._step_limit} steps" if self._step_limit else "to the script's end"
        limit = f"{USUAL_MINUTES} minutes, unless those {runs} need longer"
        if self._minutes:
            limit = _duration(60 * self._minutes)
        _say(f"This takes {runs} or more runs {length}, and at most {limit}.")
        if not (self._step_limit or self._minutes):
            _say("--steps N or --minutes M shortens it.")

    def run(self) -> None:
        """The diagnoses come first, and so fill any cache that a script has."""
        stored = self._stored
        self._announce()
        try:
            self._diagnose()
            # One near its bound comes and goes, and that must not pass for a change.
            if ScriptChanges(stored).findings.new and not stored.before.failure:
                self._diagnose()
            self._time()
            changes = ScriptChanges(stored)
            is_unproven = changes.findings.gone and not changes.having("better")
            is_first_look = len(stored.after.looks) == 1 and not stored.before.failure
            if is_unproven and is_first_look and self._has_time_for_a_round():
                self._diagnose()
        except OutOfTimeError:
            stored.is_out_of_time = True
            self._save()

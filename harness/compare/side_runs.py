"""Runs one side of a comparison, diagnosed or timed, and notes what came of it."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pitfalls.compare.family_memory import FamilyMemory
from pitfalls.compare.script_data import ScriptData
from pitfalls.compare.script_losses import drift_between
from pitfalls.compare.script_work import agree, change_between_rounds
from pitfalls.compare.timed_run import TimedRun
from pitfalls.diagnose.engine.accepted import accepted_for
from pitfalls.diagnose.entry.conclusion import conclude
from pitfalls.diagnose.launch.script import Unattended, run_script, scratch_folder
from pitfalls.diagnose.launch.target import Target
from pitfalls.diagnose.model import GOOD_ENDINGS, Diagnosis, Finding
from pitfalls.diagnose.profile import Run
from pitfalls.diagnose.render.wording import cost_of, on_memory, where
from pitfalls.report.markup import printable
from pitfalls.store.diagnosis_folder import DiagnosisFolder, Launch
from pitfalls.store.privacy import as_unicode, scrub
from pitfalls.store.records.process import Fault
from pitfalls.store.records.timed import Loaded
from pitfalls.store.script_comparison import Failure, Found, Look, MeasureName, ScriptComparison

_SHOWN_LOG_BYTES = 4000
# A diagnosis does not record every step, and so can lack the last few after `os._exit`.
_UNRECORDED_SHARE = 0.15
_RESUMES = "If it resumes from what it saved, turn that off. If it stops by chance, use --steps"


class OutOfTimeError(Exception):
    pass


def _costs(finding: Finding) -> list[MeasureName]:
    if finding.total_bytes or finding.slows_over_time:
        return ["growth"]
    time: list[MeasureName] = ["step_time"] if finding.saving.time_share else []
    return [*time, "peak"] if finding.saving.peak_bytes else time


def _found(finding: Finding, has_device: bool) -> Found:
    location = finding.location
    return Found(
        kind=finding.kind.name,
        where=location and scrub(where(location) or ""),
        code=location and as_unicode(location.code),
        cost=as_unicode(cost_of(finding))
        + (f", {on_memory(finding.memory)}" if finding.memory and has_device else ""),
        is_silenced=bool(finding.silenced_by),
        needs=[*finding.kind.needs, *finding.message.needs],
        costs=_costs(finding),
    )


@dataclass(frozen=True)
class _Run:
    folder: DiagnosisFolder
    launch: Launch
    memory: FamilyMemory


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _SHOWN_LOG_BYTES))
        return file.read().decode(errors="replace").strip()


class SideRuns:
    def __init__(
        self, stored: ScriptComparison, side: str, target: Target, step_limit: int
    ) -> None:
        self._stored, self._side, self._script = stored, side, stored.scripts[side]
        self._target, self._step_limit = target, step_limit
        self._accepted = accepted_for(target.file)
        self.diagnosis: Diagnosis | None = None
        self.last_run_s = 0.0
        self._output_tail = ""
        self._last_started_ns = 0
        self._seed: int | None = None

    @contextmanager
    def _running(self, deadline_s: float, **settings: object) -> Iterator[_Run]:
        target, memory = self._target, FamilyMemory()
        launch = Launch(step_limit=self._step_limit, target=target.name, accepted=self._accepted)
        with scratch_folder() as scratch:
            folder, log = DiagnosisFolder(scratch), scratch / "output.log"
            with folder.claimed(), log.open("wb") as file:
                observe = memory.observe if settings.get("only_times") else lambda _: None
                ended = run_script(
                    target, folder, launch, Unattended(file, settings, deadline_s, observe)
                )
            if ended.was_interrupted:
                raise KeyboardInterrupt
            if ended.was_late:
                raise OutOfTimeError
            self.last_run_s, self._output_tail = ended.wall_s, _tail(log)
            yield _Run(folder, launch, memory)

    def show_output(self, ending: str) -> None:
        if self._output_tail:
            name = printable(self._script.name)
            print(f"{name} {ending}. Its output ends:\n{self._output_tail}\n", file=sys.stderr)

    def _fail(self, run: _Run, *, has_run_out: bool) -> None:
        code = run.launch.exit_code or 0
        ending = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
        self.show_output(ending)
        # A launcher ends its report with a rule.
        worded = [x for x in self._output_tail.split("\n") if any(map(str.isalpha, x))]
        last_line = worded[-1].strip()[:300] if worded and code > 0 else ""
        cause = scrub(". ".join(filter(None, (f"it {ending}", last_line))))
        self._script.failure = Failure(status="oom" if has_run_out else "crashed", cause=cause)

    def _give_up(self, why: str) -> None:
        self._stored.obstacle = self._stored.obstacle or scrub(f"{self._script.name} {why}")

    def diagnose(self, deadline_s: float) -> None:
        with self._running(deadline_s) as run:
            self.diagnosis = diagnosis = conclude(run.folder, run.launch, self._target.folder)
            has_ended_well = diagnosis.script in GOOD_ENDINGS
            found = partial(_found, has_device=diagnosis.has_device)
            self._script.looks.append(
                Look(
                    findings=list(map(found, (*diagnosis.findings, *diagnosis.silenced))),
                    notes=list(map(found, diagnosis.notes)),
                    could_tell=has_ended_well and diagnosis.is_whole,
                    not_checked={x.kind: list(x.sources) for x in diagnosis.not_checked or ()},
                )
            )
            if not has_ended_well:
                self._fail(run, has_run_out=bool(diagnosis.memory and diagnosis.memory.has_run_out))
            elif run.launch.unwatched and not diagnosis.saw_training:
                self._give_up(f"could not be watched: {diagnosis.not_watched[0]}")

    def time(self, repeat: int, deadline_s: float) -> None:
        assert self.diagnosis is not None
        stored, started_ns = self._stored, time.time_ns()
        # The diagnosis has waited for a training already.
        settings = {} if self.diagnosis.saw_training else {"grace_s": 0}
        settings["written_since_ns"] = self._last_started_ns
        with self._running(deadline_s, only_times=True, **settings) as run:
            launch, recordings = run.folder.load()
            if Run(launch, recordings).ending not in GOOD_ENDINGS:
                self._fail(run, has_run_out=False)
                return
        if faults := [fault.message for one in recordings for fault in one.of(Fault)]:
            self._give_up(f"could not be timed, through a fault in pitfalls: {faults[0]}")
            return
        timed = TimedRun(recordings, run.memory, self.last_run_s)
        stored.trials.append(trial := timed.trial(self._side, repeat))
        stored.environment.live_memory_source = (
            timed.live_source or stored.environment.live_memory_source
        )
        if timed.finish:
            stored.threads = timed.finish.threads
            if timed.finish.gpu:
                stored.environment.gpu = timed.finish.gpu
                stored.environment.device = timed.finish.device

        self._check_resuming(timed, started_ns)
        diagnosed, steps = self.diagnosis.steps, timed.counted_steps
        if not trial.was_stopped and not agree(diagnosed, steps, _UNRECORDED_SHARE):
            self._give_up(
                f"took {diagnosed:,} steps in one run, and {steps:,} in another. {_RESUMES}"
            )
        if change := change_between_rounds([x for x in stored.trials if x.variant == self._side]):
            self._give_up(f"{change}. {_RESUMES}")

    def _check_resuming(self, timed: TimedRun, started_ns: int) -> None:
        """A cache is written once. A checkpoint is newer in each round, and the losses show it."""
        self._last_started_ns, earlier_seed = started_ns, self._seed
        self._seed = timed.finish.seed if timed.finish else None
        data = ScriptData(self._stored)
        losses = [data.series(trial, "loss") for trial in data.runs(self._side)[-2:]]
        if len(losses) < 2 or not all(map(len, losses)) or drift_between(*losses).are_alike:
            return
        for file in (x for one in timed.recordings for x in one.of(Loaded)):
            # Without a seed, other losses prove nothing, and the file may be a mere log.
            if file.modified_ns < started_ns and (file.by_torch or self._seed == earlier_seed):
                self._give_up(
                    f"resumes from {os.path.basename(file.name)}, which an earlier run wrote, and "
                    "so does other work in each round. Turn that off, and compare again"
                )

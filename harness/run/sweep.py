"""`pitfalls run`: plan, run what is missing, and report whatever happens."""

import itertools
import signal
import sys
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from pitfalls.errors import PitfallsError
from pitfalls.run.cell import finished_trials, run_cell
from pitfalls.run.launcher import launch_cells, launcher_name
from pitfalls.run.overrides import parse_overrides
from pitfalls.run.plan import Job, make_plan
from pitfalls.run.pool import Workers
from pitfalls.run.progress import SweepProgress
from pitfalls.signals import handling
from pitfalls.store.folder import RunFolder

if TYPE_CHECKING:
    from pitfalls.analysis.verdicts import CellAnalysis

INTERRUPTED_EXIT_CODE = 130


def run_sweep(arguments: list[str]) -> int:
    overrides = parse_overrides(arguments)
    plan = make_plan(overrides)
    launcher = launcher_name(overrides.hydra)
    folder = RunFolder(overrides.out or _unused_folder())
    with folder.claimed_for(plan.manifest) as manifest:
        missing = [
            job.cell.trial_count - len(finished_trials(job.cell, folder.read_result(job.cell)))
            for job in plan.jobs
        ]
        pending = {number: job for number, job in enumerate(plan.jobs) if missing[number]}
        kept = sum(job.cell.trial_count for job in plan.jobs) - sum(missing)
        resumed = f" (resuming: {kept} already done)" if kept else ""
        print(
            f"{sum(missing)} trials ahead in {len(pending)} cells{resumed} -> {folder.path}",
            flush=True,
        )
        try:
            with handling([signal.SIGINT, signal.SIGTERM], signal.default_int_handler):
                if launcher and pending:
                    launch_cells(launcher, overrides.hydra, pending, folder, manifest.created)
                elif pending:
                    _run_here(list(pending.values()), sum(missing), folder, manifest.created)
        except KeyboardInterrupt:
            # make and the terminal may both pass the same Ctrl-C on.
            with handling([signal.SIGINT], signal.SIG_IGN):
                print("\nInterrupted. Reporting what finished.", file=sys.stderr)
                _report(folder)
            print(f"To resume, run the same command with out={folder.path}", file=sys.stderr)
            return INTERRUPTED_EXIT_CODE
        except PitfallsError:
            with suppress(PitfallsError):  # on a full disk the report fails too
                _report(folder)
            raise
        return _exit_code(_report(folder), plan.strict)


def _unused_folder() -> Path:
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    candidates = (Path("results", f"{stamp}_{n}" if n else stamp) for n in itertools.count())
    return next(path for path in candidates if not path.exists())


def _run_here(jobs: list[Job], trial_count: int, folder: RunFolder, run_created: str) -> None:
    with Workers() as workers, SweepProgress(trial_count) as progress:
        import pitfalls.report.build  # noqa: F401  (loads while the fork server imports torch)

        for job in jobs:
            result = run_cell(job, folder, workers, run_created, progress.trial_done)
            if result.skip_reason:
                progress.cell_skipped(job.cell, result.skip_reason)


def _report(folder: RunFolder) -> "list[CellAnalysis]":
    from pitfalls.report.build import report_runs

    return report_runs([folder.path], folder.path)[0].cells


def _exit_code(cells: "list[CellAnalysis]", strict: bool) -> int:
    verdicts = {cell.verdict for cell in cells}
    if verdicts == {"skipped"}:
        raise PitfallsError(f"nothing could run: {cells[0].reason}")
    return int("error" in verdicts or (strict and "not_reproduced" in verdicts))

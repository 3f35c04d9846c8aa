"""`pitfalls compare` on scripts, and `pitfalls report` on what it kept."""

import argparse
import difflib
import math
import os
import platform
import shlex
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import cast, get_args

import psutil

from pitfalls.compare.revision import Revision
from pitfalls.compare.rounds import Rounds
from pitfalls.compare.script_changes import ScriptChanges, Verdict
from pitfalls.compare.script_wording import as_markdown
from pitfalls.compare.sides import publishable, shown_side, side_target, words_of
from pitfalls.diagnose.entry.command import SCRIPT_FAILED_EXIT_CODE
from pitfalls.diagnose.launch.target import Target
from pitfalls.diagnose.model import LEAST_STEPS
from pitfalls.errors import COULD_NOT_TELL_EXIT_CODE, UsageError, describe_unknown
from pitfalls.probes.machine import cpu_name, installed_version, system_name
from pitfalls.signals import INTERRUPTED_EXIT_CODE, handling, stop_signals
from pitfalls.store.privacy import as_unicode
from pitfalls.store.schema import Environment
from pitfalls.store.script_comparison import (
    SIDES,
    Acceptable,
    ComparisonFolder,
    Script,
    ScriptComparison,
)

_EXIT_CODES: dict[Verdict, int] = {
    "improvement": 0,
    "accepted_trade_off": 0,
    "no_change": 0,
    "regression": 1,
    "trade_off": 1,
    "error": SCRIPT_FAILED_EXIT_CODE,
}
_MOST_DIFF_LINES = 5000


def exit_code_of(changes: ScriptChanges) -> int:
    return _EXIT_CODES.get(changes.verdict, COULD_NOT_TELL_EXIT_CODE)


def _environment() -> Environment:
    """The first timed run adds its device."""
    packages = {name: installed_version(name) for name in ("torch", "torch-pitfalls")}
    return Environment(
        device="cpu",
        cpu=cpu_name(),
        cpu_cores=os.cpu_count(),
        memory_bytes=psutil.virtual_memory().total,
        gpu=None,
        system=system_name(),
        versions={"python": platform.python_version(), **packages},
        commit=None,
        live_memory_source="unknown",
        subnormal_slowdown=None,
        machine_token="",
    )


def _accepted(groups: list[str]) -> list[Acceptable]:
    names = [x.strip().lower().replace("-", "_") for group in groups for x in group.split(",")]
    for name in names:
        if name not in get_args(Acceptable):
            raise UsageError(f"--accept: {describe_unknown('measure', name, get_args(Acceptable))}")
    return cast(list[Acceptable], list(dict.fromkeys(names)))


def _command(options: argparse.Namespace) -> str:
    words = ["pitfalls", "compare", *(["--against", options.against] if options.against else [])]
    words += map(shown_side, options.sides)
    words += ["--steps", str(options.steps)] if options.steps else []
    words += ["--minutes", f"{options.minutes:g}"] if options.minutes else []
    words += ["--accept", ",".join(options.accept)] if options.accept else []
    words += ["--", *publishable(options.script_arguments)] if options.script_arguments else []
    return as_unicode(shlex.join(words))


def _names(sides: list[str], targets: list[Target], revision: Revision | None) -> list[str]:
    names = list(map(shown_side, sides))
    if revision:
        return [as_unicode(f"{names[0]} at {revision.name} ({revision.commit[:7]})"), names[0]]
    are_files = all(len(words_of(side)) == 1 for side in sides)
    return [x.name for x in targets] if are_files and targets[0].name != targets[1].name else names


def _diff(targets: list[Target], revision: Revision | None) -> str:
    if revision:
        lines = as_unicode(revision.diff()).split("\n")
    else:
        old_lines, new_lines = (x.source.rstrip("\n").split("\n") for x in targets)
        lines = list(difflib.unified_diff(old_lines, new_lines, lineterm=""))[2:]
    if (left_out := len(lines) - _MOST_DIFF_LINES) > 0:
        lines[_MOST_DIFF_LINES:] = [f"... and {left_out:,} more lines"]
    return "\n".join(lines)


def _report(changes: ScriptChanges, out: Path | None, formats: Sequence[str] = ()) -> None:
    try:
        if out:
            from pitfalls.compare.script_report import write_report
            from pitfalls.report.build import DEFAULT_FORMATS

            write_report(changes, out, formats or DEFAULT_FORMATS)
    finally:  # a full disk must not cost the text too
        print(as_markdown(changes), flush=True)
    if out:
        print(f"\nReport: {out / 'report.html'} and report.md")


def _check(options: argparse.Namespace) -> None:
    if os.name != "posix":
        raise UsageError("comparing scripts needs Linux or macOS. On Windows, use WSL.")
    if options.steps is not None and options.steps < LEAST_STEPS:
        raise UsageError(f"--steps must be at least {LEAST_STEPS}")
    if options.minutes is not None and not 0 < options.minutes < math.inf:
        raise UsageError("--minutes must be a number above 0")


def compare_scripts(options: argparse.Namespace) -> int:
    _check(options)
    options.accept = _accepted(options.accept)
    revision = None if options.against is None else Revision.named(options.against)
    targets = [side_target(side, options.script_arguments) for side in options.sides]
    before, after = (Script(name=name) for name in _names(options.sides, targets, revision))
    stored = ScriptComparison(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        command=_command(options),
        diff=_diff(targets, revision),
        before=before,
        after=after,
        environment=_environment(),
        accepted=options.accept,
    )
    out = options.out and ComparisonFolder(options.out)
    with ExitStack() as claims:
        # So that `kill` too removes the revision's copy, and reports the rounds so far.
        others = [number for number in stop_signals() if number != signal.SIGINT]
        claims.enter_context(handling(others, signal.default_int_handler))
        if revision:
            targets.insert(0, claims.enter_context(revision.checked_out(targets[0])))
        by_side = dict(zip(SIDES, targets, strict=True))
        rounds = Rounds(stored, by_side, options.steps or 0, options.minutes, out)
        if out:
            claims.enter_context(out.claimed())
        try:
            rounds.run()
        except KeyboardInterrupt:
            if stored.trials:
                _report(ScriptChanges(stored), options.out)
            return INTERRUPTED_EXIT_CODE
        changes = ScriptChanges(stored)
        _report(changes, options.out)
    return exit_code_of(changes)


def report_comparison_again(paths: Sequence[Path], out: Path, formats: Sequence[str]) -> None:
    if len(paths) > 1:
        raise UsageError("a comparison of scripts is reported by itself")
    _report(ScriptChanges(ComparisonFolder(paths[0]).load()), out, formats)

"""`pitfalls diagnose`, and `pitfalls report` on what it kept: arguments and exit codes."""

import argparse
import math
import os
import sys
from contextlib import nullcontext
from pathlib import Path

from pitfalls.diagnose.engine.accepted import accepted_for
from pitfalls.diagnose.engine.diagnosis import diagnosis_of
from pitfalls.diagnose.entry.conclusion import conclude
from pitfalls.diagnose.entry.news import News
from pitfalls.diagnose.launch.script import run_script, scratch_folder
from pitfalls.diagnose.launch.target import SOURCE_SUFFIXES, target_of
from pitfalls.diagnose.model import GOOD_ENDINGS, Diagnosis
from pitfalls.diagnose.render.json_report import as_json
from pitfalls.diagnose.render.text import as_text
from pitfalls.errors import COULD_NOT_TELL_EXIT_CODE, UsageError
from pitfalls.files import write_to_users_path
from pitfalls.output import outliving_the_reader
from pitfalls.store.diagnosis_folder import PAGE_NAME, REPORT_NAME, DiagnosisFolder, Launch
from pitfalls.store.folder import RunFolder

SCRIPT_FAILED_EXIT_CODE = 3
_USAGE = (
    "pitfalls diagnose [--steps N] [--seconds N] [--after N] [--json FILE] [--out DIR] "
    "[--ignore KIND] [--strict] [--all-notes] [NAME=value ...] "
    "(script.py | notebook.ipynb | -m module | command) [args ...]"
)
_TAKE_A_VALUE = ("--steps", "--seconds", "--after", "--json", "--out", "--ignore")


def _parse(arguments: list[str], parser_class: type[argparse.ArgumentParser]) -> argparse.Namespace:
    parser = parser_class(
        prog="pitfalls diagnose",
        usage=_USAGE,
        description="Run a script unmodified, and report the known failures in it on stderr.",
        allow_abbrev=False,
    )
    parser.add_argument("--steps", type=int, metavar="N", help="stop the script after N steps")
    parser.add_argument(
        "--seconds", type=float, metavar="N", help="stop the script after N seconds of watching"
    )
    parser.add_argument(
        "--after", type=float, default=0, metavar="N", help="leave the first N seconds unwatched"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the report as JSON")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write report.html, and keep the recording"
    )
    parser.add_argument(
        "--ignore", action="append", default=[], metavar="KIND", help="silence findings of a kind"
    )
    parser.add_argument(
        "--strict", action="store_true", help="also exit 4 if a kind was not checked"
    )
    parser.add_argument(
        "--all-notes", action="store_true", help="also show what costs only on an accelerator"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    # Split by hand: argparse would drop a `--` that is meant for the script.
    end = 0
    while end < len(arguments) and arguments[end].startswith("-"):
        end += 2 if arguments[end] in _TAKE_A_VALUE else 1
    options = parser.parse_args([word for word in arguments[:end] if word != "--"])
    options.argv = arguments[end:]
    if not options.argv:
        parser.error("name a script, a command, or -m and a module")
    if options.steps is not None and options.steps < 1:
        parser.error("--steps must be at least 1")
    if options.seconds is not None and not 0 < options.seconds < math.inf:
        parser.error("--seconds must be a number above 0")
    if not 0 <= options.after < math.inf:
        parser.error("--after must be a number of seconds, 0 or more")
    return options


def _check_json_path(path: Path, inputs: list[str]) -> None:
    target = path if path.exists() else Path(os.path.realpath(path)).parent
    if path.is_dir() or not os.access(target, os.W_OK) or (target != path and not target.is_dir()):
        raise UsageError(f"--json: cannot write {path}")
    is_input = path.is_file() and any(
        os.path.isfile(word) and path.samefile(word) for word in inputs
    )
    suffixes = (path.suffix.lower(), Path(os.path.realpath(path)).suffix.lower())
    if is_input or any(suffix in SOURCE_SUFFIXES for suffix in suffixes):
        raise UsageError(f"--json: refusing to overwrite {path} with the report")


def _write_reports(
    diagnosis: Diagnosis, launch: Launch, out: Path | None, json_path: Path | None
) -> None:
    if out:
        from pitfalls.diagnose.render.page import as_html  # which imports matplotlib

        write_to_users_path(out / REPORT_NAME, as_json(diagnosis))
        write_to_users_path(out / PAGE_NAME, as_html(diagnosis, launch))
    if json_path:
        write_to_users_path(json_path, as_json(diagnosis))


def exit_code_of(diagnosis: Diagnosis, *, is_strict: bool) -> int:
    if diagnosis.script not in GOOD_ENDINGS:
        return SCRIPT_FAILED_EXIT_CODE
    if diagnosis.refused_comments:
        return UsageError.exit_code
    has_gaps = any(not x.is_ignored for x in diagnosis.not_checked or ())
    is_unsure = diagnosis.verdict == "could_not_tell" or (is_strict and has_gaps)
    return 1 if diagnosis.findings else COULD_NOT_TELL_EXIT_CODE if is_unsure else 0


def diagnose(arguments: list[str], parser_class: type[argparse.ArgumentParser]) -> int:
    options = _parse(arguments, parser_class)
    target = target_of(["-m"] * options.is_module + options.argv)
    accepted = accepted_for(target.file, options.ignore)
    launch = Launch(
        step_limit=options.steps or 0,
        time_limit_s=options.seconds or 0,
        unwatched_s=options.after,
        target=target.name,
        accepted=accepted,
    )
    if options.json:
        _check_json_path(options.json, target.command)
    with nullcontext(options.out) if options.out else scratch_folder() as path:
        folder = DiagnosisFolder(path)
        with folder.claimed():
            news = News(folder, launch, target.folder)
            run_script(target, folder, launch, is_kept=bool(options.out), on_poll=news.look_if_due)
            diagnosis = conclude(folder, launch, target.folder)
    with outliving_the_reader():
        try:
            _write_reports(diagnosis, launch, options.out, options.json)
        finally:  # a full disk must not cost the text too
            print(f"\n{as_text(diagnosis, all_notes=options.all_notes)}", file=sys.stderr)
        if options.out:
            print(f"\nPage: {options.out / PAGE_NAME}", file=sys.stderr)
            for snapshot in folder.allocator_snapshots():
                print(f"For pytorch.org/memory_viz: {snapshot}", file=sys.stderr)
    return exit_code_of(diagnosis, is_strict=options.strict)


def report_again(options: argparse.Namespace) -> int:
    if len(options.runs) > 1 or options.pdf:
        raise UsageError("a diagnosis is reported by itself, and has no plots for --pdf")
    (path,) = options.runs
    if options.json:
        _check_json_path(options.json, [str(file) for file in path.glob("diagnosis.json")])
    is_locked = RunFolder(path).is_locked()
    launch, recordings = DiagnosisFolder(path).load()
    launch.is_running = is_locked and launch.exit_code is None
    diagnosis = diagnosis_of(launch, recordings)
    with outliving_the_reader():
        try:
            _write_reports(diagnosis, launch, options.out or path, options.json)
        finally:
            print(as_text(diagnosis, all_notes=options.all_notes))
    return 0

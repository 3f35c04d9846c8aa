"""`pitfalls diagnose`, and `pitfalls report` on what it kept: arguments and exit codes."""

import argparse
import importlib.util
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack, suppress
from importlib.machinery import PathFinder
from pathlib import Path

from pitfalls.diagnose.findings import Diagnosis
from pitfalls.diagnose.rules.judge import judge
from pitfalls.diagnose.script import run_script
from pitfalls.errors import UsageError
from pitfalls.report.diagnosis import as_json, as_text
from pitfalls.store.diagnosis_folder import REPORT_NAME, DiagnosisFolder
from pitfalls.store.files import write_to_users_path

SCRIPT_FAILED_EXIT_CODE = 3
_USAGE = (
    "pitfalls diagnose [--steps N] [--json FILE] [--out DIR] [--all-notes] "
    "(script.py | -m module | torchrun) [args ...]"
)
_TAKE_A_VALUE = ("--steps", "--json", "--out")
_SOURCE_SUFFIXES = (".py", ".ipynb")


def _parse(arguments: list[str], parser_class: type[argparse.ArgumentParser]) -> argparse.Namespace:
    parser = parser_class(
        prog="pitfalls diagnose",
        usage=_USAGE,
        description="Run a script unmodified, and report the known failures in it on stderr.",
        allow_abbrev=False,
    )
    parser.add_argument("--steps", type=int, metavar="N", help="stop the script after N steps")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the report as JSON")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="keep the recording, for `pitfalls report DIR`"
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
        parser.error("name a script, or -m and a module")
    if options.steps is not None and options.steps < 1:
        parser.error("--steps must be at least 1")
    return options


def _check_module(name: str) -> None:
    """Only the top package is looked up, since a lookup below it would import it."""
    top = name.partition(".")[0]
    with suppress(ImportError, ValueError):
        if PathFinder.find_spec(top, [os.getcwd()]) or importlib.util.find_spec(top):
            return
    raise UsageError(f"cannot find the module {name}")


def _find_script(name: str) -> str:
    """A file, or else a Python program of this environment or on the PATH, such as torchrun."""
    if Path(name).is_file():
        return name
    folders = os.pathsep.join((os.path.dirname(sys.executable), os.environ.get("PATH", "")))
    program = shutil.which(name, path=folders)
    if program is None:
        raise UsageError(f"cannot find the script {name}")
    with open(program, "rb") as file:
        start = file.read(512)
    if not start.startswith(b"#!") or b"python" not in start:
        raise UsageError(f"{name} is no Python script. Name the script itself, or -m and a module")
    return program


def _check_json_path(path: Path, inputs: list[str]) -> None:
    target = path if path.exists() else Path(os.path.realpath(path)).parent
    if path.is_dir() or not os.access(target, os.W_OK) or (target != path and not target.is_dir()):
        raise UsageError(f"--json: cannot write {path}")
    is_input = path.is_file() and any(
        os.path.isfile(word) and path.samefile(word) for word in inputs
    )
    suffixes = (path.suffix.lower(), Path(os.path.realpath(path)).suffix.lower())
    if is_input or any(suffix in _SOURCE_SUFFIXES for suffix in suffixes):
        raise UsageError(f"--json: refusing to overwrite {path} with the report")


def _write_json(diagnosis: Diagnosis, *paths: Path | None) -> None:
    for path in filter(None, paths):
        write_to_users_path(path, as_json(diagnosis))


def _scratch_folder(cleanup: ExitStack) -> Path:
    # A child that outlives the script may still be writing there.
    scratch = tempfile.TemporaryDirectory(prefix="pitfalls-", ignore_cleanup_errors=True)
    return Path(cleanup.enter_context(scratch))


def diagnose(arguments: list[str], parser_class: type[argparse.ArgumentParser]) -> int:
    options = _parse(arguments, parser_class)
    target, *rest = options.argv
    if options.is_module:
        _check_module(target)
    command = ["-m", target, *rest] if options.is_module else [_find_script(target), *rest]
    if options.json:
        _check_json_path(options.json, command)
    with ExitStack() as cleanup:
        folder = DiagnosisFolder(options.out or _scratch_folder(cleanup))
        cleanup.enter_context(folder.claimed())
        launch = run_script(command, folder, options.steps or 0)
        try:
            diagnosis = judge(*folder.load())
        except UsageError as error:  # the script has cleared or overwritten the folder
            diagnosis = judge(launch, [])
            diagnosis.probe_error = str(error)
    print(f"\n{as_text(diagnosis, all_notes=options.all_notes)}", file=sys.stderr, flush=True)
    _write_json(diagnosis, options.out and options.out / REPORT_NAME, options.json)
    if diagnosis.script not in ("finished", "stopped"):
        return SCRIPT_FAILED_EXIT_CODE
    return 1 if diagnosis.findings else 0


def report_again(options: argparse.Namespace) -> int:
    if len(options.runs) > 1 or options.pdf:
        raise UsageError("a diagnosis is reported by itself, and has no plots for --pdf")
    (path,) = options.runs
    if options.json:
        _check_json_path(options.json, [str(file) for file in path.glob("diagnosis.json")])
    diagnosis = judge(*DiagnosisFolder(path).load())
    print(as_text(diagnosis, all_notes=options.all_notes), flush=True)
    _write_json(diagnosis, options.json, (options.out or path) / REPORT_NAME)
    return 0

"""`pitfalls diagnose`: runs the script in a child, so that even a killed one gets its report."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from pitfalls.errors import UsageError
from pitfalls.store.files import write_atomically

MIN_STEPS = 10
SCRIPT_FAILED_EXIT_CODE = 3
NOT_WATCHED = (
    "Not watched: child processes such as DataLoader workers, other threads, "
    "and the inside of compiled or TorchScript code."
)
_USAGE = "pitfalls diagnose [--steps N] [--json FILE] (script.py | -m module) [args ...]"


def _parse(arguments: list[str], parser_class: type[argparse.ArgumentParser]) -> argparse.Namespace:
    parser = parser_class(
        prog="pitfalls diagnose",
        usage=_USAGE,
        description="Run a script unmodified, and report the known failures in it on stderr.",
        allow_abbrev=False,
    )
    parser.add_argument("--steps", type=int, metavar="N", help="stop the script after N steps")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the report as JSON")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    # Split by hand: argparse would drop a `--` that is meant for the script.
    end = 0
    while end < len(arguments) and arguments[end].startswith("-"):
        end += 2 if arguments[end] in ("--steps", "--json") else 1
    options = parser.parse_args([word for word in arguments[:end] if word != "--"])
    options.argv = arguments[end:]
    if not options.argv:
        parser.error("name a script, or -m and a module")
    if options.steps is not None and options.steps < 1:
        parser.error("--steps must be at least 1")
    target = Path(options.argv[0])
    if not options.is_module and not target.is_file():
        raise UsageError(f"cannot find the script {target}")
    if options.json:
        folder = options.json.resolve().parent
        if options.json.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise UsageError(f"--json: cannot write {options.json}")
        if options.json.suffix == ".py":
            raise UsageError(f"--json: refusing to overwrite {options.json} with the report")
    return options


def diagnose(arguments: list[str], parser_class: type[argparse.ArgumentParser]) -> int:
    options = _parse(arguments, parser_class)
    with tempfile.TemporaryDirectory(prefix="pitfalls-") as folder:
        snapshot = Path(folder, "snapshot.json")
        mode = "module" if options.is_module else "script"
        host = ["-P", "-m", "pitfalls.diagnose.host", str(snapshot), str(options.steps or 0), mode]
        exit_code = _wait(subprocess.Popen([sys.executable, *host, *options.argv], close_fds=False))
        seen: dict[str, Any] = {"steps": 0, "findings": [], "notes": []}
        with suppress(OSError, ValueError):
            seen |= json.loads(snapshot.read_text())
    if "usage_error" in seen:
        raise UsageError(seen["usage_error"])

    ending = seen.get("script") or ("failed" if exit_code else "finished")
    if exit_code < 0 and ending != "interrupted":
        ending = "killed"
    enough = seen["steps"] >= MIN_STEPS and not seen.get("probe_error")
    report = {
        "format_version": 1,
        "verdict": "findings"
        if seen["findings"]
        else "no_findings"
        if enough
        else "could_not_tell",
        "script": ending,
        "script_exit_code": exit_code,
        **{key: seen.get(key) for key in ("steps", "findings", "notes", "probe_error")},
    }
    print(_as_text(report), file=sys.stderr)
    if options.json:
        write_atomically(options.json, json.dumps(report, indent=2) + "\n")
    if ending not in ("finished", "stopped"):
        return SCRIPT_FAILED_EXIT_CODE
    return 1 if seen["findings"] else 0


def _wait(child: "subprocess.Popen[bytes]") -> int:
    def pass_on(number: int, _frame: object) -> None:
        if number != signal.SIGINT:
            child.send_signal(number)
        elif not _in_foreground():
            # If it went to the whole group, the script has it already and will soon be gone.
            timer = threading.Timer(1.0, child.send_signal, [number])
            timer.daemon = True
            timer.start()

    previous = {
        number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        return child.wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    """In a terminal's foreground, Ctrl-C reaches the script without our help."""
    with suppress(OSError, AttributeError):
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    return False


def _entry(number: str, finding: dict[str, Any]) -> str:
    def place(file: str | None, line: int | None) -> str | None:
        return f"{file}:{line}" if line else None

    fields = {
        "cause": finding["cause"],
        "cost": finding["cost"],
        "held by": finding["holder"],
        "made at": place(finding["made_at_file"], finding["made_at_line"]),
        "change": finding["line"]
        and f"{place(finding['file'], finding['line'])}: {finding['code']}",
        "fix": finding["fix"],
        "see": finding["case"] and f"pitfalls show {finding['case']}",
    }
    lines = [
        textwrap.fill(
            text,
            100,
            initial_indent=f"   {name:<9}",
            subsequent_indent=" " * 12,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for name, text in fields.items()
        if text
    ]
    return "\n".join((f"{number} {finding['kind']}", *lines))


def _as_text(report: dict[str, Any]) -> str:
    count, steps = len(report["findings"]), report["steps"]
    summary = {
        "findings": f"{count} finding{'s' * (count != 1)} in {steps} steps.",
        "no_findings": f"no findings in {steps} steps.",
        "could_not_tell": f"could not tell. It saw {steps} steps, and needs at least {MIN_STEPS}. "
        "A step is an optimizer step, a backward, or a repeated call of a module.",
    }[report["verdict"]]
    if report["probe_error"]:
        summary = (
            f"{summary.partition('. It saw')[0]} (the probes gave up: {report['probe_error']})"
        )
    ending = {
        "finished": "",
        "stopped": "\nThe script was stopped by --steps.",
        "failed": "\nThe script failed. This is what was seen up to then.",
        "interrupted": "\nThe script was interrupted. This is what was seen up to then.",
        "killed": f"\nThe script was killed by signal {-report['script_exit_code']}. "
        "This is what was seen shortly before.",
    }[report["script"]]
    parts = [f"\npitfalls diagnose: {summary}{ending}"]
    parts += [_entry(f"{n}.", finding) for n, finding in enumerate(report["findings"], 1)]
    if report["notes"]:
        parts += [
            "Notes: real, but cheap or bounded here.",
            *(_entry("-", x) for x in report["notes"]),
        ]
    return "\n\n".join((*parts, NOT_WATCHED))

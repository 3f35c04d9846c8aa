"""The committed recordings of real runs, and the reports that they must give.

    python tests/replays.py accept            after a change that is meant to alter reports
    python tests/replays.py record NAME ...   run these again, on a quiet machine

A name is that of a file in tests/data/replays, without its suffix, or a new one of the same form.
Those of the frameworks need the environment of `make test-frameworks`.
"""

import ast
import os
import re
import sys
import tarfile
import tempfile
from pathlib import Path

import frameworks
from helpers import ROOT
from recordings import watched_in_fork

from pitfalls.diagnose.engine.diagnosis import diagnosis_of
from pitfalls.diagnose.render.text import as_text
from pitfalls.reference.diagnoses import diagnose_case
from pitfalls.store.diagnosis_folder import DiagnosisFolder

REPLAYS = ROOT / "tests" / "data" / "replays"
SCRIPTS = ROOT / "tests" / "scripts"
ADVICE = SCRIPTS / "costs" / "advice.py"
TWINS = ("faulty", "fixed")
NAMES = sorted(path.name.removesuffix(".tar.xz") for path in REPLAYS.glob("*.tar.xz"))
_MARK = re.compile(r"# <(\w+)(?: (\S+))?$")


def _marks(lines, numbers):
    found = ((n, _MARK.search(lines[n - 1])) for n in numbers)
    return {(mark[1], n, mark[2]) for n, mark in found if mark}


def marks_of(findings):
    return {(x.kind.name, x.location and x.location.line, x.holder) for x in findings}


def script_runs():
    """By name: the script, its arguments, and the kind, line and holder of each planted fault."""
    runs = {}
    for path in sorted(SCRIPTS.glob("*.py")):
        lines = path.read_text().splitlines()
        runs[f"script.{path.stem}"] = path, [], _marks(lines, range(1, len(lines) + 1))
    for path in (SCRIPTS / "costs" / f"{x}.py" for x in ("slow_steps", "high_peaks", "healthy")):
        text = path.read_text()
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef) and node.name != "small_convolution":
                name = f"cost.{node.name}"
                marks = _marks(text.splitlines(), range(node.lineno, node.end_lineno + 1))
                runs[f"{name}.fixed" if marks else name] = path, [node.name], set()
                if marks:
                    runs[f"{name}.faulty"] = path, [node.name, "faulty"], marks
    return runs


def advice_runs():
    """By name, the function of each fault and of its fix."""
    functions = (x for x in ast.parse(ADVICE.read_text()).body if isinstance(x, ast.FunctionDef))
    names = [x.name for x in functions if not x.name.startswith("_")]
    return {f"advice.{name}.{twin}": [name, twin] for name in names for twin in TWINS}


def loaded(name, replays=REPLAYS):
    """Its launch and its recordings."""
    with tempfile.TemporaryDirectory() as folder, tarfile.open(replays / f"{name}.tar.xz") as tar:
        tar.extractall(folder, filter="data")
        return DiagnosisFolder(Path(folder)).load()


def report_of(diagnosis):
    return as_text(diagnosis, all_notes=True) + "\n"


def accept(name):
    (REPLAYS / f"{name}.txt").write_text(report_of(diagnosis_of(*loaded(name))), encoding="utf-8")


def pack(name, folder, replays=REPLAYS):
    with tarfile.open(replays / f"{name}.tar.xz", "w:xz") as tar:
        for path in (folder / "diagnosis.json", *sorted(folder.glob("processes/*.jsonl"))):
            entry = tarfile.TarInfo(path.relative_to(folder).as_posix())  # with no owner or time
            entry.size = path.stat().st_size
            with path.open("rb") as file:
                tar.addfile(entry, file)


def record(name):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "out"
        if name.startswith("case."):
            diagnose_case(*name.split(".")[1:], folder)
        elif name.startswith("framework."):
            frameworks.diagnosed(Path(scratch), *name.split(".")[1:])
        elif name.startswith("advice."):
            fails = "out_of_memory" in name and name.endswith(".faulty")
            ending = "failed" if fails else "finished"
            watched_in_fork(folder, ADVICE, *advice_runs()[name], ending=ending)
        else:
            path, arguments, _ = script_runs()[name]
            watched_in_fork(folder, path, *arguments)
        pack(name, folder)


if __name__ == "__main__":
    command, *names = sys.argv[1:]
    os.chdir(SCRIPTS.parent)  # so that no recording names a folder of this machine
    for name in names or NAMES:
        if command == "record":
            record(name)
        accept(name)

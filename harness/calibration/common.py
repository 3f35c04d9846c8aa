"""What the calibration's parts share."""

import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from pitfalls.analysis.verdicts import RunAnalysis, analyse_run
from pitfalls.errors import PitfallsError
from pitfalls.store.folder import RunFolder

SUBJECTS = f"case_dir={Path(__file__).parent / 'subjects'}"
_RUN_AND_PRINT_PEAK = (
    "import resource, sys; from pitfalls.cli import main; code = main(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss); sys.exit(code)"
)


@dataclass(frozen=True)
class Check:
    what: str
    measured: str
    target: str = ""
    met: bool | None = None
    """None for a figure that is only there for comparison."""


@dataclass(frozen=True)
class TimedRun:
    run: RunAnalysis
    wall_s: float
    parent_peak_bytes: int


def timed_python(*arguments: str) -> tuple[str, float]:
    started_s = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise PitfallsError(
            f"a calibration run failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
        )
    return done.stdout, time.perf_counter() - started_s


def timed_run(out: Path, *overrides: str) -> TimedRun:
    output, wall_s = timed_python("-c", _RUN_AND_PRINT_PEAK, "run", *overrides, f"out={out}")
    peak_bytes = int(output.split()[-1]) * (1 if sys.platform == "darwin" else 1024)
    return TimedRun(analyse_run(RunFolder(out).load()), wall_s, peak_bytes)

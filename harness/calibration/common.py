"""What the calibration's parts share."""

import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from pitfalls.analysis.verdicts import RunAnalysis, analyse_run
from pitfalls.errors import PitfallsError
from pitfalls.store.folder import RunFolder

SUBJECTS = f"case_dir={Path(__file__).parent / 'subjects'}"
_WATCH_INTERVAL_S = 0.25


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
    tree_peak_bytes: int
    """Resident memory summed over all processes, so shared pages count more than once."""


def counted(verdicts: Iterable[str], *even_if_absent: str) -> str:
    counts = Counter(verdicts)
    return ", ".join(f"{counts[name]:,} {name}" for name in sorted({*counts, *even_if_absent}))


def timed_python(*arguments: str) -> tuple[str, float]:
    started_s = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise PitfallsError(
            f"a calibration run failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
        )
    return done.stdout, time.perf_counter() - started_s


def timed_run(out: Path, *overrides: str) -> TimedRun:
    """Memory is sampled from outside: a child's ru_maxrss starts at its parent's size."""
    parent_peak_bytes = tree_peak_bytes = 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(timed_python, "-m", "pitfalls", "run", *overrides, f"out={out}")
        while not wait([running], _WATCH_INTERVAL_S).done:
            parent_bytes, tree_bytes = _resident_bytes(f"out={out}")
            parent_peak_bytes = max(parent_peak_bytes, parent_bytes)
            tree_peak_bytes = max(tree_peak_bytes, tree_bytes)
    _, wall_s = running.result()
    return TimedRun(analyse_run(RunFolder(out).load()), wall_s, parent_peak_bytes, tree_peak_bytes)


def _resident_bytes(argument: str) -> tuple[int, int]:
    """Of the child that was given this argument: alone, and with all its descendants."""
    with suppress(psutil.Error):
        for child in psutil.Process().children():
            if argument in child.cmdline():
                own_bytes = child.memory_info().rss
                below = child.children(recursive=True)
                return own_bytes, own_bytes + sum(one.memory_info().rss for one in below)
    return 0, 0

"""What `diagnose` costs a healthy script."""

import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from pitfalls.analysis import stats
from pitfalls.calibration.accuracy import percent_change
from pitfalls.calibration.common import Check, timed_python
from pitfalls.errors import PitfallsError
from pitfalls.units import format_quantity

_PAIRS = 24
_STEPS = 200
_STEP_S = 0.02
_LONG_PAIRS = 10
_UNTIL_STEADY_STEPS, _STEADY_STEPS = 800, 600
_SIZINGS = 3
_WHOLE_RUNS = 3
_DIAGNOSE = ("-m", "pitfalls", "diagnose")
# Left to adapt, glibc returns that loop's activations in each step or never, by the luck of the
# heap's layout. Two plain processes then differ by far more than the target.
_STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
# Its label, a first guess at its batch size, and its environment.
_SUBJECTS: dict[str, tuple[str, int, dict[str, str]]] = {
    "plain": ("a healthy training loop", 10, {}),
    "replay": ("that loop beside a full replay buffer of 500,000 items", 10, {}),
    "predictions": ("a loop that collects predictions", 50, _STEADY_HEAP),
}


def _next_time_s(process: "subprocess.Popen[str]") -> float:
    assert process.stdout is not None
    if not (line := process.stdout.readline()):
        raise PitfallsError(f"a calibration run ended early: {process.args!r}")
    return float(line)


def times_in_turn_s(
    commands: list[list[str]], variables: dict[str, str], timed: range = range(_STEPS)
) -> list[float]:
    """Each command's steps, summed. They take one step each in turn, so drift hits all alike."""
    with ExitStack() as running:
        processes = [
            running.enter_context(
                subprocess.Popen(
                    [sys.executable, *command],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    text=True,
                    env={**os.environ, **variables},
                )
            )
            for command in commands
        ]
        for process in processes:
            _next_time_s(process)  # its set-up
        totals_s = [0.0] * len(processes)
        for step in range(timed.stop):
            for index, process in enumerate(processes):
                print(file=process.stdin, flush=True)
                totals_s[index] += _next_time_s(process) * (step in timed)
        for process in processes:
            process.communicate()
            if process.returncode:  # under `diagnose`, a finding too
                raise PitfallsError(f"a calibration run failed: {process.args!r}")
    return totals_s


def _pairs_s(
    base: list[str],
    other: list[str],
    variables: dict[str, str],
    count: int,
    timed: range = range(_STEPS),
) -> list[tuple[float, float]]:
    """Each goes first in half of the pairs."""
    orders = (1 if pair % 2 else -1 for pair in range(count))
    times_s = (
        times_in_turn_s([base, other][::order], variables, timed)[::order] for order in orders
    )
    return [(base_s, other_s) for base_s, other_s in times_s]


def _sized(script: str, subject: str) -> list[str]:
    """Its command, with steps as near 20 ms as a batch size gets. Longer ones would flatter us."""
    _, batch_size, variables = _SUBJECTS[subject]
    for _ in range(_SIZINGS):
        command = [script, subject, str(batch_size), str(_STEPS), "in_turn"]
        step_s = statistics.fmean(times_in_turn_s([command, command], variables)) / _STEPS
        batch_size = max(1, round(batch_size * _STEP_S / step_s))
    return [script, subject, str(batch_size), str(_STEPS)]


def _slowdown(command: list[str], subject: str, pairs: int, timed: range, most: float) -> Check:
    label, _, variables = _SUBJECTS[subject]
    plain = [*command[:-1], str(timed.stop), "in_turn"]
    pairs_s = _pairs_s(plain, [*_DIAGNOSE, *plain], variables, pairs, timed)
    slowdown = stats.mean([watched_s / plain_s for plain_s, watched_s in pairs_s])
    step_s = statistics.fmean(plain_s for plain_s, _ in pairs_s) / len(timed)
    what = f"Slowdown under `diagnose` of {label}, "
    what += f"{len(timed):,} steps of {format_quantity(step_s, 's')}"
    what += f" after its first {timed.start:,}" * bool(timed.start)
    # Steps that have drifted longer get no more time than that share of 20 ms.
    is_met = slowdown.within(at_most=1 + most * min(1, _STEP_S / step_s)) is True
    return Check(what, percent_change(slowdown), f"{most:.0%}", is_met)


def diagnose(scratch: Path) -> Iterator[Check]:
    # Where it lies, it would count as our own code, whose variables no heap snapshot reads.
    script = str(shutil.copy(Path(__file__).parent / "subjects" / "healthy_script.py", scratch))
    commands = {subject: _sized(script, subject) for subject in _SUBJECTS}
    for subject, command in commands.items():
        yield _slowdown(command, subject, _PAIRS, range(_STEPS), 0.05)
    steady = range(_UNTIL_STEADY_STEPS, _UNTIL_STEADY_STEPS + _STEADY_STEPS)
    yield _slowdown(commands["plain"], "plain", _LONG_PAIRS, steady, 0.01)
    plain = commands["plain"]
    pairs_s = _pairs_s([*plain, "in_turn"], [*plain, "in_turn"], {}, _PAIRS // 2)
    control = stats.mean([second_s / first_s for first_s, second_s in pairs_s])
    yield Check("The training loop against itself, by the same method", percent_change(control))
    walls_s = [
        [timed_python(*command)[1] for command in (plain, [*_DIAGNOSE, *plain])]
        for _ in range(_WHOLE_RUNS)
    ]
    medians_s = map(statistics.median, zip(*walls_s, strict=True))
    what = "That whole command, without and with `diagnose`"
    yield Check(what, "{:.1f} s and {:.1f} s".format(*medians_s))

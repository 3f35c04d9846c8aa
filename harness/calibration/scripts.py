"""How often `compare` on two scripts raises a false alarm, and how often it finds a slowdown."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median

from pitfalls.calibration.common import Check, counted, timed_python
from pitfalls.compare.script_changes import ScriptChanges
from pitfalls.errors import COULD_NOT_TELL_EXIT_CODE, PitfallsError
from pitfalls.store.script_comparison import ComparisonFolder

_RUNS = 20
_FIX_RUNS = 3
_MOST_PLAIN_RUNS = 16
# By what is wrong with it, the code that ends each step of the slower script.
_FAULTS = {
    "a leak": "    globals().setdefault('kept', []).append(model(inputs.repeat(4, 1)))\n",
    "needless evaluation": "    with torch.no_grad():\n        model(inputs.repeat(16, 1))\n",
}


def _compared(before: Path, after: Path, out: Path) -> tuple[ScriptChanges, float]:
    command = [sys.executable, "-m", "pitfalls", "compare", before, after, "--out", out]
    started_s = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode not in (0, 1, COULD_NOT_TELL_EXIT_CODE):
        raise PitfallsError(f"a calibration run failed:\n{done.stderr[-2000:]}")
    changes = ScriptChanges(ComparisonFolder(out).load())
    print(f"  {after.name}: {changes.verdict} after {changes.rounds} rounds", flush=True)
    return changes, time.monotonic() - started_s


def _shows_a_change(changes: ScriptChanges) -> bool:
    is_alike = changes.losses.outcome == "identical" and not any(
        changes.findings.gone + changes.findings.new
    )
    return changes.verdict not in ("no_change", "inconclusive") or not is_alike


def _cost_of_proof(fault: str, faulty: Path, fixed: Path) -> Check:
    plain_s = median(timed_python(str(faulty))[1] for _ in range(_FIX_RUNS))
    command = [sys.executable, "-m", "pitfalls", "compare", str(faulty), str(fixed)]
    ratios, proved = [], 0
    for _ in range(_FIX_RUNS):
        started_s = time.monotonic()
        proved += subprocess.run(command, capture_output=True).stdout.startswith(b"Improvement")
        ratios.append((time.monotonic() - started_s) / plain_s)
    measured = (
        f"proved in {proved} of {_FIX_RUNS}, in {min(ratios):.1f} to {max(ratios):.1f} times "
        f"a plain run of {plain_s:.1f} s"
    )
    is_met = proved == _FIX_RUNS and max(ratios) <= _MOST_PLAIN_RUNS
    return Check(f"`compare` on the fix for {fault}", measured, f"{_MOST_PLAIN_RUNS} times", is_met)


def compare(scratch: Path) -> Iterator[Check]:
    source = (Path(__file__).parent / "subjects" / "compared_script.py").read_text(encoding="utf-8")
    plain, slower = scratch / "plain.py", scratch / "slower.py"
    plain.write_text(source, encoding="utf-8")
    slower.write_text(source.replace("PASSES = 8", "PASSES = 10"), encoding="utf-8")
    runs = [
        _compared(plain, after, scratch / f"{after.stem}-{number}")
        for number in range(_RUNS)
        for after in (plain, slower)
    ]
    alike, slowed = ([changes for changes, _ in runs[start::2]] for start in (0, 1))
    quiet = sum(not _shows_a_change(x) for x in alike)
    measured = f"no change shown in {quiet} of {_RUNS} ({counted(x.verdict for x in alike)})"
    yield Check("`compare` of a script against itself", measured, f"{_RUNS}", quiet == _RUNS)
    times = [x.changes[0] for x in slowed]
    found = sum(x.outcome == "worse" for x in times)
    slowdown = fmean(x.change.value for x in times if x.change) - 1
    measured = f"found in {found} of {_RUNS}, as {slowdown:+.1%} on average"
    what = "`compare` against that script with 25% more passes in a step"
    yield Check(what, measured, f"{_RUNS - 1}", found >= _RUNS - 1)
    rounds, wall_s = [x.rounds for x, _ in runs], median(time_s for _, time_s in runs)
    measured = f"{median(rounds):g} rounds ({min(rounds)} to {max(rounds)}) and {wall_s:.0f} s"
    yield Check("The median of those comparisons", measured)
    for fault, code in _FAULTS.items():
        (scratch / "faulty.py").write_text(source + code, encoding="utf-8")
        yield _cost_of_proof(fault, scratch / "faulty.py", plain)

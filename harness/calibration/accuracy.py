"""Does the harness measure what is there?"""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path

from pitfalls.analysis import stats
from pitfalls.analysis.claims import format_estimate
from pitfalls.calibration.common import SUBJECTS, Check, timed_python, timed_run
from pitfalls.catalogue.metrics import MEMORY_GROWTH, STEP_TIME
from pitfalls.units import format_quantity

TIMERS = ("-m", "pitfalls.calibration.subjects.timers")
PROCESSES = 5


def percent_change(estimate: stats.Estimate) -> str:
    value, low, high = (
        f"{(x or 0) - 1:+.1%}" for x in (estimate.value, estimate.low, estimate.high)
    )
    return f"{value} ({low} to {high})"


def step_time(scratch: Path) -> Iterator[Check]:
    paired = stats.mean([float(timed_python(*TIMERS, "paired")[0]) for _ in range(PROCESSES)])
    what = "Step time under the harness against the bare loop, in turn in one process"
    yield Check(what, percent_change(paired), "within 2%", paired.within(0.98, 1.02) is True)

    def comparison(tool: str, sample_s: list[float], wall_s: float) -> Check:
        measured = f"{format_estimate(stats.mean(sample_s), 's')}, in {wall_s:.1f} s"
        return Check(f"Step time and wall time for five processes: {tool}", measured)

    ours = timed_run(
        scratch / "ours", SUBJECTS, "case=steady", "variants=fixed", f"repeats={PROCESSES}"
    )
    yield comparison(
        "pitfalls, report included", ours.run.cells[0].data.sample("fixed", STEP_TIME), ours.wall_s
    )
    for tool, method in (("a bare loop", "bare"), ("torch.utils.benchmark", "torch")):
        runs = [timed_python(*TIMERS, method) for _ in range(PROCESSES)]
        yield comparison(tool, [float(text) for text, _ in runs], sum(wall_s for _, wall_s in runs))
    _, wall_s = timed_python(*TIMERS, "pyperf", "--quiet", "-o", str(scratch / "pyperf.json"))
    processes = json.loads((scratch / "pyperf.json").read_text())["benchmarks"][0]["runs"]
    yield comparison(
        "pyperf", [statistics.median(x["values"]) for x in processes if "values" in x], wall_s
    )


def leaks(scratch: Path) -> Iterator[Check]:
    sizes = ",".join(str(2**power) for power in (12, 14, 16, 20, 26))
    planted = timed_run(
        scratch / "leaks", SUBJECTS, "case=planted_leak", f"case.params.size_bytes={sizes}"
    )
    for cell in planted.run.cells:
        size_bytes = int(str(cell.cell.spec.params["size_bytes"]))
        error = statistics.fmean(cell.data.sample("buggy", MEMORY_GROWTH)) / size_bytes - 1
        what = f"Error on a planted leak of {format_quantity(size_bytes, 'bytes')} a step"
        yield Check(what, f"{error:+.2%}", "within 2%", cell.verdict == "reproduced")
    idle = timed_run(
        scratch / "idle", SUBJECTS, "case=planted_leak", "variants=fixed", "steps=2000"
    )
    growth = max(map(abs, idle.run.cells[0].data.sample("fixed", MEMORY_GROWTH)))
    what = "Growth read from the harness's own records, over 2,000 empty steps"
    yield Check(what, f"{growth:.2g} B a step", "under 8 B", growth < 8)

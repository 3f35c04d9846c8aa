"""Do the verdicts come out the same every time?"""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from pitfalls.calibration.common import Check, timed_run

RUNS = 10
BUSY_RUNS = 2
# Ends by itself when its parent does.
_SPIN = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"


def verdicts(scratch: Path) -> Iterator[Check]:
    outcomes, loads = [], []
    for number in range(RUNS):
        with ExitStack() as stack:
            if number >= RUNS - BUSY_RUNS:
                spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", _SPIN]))
                stack.callback(spinner.kill)
            # Not on lazy, which is meant to give no verdict without two free cores.
            run = timed_run(scratch / str(number), "tag=founding", "device=cpu").run
        outcomes.append({cell.cell.id: cell.verdict for cell in run.cells})
        trials = (trial for result in run.stored.results.values() for trial in result.trials)
        loads.append(statistics.fmean(trial.other_cpu_cores or 0 for trial in trials))
        print(f"  run {number + 1} of {RUNS}: {sorted(set(outcomes[-1].values()))}", flush=True)
    same = max(map(outcomes.count, outcomes))
    what = f"Founding runs with the same verdicts, the last {BUSY_RUNS} with a core kept busy"
    yield Check(what, f"{same} of {RUNS}", "all", same == RUNS)
    yield Check(
        "Cores that other work took during each of them", ", ".join(f"{x:.1f}" for x in loads)
    )

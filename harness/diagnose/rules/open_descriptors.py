"""Open files that pile up. Each tensor that a loader's worker sent is one."""

from collections.abc import Iterator

import numpy as np

from pitfalls.analysis.series import BLOCKS, steady_rate
from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence, until
from pitfalls.diagnose.rules.piles import Climb

COSTLY_DESCRIPTORS = 16
USUAL_LIMIT = 1024
# A buffer that has levelled off cannot reach the limit by itself.
BOUNDED_BOUND = USUAL_LIMIT // 2


def _finding(per_step: float, total: float, cause: str, fix: str, ending: str = "") -> Finding:
    return Finding(
        "open_descriptors",
        None,
        f"{cause} At the limit, which is often {USUAL_LIMIT:,}, the script fails with "
        "'Too many open files'.",
        f"{per_step:.3g} more per step and {total:,.0f} by now{ending}",
        fix,
        count=per_step,
        share=min(1.0, total / USUAL_LIMIT),
    )


def _held(evidence: Evidence, climb: Climb) -> Finding | None:
    counts = [look.vitals.descriptors or np.nan for look in evidence.timeline.looks]
    opened = climb.per_step(np.nan_to_num(np.fmax.accumulate(np.array(counts, np.float64))))
    held = climb.per_step(climb.pile.series(lambda x: x.descriptors))
    item = climb.pile.largest.item
    if item == "int" and 0.8 * opened <= climb.per_step(climb.pile.counts) <= 1.25 * opened:
        held = opened  # what os.open gave
    if held * climb.steps < COSTLY_DESCRIPTORS or opened < held / 2:
        return None
    is_shared = item in ("tensor", "array")
    finding = _finding(
        min(held, opened),
        climb.total(min(held, opened)),
        "Tensors in shared memory are kept, as a loader's workers send them, and each holds an "
        "open file."
        if is_shared
        else "Open files are kept, and never closed.",
        "Store a .clone() of the tensor." if is_shared else "Close each one, or open it in `with`.",
        until(climb),
    )
    finding.case = "worker_tensors_kept" if is_shared else None
    finding.is_note = climb.is_bounded and climb.total(held) < BOUNDED_BOUND
    finding = evidence.about(climb, finding, 0)
    finding.growth_share = None
    return finding


def findings(evidence: Evidence) -> Iterator[Finding]:
    held = [found for climb in evidence.climbs if (found := _held(evidence, climb))]
    yield from held
    for loop in evidence.timeline.longest_first():
        counted = [(x.number, x.descriptors) for x in loop.records if x.descriptors is not None]
        if len(counted) >= 2 * BLOCKS:
            steps, counts = np.array(counted, np.float64).T
            rate = steady_rate(steps, counts) - 1.5 * sum(x.count or 0 for x in held)
            if rate * loop.steps >= 2 * COSTLY_DESCRIPTORS:
                yield _finding(
                    rate,
                    rate * loop.steps,
                    "More and more files are open, and none of the script's variables holds them.",
                    "Look for files, sockets, writers or loaders that are opened and not closed.",
                )
                return

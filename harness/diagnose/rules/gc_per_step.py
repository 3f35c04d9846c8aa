"""Calls of `gc.collect()` in the loop."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.recording import Collections
from pitfalls.units import format_quantity

COSTLY_CALLS_PER_STEP = 0.45
COSTLY_S = 1e-3
_LEAST_CALLS = 3


def findings(evidence: Evidence) -> Iterator[Finding]:
    totals = {(x.loop, x.place): x for x in evidence.recording.of(Collections)}
    for total in totals.values():
        loop = evidence.timeline.loops.get(total.loop)
        if loop is None or total.calls < _LEAST_CALLS:
            continue
        spent_s = total.time_s / loop.steps
        yield Finding(
            "gc_per_step",
            "gc_every_step",
            "gc.collect() runs in the loop, and visits every Python object each time.",
            f"{format_quantity(spent_s, 's')} per step, "
            f"from {total.calls} calls in {loop.steps} steps",
            "Remove it. Reference counting frees tensors, unless they are in a cycle.",
            total.place,
            time_per_step_s=spent_s,
            count=total.calls / loop.steps,
            is_note=total.calls < COSTLY_CALLS_PER_STEP * loop.steps or spent_s < COSTLY_S,
            share=min(1.0, loop.share_of_step(spent_s)),
            saves_s=spent_s,
            saves_share=evidence.costs.share(total.time_s) or None,
        )

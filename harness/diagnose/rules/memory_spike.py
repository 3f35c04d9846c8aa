"""A brief peak, far above what the steps need."""

from collections.abc import Iterator
from math import prod

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import Levels, ModelInput

COSTLY_EXCESS_BYTES = 128 * 2**20
NOTABLE_EXCESS_BYTES = 32 * 2**20
LEAST_EXCESS_SHARE = 0.6
LARGER_BATCH_RATIO = 4


def _grown_bytes(evidence: Evidence) -> float:
    levels = [x.live_bytes for x in evidence.timeline.loops.values() if len(x.records)]
    return float(max(x.max() for x in levels) - min(x.min() for x in levels)) if levels else 0.0


def findings(evidence: Evidence) -> Iterator[Finding]:
    peak, loops = evidence.costs.peak, evidence.timeline.loops
    levels = [x for x in evidence.recording.of(Levels) if x.loop in loops]
    usual = [x for x in levels if loops[x.loop].kind == "training"] or levels
    if not (peak and peak.stack and usual) or peak.activity == "compile":
        return
    # What is kept from step to step is for the rules about growth.
    kept_bytes = _grown_bytes(evidence) if peak.part == "steps" else 0.0
    excess_bytes = peak.size_bytes - max(x.step_bytes for x in usual) - kept_bytes
    if excess_bytes < max(NOTABLE_EXCESS_BYTES, LEAST_EXCESS_SHARE * peak.size_bytes):
        return
    has_cause = any(
        not x.is_note and max(x.saves_bytes or 0, x.total_bytes) > excess_bytes / 3
        for x in evidence.found
    )
    if has_cause:
        return
    inputs = evidence.recording.of(ModelInput)
    calls = [x for x in inputs if x.stack and peak.stack[-len(x.stack) :] == x.stack]
    call = max(calls, key=lambda x: prod(x.shape), default=None)
    ratio = prod(call.shape) / max(1, min(prod(x.shape) for x in inputs)) if call else 0
    step_bytes = peak.size_bytes - excess_bytes
    cost = f"{size(peak.size_bytes)} at the peak, against {size(step_bytes)} in a step"
    if call and ratio >= LARGER_BATCH_RATIO:
        finding = Finding(
            "memory_spike",
            None,
            f"This call gives the model an input of shape {call.shape}, {ratio:,.0f} times the "
            "size that it gets elsewhere.",
            cost,
            "Run it in batches, or on a sample.",
            call.stack[0],
            peak.stack[0],
        )
    else:
        finding = Finding(
            "memory_spike",
            None,
            "The peak is brief, and what fills it is let go again.",
            cost,
            "Do this work in pieces or in place, in the type that is needed in the end, and "
            "release each copy before the next is made.",
            peak.stack[0],
            peak.by_line[0][0] if peak.by_line else None,
        )
    yield from evidence.costs.priced(
        finding, saves_bytes=excess_bytes, least_bytes=COSTLY_EXCESS_BYTES
    )

"""Each step's objects refer to themselves, and wait for the cycle collector with all they hold."""

from collections.abc import Iterator

from pitfalls.analysis.series import sawtooth
from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import COSTLY_BYTES_PER_STEP, Evidence, share_of, size
from pitfalls.diagnose.rules.timeline import LoopSteps
from pitfalls.store.recording import Cycle

_LEAST_STEPS = 12
_HELD_SHARE = 0.3


def _in_loop(evidence: Evidence, loop: LoopSteps) -> Finding | None:
    rise_bytes, falls = sawtooth(loop.numbers, loop.live_bytes)
    waiting_bytes = rise_bytes - sum(rate for own, rate, _ in evidence.explained if own is loop)
    if waiting_bytes < max(COSTLY_BYTES_PER_STEP, rise_bytes / 4):
        return None
    # A buffer that the script clears also climbs and drops, but not when the collector runs.
    collected = [record.collected or 0 for record in loop.records]
    by_collector = sum(collected[index] > collected[index - 1] for index in falls)
    if by_collector < 0.8 * len(falls):
        return None
    cycles = [x for x in evidence.recording.of(Cycle) if x.count > 1]
    # Of several objects in one cycle, the first that was seen in it.
    cycle = next((x for x in cycles if x.bytes_per_step >= _HELD_SHARE * waiting_bytes), None)
    if cycle is None and len(falls) < 2:
        return None
    evidence.explained.append((loop, waiting_bytes, True))
    total_bytes = float(loop.live_bytes.max() - loop.live_bytes.min()) * waiting_bytes / rise_bytes
    return Finding(
        "reference_cycle",
        "reference_cycle",
        f"Each step's {cycle.item} refers to itself, so it waits for the cycle collector with all "
        "that it holds."
        if cycle
        else "Live memory climbs with no variable holding it, and drops when the collector runs.",
        f"{size(waiting_bytes)} per step, and up to {size(total_bytes)} between collections",
        "Remove the reference back to the object, or make it weak."
        if cycle
        else "Look for a reference cycle among the objects made in each step.",
        cycle.place if cycle else None,
        holder=cycle.variable if cycle else None,
        bytes_per_step=waiting_bytes,
        growth_share=share_of(waiting_bytes, rise_bytes),
        total_bytes=total_bytes,
    )


def findings(evidence: Evidence) -> Iterator[Finding]:
    for loop in evidence.timeline.longest_first():
        if len(loop.records) >= _LEAST_STEPS and (finding := _in_loop(evidence, loop)):
            yield finding

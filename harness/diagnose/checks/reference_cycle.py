"""{COSTLY_BYTES_PER_STEP:bytes} a step waits for the cycle collector, in a loop with
{LEAST_RECORDS} recorded steps after its first 3."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pitfalls.analysis.series import sawtooth
from pitfalls.diagnose.model import KIB, Explained, Finding, Kind, Message
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.heap import share_of
from pitfalls.diagnose.profile.timeline import LoopSteps
from pitfalls.store.records.heap import Cycle

COSTLY_BYTES_PER_STEP = 64 * KIB
LEAST_RECORDS = 12
_HELD_SHARE = 0.3

KIND = Kind(
    "reference_cycle",
    "growth",
    order=50,
    needs=("live_memory",),
    after=("retained_graph",),
    memory="each",
)
SAWTOOTH = Message(
    cause="Live memory climbs with no variable holding it, and drops when the collector runs.",
    cost="{size:bytes} per step, and up to {total:bytes} between collections",
    fix="Look for a reference cycle among the objects made in each step.",
    case="reference_cycle",
)
SEEN_CYCLE = replace(
    SAWTOOTH,
    cause="Each step's {cycle.item} refers to itself, so it waits for the cycle collector with all "
    "that it holds.",
    fix="Remove the reference back to the object, or make it weak.",
    needs=("lines", "variables"),
)


def _in_loop(profile: Profile, loop: LoopSteps, explained: list[Explained]) -> Iterator[Finding]:
    rise_bytes, falls = sawtooth(loop.numbers, loop.live_bytes)
    waiting_bytes = rise_bytes - sum(x.bytes_per_step for x in explained if x.loop == loop.number)
    if waiting_bytes < max(COSTLY_BYTES_PER_STEP, rise_bytes / 4):
        return
    # A buffer that the script clears also climbs and drops, but not when the collector runs.
    collected = [record.collected or 0 for record in loop.records]
    by_collector = sum(collected[index] > collected[index - 1] for index in falls)
    cycles = [x for x in profile.of(Cycle) if x.count > 1]
    # Of several objects in one cycle, the first that was seen in it.
    cycle = next((x for x in cycles if x.bytes_per_step >= _HELD_SHARE * waiting_bytes), None)
    if by_collector >= 0.8 * len(falls) and (cycle or len(falls) >= 2):
        total_bytes = float(np.ptp(loop.live_bytes)) * waiting_bytes / rise_bytes
        yield Finding(
            SEEN_CYCLE if cycle else SAWTOOTH,
            cycle.place if cycle else None,
            {"cycle": cycle, "size": waiting_bytes, "total": total_bytes},
            holder=cycle.variable if cycle else None,
            bytes_per_step=waiting_bytes,
            growth_share=share_of(waiting_bytes, rise_bytes),
            total_bytes=total_bytes,
            explains=Explained(loop.number, waiting_bytes),
        )


def check(profile: Profile, found: Sequence[Finding]) -> Iterator[Finding]:
    for loop in (x for x in profile.timeline.longest_first() if len(x.records) >= LEAST_RECORDS):
        yield from _in_loop(profile, loop, profile.heap.explained(found))

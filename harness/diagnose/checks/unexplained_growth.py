"""{COSTLY_BYTES_PER_STEP:bytes} a step and {LEAST_SHARE:share} of the growth are left over by the
other kinds, in a loop with {LEAST_RECORDS} recorded steps after its first 3. Or twice as many steps
steadily double in time.

A note if inputs, episodes or a cache get longer, or the loop is an evaluation's comprehension; or
under {DOUBTFUL_BYTES_PER_STEP:bytes} a step, if shapes keep changing or only the resident size can
be read.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from pitfalls.analysis.series import block_quantiles
from pitfalls.diagnose.model import KIB, MIB, SPECIFIC_KINDS, Explained, Finding, Kind, Message
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.heap import share_of
from pitfalls.diagnose.profile.time import TimeView
from pitfalls.diagnose.profile.timeline import LoopSteps
from pitfalls.store.records.autograd import Backwards
from pitfalls.store.records.heap import Stored
from pitfalls.store.records.location import Location
from pitfalls.store.records.memory import HOST, Allocated, Comprehension

COSTLY_BYTES_PER_STEP = 64 * KIB
COSTLY_TOTAL_BYTES = 256 * MIB
# Up to here it may be torch's cache of kernels, or the resident size's own drift.
DOUBTFUL_BYTES_PER_STEP = MIB
# Sizes are estimates, so a remainder smaller than this share of the growth says nothing.
LEAST_SHARE = 0.3
SLOWER_RATIO = 2.0
SLOWER_S = 1e-3
LEAST_RECORDS = 12
_LINES_SHARE = 2 / 3

KIND = Kind(
    "unexplained_growth",
    "growth",
    order=380,
    after=(SPECIFIC_KINDS,),
    explains_growth=False,
    memory="each",
)
UNHELD = Message(
    cause="Live memory keeps growing, and nothing that the script's variables hold explains it.",
    cost="{size:bytes} per step over {steps} steps",
    fix="Look for what a library keeps: open figures, logs, a cache, or itertools.cycle(loader).",
    needs=("live_memory",),
)
KERNEL_CACHE = replace(
    UNHELD, fix="The inputs keep changing shape, so torch may be caching a kernel for each."
)
RESIDENT = replace(
    UNHELD, fix="Only the resident size could be read, and that grows by itself too."
)
COLLECTED = replace(
    UNHELD,
    cause="Live memory grows while a comprehension collects an evaluation's results.",
    fix="Nothing, if all of them are needed and fit. Otherwise keep only a summary of each.",
)
SLOWER = Message(
    cause="Steps get steadily slower, for no reason that the probes know.",
    cost="from {first:s} to {last:s} per step over {steps} steps",
    fix="Look for work that is redone over the whole history at each step.",
)
MORE_WORK = replace(
    SLOWER, fix="Nothing, if the inputs or episodes get longer, or each step reads a growing cache."
)


def _allocating_line(profile: Profile, loop: LoopSteps, bytes_per_step: float) -> Location | None:
    """The only one that allocates about that much of what stays. Samples could only guess it."""
    rates: Sequence[tuple[Location, float]]
    if profile.memory == HOST:
        rates = [
            y for x in profile.of(Allocated) if x.loop == loop.number for y in x.bytes_per_step
        ]
    else:  # a device's peak has its allocator's own lines
        rates = [(at, x / loop.steps) for at, x in (profile.peak.by_line if profile.peak else ())]
    held = {x.made_at or x.place for x in profile.of(Stored)}
    fitting = [at for at, x in rates if 0.5 <= x / bytes_per_step <= 1.5]
    unheld = [x for x in fitting if x not in held] or fitting
    return unheld[0] if len(unheld) == 1 else None


def _memory(profile: Profile, loop: LoopSteps, explained: list[Explained]) -> Finding | None:
    (growth_bytes, steps), loops = loop.growth, profile.timeline.loops
    # What other loops add between this one's steps shows here too.
    is_interleaved = np.ptp(loop.overall_steps) > np.ptp(loop.numbers)
    own = (x for x in explained if x.stays or steps < loop.steps)
    own = (x for x in own if x.loop == loop.number or is_interleaved)
    left_bytes = growth_bytes - sum(
        x.bytes_per_step * loops[x.loop].steps / loop.steps for x in own
    )
    total_bytes = left_bytes * steps
    is_costly = left_bytes >= COSTLY_BYTES_PER_STEP or total_bytes >= COSTLY_TOTAL_BYTES
    if not is_costly or left_bytes < LEAST_SHARE * growth_bytes:
        return None
    message, is_resident = UNHELD, profile.identity.live_source == "rss"
    if left_bytes < DOUBTFUL_BYTES_PER_STEP:
        message = RESIDENT if is_resident else message
        message = KERNEL_CACHE if profile.timeline.shapes_vary(loop) else message
    if Comprehension(loop.number) in profile.of(Comprehension) and not profile.failure:
        message = COLLECTED
    return Finding(
        message,
        _allocating_line(profile, loop, left_bytes),
        {"size": left_bytes, "steps": steps},
        bytes_per_step=left_bytes,
        growth_share=share_of(left_bytes, growth_bytes),
        total_bytes=total_bytes,
        is_note=message is not UNHELD,
    )


def _slowing_line(time: TimeView, loop: LoopSteps) -> Location | None:
    """The one with most of a step's rise in time, from the early stretches to the last two."""
    stretches = [x for x in time.stretches if x.loop == loop.number and x.steps]
    rises_s: defaultdict[Location, float] = defaultdict(float)
    for part, sign in ((stretches[:-2], -1), (stretches[-2:], 1)):
        steps = sum(x.steps for x in part)
        for spent in (x for stretch in part for x in stretch.spent if x.stack):
            rises_s[spent.stack[0]] += sign * spent.time_s / steps
    least_s = _LINES_SHARE * sum(max(0, x) for x in rises_s.values())
    return next((at for at, rise_s in rises_s.items() if rise_s > least_s), None)


def _time(profile: Profile, loop: LoopSteps) -> Finding | None:
    # A low quantile, because other work on the machine only ever adds time.
    typical_s, heap = block_quantiles(loop.times_s, 0.25), profile.heap
    first_s, last_s = float(typical_s[0]), float(typical_s[-1])
    if overlap := profile.overlaps.get(loop.number):  # the host runs ahead until the queue is full
        first_s = max(first_s, sum((overlap.busy_s or {}).values()))
    steadily = np.all(np.diff(typical_s) > 0.03 * (last_s - first_s))
    if not steadily or last_s < max(SLOWER_RATIO * first_s, first_s + SLOWER_S):
        return None
    tensors = (x for x in (*heap.growths, *heap.swellings) if x.group.largest.item == "tensor")
    has_cache = loop.kind == "forward" and any(
        x.loop is loop and heap.is_by_design(x) for x in tensors
    )
    # As when an agent's episodes get longer.
    nodes = [x.nodes for x in profile.of(Backwards) if x.nodes]
    has_more_work = loop.kind == "training" and bool(nodes) and nodes[-1] >= 1.5 * nodes[0]
    is_natural = has_cache or has_more_work or profile.timeline.shapes_keep_coming(loop)
    return Finding(
        MORE_WORK if is_natural else SLOWER,
        _slowing_line(profile.host_time, loop),
        {"first": first_s, "last": last_s, "steps": loop.steps},
        time_per_step_s=last_s - first_s,
        share=1 - first_s / last_s,
        is_note=is_natural,
    )


def check(profile: Profile, found: Sequence[Finding]) -> Iterator[Finding]:
    loops, explained = profile.timeline.longest_first(), profile.heap.explained(found)
    memory = (_memory(profile, x, explained) for x in loops if len(x.records) >= LEAST_RECORDS)
    if worst := max(filter(None, memory), key=lambda x: x.total_bytes, default=None):
        yield worst
    has_cause = any(other.slows_over_time and not other.is_note for other in found)
    if profile.main is profile and not has_cause:
        timed = (x for x in loops if x.kind != "fetch" and len(x.times_s) >= 2 * LEAST_RECORDS)
        yield from islice(filter(None, (_time(profile, x) for x in timed)), 1)

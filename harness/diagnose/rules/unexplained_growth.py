"""Growth in memory or time that the other rules leave over."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pitfalls.analysis.series import block_quantiles, steady_rate
from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import Costs
from pitfalls.diagnose.rules.evidence import COSTLY_BYTES_PER_STEP, Evidence, share_of, size
from pitfalls.diagnose.rules.timeline import LoopSteps
from pitfalls.store.place import Place
from pitfalls.store.recording import Backwards, Identity
from pitfalls.units import format_quantity

COSTLY_TOTAL_BYTES = 256 * 2**20
# Up to here it may be torch's cache of kernels, or the resident size's own drift.
DOUBTFUL_BYTES_PER_STEP = 2**20
# Sizes are estimates, so a remainder smaller than this share of the growth says nothing.
LEAST_SHARE = 0.3
SLOWER_RATIO = 2.0
SLOWER_S = 1e-3
_LEAST_STEPS = 12


def _memory(evidence: Evidence, loop: LoopSteps) -> Finding | None:
    growth_bytes = steady_rate(loop.numbers, loop.live_bytes)
    # What other loops add between this one's steps shows here too.
    is_interleaved = np.ptp(loop.overall_steps) > np.ptp(loop.numbers)
    explained_bytes = sum(
        rate * own.steps / loop.steps
        for own, rate, stays in evidence.explained
        if stays and (own is loop or is_interleaved)
    )
    left_bytes = growth_bytes - explained_bytes
    is_costly = left_bytes >= COSTLY_BYTES_PER_STEP or left_bytes * loop.steps >= COSTLY_TOTAL_BYTES
    if not is_costly or left_bytes < LEAST_SHARE * growth_bytes:
        return None
    finding = Finding(
        "unexplained_growth",
        None,
        "Live memory keeps growing, and nothing that the script's variables hold explains it.",
        f"{size(left_bytes)} per step over {loop.steps} steps",
        "Look for what a library keeps: open figures, logs, a cache, or itertools.cycle(loader).",
        bytes_per_step=left_bytes,
        growth_share=share_of(left_bytes, growth_bytes),
        total_bytes=left_bytes * loop.steps,
    )
    peak = evidence.costs.peak
    if peak and peak.by_line and 0.5 <= peak.by_line[0][1] / finding.total_bytes <= 1.5:
        finding.place = peak.by_line[0][0]  # where about that much was allocated and not freed
    identity = evidence.recording.last(Identity)
    if left_bytes < DOUBTFUL_BYTES_PER_STEP:
        if evidence.shapes_vary(loop):
            finding.is_note = True
            finding.fix = (
                "The inputs keep changing shape, so torch may be caching a kernel for each."
            )
        elif identity and identity.live_source == "rss":
            finding.is_note = True
            finding.fix = "Only the resident size could be read, and that grows by itself too."
    return finding


def _slowing_line(costs: Costs, loop: LoopSteps) -> Place | None:
    """The one whose time per step rose the most, from the earlier stretches to the last two."""
    stretches = [x for x in costs.stretches if x.loop == loop.number and x.steps]
    rises_s: defaultdict[Place, float] = defaultdict(float)
    for part, sign in ((stretches[:-2], -1), (stretches[-2:], 1)):
        steps = sum(x.steps for x in part)
        for spent in (x for stretch in part for x in stretch.spent if x.stack):
            rises_s[spent.stack[0]] += sign * spent.time_s / steps
    return max(rises_s, key=rises_s.__getitem__, default=None)


def _time(evidence: Evidence, loop: LoopSteps) -> Finding | None:
    # A low quantile, because other work on the machine only ever adds time.
    typical_s = block_quantiles(loop.times_s, 0.25)
    first_s, last_s = float(typical_s[0]), float(typical_s[-1])
    steadily = np.all(np.diff(typical_s) > 0.03 * (last_s - first_s))
    if not steadily or last_s < max(SLOWER_RATIO * first_s, first_s + SLOWER_S):
        return None
    before, after = (format_quantity(value, "s") for value in (first_s, last_s))
    has_cache = any(
        climb.loop is loop
        and climb.pile.largest.item == "tensor"
        and loop.kind == "forward"
        and evidence.is_by_design(climb)
        for climb in (*evidence.climbs, *evidence.swells)
    )
    # As when an agent's episodes get longer.
    nodes = [x.nodes for x in evidence.recording.of(Backwards) if x.nodes]
    has_more_work = loop.kind == "training" and bool(nodes) and nodes[-1] >= 1.5 * nodes[0]
    is_natural = has_cache or has_more_work or evidence.shapes_vary(loop)
    return Finding(
        "unexplained_growth",
        None,
        "Steps get steadily slower, for no reason that the probes know.",
        f"from {before} to {after} per step over {loop.steps} steps",
        "Nothing, if the inputs or episodes get longer, or each step reads a growing cache."
        if is_natural
        else "Look for work that is redone over the whole history at each step.",
        _slowing_line(evidence.costs, loop),
        time_per_step_s=last_s - first_s,
        is_note=is_natural,
        share=1 - first_s / last_s,
    )


def findings(evidence: Evidence) -> Iterator[Finding]:
    loops = evidence.timeline.longest_first()
    memory = (_memory(evidence, x) for x in loops if len(x.records) >= _LEAST_STEPS)
    if worst := max(filter(None, memory), key=lambda x: x.total_bytes, default=None):
        yield worst
    if not any(other.slows_over_time and not other.is_note for other in evidence.found):
        timed = (x for x in loops if x.kind != "fetch" and len(x.times_s) >= 2 * _LEAST_STEPS)
        if slower := next(filter(None, (_time(evidence, x) for x in timed)), None):
            yield slower

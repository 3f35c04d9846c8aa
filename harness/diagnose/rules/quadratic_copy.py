"""All that was collected so far is copied again at each step, whether the result is kept or not."""

from collections.abc import Iterator
from itertools import pairwise

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import seconds
from pitfalls.diagnose.rules.evidence import Evidence, size, until
from pitfalls.diagnose.rules.piles import Climb
from pitfalls.diagnose.rules.timeline import LoopSteps
from pitfalls.store.place import Place
from pitfalls.store.recording import Operation, Sample

COSTLY_BYTES = 64 * 1024
# What grows by design must be this large, and its copy must take this share of a step.
BY_DESIGN_BOUNDS = (2**20, 0.1)
# A model reads all of its cache in each step anyway, so the copy adds only a constant factor.
CACHE_BOUNDS = (64 * 2**20, 0.5)
COPY_BYTES_PER_S = 4e9
"""To estimate a copy's time. An accelerator is faster, which only makes this cautious."""
_LEAST_SAMPLES = 4
_LEAST_JOINS = 32
_LEAST_SWELLING = 5
_FIX = "Keep the pieces in a list and join them once, or fill a tensor allocated beforehand."


def _joins(evidence: Evidence) -> dict[tuple[int, Place, bool], list[Operation]]:
    """For each line, its first joins for as long as they got larger."""
    found: dict[tuple[int, Place, bool], list[Operation]] = {}
    for sample in evidence.recording.of(Sample):
        for join in sample.operations:
            if join.kind == "join" and sample.loop in evidence.timeline.loops:
                found.setdefault((sample.loop, join.place, join.in_module), []).append(join)
    for joins in found.values():
        stalls = (n for n, (a, b) in enumerate(pairwise(joins), 1) if b.size_bytes <= a.size_bytes)
        del joins[next(stalls, len(joins)) :]
    return found


def _finding(
    cause: str, cost: str, copied_bytes: float, loop: LoopSteps, bounds: tuple[int, float]
) -> Finding:
    share = min(1.0, loop.share_of_step(copied_bytes / COPY_BYTES_PER_S))
    return Finding(
        "quadratic_copy",
        "cat_in_loop",
        cause,
        cost,
        _FIX,
        bytes_per_step=copied_bytes,
        is_note=copied_bytes < bounds[0] or share < bounds[1],
        slows_over_time=True,
        share=share,
    )


def _joined_in_module(evidence: Evidence, climb: Climb) -> bool | None:
    """Whether a model does the joining, as for its cache. None if the samples saw no join."""
    stored = evidence.stored(climb.pile.key)
    places = (stored.place, stored.made_at) if stored else ()
    in_loop = {key[1:]: x for key, x in _joins(evidence).items() if key[0] == climb.loop.number}
    growing = [(place, in_module) for (place, in_module), x in in_loop.items() if len(x) > 1]
    own = [key for key in growing if key[0] in places] or growing
    own = own or [key for key in in_loop if key[0] in places]
    return all(in_module for _, in_module in own) if own else None


def _rebuilt(evidence: Evidence, climb: Climb) -> Finding:
    peak_bytes, added_bytes = float(climb.levels[climb.rises[-1]]), climb.per_step(climb.levels)
    in_module, is_by_design = _joined_in_module(evidence, climb), evidence.is_by_design(climb)
    bounds = (COSTLY_BYTES, 0.0)
    if is_by_design:
        bounds = CACHE_BOUNDS if in_module and climb.loop.kind == "forward" else BY_DESIGN_BOUNDS
    # What is rebuilt once an epoch is copied in few of the steps.
    rests = climb.rises[-1] - climb.rises[0] + 1 - len(climb.rises)
    is_rare = rests > len(climb.rises) / 3
    copied_bytes = peak_bytes * len(climb.rises) / climb.steps if is_rare else peak_bytes
    finding = _finding(
        "A growing tensor is rebuilt again and again, which copies everything collected so far.",
        f"{size(copied_bytes)} copied per step by now, {size(added_bytes)} more each step"
        + until(climb),
        copied_bytes,
        climb.loop,
        bounds,
    )
    is_sampled = any(x.loop == climb.loop.number for x in evidence.recording.of(Sample))
    if is_rare or (is_sampled and in_module is None and climb.pile.largest.item == "tensor"):
        # Then only the growth is sure. It may also be a batch of longer and longer inputs.
        is_costly = added_bytes >= COSTLY_BYTES and not (is_by_design or climb.is_bounded)
        finding.is_note = not is_costly or (not is_rare and evidence.shapes_vary(climb.loop))
    return evidence.about(climb, finding, added_bytes)


def _is_notable(finding: Finding) -> bool:
    return (finding.bytes_per_step or 0) >= COSTLY_BYTES


def _within_a_step(evidence: Evidence) -> Iterator[Finding]:
    costs = evidence.costs
    samples = (x for x in evidence.recording.of(Sample) if x.loop in evidence.timeline.loops)
    joins = {x.place: (y.loop, x) for y in samples for x in y.operations if x.swollen_bytes}
    for place, (loop, join) in joins.items():
        if join.calls >= _LEAST_JOINS and join.swollen_bytes >= _LEAST_SWELLING * join.size_bytes:
            finding = Finding(
                "quadratic_copy",
                "cat_in_loop",
                "Within each step, everything collected so far is joined again at every turn.",
                f"{join.calls:,} joins in a step, which grow past {size(join.swollen_bytes)}",
                "Keep the pieces in a list, and join them once.",
                place,
                count=join.calls,
            )
            time_s = min(seconds(costs.at(place)), join.time_s * costs.steps_in(loop))
            yield from costs.priced(finding, time_s=time_s, avoidable=0.95)


def findings(evidence: Evidence) -> Iterator[Finding]:
    yield from _within_a_step(evidence)
    arrays = (x for x in evidence.swells if x.pile.largest.item in ("tensor", "array"))
    rebuilt = [_rebuilt(evidence, climb) for climb in arrays]
    yield from filter(_is_notable, rebuilt)
    known = {place for finding in rebuilt for place in (finding.place, finding.made_at)}
    for (number, place, in_module), joins in _joins(evidence).items():
        first_bytes, last_bytes = joins[0].size_bytes, joins[-1].size_bytes
        if len(joins) >= _LEAST_SAMPLES and last_bytes >= 3 * first_bytes and place not in known:
            loop = evidence.timeline.loops[number]
            by_design = CACHE_BOUNDS if in_module else BY_DESIGN_BOUNDS
            bounds = by_design if loop.kind == "forward" else (COSTLY_BYTES, 0.0)
            finding = _finding(
                "Everything collected so far is joined again at each step.",
                f"{size(last_bytes)} copied per step at the last look",
                last_bytes,
                loop,
                bounds,
            )
            finding.place, finding.time_per_step_s = place, joins[-1].time_s
            finding.share = max(finding.share, min(1.0, loop.share_of_step(joins[-1].time_s)))
            finding.is_note = last_bytes < bounds[0] or finding.share < bounds[1]
            if _is_notable(finding):
                yield finding

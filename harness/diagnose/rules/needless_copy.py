"""Copies of what a broadcast would have shared, and deep copies in every step."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import ITEM_BYTES, Costs, costliest_line, seconds
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import LineWork, StepWork

LEAST_REPEATS = 4
SLOWEST_COPY_BYTES_PER_S = 1e9
_REPEATING = ("repeat", "tile", "repeat_interleave")
_PRODUCTS = ("matmul", "einsum")


def _broadcast_copy(costs: Costs, work: StepWork, line: LineWork) -> Iterator[Finding]:
    copies = [x for x in line.operators if x.copy and x.name in (*_REPEATING, *_PRODUCTS)]
    if (calls := max(copies, key=lambda x: x.copy or (0, 0), default=None)) is None:
        return
    before, after = calls.copy or (1, 1)
    if before == 1 or after < LEAST_REPEATS * before:
        return
    is_product = calls.name in _PRODUCTS
    finding = Finding(
        "needless_copy",
        "mask_repeat",
        f"{calls.name} makes {after // before:,} copies of an operand, to broadcast it."
        if is_product
        else f"{calls.name} makes {after // before:,} real copies of the same values.",
        f"{size(after * ITEM_BYTES)} for {size(before * ITEM_BYTES)} of values",
        "Write it with torch.einsum, or move the dimension that they do not share into the rows."
        if is_product
        else "Leave the dimension at size 1 for broadcasting, or use expand.",
        line.place,
        count=after / before,
    )
    own_s = sum(x.time_s for x in line.operators)
    # A product's backward is as large as its copy, and goes with it.
    time_s = costs.line_s(work, line) * (1 if is_product else calls.time_s / max(own_s, 1e-9))
    copied_bytes = (after - before) * ITEM_BYTES
    if not is_product:  # what is over went into first touches of memory that something else keeps
        all_bytes = copied_bytes * calls.count * costs.steps_in(work.loop)
        time_s = min(time_s, all_bytes / SLOWEST_COPY_BYTES_PER_S)
    saves_bytes = costs.within_steps(copied_bytes)
    yield from costs.priced(finding, time_s=time_s, avoidable=0.9, saves_bytes=saves_bytes)


def findings(evidence: Evidence) -> Iterator[Finding]:
    costs = evidence.costs
    for work in costs.logged_steps:
        for line in work.lines:
            yield from _broadcast_copy(costs, work, line)
    copying = costs.where(lambda x: x.activity == "deep_copy")
    place = costliest_line(copying)
    if place and costs.runs[place]:
        finding = Finding(
            "needless_copy",
            None,
            "copy.deepcopy runs in every step, and walks each object in Python.",
            "",
            "Copy once, and then update the copy in place. Or copy only what is changed.",
            place,
        )
        yield from costs.priced(finding, time_s=seconds(copying), avoidable=0.9)

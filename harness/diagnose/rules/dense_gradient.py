"""A small part of a tensor is used, and backward builds a gradient for all of it."""

from collections.abc import Iterator
from math import prod

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import ITEM_BYTES, Costs, elements, seconds
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import GraphShape, LineWork, StepWork

LEAST_PICKS = 32
LEAST_PICKED_FROM = 4096
LEAST_GATHER_RATIO = 16
MOST_ROWS_SHARE = 0.05
COSTLY_TABLE_BYTES = 16 * 2**20
_PICKING_NODES = ("SelectBackward", "SliceBackward", "IndexBackward", "IndexSelectBackward")
_WRITING_NODES = ("CopySlices", "torch::autograd::CopySlices")
_PICKING = ("select", "slice", "index", "index_select", "narrow")


def _picks(costs: Costs, work: StepWork, line: LineWork) -> Iterator[Finding]:
    nodes = [x for x in line.backward if x.name.startswith(_PICKING_NODES + _WRITING_NODES)]
    is_written = any(x.name.startswith(_WRITING_NODES) for x in nodes)
    largest = max((elements(x) for x in line.operators if x.name in _PICKING), default=0)
    count = sum(x.count for x in nodes)
    if count >= LEAST_PICKS and largest >= LEAST_PICKED_FROM:
        finding = Finding(
            "dense_gradient",
            "index_in_loop",
            "This line indexes a tensor that needs gradients again and again, and each index "
            "sends back a gradient of the whole tensor's size.",
            f"{count:,} gradients of up to {size(largest * ITEM_BYTES)} in a backward",
            "Collect the pieces in a list, and stack them once."
            if is_written
            else "Work on the whole tensor, or split it once with unbind or split.",
            line.place,
            count=count,
        )
        yield from costs.priced(finding, time_s=costs.backward_s(work, nodes), avoidable=0.95)


def _gathered(costs: Costs, work: StepWork, line: LineWork) -> Iterator[Finding]:
    """From a tensor that only gather reads, so that it is an expanded view and not a result."""
    nodes = [x for x in line.backward if x.name.startswith(("Gather", "Expand"))]
    for calls in (x for x in line.operators if x.name == "gather" and nodes):
        count, every = elements(calls), [x for one in work.lines for x in one.operators]
        is_view = any(x.name.startswith("expand") for x in every)
        is_view &= all(x.name == "gather" for x in every if elements(x) == count)
        has_view_node = any(x.name.startswith("Expand") for y in work.lines for x in y.backward)
        if is_view and has_view_node and count >= LEAST_GATHER_RATIO * prod(calls.shapes[-1]):
            finding = Finding(
                "dense_gradient",
                "index_in_loop",
                f"gather takes a few values out of a view of shape {calls.shapes[0]}, and its "
                "backward builds a gradient of that whole shape.",
                f"{size(count * ITEM_BYTES)} of gradient",
                "Index the tensor as it was before expand.",
                line.place,
            )
            yield from costs.priced(
                finding,
                time_s=costs.backward_s(work, nodes),
                avoidable=0.9,
                saves_bytes=costs.within_steps(count * ITEM_BYTES),
            )


def _tables(evidence: Evidence, work: StepWork) -> Iterator[Finding]:
    costs, peak = evidence.costs, evidence.costs.peak
    shapes = (x for x in evidence.recording.of(GraphShape) if x.loop == work.loop)
    uses = [x for x in next((x.sparse_uses for x in shapes), []) if x.what == "embedding"]
    uses = [x for x in uses if x.used_share <= MOST_ROWS_SHARE]
    if not uses or not peak:
        return
    largest, size_bytes = max(uses, key=lambda x: x.size_bytes), sum(x.size_bytes for x in uses)
    finding = Finding(
        "dense_gradient",
        "dense_embedding_grad",
        f"A step looks up at most {largest.used_share:.2%} of an embedding's rows, and gets and "
        "applies a gradient for all of them.",
        f"{size(size_bytes)} of gradient",
        "Pass sparse=True, with an optimizer that takes it: SGD, Adagrad or SparseAdam.",
        largest.place,
        is_note=size_bytes < COSTLY_TABLE_BYTES,
    )
    nodes = (x for line in work.lines for x in line.backward if x.name.startswith("Embedding"))
    weights_share = min(1.0, size_bytes / max(1, peak.by_kind["parameters"]))
    optimizer_s = weights_share * seconds(costs.where(lambda x: x.phase == "optimizer"))
    yield from costs.priced(
        finding,
        time_s=costs.backward_s(work, nodes) + optimizer_s,
        avoidable=0.95,
        saves_bytes=costs.within_steps(size_bytes),
    )


def findings(evidence: Evidence) -> Iterator[Finding]:
    for work in evidence.costs.logged_steps:
        yield from _tables(evidence, work)
        for line in work.lines:
            yield from _picks(evidence.costs, work, line)
            yield from _gathered(evidence.costs, work, line)

"""{LEAST_PICKS} or more indexings, a gather from an expanded view, or a few rows of a
{COSTLY_TABLE_BYTES:bytes} embedding get a gradient of the whole tensor's size."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from pitfalls.diagnose.model import MIB, Finding, Kind, Message, Waste
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.operators import calls_in, elements
from pitfalls.diagnose.profile.time import TimeView, seconds
from pitfalls.store.records.autograd import GraphShape
from pitfalls.store.records.coverage import Source
from pitfalls.store.records.operators import LineWork, StepWork

LEAST_PICKS = 32
LEAST_PICKED_FROM = 4096
LEAST_GATHER_RATIO = 16
MOST_ROWS_SHARE = 0.05
COSTLY_TABLE_BYTES = 16 * MIB
_PICKING_NODES = ("SelectBackward", "SliceBackward", "IndexBackward", "IndexSelectBackward")
_WRITING_NODES = ("CopySlices", "torch::autograd::CopySlices")
_PICKING = ("select", "slice", "index", "index_select", "narrow")
_NEEDS: tuple[Source, ...] = ("operators", "backward_operators", "autograd_graphs", "time_samples")

KIND = Kind("dense_gradient", "slow_steps", order=300, needs=_NEEDS)
PICKED = Message(
    cause="This line indexes a tensor that needs gradients again and again, and each index sends "
    "back a gradient of the whole tensor's size.",
    cost="{count:,} gradients of up to {size:bytes} in a backward",
    fix="Work on the whole tensor, or split it once with unbind or split.",
    case="index_in_loop",
)
WRITTEN = replace(PICKED, fix="Collect the pieces in a list, and stack them once.")
GATHERED = Message(
    cause="gather takes a few values out of a view of shape {shape}, and its backward builds a "
    "gradient of that whole shape.",
    cost="{size:bytes} of gradient",
    fix="Index the tensor as it was before expand.",
    case="index_in_loop",
)
EMBEDDING = Message(
    cause="A step looks up at most {share:.2%} of an embedding's rows, and gets and applies a "
    "gradient for all of them.",
    cost="{size:bytes} of gradient",
    fix="Pass sparse=True, with an optimizer that takes it: SGD, Adagrad or SparseAdam.",
    case="dense_embedding_grad",
    needs=("saved_tensors",),
)


def _picks(time: TimeView, work: StepWork, line: LineWork) -> Iterator[Finding]:
    nodes = [x for x in line.backward if x.name.startswith(_PICKING_NODES + _WRITING_NODES)]
    message = WRITTEN if any(x.name.startswith(_WRITING_NODES) for x in nodes) else PICKED
    largest = max((elements(x) for x in line.operators if x.name in _PICKING), default=0)
    count = sum(x.count for x in nodes)
    if count >= LEAST_PICKS and largest >= LEAST_PICKED_FROM:
        waste = Waste(time.backward_s(work, nodes), 0.95)
        yield Finding(message, line.place, {"size": work.size_bytes(largest)}, waste, count=count)


def _gathered(time: TimeView, work: StepWork, line: LineWork) -> Iterator[Finding]:
    """From a tensor that only gather reads, so that it is an expanded view and not a result."""
    nodes = [x for x in line.backward if x.name.startswith(("Gather", "Expand"))]
    for calls in (x for x in line.operators if x.name == "gather" and nodes):
        count, every = elements(calls), calls_in(work)
        is_view = any(x.name.startswith("expand") for x in every)
        is_view &= all(x.name == "gather" for x in every if elements(x) == count)
        has_view_node = any(x.name.startswith("Expand") for y in work.lines for x in y.backward)
        if is_view and has_view_node and count >= LEAST_GATHER_RATIO * prod(calls.shapes[-1]):
            values = {"shape": calls.shapes[0], "size": work.size_bytes(count)}
            waste = Waste(time.backward_s(work, nodes), 0.9, work.size_bytes(count))
            yield Finding(GATHERED, line.place, values, waste)


def _tables(profile: Profile, work: StepWork) -> Iterator[Finding]:
    uses = next((x.sparse_uses for x in profile.of(GraphShape) if x.loop == work.loop), [])
    uses = [x for x in uses if x.what == "embedding" and x.used_share <= MOST_ROWS_SHARE]
    if not uses or not profile.peak:
        return
    largest, size_bytes = max(uses, key=lambda x: x.size_bytes), sum(x.size_bytes for x in uses)
    nodes = (x for line in work.lines for x in line.backward if x.name.startswith("Embedding"))
    weights_share = min(1.0, size_bytes / max(1, profile.peak.by_kind["parameters"]))
    optimizer_s = weights_share * seconds(profile.arithmetic.in_phase("optimizer"))
    waste = Waste(profile.arithmetic.backward_s(work, nodes) + optimizer_s, 0.95, size_bytes)
    values = {"share": largest.used_share, "size": size_bytes}
    yield Finding(EMBEDDING, largest.place, values, waste, is_note=size_bytes < COSTLY_TABLE_BYTES)


def check(profile: Profile) -> Iterator[Finding]:
    for work in profile.operators.logged_steps:
        yield from _tables(profile, work)
        for line in work.lines:
            yield from _picks(profile.time, work, line)
            yield from _gathered(profile.arithmetic, work, line)

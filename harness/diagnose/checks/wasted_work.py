"""{LEAST_PADDING_SHARE:share} of an input is padding; a product only selects or scales rows; most
of a layer's output, a sort or an identity matrix is dropped; or attention gets a triangular mask
for {LEAST_MASKED_TOKENS} tokens or more."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from pitfalls.diagnose.model import Finding, Kind, Message, Waste
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.operators import (
    calls_after,
    calls_in,
    elements,
    readers_of,
    share_of_line,
)
from pitfalls.diagnose.profile.time import TimeView, seconds
from pitfalls.store.records.autograd import GraphShape
from pitfalls.store.records.data import ModelInput
from pitfalls.store.records.operators import Calls, LineWork, StepWork

LEAST_PADDING_SHARE = 0.5
LEAST_BATCHES = 3
MOST_SCORED_SHARE = 0.4
MOST_ONES_SHARE = 0.01
LEAST_MASKED_TOKENS = 512
LEAST_KEPT_RATIO = 8
LEAST_MADE_ELEMENTS = 2**15
_ATTENTION = "scaled_dot_product_attention"
_PICKING = frozenset({"select", "slice"})
_CHEAPER_WAYS = {
    "eye": "Use torch.nn.functional.one_hot.",
    "sort": "Use topk or kthvalue.",
    "argsort": "Use topk.",
    "randperm": "Draw with torch.randint, or shuffle once for each epoch.",
}
COPIES = 3
"""A one-hot input is first made as int64. Scores come with log-probabilities and two gradients."""

KIND = Kind("wasted_work", "slow_steps", order=290, needs=("time_samples", "device_time"))
PADDING = Message(
    cause="At least {share:.0%} of the {positions} positions in this call's input are padding in "
    "every sample.",
    fix="Pad each batch only to its own longest sample.",
    case="pad_to_max_length",
    needs=("values",),
)
ONE_HOT = Message(
    cause="A matrix product only selects rows, by way of a matrix of zeros and few ones.",
    cost="{size:bytes} for each tensor of that size",
    fix="Look the rows up by index, with nn.Embedding or nn.EmbeddingBag.",
    case="one_hot_input",
    needs=("operators", "autograd_graphs", "saved_tensors", "values"),
)
IGNORED_TARGETS = replace(
    ONE_HOT,
    cause="All targets get scores, and the loss ignores {share:.0%}.",
    fix="Select the positions that have a label before the output layer.",
    case="unused_logits",
)
CUT_AWAY = Message(
    cause="A linear layer runs on {rows:,} rows, and {share:.0%} of its output is cut away.",
    cost="{size:bytes} of output",
    fix="Select the rows before the layer.",
    case="unused_logits",
    needs=("operators",),
)
PART_TAKEN = Message(
    cause="{name} works out all of a large result, and only a part is taken.",
    fix="{cheaper_way}",
    needs=("operators",),
)
DIAGONAL = Message(
    cause="A matrix product only scales rows or columns, by way of a diagonal matrix.",
    fix="Multiply by the vector, with broadcasting.",
    needs=("operators",),
)
CAUSAL_MASK = Message(
    cause="Attention gets a triangular mask as a tensor, so it works out the hidden half too, and "
    "cannot use the flash kernel.",
    cost="{tokens:,} tokens",
    fix="If it is the plain causal mask, pass is_causal=True instead.",
    case="causal_mask_tensor",
    needs=("operators",),
)


def _causal_mask(time: TimeView, work: StepWork, line: LineWork) -> Iterator[Finding]:
    for calls in (x for x in line.operators if x.name == _ATTENTION and x.shapes[3:]):
        tokens = calls.shapes[0][-2]
        makers = {x.name for _, x in readers_of(work, tokens**2)} & {"tril", "triu"}
        if makers and prod(calls.shapes[3]) == tokens**2 and tokens >= LEAST_MASKED_TOKENS:
            waste = Waste(share_of_line(calls, line) * time.line_s(work, line), 0.5)
            yield Finding(CAUSAL_MASK, line.place, {"tokens": tokens}, waste)


def _padding(profile: Profile) -> Iterator[Finding]:
    for stack in (x.stack for x in profile.latest_inputs):
        batches = [x for x in profile.of(ModelInput) if x.stack == stack]
        share = min(x.padding_share or 0 for x in batches)
        if len(batches) >= LEAST_BATCHES and share >= LEAST_PADDING_SHARE:
            spent = profile.arithmetic.spent
            model = (x for x in spent if x.phase == "backward" or stack[0] in x.stack)
            values = {"share": share, "positions": batches[0].shape[1]}
            yield Finding(PADDING, stack[0], values, Waste(seconds(model), share))


def _sparse_uses(profile: Profile) -> Iterator[Finding]:
    works = {work.loop: work for work in profile.operators.logged_steps}
    shapes = (x for x in profile.of(GraphShape) if x.loop in works)
    most_used = {"one_hot": MOST_ONES_SHARE, "ignored_targets": MOST_SCORED_SHARE}
    for use, work in {x.place: (x, works[y.loop]) for y in shapes for x in y.sparse_uses}.values():
        if use.what in most_used and use.used_share <= most_used[use.what]:
            lines = (x for x in work.lines if x.place == use.place)
            time_s = sum(profile.arithmetic.around_s(work, x, use.size_bytes) for x in lines)
            message, unused = (
                ONE_HOT if use.what == "one_hot" else IGNORED_TARGETS,
                1 - use.used_share,
            )
            waste = Waste(time_s, unused, COPIES * use.size_bytes * unused)
            yield Finding(message, use.place, {"size": use.size_bytes, "share": unused}, waste)


def _picked_from(time: TimeView, work: StepWork) -> Iterator[Finding]:
    """A layer's output that no operator reads whole."""
    every = [x for x in calls_in(work) if x.shapes]
    for line in work.lines:
        for calls in (x for x in line.operators if x.name == "linear" and len(x.shapes[0]) >= 3):
            rows, outputs = prod(calls.shapes[0][:-1]), calls.shapes[1][0]
            readers = {x.name for _, x in readers_of(work, rows * outputs)}
            parts = (x.shapes[0] for x in every if x.name not in _PICKING and x is not calls)
            kept = max((prod(x) for x in parts if x[-1:] == [outputs]), default=rows * outputs)
            if readers and readers <= _PICKING and rows * outputs >= LEAST_KEPT_RATIO * kept:
                unused, size_bytes = 1 - kept / (rows * outputs), work.size_bytes(rows * outputs)
                time_s = share_of_line(calls, line) * time.line_s(work, line)
                values = {"rows": rows, "share": unused, "size": size_bytes}
                yield Finding(
                    CUT_AWAY, line.place, values, Waste(time_s, unused, unused * size_bytes)
                )


def _is_only_picked_from(calls: Calls, later: list[Calls]) -> bool:
    if not later or later[0].name not in (("index",) if calls.name == "eye" else _PICKING):
        return False
    count = elements(later[0])
    is_its_result = count == elements(calls) or not calls.shapes[0]
    whole = (x for x in later if elements(x) == count and x.name not in (*_PICKING, "index"))
    return is_its_result and count >= LEAST_MADE_ELEMENTS and next(whole, None) is None


def _is_multiplied(calls: Calls, later: list[Calls]) -> bool:
    """A vector that was spread over a diagonal."""
    side = calls.shapes[0][-1] if calls.shapes[0] else 0
    is_vector = calls.name == "diag_embed" or len(calls.shapes[0]) == 1
    shapes = (shape for x in later if x.name in ("matmul", "mm", "bmm") for shape in x.shapes)
    return is_vector and side**2 >= LEAST_MADE_ELEMENTS and [side, side] in (x[-2:] for x in shapes)


def _made_in_full(time: TimeView, work: StepWork, line: LineWork) -> Iterator[Finding]:
    for calls in line.operators:
        if calls.name in _CHEAPER_WAYS and _is_only_picked_from(calls, calls_after(work, calls)):
            values = {"name": calls.name, "cheaper_way": _CHEAPER_WAYS[calls.name]}
            waste = Waste(share_of_line(calls, line) * time.line_s(work, line), 0.9)
            yield Finding(PART_TAKEN, line.place, values, waste)
        elif calls.name in ("diag", "diag_embed") and _is_multiplied(
            calls, calls_after(work, calls)
        ):
            time_s = time.around_s(
                work, line, work.size_bytes(prod(calls.shapes[0]) * calls.shapes[0][-1])
            )
            yield Finding(DIAGONAL, line.place, waste=Waste(time_s, 0.9))


def check(profile: Profile) -> Iterator[Finding]:
    yield from _padding(profile)
    yield from _sparse_uses(profile)
    for work in profile.operators.logged_steps:
        if work.is_whole:  # or a reader may have been missed
            yield from _picked_from(profile.arithmetic, work)
        for line in work.lines:
            yield from _made_in_full(profile.time, work, line)
            yield from _causal_mask(profile.arithmetic, work, line)

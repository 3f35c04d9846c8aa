"""Arithmetic on padding, on zeros, or for results that are thrown away."""

from collections.abc import Iterator
from math import prod

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import ITEM_BYTES, Costs, elements, seconds
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import Calls, GraphShape, LineWork, ModelInput, StepWork
from pitfalls.store.place import Place

LEAST_PADDING_SHARE = 0.5
LEAST_BATCHES = 3
MOST_SCORED_SHARE = 0.4
MOST_ONES_SHARE = 0.01
LEAST_KEPT_RATIO = 8
LEAST_MADE_ELEMENTS = 2**15
_PICKING = frozenset({"select", "slice"})
_CHEAPER_WAYS = {
    "eye": "Use torch.nn.functional.one_hot.",
    "sort": "Use topk or kthvalue.",
    "argsort": "Use topk.",
    "randperm": "Draw with torch.randint, or shuffle once for each epoch.",
}


def _padding(evidence: Evidence) -> Iterator[Finding]:
    by_stack: dict[tuple[Place, ...], list[ModelInput]] = {}
    for seen in evidence.recording.of(ModelInput):
        by_stack.setdefault(tuple(seen.stack), []).append(seen)
    for stack, batches in by_stack.items():
        share = min(x.padding_share or 0 for x in batches)
        if stack and len(batches) >= LEAST_BATCHES and share >= LEAST_PADDING_SHARE:
            finding = Finding(
                "wasted_work",
                "pad_to_max_length",
                f"At least {share:.0%} of the {batches[0].shape[1]} positions in this call's "
                "input are padding in every sample.",
                "",
                "Pad each batch only to its own longest sample.",
                stack[0],
            )
            spent = evidence.costs.spent
            model = (x for x in spent if x.phase == "backward" or stack[0] in x.stack)
            yield from evidence.costs.priced(finding, time_s=seconds(model), avoidable=share)


def _sparse_uses(evidence: Evidence) -> Iterator[Finding]:
    costs = evidence.costs
    works = {work.loop: work for work in costs.logged_steps}
    shapes = (x for x in evidence.recording.of(GraphShape) if x.loop in works)
    for use, work in {x.place: (x, works[y.loop]) for y in shapes for x in y.sparse_uses}.values():
        time_s = sum(costs.line_s(work, x) for x in work.lines if x.place == use.place)
        if use.what == "one_hot" and use.used_share <= MOST_ONES_SHARE:
            case, copies = "one_hot_input", 3  # they are first made as int64
            cause = "A matrix product only selects rows, by way of a matrix of zeros and few ones."
            fix = "Look the rows up by index, with nn.Embedding or nn.EmbeddingBag."
        elif use.what == "ignored_targets" and use.used_share <= MOST_SCORED_SHARE:
            case, copies = "unused_logits", 3  # the log-probabilities, and two gradients
            cause = f"All targets get scores, and the loss ignores {1 - use.used_share:.0%}."
            fix = "Select the positions that have a label before the output layer."
        else:
            continue
        cost = f"{size(use.size_bytes)} for each tensor of that size"
        yield from costs.priced(
            Finding("wasted_work", case, cause, cost, fix, use.place),
            time_s=time_s,
            avoidable=1 - use.used_share,
            saves_bytes=costs.within_steps(copies * use.size_bytes * (1 - use.used_share)),
        )


def _picked_from(costs: Costs, work: StepWork) -> Iterator[Finding]:
    """A layer's output that no operator reads whole."""
    every = [x for line in work.lines for x in line.operators if x.shapes]
    for line in work.lines:
        for calls in (x for x in line.operators if x.name == "linear" and len(x.shapes[0]) >= 3):
            rows, outputs = prod(calls.shapes[0][:-1]), calls.shapes[1][0]
            readers = {x.name for x in every if rows * outputs in map(prod, x.shapes)}
            parts = (x.shapes[0] for x in every if x.name not in _PICKING and x is not calls)
            kept = max((prod(x) for x in parts if x[-1:] == [outputs]), default=rows * outputs)
            if readers and readers <= _PICKING and rows * outputs >= LEAST_KEPT_RATIO * kept:
                unused = 1 - kept / (rows * outputs)
                finding = Finding(
                    "wasted_work",
                    "unused_logits",
                    f"A linear layer runs on {rows:,} rows, and {unused:.0%} of its output is "
                    "cut away.",
                    f"{size(rows * outputs * ITEM_BYTES)} of output",
                    "Select the rows before the layer.",
                    line.place,
                )
                own_share = calls.time_s / max(1e-9, sum(x.time_s for x in line.operators))
                yield from costs.priced(
                    finding,
                    time_s=own_share * costs.line_s(work, line),
                    avoidable=unused,
                    saves_bytes=costs.within_steps(unused * rows * outputs * ITEM_BYTES),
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


def _made_in_full(costs: Costs, work: StepWork, line: LineWork) -> Iterator[Finding]:
    for calls in line.operators:
        if calls.name in _CHEAPER_WAYS and _is_only_picked_from(calls, work.after(calls)):
            cause = f"{calls.name} works out all of a large result, and only a part is taken."
            fix = _CHEAPER_WAYS[calls.name]
            own_share = calls.time_s / max(1e-9, sum(x.time_s for x in line.operators))
        elif calls.name in ("diag", "diag_embed") and _is_multiplied(calls, work.after(calls)):
            cause = "A matrix product only scales rows or columns, by way of a diagonal matrix."
            fix, own_share = "Multiply by the vector, with broadcasting.", 1.0
        else:
            continue
        finding = Finding("wasted_work", None, cause, "", fix, line.place)
        yield from costs.priced(finding, time_s=own_share * costs.line_s(work, line), avoidable=0.9)


def findings(evidence: Evidence) -> Iterator[Finding]:
    yield from _padding(evidence)
    yield from _sparse_uses(evidence)
    for work in evidence.costs.logged_steps:
        if work.is_whole:  # or a reader may have been missed
            yield from _picked_from(evidence.costs, work)
        for line in work.lines:
            yield from _made_in_full(evidence.costs, work, line)

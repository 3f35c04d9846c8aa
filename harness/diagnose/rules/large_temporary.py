"""A tensor far larger than what it is made from, which is only reduced again."""

from collections.abc import Iterator
from itertools import zip_longest
from math import prod

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import COSTLY_BYTES, ITEM_BYTES, Costs, elements
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import Calls, LineWork, StepWork

LEAST_RATIO = 8
LEAST_TOKENS = 128
COSTLY_PRODUCT_BYTES = 96 * 2**20
"""A matrix product is the right way to get its values. Only its size can be wrong."""
CHUNKED_CALLS = 3
_ELEMENTWISE = (
    *("add", "sub", "mul", "div", "maximum", "minimum"),
    *("eq", "ne", "lt", "le", "gt", "ge"),
)
_PRODUCTS = ("matmul", "mm", "bmm")
_REDUCING = (
    *("sum", "mean", "var", "std", "norm", "linalg_norm", "linalg_vector_norm", "logsumexp"),
    *("max", "min", "amax", "amin", "argmax", "argmin", "median", "topk", "sort", "argsort"),
    *("any", "all", "diag", "diagonal", "trace"),
)
_LAYERS = (
    "linear",
    "conv",
    "batch_norm",
    "layer_norm",
    "group_norm",
    "cross_entropy",
    "addmm",
    "embedding",
)


def _result_elements(calls: Calls) -> int:
    """Of a broadcast or a product. 0 for any other operator."""
    if len(calls.shapes) < 2 or not all(calls.shapes[:2]):
        return 0
    first, second = calls.shapes[:2]
    if calls.name in _ELEMENTWISE:
        return prod(map(max, zip_longest(first[::-1], second[::-1], fillvalue=1)))
    if calls.name in (*_PRODUCTS, "cdist") and min(len(first), len(second)) >= 2:
        columns = second[-2 if calls.name == "cdist" else -1]
        return max(prod(first[:-2]), prod(second[:-2])) * first[-2] * columns
    return 0


def _readers(work: StepWork, count: int) -> list[tuple[LineWork, Calls]]:
    """The log has no identities, so an operand of that many elements is taken for the tensor."""
    return [
        (line, calls)
        for line in work.lines
        for calls in line.operators
        if count in map(prod, calls.shapes)
    ]


def _attention(costs: Costs, work: StepWork, line: LineWork, calls: Calls) -> Iterator[Finding]:
    shape = calls.shapes[0]
    readers = _readers(work, prod(shape))
    names = {x.name for _, x in readers}
    if len(shape) < 3 or min(shape[-2:]) < LEAST_TOKENS or names.isdisjoint(_PRODUCTS):
        return
    is_built_in = any(x.activity == "layer" for x in costs.at(line.place)) and "mean" in names
    matrix_bytes = prod(shape) * ITEM_BYTES
    finding = Finding(
        "large_temporary",
        "attention_weights" if is_built_in else "manual_attention",
        f"Attention builds its whole matrix of weights, of shape {shape}.",
        f"{calls.count} of {size(matrix_bytes)} in a step",
        "Pass need_weights=False, unless the weights are used."
        if is_built_in
        else "Use torch.nn.functional.scaled_dot_product_attention.",
        line.place,
    )
    # Backward keeps each layer's weights, and works on two more such matrices at a time.
    matrices = calls.count + 2 if line.backward else 2
    yield from costs.priced(finding, saves_bytes=costs.within_steps(matrices * matrix_bytes))


def _allocated_elements(costs: Costs, work: StepWork, line: LineWork, calls: Calls) -> int:
    """Of any other operator's result: what the next one reads, if the line allocated that much."""
    allocated_bytes = dict(costs.peak.by_line).get(line.place, 0) if costs.peak else 0
    if allocated_bytes < COSTLY_BYTES or not calls.shapes[0] or calls.name.startswith(_LAYERS):
        return 0
    later = work.after(calls)
    count = elements(later[0]) if later else 0
    is_new = all(any(x is y for y in later) for _, x in _readers(work, count))
    return count if is_new and allocated_bytes >= 0.8 * count * ITEM_BYTES else 0


def _reduced(costs: Costs, work: StepWork, line: LineWork, calls: Calls) -> Iterator[Finding]:
    count = _result_elements(calls) or _allocated_elements(costs, work, line, calls)
    if count < LEAST_RATIO * elements(calls):
        return
    readers = _readers(work, count)
    names = {x.name for _, x in readers}
    if names.isdisjoint(_REDUCING) or any(x.startswith((*_LAYERS, "softmax")) for x in names):
        return
    is_broadcast, size_bytes = calls.name in _ELEMENTWISE, count * ITEM_BYTES
    size_bytes *= 2 if calls.name == "one_hot" else 1  # int64
    finding = Finding(
        "large_temporary",
        "pairwise_broadcast",
        f"{calls.name} of {' and '.join(str(x) for x in calls.shapes[:2] if x)} builds a far "
        "larger tensor, which is then only reduced.",
        f"{size(size_bytes)} for each tensor of that size",
        "Use a matrix product or torch.cdist, or work in chunks."
        if is_broadcast
        else "Work in chunks, or compute only the entries that are used.",
        line.place,
        is_note=calls.count >= CHUNKED_CALLS,
    )
    copies = 4 if line.backward else min(2, len(readers))
    lines = {x.place: x for x in (line, *(reader for reader, _ in readers))}.values()
    is_avoidable = is_broadcast or not names.isdisjoint(("diag", "diagonal", "trace"))
    yield from costs.priced(
        finding,
        time_s=sum(costs.line_s(work, x) for x in lines) * (is_avoidable and size_bytes >= 2**22),
        avoidable=0.9,
        saves_bytes=costs.within_steps(copies * size_bytes),
        least_bytes=2 * COSTLY_BYTES if is_avoidable else COSTLY_PRODUCT_BYTES,
    )


def findings(evidence: Evidence) -> Iterator[Finding]:
    for work in evidence.costs.logged_steps:
        for line in work.lines:
            for calls in (x for x in line.operators if x.shapes):
                rule = _attention if calls.name == "softmax" else _reduced
                yield from rule(evidence.costs, work, line, calls)

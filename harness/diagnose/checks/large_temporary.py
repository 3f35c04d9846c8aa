"""A tensor {LEAST_RATIO} times the size of its operands is only reduced; attention builds its
matrix for {LEAST_TOKENS} tokens or more; the peak is an optimizer's update of all weights at once,
from {OPTIMIZER_SHARE:share} of it; or a brief peak is several tensors of one large shape."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

from pitfalls.diagnose.model import MIB, SPECIFIC_KINDS, Finding, Kind, Message, Thresholds, Waste
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.operators import (
    ELEMENTWISE,
    PRODUCTS,
    calls_after,
    elements,
    readers_of,
    result_elements,
)
from pitfalls.diagnose.profile.spike import spike_of
from pitfalls.store.records.coverage import Source
from pitfalls.store.records.memory import HOST, PassMemory, Peak
from pitfalls.store.records.operators import Calls, LineWork, StepWork

LEAST_RATIO = 8
LEAST_TOKENS = 128
CHUNKED_CALLS = 3
LEAST_COPIES = 1.5
OPTIMIZER_SHARE = 0.15
"""Beside weights, gradients and two moments, one more copy is at most a fifth."""
_REDUCING = (
    *("sum", "mean", "var", "std", "norm", "linalg_norm", "linalg_vector_norm", "logsumexp"),
    *("max", "min", "amax", "amin", "argmax", "argmin", "median", "topk", "sort", "argsort"),
    *("any", "all", "diag", "diagonal", "trace"),
)
_LAYERS = (
    *("linear", "conv", "addmm", "embedding", "cross_entropy"),
    *("batch_norm", "layer_norm", "group_norm"),
)

_NEEDS: tuple[Source, ...] = ("operators", "peak_memory")

KIND = Kind("large_temporary", "high_peaks", 280, _NEEDS, after=(SPECIFIC_KINDS,))
ATTENTION = Message(
    cause="Attention builds its whole matrix of weights, of shape {calls.shapes[0]}.",
    cost="{calls.count} of {size:bytes} in a step",
    fix="Use torch.nn.functional.scaled_dot_product_attention.",
    case="manual_attention",
)
ATTENTION_WEIGHTS = replace(
    ATTENTION, fix="Pass need_weights=False, unless the weights are used.", case="attention_weights"
)
BROADCAST = Message(
    cause="{name} of {shapes} builds a far larger tensor, which is then only reduced.",
    cost="{size:bytes} for each tensor of that size",
    fix="Use a matrix product or torch.cdist, or work in chunks.",
    case="pairwise_broadcast",
    needs=("time_samples", "device_time"),
    thresholds=Thresholds(peak_bytes=24 * MIB),
)
ONLY_DIAGONAL = replace(BROADCAST, fix="Work in chunks, or compute only the entries that are used.")
# A matrix product is the right way to get its values. Only its size can be wrong.
PRODUCT = replace(ONLY_DIAGONAL, thresholds=Thresholds(peak_bytes=96 * MIB))
ALL_AT_ONCE = Message(
    cause="The optimizer updates all weights at once, with temporaries as large as they are.",
    cost="{size:bytes} above the rest of the step",
    fix="Pass fused=True to the optimizer, or else foreach=False.",
    case="foreach_peak",
    needs=("pass_memory",),
    thresholds=Thresholds(peak_bytes=128 * MIB, has_notes=False, peak_share=OPTIMIZER_SHARE),
)
WHOLE = Message(
    cause="This line works on all of `{holder}` at once, of shape {array.shape}, and makes "
    "temporaries as large, which are soon let go.",
    cost="{array.size_bytes:bytes} each, and {count:.2g} times that at the peak",
    fix="Run these lines on a few rows of it at a time, as from split(), and join the results.",
    thresholds=Thresholds(peak_bytes=64 * MIB),
)


def _whole(profile: Profile, found: Sequence[Finding]) -> Iterator[Finding]:
    spike, read = spike_of(profile, found), [x for x in profile.peak_arrays if x.is_read]
    spike = None if spike and spike.large_input else spike  # that call is the place to batch
    array = max(read, key=lambda x: x.size_bytes, default=None)
    if spike and array and (count := spike.excess_bytes / array.size_bytes) >= LEAST_COPIES:
        waste = Waste(peak_bytes=spike.excess_bytes - array.size_bytes, is_in_steps=False)
        location = next(iter(spike.peak.stack), None)
        yield Finding(WHOLE, location, {"array": array}, waste, array.place, array.name, count)


def _all_at_once(profile: Profile) -> Iterator[Finding]:
    peak, passes = profile.peak, profile.of(PassMemory)
    if peak and peak.stack and passes and peak.phase == "optimizer" and profile.memory != HOST:
        # The next highest moment is the start of a backward, or its end.
        pass_bytes = max(0, max(x.activation_bytes for x in passes) - peak.by_kind["gradients"])
        temporary_bytes = min(peak.by_kind["other"], peak.by_kind["gradients"])
        own_bytes = dict(peak.by_line).get(peak.stack[0], 0) - peak.by_kind["optimizer_state"]
        size_bytes = min(temporary_bytes, own_bytes) - pass_bytes
        if size_bytes >= peak.by_kind["gradients"] / 2:
            waste = Waste(peak_bytes=size_bytes)
            yield Finding(ALL_AT_ONCE, peak.stack[0], {"size": size_bytes}, waste)


def _attention(profile: Profile, work: StepWork, line: LineWork, calls: Calls) -> Iterator[Finding]:
    shape = calls.shapes[0]
    names = {x.name for _, x in readers_of(work, prod(shape))}
    if len(shape) >= 3 and min(shape[-2:]) >= LEAST_TOKENS and not names.isdisjoint(PRODUCTS):
        in_layer = any(x.activity == "layer" for x in profile.time.at(line.place))
        message = ATTENTION_WEIGHTS if in_layer and "mean" in names else ATTENTION
        # Backward keeps each layer's weights, and works on two more such matrices at a time.
        matrices, size_bytes = calls.count + 2 if line.backward else 2, work.size_bytes(prod(shape))
        waste = Waste(peak_bytes=matrices * size_bytes)
        yield Finding(message, line.place, {"calls": calls, "size": size_bytes}, waste)


def _allocated_elements(peak: Peak | None, work: StepWork, line: LineWork, calls: Calls) -> int:
    """Of any other operator's result: what the next one reads, if the line allocated that much."""
    allocated_bytes = dict(peak.by_line).get(line.place, 0) if peak else 0
    if allocated_bytes < Thresholds().peak_bytes or not calls.shapes[0]:
        return 0
    later = calls_after(work, calls)
    count = elements(later[0]) if later else 0
    is_new = all(any(x is y for y in later) for _, x in readers_of(work, count))
    return count if is_new and allocated_bytes >= 0.8 * work.size_bytes(count) else 0


def _reduced(profile: Profile, work: StepWork, line: LineWork, calls: Calls) -> Iterator[Finding]:
    count = result_elements(calls) or _allocated_elements(profile.peak, work, line, calls)
    if count < LEAST_RATIO * elements(calls) or calls.name.startswith(_LAYERS):
        return
    readers = readers_of(work, count)
    names = {x.name for _, x in readers}
    if names.isdisjoint(_REDUCING) or any(x.startswith((*_LAYERS, "softmax")) for x in names):
        return
    size_bytes = 8 * count if calls.name == "one_hot" else work.size_bytes(count)  # int64
    message = PRODUCT if names.isdisjoint(("diag", "diagonal", "trace")) else ONLY_DIAGONAL
    message = BROADCAST if calls.name in ELEMENTWISE else message
    lines = {x.place: x for x in (line, *(reader for reader, _ in readers))}.values()
    takes_time = message is not PRODUCT and size_bytes >= 4 * MIB
    time_s = sum(profile.arithmetic.around_s(work, x, size_bytes) for x in lines) * takes_time
    waste = Waste(time_s, 0.9, (4 if line.backward else min(2, len(readers))) * size_bytes)
    shapes = " and ".join(str(x) for x in calls.shapes[:2] if x)
    values = {"name": calls.name, "shapes": shapes, "size": size_bytes}
    yield Finding(message, line.place, values, waste, is_note=calls.count >= CHUNKED_CALLS)


def check(profile: Profile, found: Sequence[Finding]) -> Iterator[Finding]:
    yield from _all_at_once(profile)
    yield from _whole(profile, found)
    for work, line in profile.operators.logged_lines:
        for calls in (x for x in line.operators if x.shapes):
            judge = _attention if calls.name == "softmax" else _reduced
            yield from judge(profile, work, line, calls)

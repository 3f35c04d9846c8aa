"""Things without graphs pile up for 8 steps or more: tensors, arrays, numbers, bytes, images, hook
handles. Filling a preallocated list counts.

A note if bounded or by design, or under {COSTLY_BYTES_PER_STEP:bytes} a step,
{COSTLY_ENTRY_BYTES:bytes} an entry, {COSTLY_TOTAL_BYTES:bytes} in all and {COSTLY_HANDLES:,}
handles. What is by design, and only ever reduced, is a finding if it is most of the peak.
"""

from collections.abc import Iterator
from dataclasses import replace

from pitfalls.diagnose.model import KIB, MIB, Finding, Kind, Message, Thresholds, Waste
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.holder_groups import Growth
from pitfalls.units import format_quantity

COSTLY_BYTES_PER_STEP = 64 * KIB
COSTLY_ENTRY_BYTES = MIB
"""For what grows once an epoch, and so by little per step."""
COSTLY_TOTAL_BYTES = 256 * MIB
COSTLY_HANDLES = 1_000
# Below these there is not even a note: a list of losses is no news, nor is a small full buffer.
NOTABLE_BYTES_PER_STEP = 1024
NOTABLE_BOUNDED_BYTES = 16 * MIB
_ARRAYS = ("tensor", "array")
_HANDLE = "RemovableHandle"
_NAMES = {
    "tensor": "tensors",
    "array": "NumPy arrays",
    "float": "Python floats",
    "int": "Python integers",
    "str": "strings",
    "bytes": "bytes",
    "Image": "images",
    _HANDLE: "hook handles",
}

_FILLING = " If it is a buffer or a cache with a limit, it may be still filling: run for longer."

KIND = Kind(
    "growing_container", "growth", order=30, needs=("variables",), keeps="own_memory", memory="each"
)
LEAK = Message(
    cause="{what}",
    cost="{each}{size:bytes} per step{until}",
    fix="Replace the entries, bound the container, or keep only a summary.{filling}",
    case="convlstm_state_list",
)
HANDLES = replace(LEAK, fix="Clear the handles once their hooks are removed.")
BOUNDED = replace(
    LEAK, fix="Nothing, if all of it is needed and fits. Otherwise keep only a summary."
)
BY_DESIGN = replace(BOUNDED, case="metric_keeps_predictions")
REDUCED = replace(
    BY_DESIGN,
    cause="{what} All that reads them later only reduces them.",
    fix="Reduce each item as it is made, and keep only that summary.",
    thresholds=Thresholds(peak_bytes=32 * MIB),
)
REPLAYED = replace(
    LEAK,
    fix="Restart the loader when it ends, instead of using itertools.cycle.",
    case="loader_cycle_cache",
)


def _judged(profile: Profile, growth: Growth, is_one_buffer: bool) -> Iterator[Finding]:
    heap = profile.heap
    holding, kept_bytes = growth.group.largest, heap.kept_per_step(growth)
    total_bytes = growth.total(kept_bytes)
    entry_bytes = kept_bytes * growth.steps / growth.entries_added if growth.entries_added else 0
    has_handles = any(x.item == _HANDLE for track in growth.group.tracks for x in track if x)
    is_costly = (
        kept_bytes >= COSTLY_BYTES_PER_STEP
        or entry_bytes >= COSTLY_ENTRY_BYTES
        or total_bytes >= COSTLY_TOTAL_BYTES
        or (has_handles and growth.entries_added >= COSTLY_HANDLES)
    )
    is_notable = holding.item in _ARRAYS or has_handles or kept_bytes >= NOTABLE_BYTES_PER_STEP
    is_small_buffer = growth.is_bounded and total_bytes < NOTABLE_BOUNDED_BYTES
    if not kept_bytes or not (is_notable or is_costly) or is_small_buffer:
        return
    items = _NAMES.get(_HANDLE if has_handles else holding.item, f"{holding.item} objects")
    is_rare, is_by_design = entry_bytes >= 2 * kept_bytes, heap.is_by_design(growth)
    when = "now and then" if is_rare else "step after step"
    what = f"A container gains {items} {when}, and keeps the old ones."
    what = f"One {holding.item} object gets larger step after step." if is_one_buffer else what
    each = f"{format_quantity(entry_bytes, 'bytes')} each time, or " * is_rare
    message = BOUNDED if growth.is_bounded else HANDLES if has_handles else LEAK
    filling = _FILLING * (profile.run.ending in ("stopped", "interrupted", "running"))
    values = {"what": what, "each": each, "size": kept_bytes, "until": growth.until}
    finding = Finding(
        REPLAYED if holding.bound == "replayed" else BY_DESIGN if is_by_design else message,
        values=values | {"filling": filling},
        holder=f"{growth.group.key[1]}[*]" if has_handles else None,
        bytes_per_step=kept_bytes,
        is_note=not is_costly or is_by_design or growth.is_bounded,
        slows_over_time=has_handles,
    )
    if is_by_design and (stored := heap.stored(growth.group.key)) and stored.is_only_reduced:
        # With the copy that joining them makes.
        size_bytes = min(2 * total_bytes, profile.peak.by_kind["other"] if profile.peak else 0)
        if is_costly and profile.peak and size_bytes > profile.peak.size_bytes / 2:
            finding = replace(
                finding, message=REDUCED, waste=Waste(peak_bytes=size_bytes), is_note=False
            )
    yield heap.attributed(finding, growth, kept_bytes)


def check(profile: Profile) -> Iterator[Finding]:
    heap = profile.heap
    for growth in (x for x in heap.growths if x.group.sort != "graphs" and not heap.is_pinning(x)):
        yield from _judged(profile, growth, is_one_buffer=False)
    for growth in (x for x in heap.swellings if x.group.largest.item not in _ARRAYS):
        yield from _judged(profile, growth, is_one_buffer=True)

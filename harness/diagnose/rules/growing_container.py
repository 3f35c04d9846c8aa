"""Anything else that piles up: tensors, arrays, numbers, bytes, images, handles."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import COSTLY_BYTES_PER_STEP, Evidence, size, until
from pitfalls.diagnose.rules.piles import Climb
from pitfalls.diagnose.rules.pinned_storage import is_pinning

COSTLY_ENTRY_BYTES = 2**20
"""For what grows once an epoch, and so by little per step."""
COSTLY_TOTAL_BYTES = 256 * 2**20
COSTLY_HANDLES = 1_000
# Below these there is not even a note: a list of losses is no news, nor is a small full buffer.
NOTABLE_BYTES_PER_STEP = 1024
NOTABLE_BOUNDED_BYTES = 16 * 2**20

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


def _finding(evidence: Evidence, climb: Climb, is_one_buffer: bool) -> Finding | None:
    holding, kept_bytes = climb.pile.largest, evidence.kept_per_step(climb)
    total_bytes = climb.total(kept_bytes)
    entry_bytes = kept_bytes * climb.steps / climb.entries_added if climb.entries_added else 0
    has_handles = any(x.item == _HANDLE for track in climb.pile.tracks for x in track if x)
    is_costly = (
        kept_bytes >= COSTLY_BYTES_PER_STEP
        or entry_bytes >= COSTLY_ENTRY_BYTES
        or total_bytes >= COSTLY_TOTAL_BYTES
        or (has_handles and climb.entries_added >= COSTLY_HANDLES)
    )
    is_notable = holding.item in _ARRAYS or has_handles or kept_bytes >= NOTABLE_BYTES_PER_STEP
    if not kept_bytes or not (is_notable or is_costly):
        return None
    if climb.is_bounded and total_bytes < NOTABLE_BOUNDED_BYTES:
        return None
    items = _NAMES.get(_HANDLE if has_handles else holding.item, f"{holding.item} objects")
    is_rare = entry_bytes >= 2 * kept_bytes
    cost = f"{size(kept_bytes)} per step{until(climb)}"
    is_by_design = evidence.is_by_design(climb)
    finding = Finding(
        "growing_container",
        "loader_cycle_cache"
        if holding.bound == "replayed"
        else "metric_keeps_predictions"
        if is_by_design
        else "convlstm_state_list",
        f"One {holding.item} object gets larger step after step."
        if is_one_buffer
        else f"A container gains {items} {'now and then' if is_rare else 'step after step'}, "
        "and keeps the old ones.",
        f"{size(entry_bytes)} each time, or {cost}" if is_rare else cost,
        "Restart the loader when it ends, instead of using itertools.cycle."
        if holding.bound == "replayed"
        else "Nothing, if all of it is needed and fits. Otherwise keep only a summary."
        if is_by_design or climb.is_bounded
        else "Clear the handles once their hooks are removed."
        if has_handles
        else "Replace the entries, bound the container, or keep only a summary.",
        bytes_per_step=kept_bytes,
        is_note=not is_costly or is_by_design or climb.is_bounded,
        slows_over_time=has_handles,
    )
    finding = evidence.about(climb, finding, kept_bytes)
    if has_handles:
        finding.holder = f"{climb.pile.key[1]}[*]"
    return finding


def findings(evidence: Evidence) -> Iterator[Finding]:
    for climb in evidence.climbs:
        is_own = climb.pile.sort != "graphs" and not is_pinning(evidence, climb)
        if is_own and (finding := _finding(evidence, climb, is_one_buffer=False)):
            yield finding
    for climb in evidence.swells:
        is_own = climb.pile.largest.item not in _ARRAYS
        if is_own and (finding := _finding(evidence, climb, is_one_buffer=True)):
            yield finding

"""Views of at most a third of their storage pile up for 8 steps or more.

A note if bounded, or under {COSTLY_BYTES_PER_STEP:bytes} a step.
"""

from collections.abc import Iterator

from pitfalls.diagnose.model import KIB, Finding, Kind, Message
from pitfalls.diagnose.profile import Profile

COSTLY_BYTES_PER_STEP = 16 * KIB

KIND = Kind(
    "pinned_storage", "growth", order=20, needs=("variables",), keeps="own_memory", memory="each"
)
VIEWS = Message(
    cause="Small views are kept, and each keeps the whole of a much larger storage alive.",
    cost="{size:bytes} per step, for {visible:bytes} in view{until}",
    fix="Store a .clone() of the slice, or copy it into a tensor allocated beforehand.",
    case="slice_pins_storage",
)


def check(profile: Profile) -> Iterator[Finding]:
    heap = profile.heap
    for growth in filter(heap.is_pinning, heap.growths):
        kept_bytes = heap.kept_per_step(growth)
        values = {"size": kept_bytes, "visible": growth.visible_per_step, "until": growth.until}
        is_note = growth.is_bounded or kept_bytes < COSTLY_BYTES_PER_STEP
        finding = Finding(VIEWS, values=values, bytes_per_step=kept_bytes, is_note=is_note)
        yield heap.attributed(finding, growth, kept_bytes)

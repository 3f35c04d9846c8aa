"""Small views that keep large storages alive."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence, size, until
from pitfalls.diagnose.rules.piles import PINNED_RATIO, Climb

COSTLY_BYTES_PER_STEP = 16 * 1024


def _visible_per_step(climb: Climb) -> float:
    return climb.per_step(climb.pile.series(lambda x: x.visible_bytes))


def is_pinning(evidence: Evidence, climb: Climb) -> bool:
    kept_bytes = evidence.kept_per_step(climb)
    return climb.pile.sort == "views" and kept_bytes >= PINNED_RATIO * _visible_per_step(climb) > 0


def findings(evidence: Evidence) -> Iterator[Finding]:
    for climb in evidence.climbs:
        if is_pinning(evidence, climb):
            kept_bytes, visible_bytes = evidence.kept_per_step(climb), _visible_per_step(climb)
            finding = Finding(
                "pinned_storage",
                "slice_pins_storage",
                "Small views are kept, and each keeps the whole of a much larger storage alive.",
                f"{size(kept_bytes)} per step, for {size(visible_bytes)} in view{until(climb)}",
                "Store a .clone() of the slice, or copy it into a tensor allocated beforehand.",
                bytes_per_step=kept_bytes,
                is_note=climb.is_bounded or kept_bytes < COSTLY_BYTES_PER_STEP,
            )
            yield evidence.about(climb, finding, kept_bytes)

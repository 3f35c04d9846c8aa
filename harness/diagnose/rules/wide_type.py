"""Values that are stored with more bits than they have."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import seconds
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import WideData

COSTLY_WEIGHT_BYTES = 4 * 2**20
"""In a smaller model, calls and not arithmetic take the time."""
COSTLY_DATA_BYTES = 32 * 2**20


def findings(evidence: Evidence) -> Iterator[Finding]:
    costs, peak = evidence.costs, evidence.costs.peak
    for wide in {(x.what, x.holder): x for x in evidence.recording.of(WideData)}.values():
        if wide.what == "weights" and peak:
            finding = Finding(
                "wide_type",
                "float64_from_numpy",
                "The weights were made in float32 and then turned into float64.",
                f"{size(wide.size_bytes)} of weights",
                "Unless the precision is needed, convert the data with .float() instead.",
                wide.place,
                is_note=wide.size_bytes < COSTLY_WEIGHT_BYTES,
            )
            model = costs.where(lambda x: x.phase in ("forward", "backward", "optimizer"))
            saves_bytes = costs.within_steps((peak.size_bytes - peak.by_kind["other"]) / 2)
            yield from costs.priced(
                finding, time_s=seconds(model), avoidable=0.5, saves_bytes=saves_bytes
            )
        elif wide.what == "data" and peak:
            largest = peak.by_line[0][0] if peak.by_line else None
            finding = Finding(
                "wide_type",
                "float_image_cache",
                "This data has at most 256 different values in a sample, and takes "
                f"{wide.size_bytes / wide.needed_bytes:.0f} bytes for each.",
                f"{size(wide.size_bytes)} held",
                "Keep it as uint8, and convert each batch.",
                wide.place or largest,
                holder=wide.holder,
            )
            saves_bytes = min(wide.size_bytes - wide.needed_bytes, peak.size_bytes)
            yield from costs.priced(finding, saves_bytes=saves_bytes, least_bytes=COSTLY_DATA_BYTES)

"""Data that is kept in full, though it is mostly zeros or copies of itself."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import WideData

COSTLY_BYTES = 64 * 2**20
_CAUSES_AND_FIXES = {
    "zeros": (
        "Nearly all of this data is zeros, and each of them is stored.",
        "Keep it as a sparse tensor or as indices, and make only a batch dense.",
    ),
    "windows": (
        "The rows of this data are overlapping windows, so each value is stored many times.",
        "Keep the series, and cut each window when it is needed.",
    ),
}


def findings(evidence: Evidence) -> Iterator[Finding]:
    costs, peak = evidence.costs, evidence.costs.peak
    for data in {x.holder: x for x in evidence.recording.of(WideData)}.values():
        if peak and data.what in _CAUSES_AND_FIXES:
            cause, fix = _CAUSES_AND_FIXES[data.what]
            cost = f"{size(data.size_bytes)} held, where {size(data.needed_bytes)} would do"
            place = data.place or (peak.by_line[0][0] if peak.by_line else None)
            yield from costs.priced(
                Finding("redundant_data", None, cause, cost, fix, place, holder=data.holder),
                saves_bytes=min(data.size_bytes - data.needed_bytes, peak.size_bytes),
                least_bytes=COSTLY_BYTES,
            )

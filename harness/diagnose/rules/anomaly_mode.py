"""Anomaly detection that stays on."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.recording import Backwards

ASSUMED_SHARE = 0.5
"""Of a step, to rank it by. The cost cannot be measured without switching it off."""


def findings(evidence: Evidence) -> Iterator[Finding]:
    seen = evidence.recording.last(Backwards)
    if seen and seen.anomaly_passes >= max(2, seen.passes / 2):
        tracebacks = "tracebacks" if seen.nodes is None else f"{seen.nodes:,} tracebacks"
        yield Finding(
            "anomaly_mode",
            "anomaly_mode_on",
            "Anomaly detection is on, so autograd saves a Python traceback for every node.",
            f"{tracebacks} for each backward, in {seen.anomaly_passes} of {seen.passes}",
            "Switch it on only while hunting a NaN.",
            seen.anomaly_place or seen.place,
            count=seen.nodes,
            share=ASSUMED_SHARE,
        )

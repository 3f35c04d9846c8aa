"""Gradients that have shrunk into subnormal floats."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.recording import Subnormals
from pitfalls.units import format_quantity

COSTLY_SHARE = 0.05
NOTABLE_SHARE = 0.01


def findings(evidence: Evidence) -> Iterator[Finding]:
    peak = evidence.recording.last(Subnormals)
    if peak and peak.share >= NOTABLE_SHARE:
        yield Finding(
            "subnormals",
            "attention_subnormals",
            "Gradients have shrunk into subnormal floats, on which many CPUs are far slower.",
            f"{format_quantity(peak.share, 'share')} of the gradient values in step {peak.step}",
            "Look for what saturates on the way to this loss, such as a softmax before "
            "cross_entropy. torch.set_flush_denormal(True) only hides the slowdown.",
            peak.place,
            is_note=peak.share < COSTLY_SHARE,
            slows_over_time=True,
            share=peak.share,
        )

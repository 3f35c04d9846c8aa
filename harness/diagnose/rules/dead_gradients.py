"""Gradients that are all zero while the loss is not, so that steps change nothing."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.cost_records import ZeroGradients

LEAST_LOOKS = 5
LEAST_ZERO_SHARE = 0.5


def findings(evidence: Evidence) -> Iterator[Finding]:
    zeros = evidence.recording.last(ZeroGradients)
    if zeros and zeros.zero_looks >= max(LEAST_LOOKS, LEAST_ZERO_SHARE * zeros.looks):
        yield Finding(
            "dead_gradients",
            "attention_subnormals",
            "The gradients have vanished though the loss has not, so the model learns nothing.",
            f"zero in {zeros.zero_looks} of {zeros.looks} steps that were looked at, "
            f"from step {zeros.first_step} on",
            "Look for what saturates on the way to this loss, such as a softmax before "
            "cross_entropy or a dead ReLU, and try a lower learning rate.",
            zeros.place,
            share=zeros.zero_looks / zeros.looks,
        )

"""A backward works out gradients that no optimizer applies."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import seconds
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import PassMemory, UnusedGradients

LEAST_SHARE = 0.15
"""The evidence is certain and the fix is one call, so a smaller saving counts."""
COSTLY_GRADIENT_BYTES = 2**20
COSTLY_S = 5e-3
"""Per step. Under both of these it is a toy's cost."""


def findings(evidence: Evidence) -> Iterator[Finding]:
    costs, records = evidence.costs, evidence.recording.of(UnusedGradients)
    unused = max(records, key=lambda x: x.backward_share, default=None)
    if unused is None or evidence.has_found("retained_graph"):
        return
    backward = costs.where(lambda x: x.phase == "backward" and unused.backward in x.stack)
    time_s = unused.backward_share * seconds(backward)
    # Those of a model that trains in turn are there in its own turn anyway.
    passes = evidence.recording.of(PassMemory)
    activation_bytes = unused.backward_share * max((x.activation_bytes for x in passes), default=0)
    saves_bytes = 0.0 if unused.is_discarded else unused.size_bytes + activation_bytes
    finding = Finding(
        "unused_gradients",
        "gan_missing_detach" if unused.is_discarded else "backbone_not_frozen",
        "Backward runs on through this call, to gradients that are cleared unused."
        if unused.is_discarded
        else "Backward runs through this call, to weights that no optimizer ever changes.",
        f"{size(unused.size_bytes)} of gradients",
        "Detach its result, or make it under torch.no_grad()."
        if unused.is_discarded
        else "Call .requires_grad_(False) on that part of the model.",
        unused.place,
        is_note=unused.size_bytes < COSTLY_GRADIENT_BYTES and time_s / costs.steps < COSTLY_S,
    )
    yield from costs.priced(
        finding,
        time_s=time_s,
        saves_bytes=costs.within_steps(saves_bytes),
        least_share=LEAST_SHARE,
    )

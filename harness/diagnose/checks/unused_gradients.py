"""Backward reaches weights that no optimizer changes, or whose gradients are cleared unused."""

from collections.abc import Iterator
from dataclasses import replace

from pitfalls.diagnose.model import MIB, Finding, Kind, Message, Thresholds, Waste
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.time import seconds
from pitfalls.store.records.autograd import UnusedGradients
from pitfalls.store.records.memory import PassMemory

COSTLY_GRADIENT_BYTES = MIB
COSTLY_S = 5e-3
"""Per step. Under both of these it is a toy's cost."""

KIND = Kind("unused_gradients", "slow_steps", order=220)
NEVER_APPLIED = Message(
    cause="Backward computes gradients for weights that no optimizer ever changes.",
    cost="{size:bytes} of gradients",
    fix="Call .requires_grad_(False) on the weights that the optimizer is not given.",
    case="backbone_not_frozen",
    needs=("operators", "backward_operators", "autograd_graphs", "values", "time_samples"),
    superseded_by=("retained_graph",),
    # The evidence is certain and the fix is one call, so a smaller saving counts.
    thresholds=Thresholds(time_share=0.15),
)
DISCARDED = replace(
    NEVER_APPLIED,
    cause="Backward runs on through this call, to gradients that are cleared unused.",
    fix="Detach its result, or make it under torch.no_grad().",
    case="gan_missing_detach",
)


def check(profile: Profile) -> Iterator[Finding]:
    unused = max(profile.of(UnusedGradients), key=lambda x: x.backward_share, default=None)
    if unused is None:
        return
    backward = (x for x in profile.time.in_phase("backward") if unused.backward in x.stack)
    time_s = unused.backward_share * seconds(backward)
    activation_bytes = max((x.activation_bytes for x in profile.of(PassMemory)), default=0)
    saves_bytes = unused.size_bytes + unused.backward_share * activation_bytes
    optimizer = None if unused.is_discarded else unused.optimizer
    yield Finding(
        DISCARDED if unused.is_discarded else NEVER_APPLIED,
        optimizer or unused.place,
        {"size": unused.size_bytes},
        # Those of a model that trains in turn are there in its own turn anyway.
        Waste(time_s, peak_bytes=0.0 if unused.is_discarded else saves_bytes),
        made_at=optimizer and unused.place,
        is_note=unused.size_bytes < COSTLY_GRADIENT_BYTES
        and time_s / profile.time.steps < COSTLY_S,
    )

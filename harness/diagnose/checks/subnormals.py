"""{COSTLY_SHARE:share} or more of the gradients are subnormal in some step.

A note from {NOTABLE_SHARE:share}.
"""

from collections.abc import Iterator
from dataclasses import replace

from pitfalls.diagnose.model import Finding, Kind, Message
from pitfalls.diagnose.profile import Profile
from pitfalls.store.records.autograd import Subnormals

COSTLY_SHARE = 0.05
NOTABLE_SHARE = 0.01

KIND = Kind("subnormals", "any_cost", order=100, needs=("values",))
SHRUNK = Message(
    cause="Gradients have shrunk into subnormal floats, on which many CPUs are far slower.",
    cost="{seen.share:share} of the gradient values in step {seen.step}",
    fix="Look for what saturates on the way to this loss, such as a softmax before cross_entropy. "
    "torch.set_flush_denormal(True) only hides the slowdown.",
    case="attention_subnormals",
)
ON_ACCELERATOR = replace(
    SHRUNK,
    cause="Gradients have shrunk into subnormal floats, so they have all but vanished.",
    fix="Look for what saturates on the way to this loss, such as a softmax before cross_entropy.",
)


def check(profile: Profile) -> Iterator[Finding]:
    seen = profile.last(Subnormals)
    if seen and seen.share >= NOTABLE_SHARE:
        values, is_note = {"seen": seen}, seen.share < COSTLY_SHARE
        message = ON_ACCELERATOR if profile.overlaps else SHRUNK
        yield Finding(
            message, seen.place, values, share=seen.share, is_note=is_note, slows_over_time=True
        )

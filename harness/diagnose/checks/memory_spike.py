"""No other kind explains it, but most of a brief peak is above what a step needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pitfalls.diagnose.model import MIB, SPECIFIC_KINDS, Finding, Kind, Message, Thresholds, Waste
from pitfalls.diagnose.profile import Profile, largest_line
from pitfalls.diagnose.profile.spike import spike_of

KIND = Kind(
    "memory_spike",
    "high_peaks",
    order=390,
    after=(SPECIFIC_KINDS, "large_temporary", "unexplained_growth"),
    is_about_peak=True,
    memory="each",
)
BRIEF = Message(
    cause="The peak is brief, and what fills it is let go again.",
    cost="{peak:bytes} at the peak, against {step:bytes} in a step",
    fix="Do this work in pieces or in place, in the type that is needed in the end, and release "
    "each copy before the next is made.",
    needs=("peak_memory",),
    thresholds=Thresholds(peak_bytes=128 * MIB),
)
LARGE_INPUT = replace(
    BRIEF,
    cause="This call gives the model an input of shape {shape}, {ratio:,.0f} times the size that "
    "it gets elsewhere.",
    fix="Run it in batches, or on a sample.",
)


def check(profile: Profile, found: Sequence[Finding]) -> Iterator[Finding]:
    if spike := spike_of(profile, found):
        peak, excess_bytes, call, ratio = spike
        values = {"peak": peak.size_bytes, "step": peak.size_bytes - excess_bytes, "ratio": ratio}
        waste, at = Waste(peak_bytes=excess_bytes, is_in_steps=False), next(iter(peak.stack), None)
        if call:
            yield Finding(LARGE_INPUT, call.stack[0], {**values, "shape": call.shape}, waste, at)
        else:
            yield Finding(BRIEF, at, values, waste, made_at=largest_line(peak))

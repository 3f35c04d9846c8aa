"""How far a brief peak lies above what a step needs."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from pitfalls.diagnose.model import MIB, Finding
from pitfalls.diagnose.profile import Profile
from pitfalls.store.records.data import ModelInput
from pitfalls.store.records.memory import HOST, Levels, Peak

LEAST_EXCESS_SHARE = 0.6
_NOTABLE_EXCESS_BYTES = 32 * MIB
_LARGER_BATCH_RATIO = 4


class Spike(NamedTuple):
    peak: Peak
    excess_bytes: float
    large_input: ModelInput | None
    """Of the module call under way, if that is far larger than the others."""
    input_ratio: float


def _grown_bytes(profile: Profile) -> float:
    levels = [x.live_bytes for x in profile.timeline.loops.values() if len(x.records)]
    return float(max(x.max() for x in levels) - min(x.min() for x in levels)) if levels else 0.0


def spike_of(profile: Profile, found: Sequence[Finding]) -> Spike | None:
    """None if there is none, or if what was found explains it."""
    peak, loops = profile.peak, profile.timeline.loops
    levels = [x for x in profile.of(Levels) if x.loop in loops]
    usual = [x for x in levels if loops[x.loop].kind == "training"] or levels
    if not (peak and usual) or peak.activity == "compile":
        return None
    if not peak.stack and profile.memory == HOST:  # a device's allocator knows its size anyway
        return None
    # What is kept from step to step is for the checks of growth.
    kept_bytes = _grown_bytes(profile) if peak.part == "steps" else 0.0
    excess_bytes = peak.size_bytes - max(x.step_bytes for x in usual) - kept_bytes
    if profile.failure:  # what was still there then was not brief
        excess_bytes = min(excess_bytes, peak.size_bytes - profile.failure.peak.size_bytes)
    if profile.main is not profile and profile.main.peak and peak.part == "set_up":
        excess_bytes -= profile.main.peak.size_bytes  # weights and data on their way there
    causes_bytes = (max(x.saving.peak_bytes or 0, x.total_bytes) for x in found if not x.is_note)
    has_cause = max(causes_bytes, default=0) > excess_bytes / 3
    if has_cause or excess_bytes < max(_NOTABLE_EXCESS_BYTES, LEAST_EXCESS_SHARE * peak.size_bytes):
        return None
    inputs = profile.of(ModelInput)
    calls = [x for x in inputs if x.stack and peak.stack[-len(x.stack) :] == x.stack]
    if any(x.extends_last for x in calls):  # each step needs more than the one before
        return None
    call = max(calls, key=lambda x: prod(x.shape), default=None)
    ratio = prod(call.shape) / max(1, min(prod(x.shape) for x in inputs)) if call else 0
    return Spike(peak, excess_bytes, call if ratio >= _LARGER_BATCH_RATIO else None, ratio)

"""Prices what a check found: a finding if its fix saves much, a note if some, and else nothing."""

from dataclasses import replace

from pitfalls.diagnose.model import MIB, Finding, Saving
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.time import LEAST_SAMPLES, seconds
from pitfalls.store.records.memory import Levels, Peak

NOTABLE_SHARE = 0.1
NOTABLE_BYTES = 4 * MIB
WAITED_FOR_SHARE = 0.25


def _within_steps(saves_bytes: float, profile: Profile, peak: Peak) -> float:
    # What a first step does before it calls a module looks like set-up.
    set_ups = (x for x in profile.of(Levels)[:1] if x.before_place not in profile.operators.runs)
    return min(saves_bytes, peak.size_bytes - sum(x.before_bytes for x in set_ups))


def apply_thresholds(finding: Finding, profile: Profile) -> Finding | None:
    waste, least, time = finding.waste, finding.message.thresholds, profile.time
    if waste is None:
        return finding
    time_s, saves_bytes, peak_share = min(waste.time_s, time.total_s), waste.peak_bytes, 0.0
    if peak := profile.peak:
        saves_bytes = (
            _within_steps(saves_bytes, profile, peak) if waste.is_in_steps else saves_bytes
        )
        peak_share = saves_bytes / max(1, peak.size_bytes)
    saves_s = time_s * waste.avoidable
    time_share = time.share(saves_s)
    shows_time = time_share >= NOTABLE_SHARE and time.samples >= LEAST_SAMPLES
    shows_peak = peak_share >= NOTABLE_SHARE and saves_bytes >= NOTABLE_BYTES
    is_large = peak_share >= least.peak_share and saves_bytes >= least.peak_bytes
    is_note = finding.is_note or not (is_large or time.is_surely_over(saves_s, least.time_share))
    if not (shows_time or shows_peak) or (is_note and not least.has_notes):
        return None
    saving = Saving(waste.basis, peak_bytes=saves_bytes if shows_peak else None)
    if shows_time:
        saving = replace(saving, time_share=time_share, time_per_step_s=saves_s / time.steps)
        finding = replace(
            finding, time_per_step_s=time_s / time.steps, wasted_time_share=time.share(time_s)
        )
    return replace(finding, saving=saving, is_note=is_note, share=max(time_share, peak_share))


def as_felt_by(parent: Profile, finding: Finding) -> Finding | None:
    """A worker's time counts only as far as the loop waits for it."""
    saving, time = finding.saving, parent.time
    if not (saving.time_share or finding.kind.is_about_time):
        return finding
    share = time.share(seconds(time.doing("worker_wait")))
    if saving.time_share:
        if not (saved := min(saving.time_share, share)):
            return None
        saving = replace(saving, time_share=saved, time_per_step_s=saved * time.step_s)
    is_note = finding.is_note or share < WAITED_FOR_SHARE
    return replace(finding, saving=saving, is_note=is_note, share=min(finding.share, share))

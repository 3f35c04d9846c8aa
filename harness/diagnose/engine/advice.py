"""Puts a finding into the words of the framework under which it arose."""

from dataclasses import replace

from pitfalls.diagnose.model import Finding
from pitfalls.diagnose.profile import Profile
from pitfalls.frameworks import ADVICE
from pitfalls.frameworks.advice import Advice, with_usual_package
from pitfalls.store.records.frameworks import Configured
from pitfalls.store.records.heap import HeapSnapshot
from pitfalls.store.records.time import TimeSamples


def _calls_under(finding: Finding, profile: Profile) -> set[str]:
    """Its line, or only the peak's moment if it is about that."""
    peak = profile.failure.peak if profile.failure else profile.peak
    if peak and peak.stack[:1] == [finding.location] and finding.kind.is_about_peak:
        return set(peak.calls)
    spent = (x for stretch in profile.of(TimeSamples) for x in stretch.spent)
    # A line that only stores something is too quick for any sample, but its holder tells.
    holdings = (x for snapshot in profile.of(HeapSnapshot) for x in snapshot.changed)
    keepers = {f"{x.library}." for x in holdings if x.library and x.holder == finding.holder}
    return keepers | {name for x in spent if x.stack[:1] == [finding.location] for name in x.calls}


def _with(advice: Advice, found: Configured | None, finding: Finding) -> Finding:
    waste = finding.waste
    if found and found.place:
        finding = replace(
            finding, location=found.place, made_at=finding.made_at or finding.location
        )
    return replace(
        finding,
        advice=advice.fix,
        setting=(found and found.text) or None,
        waste=waste and replace(waste, peak_bytes=advice.peak_factor * waste.peak_bytes),
    )


def advised(finding: Finding, message_name: str, profile: Profile) -> Finding:
    """By the first row of the frameworks' tables that fits, if any does."""
    names = {finding.kind.name, f"{finding.kind.name}.{message_name}"}
    rows = [x for x in ADVICE if names.intersection(x.messages)]
    calls = list(map(with_usual_package, _calls_under(finding, profile))) if rows else []
    for advice in (x for x in rows if not x.under or any(y.startswith(x.under) for y in calls)):
        if advice.setting is None:
            return _with(advice, None, finding)
        for found in profile.of(Configured):
            if (found.owner, found.name) == advice.setting[:2] and advice.when(found.value):
                return _with(advice, found, finding)
    return finding

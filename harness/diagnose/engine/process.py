"""Runs the checks on one process. One that raises costs only its own findings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from pitfalls.diagnose.engine.advice import advised
from pitfalls.diagnose.engine.discovery import Check
from pitfalls.diagnose.engine.thresholds import apply_thresholds, as_felt_by
from pitfalls.diagnose.model import Finding, Saving
from pitfalls.diagnose.profile import Profile
from pitfalls.store.records.memory import HOST

_ECHO_SHARE = 0.25


@dataclass(frozen=True)
class Checked:
    profile: Profile
    findings: list[Finding]
    failures: dict[str, str]
    """By kind."""


def _findings_of(check: Check, profile: Profile, earlier: tuple[Finding, ...]) -> Iterator[Finding]:
    for finding in check.run(profile, earlier) if check.kind.after else check.run(profile):
        message = finding.message
        if message not in check.messages:
            raise ValueError("a message must be a constant of its check")
        for template in (message.cause, message.cost, message.fix):
            finding.filled(template)  # a bad one fails here, and not in the report
        finding = advised(replace(finding, kind=check.kind), check.names[message], profile)
        if priced := apply_thresholds(finding, profile):
            yield priced


def _is_meant_for(check: Check, profile: Profile) -> bool:
    is_own = {"main": profile.main is profile, "host": profile.memory == HOST, "each": True}
    return is_own[check.kind.memory] and bool(profile.timeline.steps or not check.kind.needs_steps)


def _in_memory(
    profile: Profile, checks: Sequence[Check], failures: dict[str, str], elsewhere: list[Finding]
) -> list[Finding]:
    """What was found `elsewhere` can explain its time, and none of its bytes."""
    found: dict[str, list[Finding]] = {x.kind.name: [] for x in checks}
    slowing = [replace(x, total_bytes=0, explains=None, saving=Saving()) for x in elsewhere]
    # Versions 1 and 2 add a device's memory to the host's.
    memory = None if profile.peak and profile.peak.device != profile.memory else profile.memory
    for check in (x for x in checks if _is_meant_for(x, profile)):
        kinds = check.kinds_given(checks)
        earlier = tuple(x for kind in kinds for x in found[kind])
        earlier += tuple(x for x in slowing if x.kind.name in kinds)
        try:
            found[check.kind.name] = [
                replace(x, memory=memory if _is_about_memory(x) else None)
                for x in _findings_of(check, profile, earlier)
                if all(other.is_note for kind in x.message.superseded_by for other in found[kind])
            ]
        except Exception as error:
            failures[check.kind.name] = f"{type(error).__name__}: {error}"
    return list(chain(*found.values()))


def _is_about_memory(finding: Finding) -> bool:
    has_bytes = finding.total_bytes or finding.bytes_per_step or finding.saving.peak_bytes
    is_about_time = finding.time_per_step_s or finding.saving.time_share
    return bool(has_bytes or (finding.kind.memory == "each" and not is_about_time))


def _without_echoes(by_memory: list[list[Finding]]) -> list[Finding]:
    """What is kept on a device has a little on the host too, as a graph has its nodes."""

    def is_echo(finding: Finding, other: Finding, other_is_earlier: bool) -> bool:
        if any(getattr(finding, x) != getattr(other, x) for x in ("kind", "location", "holder")):
            return False
        if finding.total_bytes or other.total_bytes:
            return finding.total_bytes < _ECHO_SHARE * other.total_bytes
        return other_is_earlier and other.is_note <= finding.is_note

    numbered = [(n, x) for n, own in enumerate(by_memory) for x in own]
    return [x for n, x in numbered if not any(m != n and is_echo(x, y, m < n) for m, y in numbered)]


def check_process(profile: Profile, checks: Sequence[Check]) -> Checked:
    failures: dict[str, str] = {}
    others = [_in_memory(x, checks, failures, []) for x in profile.each_memory[1:]]
    own = _in_memory(profile, checks, failures, list(chain(*others)))
    findings = _without_echoes([own, *others])
    findings.sort(key=lambda x: (x.kind.order, x.kind.name))
    if parent := profile.parent:
        findings = [felt for x in findings if (felt := as_felt_by(parent, x))]
    return Checked(profile, findings, failures)

"""Whether the user has accepted a finding: by its kind, by a comment, or for its small cost."""

from typing import Literal

from pitfalls.diagnose.findings import Finding
from pitfalls.store.diagnosis_folder import Accepted, Launch

# They end a run whatever they cost in time or bytes.
_NEVER_CHEAP = ("open_descriptors", "out_of_memory")


def _is_cheap(finding: Finding, accepted: Accepted) -> bool:
    """Each cost that it has is under its bound. One that was not measured is not cheap."""
    time_share = finding.saves_share or (finding.time_per_step_s and finding.share)
    memory = (finding.saves_bytes, accepted.min_peak_bytes)
    if finding.total_bytes:
        memory = (finding.bytes_per_step, accepted.min_growth_bytes_per_step)
    are_under = [x < least for x, least in ((time_share, accepted.min_time_share), memory) if x]
    return bool(are_under) and all(are_under) and finding.kind not in _NEVER_CHEAP


def reason(finding: Finding, launch: Launch) -> Literal["ignore", "comment", "cost"] | None:
    if finding.is_note:
        return None
    if finding.kind in launch.accepted.ignore:
        return "ignore"
    if (excerpt := launch.excerpt_at(finding.place)) and finding.kind in excerpt.ignore:
        return "comment"
    return "cost" if _is_cheap(finding, launch.accepted) else None

"""The loop stands still while its next batch is made, though both could run at once."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import LEAST_STEPS, Finding
from pitfalls.diagnose.rules.costs import costliest_line, seconds
from pitfalls.diagnose.rules.evidence import Evidence

COSTLY_LOADING_S = 5e-3
"""Per step. Sending a batch from a worker takes about a millisecond."""
NOTABLE_LOADING_S = 2e-3
LEAST_IDLE_SHARE = 0.25
"""Of the time, where the core or an accelerator has nothing to do meanwhile."""
# On a CPU, workers only move the work to another core, so more must speak for them.
LEAST_OVERLAP_SHARE = 0.36
LEAST_OVERLAP_STEPS = 16
HEAVY_SAMPLE_S = 0.5e-3
_LOADING_KINDS = ("per_sample_work", "per_element_work", "repeated_work", "slow_conversion")


def findings(evidence: Evidence) -> Iterator[Finding]:
    costs = evidence.costs
    loading = costs.where(lambda x: x.phase == "loading" and x.activity != "workers")
    if not (costs.loaders and loading) or evidence.has_found("worker_restarts", *_LOADING_KINDS):
        return
    loader = max(costs.loaders, key=lambda x: seconds(y for y in loading if x.place in y.stack))
    loading_s, idle_s = seconds(loading), costs.blocked_s(loading)
    rest_s = costs.total_s - loading_s
    if loading_s / costs.steps < NOTABLE_LOADING_S:
        return
    is_note = loading_s / costs.steps < COSTLY_LOADING_S or evidence.timeline.steps < LEAST_STEPS
    least_share = LEAST_IDLE_SHARE
    spare_cores = loader.spare_cores - sum(bool(x.timeline.steps) for x in evidence.peers)
    if loader.workers:
        cause = f"The loop waits for its loader, whose {loader.workers} workers cannot keep up."
        fix = "Raise num_workers, or do less for each sample: the report lists the workers' lines."
        # More workers help if these mostly wait themselves, or if there are cores for more.
        are_blocked = evidence.workers_blocked_share > 0.6
        has_room = are_blocked or spare_cores > loader.workers
        is_note |= not (are_blocked or loader.on_accelerator)
        saves_s = min(loading_s, costs.total_s / 2) if has_room else 0.0
    else:
        is_idle = idle_s > loading_s / 2
        cause = (
            "The loop waits while its loader waits in turn, as for a disk or a network."
            if is_idle
            else "The loop stops to make each batch itself, while another core could do that."
        )
        fix = (
            "Give the DataLoader workers, with num_workers, so that loading runs beside the steps."
        )
        # Only the shorter of the two can be hidden behind the other.
        saves_s = idle_s if is_idle else min(loading_s, rest_s) * (spare_cores > 0)
        if not (is_idle or loader.on_accelerator):
            least_share = LEAST_OVERLAP_SHARE
            sample_s = loading_s / evidence.timeline.steps / (loader.batch_size or 1)
            is_note |= sample_s < HEAVY_SAMPLE_S or evidence.timeline.steps < LEAST_OVERLAP_STEPS
    finding = Finding(
        "loader_wait",
        "loader_no_workers",
        cause,
        "",
        fix,
        loader.made_at or loader.place,
        None if loader.workers else costliest_line(loading),
        is_note=is_note,
    )
    yield from costs.priced(
        finding, time_s=loading_s, avoidable=saves_s / loading_s, least_share=least_share
    )

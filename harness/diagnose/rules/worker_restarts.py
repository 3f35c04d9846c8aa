"""A loader that is started again and again, for few batches each time."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import costliest_line, seconds
from pitfalls.diagnose.rules.evidence import Evidence

LEAST_STARTS = 5


def findings(evidence: Evidence) -> Iterator[Finding]:
    costs = evidence.costs
    restarted = [x for x in costs.loaders if x.starts >= LEAST_STARTS and x.place]
    per_step = [x for x in restarted if x.starts >= 0.9 * evidence.timeline.steps]
    with_workers = [x for x in restarted if x.workers]
    if not (loaders := per_step or with_workers):
        return
    loading = costs.where(lambda x: x.phase == "loading")
    starting_s = seconds(x for x in loading if x.activity == "workers")
    waiting_s = seconds(x for x in loading if x.activity == "worker_wait")
    # A new worker is slow over its first batch. That is put at no more than its start took.
    time_s = starting_s + min(waiting_s, starting_s)
    time_s += seconds(x for x in loading if x.activity == "shuffle")
    place = costliest_line(loading)
    made_at = next((x.made_at for x in loaders if x.place == place), None)
    finding = Finding(
        "worker_restarts",
        "loader_iter_per_step" if per_step else "workers_respawned",
        "The loader starts over for each batch, with a new order and new workers."
        if per_step
        else "The loader's workers are started and ended in every epoch.",
        f"{sum(x.starts for x in loaders):,} starts",
        "Call iter(loader) once, and next() on that in each step."
        if per_step
        else "Pass persistent_workers=True, or num_workers=0 if the batches are cheap.",
        place if per_step else made_at or place,
        count=sum(x.starts for x in loaders),
    )
    yield from costs.priced(finding, time_s=time_s, avoidable=0.9, least_share=0.4)

"""Several workers or ranks that each go through the same data."""

from collections import Counter
from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.cost_records import FirstBatch, Loader


def _finding(copies: int, finding: Finding) -> Finding:
    """An epoch has that many times the steps. A step takes no longer."""
    finding.cost = f"each sample {copies} times in an epoch"
    finding.count, finding.share, finding.saves_share = copies, 1 - 1 / copies, 1 - 1 / copies
    return finding


def findings(evidence: Evidence) -> Iterator[Finding]:
    costs = evidence.costs
    batches = Counter(x for worker in evidence.workers for x in worker.recording.of(FirstBatch))
    # Two loaders can have the same seed, so a worker counts once.
    twins = Counter((x.seed, x.digest) for x in batches)
    loader = next((x for x in costs.loaders if x.workers > 1), None)
    if loader and (copies := max(twins.values(), default=0)) > 1:
        finding = Finding(
            "duplicated_data",
            "iterable_duplicated",
            "The loader's workers all begin with the same batch, as each has a copy of the stream "
            "or of a random generator.",
            "",
            "Give each worker its own part or seed, by torch.utils.data.get_worker_info().",
            loader.made_at or loader.place,
        )
        yield _finding(copies, finding)
    for loader in (x for x in evidence.recording.of(Loader) if x.whole_data is not None):
        others = (x.recording.of(Loader) for x in evidence.peers)
        copies = 1 + sum(any(x == loader for x in own) for own in others)
        main = (x for stretch in costs.main_stretches for x in stretch.spent)
        trains = any(loader.place in x.stack for x in main) or len(costs.loaders) == 1
        if copies > 1 and trains and evidence.timeline.of_kind("training"):
            finding = Finding(
                "duplicated_data",
                "ddp_no_sampler",
                "Every rank goes through the whole of the same data set.",
                "",
                "Give the loader a DistributedSampler, and call its set_epoch.",
                loader.made_at or loader.place,
            )
            yield _finding(copies, finding)
            return

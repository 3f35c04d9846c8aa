"""Ranks that exchange more, or more often, than they need to."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import Costs, costliest_line, seconds
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import Replicated, StepWork

LEAST_SHARE = 0.12
LEAST_SMALL_CALLS = 3
COSTLY_BUFFER_BYTES = 2**20
SMALL_ELEMENTS = 1024


def _replicated(costs: Costs, sent: Replicated) -> Iterator[Finding]:
    if sent.reducing_passes > 1:
        finding = Finding(
            "needless_collective",
            "ddp_accumulation_sync",
            f"Each of a step's {sent.reducing_passes} backward passes all-reduces the gradients, "
            "though only their sum is used.",
            "",
            "Run all but the last forward and backward under model.no_sync().",
            sent.backward_place,
            count=sent.reducing_passes,
        )
        waiting_s = sum(x.idle_s for x in costs.where(lambda x: x.phase == "backward"))
        avoidable = 1 - 1 / sent.reducing_passes
        yield from costs.priced(
            finding, time_s=waiting_s, avoidable=avoidable, least_share=LEAST_SHARE
        )
    if sent.constant_buffer_bytes >= COSTLY_BUFFER_BYTES:
        finding = Finding(
            "needless_collective",
            "ddp_buffer_broadcast",
            "Before each forward, DistributedDataParallel sends buffers that never change.",
            f"{size(sent.constant_buffer_bytes)} each time",
            "Switch off its broadcast of buffers, or keep the constant as a plain attribute.",
            sent.place,
        )
        time_s = seconds(costs.where(lambda x: x.activity == "buffers"))
        yield from costs.priced(finding, time_s=time_s, least_share=LEAST_SHARE)


def _small_calls(costs: Costs, work: StepWork) -> Iterator[Finding]:
    spent = [x for x in costs.in_loop(work.loop) if x.activity == "collective" and x.stack]
    places = {x.stack[0] for x in spent}
    lines = (line for line in work.lines if line.place in places)
    calls = sum(x.count for line in lines for x in line.operators if x.name.startswith("c10d::"))
    operands = (
        y for one in costs.traced_steps for x in one.lines if x.place in places for y in x.operands
    )
    if calls >= LEAST_SMALL_CALLS and all(x.length <= SMALL_ELEMENTS for x in operands):
        finding = Finding(
            "needless_collective",
            "ddp_metric_sync",
            "Small values are exchanged one by one in every step, and each makes all ranks meet.",
            f"{calls} calls in a step",
            "Add them up on each rank, and reduce them as one tensor when they are read.",
            costliest_line(spent),
            count=calls,
        )
        yield from costs.priced(
            finding, time_s=seconds(spent), avoidable=1 - 1 / calls, least_share=LEAST_SHARE
        )


def findings(evidence: Evidence) -> Iterator[Finding]:
    if sent := evidence.recording.last(Replicated):
        yield from _replicated(evidence.costs, sent)
    for work in evidence.costs.logged_steps:
        yield from _small_calls(evidence.costs, work)

"""Graphs of so many nodes that their bookkeeping outweighs their arithmetic."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.recording import Backwards, BusiestLine
from pitfalls.units import format_quantity

HUGE_NODES = 10_000
NOTABLE_NODES = 4_000
# Above this a node does real work, as in a very deep model, and vectorising would gain little.
BUSY_NODE_S = 100e-6


def findings(evidence: Evidence) -> Iterator[Finding]:
    seen = evidence.recording.last(Backwards)
    if seen is None or seen.nodes is None or seen.nodes < NOTABLE_NODES:
        return
    if seen.time_s / seen.nodes <= BUSY_NODE_S:
        busiest = evidence.recording.last(BusiestLine)
        shares = (loop.share_of_step(seen.time_s) for loop in evidence.timeline.of_kind("training"))
        yield Finding(
            "huge_graph",
            "sequential_state",
            "Python loops over small tensors build a graph of very many nodes.",
            f"{seen.nodes:,} nodes per backward, which takes {format_quantity(seen.time_s, 's')}",
            "Replace the loops with operations on whole tensors.",
            busiest.place if busiest else seen.place,
            time_per_step_s=seen.time_s,
            count=seen.nodes,
            is_note=seen.nodes < HUGE_NODES,
            share=min(1.0, max(shares, default=0.0)),
        )

"""A module runs with gradients on, and no backward ever comes through it."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import UnusedGraph

FREED_SHARE = 0.85
"""Of the activations. Without a graph, a layer's input and output are still alive together."""


def findings(evidence: Evidence) -> Iterator[Finding]:
    peak = evidence.costs.peak
    if peak is None or evidence.has_found("retained_graph"):
        return
    for graph in (x for x in evidence.recording.of(UnusedGraph) if x.stack):
        # In a loop, the last call's graph is still alive during the next.
        is_at_peak = peak.stack[-len(graph.stack) :] == graph.stack
        held_bytes = max(graph.size_bytes, peak.by_kind["activations"] * is_at_peak)
        finding = Finding(
            "unused_graph",
            "eval_without_no_grad",
            "This call builds an autograd graph with its activations, and no backward uses it.",
            f"{size(graph.size_bytes)} saved by one call",
            "Run it under torch.no_grad().",
            graph.stack[0],
            is_note=not is_at_peak and graph.level_bytes + graph.size_bytes / 2 < peak.size_bytes,
        )
        saves_bytes = evidence.costs.within_steps(FREED_SHARE * held_bytes)
        yield from evidence.costs.priced(finding, saves_bytes=saves_bytes)

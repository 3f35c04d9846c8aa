"""Memory that a step holds on to for longer than it needs to."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import GraphShape, PassMemory
from pitfalls.store.recording import Backwards

LEAST_TERMS = 3
TWO_GRAPHS_RATIO = 1.9
LEAST_GRADIENT_BYTES = 8 * 2**20


def _retained(evidence: Evidence, first: PassMemory) -> Iterator[Finding]:
    costs, seen = evidence.costs, evidence.recording.last(Backwards)
    steps = sum(x.steps for x in evidence.timeline.of_kind("training"))
    if not (first.retained_at and seen and costs.peak) or evidence.has_found("retained_graph"):
        return
    has_two_graphs = costs.peak.size_bytes >= TWO_GRAPHS_RATIO * first.activation_bytes
    if seen.passes <= steps and steps >= LEAST_TERMS and has_two_graphs:
        finding = Finding(
            "late_release",
            "retain_graph_state",
            "The step's only backward retains its graph, which then lies beside the next one.",
            f"{size(first.activation_bytes)} of activations",
            "Remove retain_graph=True or create_graph=True.",
            first.retained_at,
        )
        yield from costs.priced(finding, saves_bytes=costs.within_steps(first.activation_bytes))


def findings(evidence: Evidence) -> Iterator[Finding]:
    costs, passes = evidence.costs, evidence.recording.of(PassMemory)
    if not passes:
        return
    yield from _retained(evidence, passes[0])
    shape = max(evidence.recording.of(GraphShape), key=lambda x: x.terms, default=None)
    if shape and shape.terms >= LEAST_TERMS:
        activation_bytes = max(x.activation_bytes for x in passes)
        finding = Finding(
            "late_release",
            "summed_losses",
            f"{shape.terms} independent losses are added up before one backward, so all of their "
            "graphs are alive at once.",
            f"{size(activation_bytes)} of activations",
            "Call backward on each loss as soon as it is made. The gradients add up.",
            shape.terms_place,
            count=shape.terms,
        )
        saves_bytes = costs.within_steps(activation_bytes * (1 - 1 / shape.terms))
        yield from costs.priced(finding, saves_bytes=saves_bytes)
    last = max(passes, key=lambda x: x.dropped_gradient_bytes)
    finding = Finding(
        "late_release",
        "zero_grad_after_forward",
        "The last step's gradients are cleared only after this forward, so they lie beside all of "
        "its activations.",
        f"{size(last.dropped_gradient_bytes)} of gradients and "
        f"{size(last.activation_bytes)} of activations",
        "Call zero_grad() before the forward, or right after step().",
        last.place,
    )
    # A backward trades the one for the other, so the larger of the two stays.
    saves_bytes = costs.within_steps(min(last.dropped_gradient_bytes, last.activation_bytes))
    # Most loops are written in this order, so it is not even a note unless it matters.
    priced = costs.priced(finding, saves_bytes=saves_bytes, least_bytes=LEAST_GRADIENT_BYTES)
    yield from (x for x in priced if not x.is_note)

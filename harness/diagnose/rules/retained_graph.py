"""Tensors that are kept with their graphs: many of them, or one that descends from all before."""

from collections.abc import Iterable, Iterator

import numpy as np

from pitfalls.analysis.series import Series
from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence, share_of, size, until
from pitfalls.diagnose.rules.piles import LEAST_RISES, Climb, Key, Track, fullest
from pitfalls.store.recording import Holding

_LEAST_STEPS = 4
# A walk misses some of what a graph keeps, so growth up to this far above it is the graph's too.
_WALK_SLACK = 2.0
_WALK_SLACK_BYTES = 16 * 1024


def _graph_bytes(unheld_per_step: float, holdings: Iterable[Holding | None]) -> float:
    """A graph takes the growth that nothing else holds, unless a walk found it far smaller."""
    walked = [x.graph_bytes_per_step for x in holdings if x and x.graph_bytes_per_step is not None]
    if walked and unheld_per_step > _WALK_SLACK * max(walked) + _WALK_SLACK_BYTES:
        return max(walked)
    return max(0.0, unheld_per_step)


def _later_bytes(evidence: Evidence, links: list[int], graph_bytes: float) -> float:
    """A chain is only walked early on. Its links may get far longer after that."""
    timeline = evidence.timeline
    steps = timeline.steps_in(*timeline.loops.values())
    nodes = np.array([look.census.nodes or 0 for look in timeline.looks], np.float64)

    def rate(values: Series, first: int, last: int) -> float:
        return float((values[last] - values[first]) / max(1, steps[last] - steps[first]))

    early_nodes = rate(nodes, links[0] - 1, links[-1])
    scale = rate(nodes, links[-1], -1) / early_nodes if early_nodes else 0
    later_bytes = rate(evidence.unheld_bytes, links[-1], -1)
    return min(later_bytes, _WALK_SLACK * scale * graph_bytes) if scale > _WALK_SLACK else 0.0


def _chained(evidence: Evidence, key: Key, track: Track) -> Finding | None:
    timeline = evidence.timeline
    links = [n for n, holding in enumerate(track) if n and holding and holding.extends_graph]
    steps = np.diff(timeline.steps_in(*timeline.loops.values()), prepend=0)[links]
    if len(links) < LEAST_RISES or steps.sum() < _LEAST_STEPS:
        return None
    unheld, live = (
        float(np.median(np.diff(values, prepend=0)[links] / np.maximum(1, steps)))
        for values in (evidence.unheld_bytes, timeline.live_bytes)
    )
    graph_bytes, holding = _graph_bytes(unheld, track), fullest(track)
    loop = timeline.loops[timeline.looks[links[-1]].vitals.loop]
    graph_bytes = max(graph_bytes, _later_bytes(evidence, links, graph_bytes))
    evidence.explained.append((loop, graph_bytes, True))
    is_scalar = holding.visible_bytes <= 8 * holding.count
    stored = evidence.stored(key)
    return Finding(
        "retained_graph",
        "loss_sum_tensor"
        if is_scalar
        else "ema_with_graph"
        if "." in holding.path
        else "retain_graph_state",
        "Each step's value is computed from the last one's, so its graph spans all of those steps.",
        f"about {size(graph_bytes)} per step",
        "Detach what is carried from step to step, with .detach() or .item(). "
        "Then backward needs no retain_graph=True.",
        stored.place if stored else None,
        stored.made_at if stored else None,
        holding.path,
        bytes_per_step=graph_bytes,
        growth_share=share_of(graph_bytes, live),
        slows_over_time=True,
        total_bytes=graph_bytes * loop.steps,
    )


def _piled_up(evidence: Evidence, climb: Climb) -> Finding | None:
    pile = climb.pile
    count = climb.per_step(pile.series(lambda x: x.graphs))
    if count <= 0:
        return None
    holdings = (holding for track in pile.tracks for holding in track)
    graph_bytes = _graph_bytes(climb.per_step(evidence.unheld_bytes), holdings)
    evidence.explain(climb, graph_bytes)
    kept_bytes = graph_bytes + evidence.kept_per_step(climb)
    # A graph on every sample of a data set levels off too, but only after a whole epoch's worth.
    is_brief = climb.steps < climb.loop.steps / 6
    turns_over = any(not x.kept for x in pile.tracks[0][climb.rises[-1] :] if x) and (
        "." not in pile.largest.path.partition("[*]")[2]
    )
    finding = Finding(
        "retained_graph",
        "tree_lstm_graph" if climb.loop.kind == "training" else "eval_without_no_grad",
        "Tensors are kept with their autograd graphs, and so with all that those graphs saved.",
        f"{count:.3g} more and about {size(kept_bytes)} per step{until(climb)}",
        "Store .detach() or .item() instead, and run evaluation under torch.no_grad().",
        bytes_per_step=kept_bytes,
        count=count,
        is_note=climb.is_bounded and (is_brief or turns_over or pile.largest.bound == "capped"),
    )
    return evidence.about(climb, finding, kept_bytes)


def findings(evidence: Evidence) -> Iterator[Finding]:
    for key, track in evidence.tracks.items():
        if finding := _chained(evidence, key, track):
            yield finding
    for climb in evidence.climbs:
        if climb.pile.sort == "graphs" and (finding := _piled_up(evidence, climb)):
            yield finding

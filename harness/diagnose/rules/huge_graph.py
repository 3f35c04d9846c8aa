"""Graphs of so many nodes that their bookkeeping outweighs their arithmetic."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import duration, elements, seconds
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.cost_records import GraphShape, StepWork
from pitfalls.store.recording import Backwards, BusiestLine

HUGE_NODES = 10_000
"""From here on the count alone is enough."""
LEAST_NODES = 500
NOTABLE_NODES = 4_000
# Above this a node does real work, as in a very deep model, and vectorising would gain little.
BUSY_NODE_S = 100e-6
PARALLEL_WIDTH = 16
"""The gates and layers of a recurrence give less, and its turns cannot run at once."""
SCALAR_ELEMENTS = 4
LEAST_SHARE = 0.4
_DRAWS = ("multinomial", "normal", "bernoulli")


def _is_avoidable(evidence: Evidence, work: StepWork | None) -> bool:
    """Its branches are independent, or its nodes work on single numbers."""
    logs = evidence.costs.logged_steps  # those that ended before the backward, too
    draws = (x for log in logs for line in log.lines for x in line.operators if x.name in _DRAWS)
    if not logs or sum(x.count for x in draws) >= PARALLEL_WIDTH:
        return False  # an agent's next input depends on what it drew, which no graph shows
    if any(x.width >= PARALLEL_WIDTH for x in evidence.recording.of(GraphShape)):
        return True
    lines = [line for line in work.lines if line.backward] if work else []
    operators = [x for line in lines for x in line.operators]
    scalars = sum(x.count for x in operators if elements(x) <= SCALAR_ELEMENTS)
    return scalars >= max(LEAST_NODES, sum(x.count for x in operators) / 2)


def findings(evidence: Evidence) -> Iterator[Finding]:
    seen, costs = evidence.recording.last(Backwards), evidence.costs
    if seen is None or seen.nodes is None or seen.nodes < LEAST_NODES:
        return
    if seen.time_s / seen.nodes > BUSY_NODE_S or evidence.has_found("dense_gradient"):
        return
    work = next((x for x in costs.logged_steps if any(y.backward for y in x.lines)), None)
    nodes = {x.place: sum(y.count for y in x.backward) for x in work.lines} if work else {}
    busiest = evidence.recording.last(BusiestLine)
    place = busiest.place if busiest else max(nodes, key=nodes.__getitem__, default=seen.place)
    spent = costs.where(lambda x: x.phase in ("forward", "backward") or place in x.stack)
    time_s = seconds(spent)
    if work:
        many = (x for x in work.lines if nodes[x.place] >= LEAST_NODES / 10)
        time_s = sum(costs.line_s(work, x) for x in many)
    is_costly = _is_avoidable(evidence, work) and costs.is_surely_over(time_s, LEAST_SHARE)
    if is_costly or seen.nodes >= NOTABLE_NODES:
        shares = (loop.share_of_step(seen.time_s) for loop in evidence.timeline.of_kind("training"))
        saves_s = 0.9 * min(time_s, costs.total_s) if is_costly or seen.nodes >= HUGE_NODES else 0
        yield Finding(
            "huge_graph",
            "sequential_state",
            "Python loops over small tensors build a graph of very many nodes.",
            f"{seen.nodes:,} nodes per backward, which takes {duration(seen.time_s)}",
            "Replace the loops with operations on whole tensors.",
            place,
            time_per_step_s=seen.time_s,
            count=seen.nodes,
            is_note=not is_costly and seen.nodes < HUGE_NODES,
            share=min(1.0, max(costs.share(time_s), *shares, 0.0)),
            saves_s=saves_s / costs.steps or None,
            saves_share=costs.share(saves_s) or None,
        )

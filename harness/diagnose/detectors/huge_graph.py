"""Graphs of so many nodes that their bookkeeping outweighs their arithmetic."""

from collections import Counter, deque

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.locations import Location
from pitfalls.probes.autograd_nodes import nodes_created
from pitfalls.units import format_quantity

HUGE_NODES = 10_000
NOTABLE_NODES = 4_000
# Above this a node does real work, as in a very deep model, and vectorising would gain little.
_BUSY_NODE_S = 100e-6


class HugeGraph:
    def __init__(self) -> None:
        self.nodes_by_line: Counter[Location] = Counter()
        self._nodes = nodes_created() or 0
        self._passes: deque[tuple[int, float]] = deque(maxlen=64)
        self._backward_at: Location | None = None

    def restart_count(self) -> None:
        """Nodes made in an evaluation step belong to no backward."""
        self._nodes = nodes_created() or 0

    def on_backward(self, duration_s: float, location: Location | None) -> None:
        self._passes.append(((nodes_created() or 0) - self._nodes, duration_s))
        self._backward_at = location
        self.restart_count()

    @property
    def wants_trace(self) -> bool:
        return (
            bool(self._passes) and self._passes[-1][0] >= NOTABLE_NODES and not self.nodes_by_line
        )

    def findings(self) -> list[Finding]:
        if not self._passes:
            return []
        nodes, duration_s = sorted(self._passes)[len(self._passes) // 2]
        if nodes < NOTABLE_NODES or duration_s / nodes > _BUSY_NODE_S:
            return []
        busiest = self.nodes_by_line.most_common(1)
        return [
            Finding(
                "huge_graph",
                "sequential_state",
                "Python loops over small tensors build a graph of very many nodes.",
                f"{nodes:,} nodes per backward, which takes {format_quantity(duration_s, 's')}",
                "Replace the loops with operations on whole tensors.",
                busiest[0][0] if busiest else self._backward_at,
                time_per_step_s=duration_s,
                count=nodes,
                is_note=nodes < HUGE_NODES,
            )
        ]

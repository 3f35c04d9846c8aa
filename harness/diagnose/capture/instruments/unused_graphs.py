"""Whether any backward comes through the large graphs that module calls leave."""

from dataclasses import dataclass
from types import FrameType
from typing import Any

from pitfalls.diagnose.capture.graphs import nodes_of
from pitfalls.diagnose.capture.kit import Call, Instrument, Kit
from pitfalls.diagnose.capture.sites import Site
from pitfalls.diagnose.capture.spots import Spot
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.probes.autograd_nodes import nodes_created
from pitfalls.store.cost_records import UnusedGraph

_LARGE_BYTES = 4 * 2**20
_MOST_MISSES = 8


@dataclass
class _Graph:
    record: UnusedGraph
    nodes: list[range]
    misses: int = 0
    is_recorded: bool = False


class UnusedGraphs(Instrument):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._level_bytes = 0
        self._waiting: dict[object, _Graph] = {}
        self._used: set[object] = set()

    def _read_level_bytes(self, call: Call) -> int:
        ledger = self.kit.ledger
        with ledger.lock:
            if ledger.is_cheap:
                ledger.observe(Spot((call.site.line,) if call.site.line else (), "forward", None))
            return ledger.level_bytes

    def before_call(self, frame: FrameType, call: Call, module: Any, inputs: list[Any]) -> None:
        if call.site.key not in self._used:
            self._level_bytes = self._read_level_bytes(call)

    def after_call(self, frame: FrameType, call: Call, output: Any) -> None:
        key, nodes = call.site.key, range(call.first_node, nodes_created() or 0)
        if key in self._used or not nodes:
            return
        level_bytes = self._read_level_bytes(call)
        size_bytes, known = level_bytes - self._level_bytes, self._waiting.get(key)
        if known:
            size_bytes = max(size_bytes, known.record.size_bytes)
            level_bytes = max(level_bytes, known.record.level_bytes)
        if size_bytes >= _LARGE_BYTES:
            record = UnusedGraph(self.kit.stack(frame), size_bytes, level_bytes)
            self._waiting[key] = _Graph(record, [*(known.nodes if known else ()), nodes])

    def after_backward(self, site: Site, outputs: Any, time_s: float) -> None:
        for key, graph in list(self._waiting.items()) if self._waiting else ():
            if graph.misses < _MOST_MISSES:
                wanted = {number for nodes in graph.nodes for number in nodes}
                # A graph too large to search may well lead there.
                if self.kit.walker.search(nodes_of(outputs), wanted, min(wanted)) is False:
                    graph.misses += 1
                else:
                    self._used.add(key)
                    del self._waiting[key]

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        for graph in self._waiting.values():
            if graph.misses >= _MOST_MISSES:
                self._record(graph)

    def on_process_end(self) -> None:
        """A last call's backward may only have been cut off."""
        for graph in self._waiting.values():
            if graph.misses or len(graph.nodes) > 1:
                self._record(graph)

    def on_script_end(self) -> None:
        for graph in self._waiting.values():
            self._record(graph)

    def _record(self, graph: _Graph) -> None:
        if not graph.is_recorded:
            graph.is_recorded = True
            self.kit.record(graph.record)

"""Walks the newest part of an autograd graph, with a hard limit.

Each node visited gains a Python object, and freeing a very long chain of those can overflow the
stack. So only so many nodes are walked at a time, and only so many in a process's life.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from pitfalls.capture.compat.autograd import (
    can_read_saved_tensors,
    incoming_size,
    node_number,
    saved_tensors,
)
from pitfalls.capture.compat.tensors import is_tensor, tensor_field
from pitfalls.capture.compat.type_info import attributes_of, type_info
from pitfalls.capture.errors import raise_if_scripts
from pitfalls.capture.heap.sizes import size_of_item
from pitfalls.store.records.memory import HOST

MOST_NODES_PER_WALK = 2_000
MOST_NODES_OF_A_WHOLE = 10_000
MOST_NODES_EVER = 25_000
OLDER = 0
"""Stands for a part of a graph that was made before the walked one."""
NODE_BYTES = 700
"""About what a node costs without its saved tensors."""
_QUICK_WALK_NODES = 100
_LEAF_NUMBER = 2**63


def nodes_of(tensors: Iterable[Any]) -> list[Any]:
    found = (tensor_field(tensor, "grad_fn") for tensor in tensors if is_tensor(tensor))
    return [node for node in found if node is not None]


def numbers_of(nodes: Iterable[Any]) -> frozenset[int]:
    return frozenset(number for number in map(node_number, nodes) if number is not None)


@dataclass
class Graph:
    """By the nodes' numbers. `nodes` and `weights` are the script's, and must not be kept."""

    roots: list[int]
    names: dict[int, str] = field(default_factory=dict)
    children: dict[int, list[int]] = field(default_factory=dict)
    leaves: dict[int, list[int]] = field(default_factory=dict)
    """The ids of the tensors that each node gives a gradient, or `OLDER`."""
    nodes: dict[int, Any] = field(default_factory=dict)
    weights: dict[int, Any] = field(default_factory=dict)


def gradient_sizes(graph: Graph) -> dict[int, list[tuple[int, int]]] | None:
    """What each node will write, as elements and their bytes. None where torch does not tell."""
    try:
        return {
            number: [incoming_size(*edge) for edge in node.next_functions if edge[0]]
            for number, node in graph.nodes.items()
        }
    except (AttributeError, IndexError, RuntimeError) as error:
        raise_if_scripts(error)
        return None


class GraphWalker:
    def __init__(self) -> None:
        self._nodes_left = MOST_NODES_EVER

    def _walk(
        self, roots: list[Any], floor: int, order: Callable[[int, int], int], limit: int
    ) -> Iterator[tuple[int, Any]]:
        """Each node from `floor` on, once. Raises OverflowError at the limit."""
        seen: set[int] = set()
        heap: list[tuple[int, int, Any]] = []
        children = roots
        while True:
            for child in children:
                number = node_number(child)
                if number is not None and floor <= number < _LEAF_NUMBER and number not in seen:
                    seen.add(number)
                    heapq.heappush(heap, (order(number, len(seen)), number, child))
                    yield number, child
            if not heap:
                return
            if len(seen) > limit or self._nodes_left <= 0:
                raise OverflowError
            self._nodes_left -= 1
            children = [child for child, _ in heapq.heappop(heap)[2].next_functions]

    def reaches(self, roots: list[Any], wanted: Container[int], floor: int) -> bool:
        return bool(self.search(roots, wanted, floor))

    def search(self, roots: list[Any], wanted: Container[int], floor: int) -> bool | None:
        """None if the graph is too large to tell.

        Breadth first finds a running total at once. Oldest first runs down a recurrence.
        """
        orders: tuple[tuple[Callable[[int, int], int], int], ...] = (
            (lambda _, position: position, _QUICK_WALK_NODES),
            (lambda number, _: number, MOST_NODES_PER_WALK),
        )
        for order, limit in orders:
            try:
                return any(n in wanted for n, _ in self._walk(roots, floor, order, limit))
            except OverflowError:
                continue
        return None

    def whole(self, roots: list[Any], floor: int) -> Graph | None:
        """The nodes from `floor` on. None if there are too many."""
        numbered = {n: x for x in roots if (n := node_number(x)) is not None and n >= floor}
        graph = Graph([n for n in numbered if n < _LEAF_NUMBER])
        queue = [(n, numbered[n]) for n in graph.roots]
        graph.nodes.update(queue)
        for number, node in queue:
            if len(queue) > min(MOST_NODES_OF_A_WHOLE, self._nodes_left - MOST_NODES_EVER // 2):
                self._nodes_left -= len(queue)
                return None
            graph.names[number] = type_info(node).name
            graph.children[number], graph.leaves[number] = children, leaves = [], []
            for child, _ in node.next_functions:
                own = node_number(child)
                if own is not None and floor <= own < _LEAF_NUMBER:
                    children.append(own)
                    if own not in graph.nodes:
                        graph.nodes[own] = child
                        queue.append((own, child))
                elif type_info(child).name == "AccumulateGrad":
                    leaves.append(id(weight := child.variable))
                    graph.weights[id(weight)] = weight
                elif child is not None:
                    leaves.append(OLDER)
        self._nodes_left -= len(queue)
        return graph

    def bytes_by_memory(
        self, roots: list[Any], numbers: range, known: Container[int], *, may_be_split: bool = False
    ) -> Counter[str] | None:
        """What the nodes with these numbers keep, apart from the storages with a `known` id.

        `may_be_split`: a backward on an accelerator may have made nodes. Its thread numbers them by
        itself, so they look older, and the walk would miss what lies behind them.
        """
        # Half of what may ever be walked is kept for `reaches`, which matters more.
        if not can_read_saved_tensors() or self._nodes_left < MOST_NODES_EVER / 2:
            return None
        try:
            walk = self._walk(roots, numbers.start, lambda n, _: -n, MOST_NODES_PER_WALK)
            nodes = [node for number, node in walk if number in numbers]
        except OverflowError:
            return None
        children = (node_number(x) for node in nodes for x, _ in node.next_functions)
        if not nodes or (
            may_be_split and sum(x is not None and x < numbers.start for x in children) > 1
        ):
            return None
        sizes = (size_of_item(x, type_info(x)) for node in nodes for x in _kept_by(node))
        found = Counter({HOST: NODE_BYTES * len(nodes)})
        for size in {id(x.storage): x for x in sizes if id(x.storage) not in known}.values():
            found[size.memory] += size.size_bytes
        return found


def _kept_by(node: Any) -> Iterator[torch.Tensor]:
    """Its saved tensors, what a custom function put on its context, and its leaves."""
    children = [child for child, _ in node.next_functions]
    leaves = [x.variable for x in children if type_info(x).name == "AccumulateGrad"]
    inputs = [leaf for leaf in leaves if not issubclass(type(leaf), torch.nn.Parameter)]
    gradients = [tensor_field(leaf, "grad") for leaf in inputs]
    kept = (*saved_tensors(node), *dict.values(attributes_of(node)), *inputs, *gradients)
    return filter(is_tensor, kept)

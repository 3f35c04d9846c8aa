"""Asks whether a tensor's graph contains an earlier node, with a hard limit on the walk.

Each node visited gains a Python object, and freeing a very long chain of those can overflow the
stack. So only the newest part of a graph is walked, and only so many nodes in a process's life.
"""

import heapq
from collections.abc import Iterable
from typing import Any

import torch

MAX_NODES_PER_WALK = 2_000
MAX_NODES_EVER = 25_000
_LEAF_NUMBER = 2**63


def _number(node: Any) -> int | None:
    """A node's place in the order of creation. Private to torch, so it may go missing."""
    read = getattr(node, "_sequence_nr", None)
    return read() if read else None


def node_numbers(tensors: Iterable[torch.Tensor]) -> frozenset[int]:
    return frozenset(
        number for tensor in tensors if (number := _number(tensor.grad_fn)) is not None
    )


class Ancestry:
    def __init__(self) -> None:
        self._nodes_left = MAX_NODES_EVER

    def descends_from(self, tensors: list[torch.Tensor], earlier: frozenset[int]) -> bool:
        # Breadth first finds a running total at once. Oldest first runs down a recurrence.
        return any(self._walk(tensors, earlier, oldest_first) for oldest_first in (False, True))

    def _walk(
        self, tensors: list[torch.Tensor], earlier: frozenset[int], oldest_first: bool
    ) -> bool:
        floor = min(earlier)
        seen: set[int] = set()
        heap: list[tuple[int, int, Any]] = []
        children = [tensor.grad_fn for tensor in tensors]
        for _ in range(min(self._nodes_left, MAX_NODES_PER_WALK if oldest_first else 100)):
            self._nodes_left -= 1
            for child in children:
                number = _number(child)
                if number in earlier:
                    return True
                if number is not None and floor < number < _LEAF_NUMBER and number not in seen:
                    seen.add(number)
                    heapq.heappush(heap, (number if oldest_first else len(seen), number, child))
            if not heap:
                break
            children = [child for child, _ in heapq.heappop(heap)[2].next_functions]
        return False

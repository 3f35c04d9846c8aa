"""Describes the graph behind each backward of a logged step: its width, terms and sparse uses."""

from collections import Counter
from collections.abc import Iterator
from math import prod
from types import FrameType
from typing import Any

import numpy as np

from pitfalls.capture.compat.autograd import saved_setting, saved_tensor
from pitfalls.capture.compat.tensors import is_tensor
from pitfalls.capture.events import Backward, Collector
from pitfalls.capture.heap.graphs import OLDER, Graph
from pitfalls.capture.heap.sizes import array_bytes
from pitfalls.capture.heap.values import sample_of, values_of
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.tracing.operator_log import LoggedStep
from pitfalls.store.records.autograd import GraphShape, SparseUse

_LARGE_BYTES = 2**20
_JOINING = ("Add", "Stack", "Cat", "CopySlices", "torch::autograd::CopySlices")
_SCALING = ("Div", "Mul", "Mean", "Sum")
_PRODUCTS = ("MmBackward", "AddmmBackward", "BmmBackward")
_MOST_SCALINGS = 4


def width_of(graph: Graph) -> float:
    """Sums and stacks do not count, since they chain up branches that are independent."""
    depths: dict[int, int] = {}
    counted = 0
    for number in sorted(graph.children):
        counts = not graph.names[number].startswith(_JOINING)
        counted += counts
        depths[number] = counts + max((depths.get(x, 0) for x in graph.children[number]), default=0)
    return counted / max(1, *depths.values()) if depths else 0.0


def terms_of(graph: Graph) -> list[int]:
    """The nodes whose results are only added up into the loss, if they share no other node."""
    terms, queue, has_joined = [], list(graph.roots), False
    for number in queue:
        name, children = graph.names[number], graph.children[number]
        is_scaling = not has_joined and name.startswith(_SCALING) and len(children) == 1
        if name.startswith(_JOINING) or (is_scaling and len(queue) <= _MOST_SCALINGS):
            has_joined |= not is_scaling
            queue += [child for child in children if child not in queue[-2:]]
            if len(queue) > 2 * len(graph.names):
                return []
        else:
            terms.append(number)
    owners: dict[int, int] = {}
    for term in terms:
        below = [term]
        while below:
            number = below.pop()
            if number not in owners:
                owners[number] = term
                below += graph.children[number]
            elif owners[number] != term:
                return []
    return terms


class GraphShapes(Collector):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def before_backward(self, frame: FrameType, backward: Backward) -> None:
        step, graph = backward.step, backward.graph
        if step is None or graph is None:
            return
        lines = Counter(map(step.nodes.line_of, terms_of(graph)))
        ((line, terms),) = lines.most_common(1) or [(None, 1)]
        uses = list(self._sparse_uses(graph, step))
        width = round(width_of(graph), 1)
        self._recorder.add(
            GraphShape(step.loop, len(graph.names), width, terms, self._recorder.locate(line), uses)
        )

    def _sparse_uses(self, graph: Graph, step: LoggedStep) -> Iterator[SparseUse]:
        readers = Counter(leaf for leaves in graph.leaves.values() for leaf in leaves)
        for number, node in graph.nodes.items():
            name, use = graph.names[number], None
            if name.startswith(_PRODUCTS):
                use = _one_hot(node)
            elif name.startswith("NllLoss"):
                use = _ignored_targets(node)
            elif name.startswith("EmbeddingBackward"):
                tables = [x for x in graph.leaves[number] if readers[x] == 1 and x != OLDER]
                use = _embedding(node, graph.weights[tables[0]]) if tables else None
            if use and use[1] >= _LARGE_BYTES:
                yield SparseUse(use[0], self._recorder.locate(step.nodes.line_of(number)), *use[1:])


_Use = tuple[Any, int, float] | None


def _one_hot(node: Any) -> _Use:
    for name in ("self", "mat1"):
        tensor = saved_tensor(node, name)
        if array_bytes(tensor) >= _LARGE_BYTES and (array := values_of(tensor)) is not None:
            # Whole rows, since a sample of single values would meet hardly any of the ones.
            rows = np.asarray(array[(0,) * (array.ndim - 2)][:: array.shape[-2] // 8 + 1])
            if rows.any() and ((rows == 0) | (rows == 1)).all():
                return "one_hot", array.nbytes, np.count_nonzero(rows) / rows.size
    return None


def _ignored_targets(node: Any) -> _Use:
    scores, target = saved_tensor(node, "self"), saved_tensor(node, "target")
    if (targets := values_of(target)) is None or not targets.size:
        return None
    # The index comes back as an unsigned number.
    ignored = (saved_setting(node, "ignore_index") + 2**63) % 2**64 - 2**63
    return "ignored_targets", array_bytes(scores), float((sample_of(targets) != ignored).mean())


def _embedding(node: Any, table: Any) -> _Use:
    indices = saved_tensor(node, "indices")
    if saved_setting(node, "sparse") or not is_tensor(indices) or not array_bytes(table):
        return None
    return "embedding", array_bytes(table), min(1.0, prod(indices.shape) / table.shape[0])

"""Follows the gradients of a logged step's backward, until they are applied or thrown away."""

from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from pitfalls.diagnose.capture.graphs import Graph
from pitfalls.diagnose.capture.kit import Call, Instrument, Kit
from pitfalls.diagnose.capture.models import parameters_of, tensors_of
from pitfalls.diagnose.capture.operator_log import LoggedStep
from pitfalls.diagnose.capture.places import Line, user_line
from pitfalls.diagnose.capture.sizes import array_bytes, is_tensor, tensor_field
from pitfalls.diagnose.capture.values import Digest, digest_of, sample_of, values_of
from pitfalls.store.cost_records import UnusedGradients

_MOST_AWAITED_PASSES = 16
_CHECKED_WEIGHTS = 3


@dataclass
class _Pass:
    """Only numbers and ids, so that it keeps neither the graph nor the weights."""

    step: LoggedStep
    line: Line | None
    children: dict[int, list[int]]
    leaves: dict[int, list[int]]
    sizes_bytes: dict[int, int]
    awaited: set[int]
    """Weights that an optimizer has, and has neither stepped nor cleared yet."""
    unused: set[int]
    """Weights that no optimizer has, and that the script does not update by hand either."""
    discarded: set[int] = field(default_factory=set)
    passes: int = 0


def is_cleared(weight: Any) -> bool:
    gradient = tensor_field(weight, "grad")
    values = values_of(gradient)
    return gradient is None or (values is not None and not sample_of(values).any())


class GradientUses(Instrument):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._passes: list[_Pass] = []
        self._digests: dict[int, Digest] = {}
        """At their first call, of the largest weights that no optimizer has."""

    def before_call(self, frame: FrameType, call: Call, module: Any, inputs: list[Any]) -> None:
        # An optimizer that is older than the watch is only known after its first step.
        is_first = not call.number or (self.kit.ledger.joins_late and not self._digests)
        if not is_first or not (optimized := self.kit.models.optimized()):
            return
        others = [x for x in tensors_of(module) if id(x) not in optimized and is_tensor(x)]
        learning = [x for x in others if tensor_field(x, "requires_grad")]
        for weight in sorted(learning, key=array_bytes)[-_CHECKED_WEIGHTS:]:
            if digest := digest_of(weight):
                self._digests.setdefault(id(weight), digest)

    def before_backward(self, frame: FrameType, graph: Graph | None, fills_all: bool) -> None:
        kit, optimized = self.kit, self.kit.models.optimized()
        for one in self._passes:
            one.passes += 1
            cleared = {x for x in one.awaited if x in optimized and is_cleared(optimized[x])}
            one.discarded |= cleared
            one.awaited -= cleared
        self._settle()
        step = kit.logged_step
        if step is None or not fills_all or graph is None:
            return
        awaited = graph.weights.keys() & optimized.keys()
        weights = {key: x for key, x in graph.weights.items() if type(x) is torch.nn.Parameter}
        unowned = weights.keys() - optimized.keys()
        checked = unowned & self._digests.keys()
        if not (checked and all(digest_of(weights[x]) == self._digests[x] for x in checked)):
            unowned = set()
        if awaited:
            kit.awaiting_backward.add(self)
            sizes_bytes = {key: array_bytes(x) for key, x in graph.weights.items()}
            line = user_line(frame)
            self._passes.append(
                _Pass(step, line, graph.children, graph.leaves, sizes_bytes, awaited, unowned)
            )

    def after_optimizer(self, optimizer: Any) -> None:
        if self._passes:
            stepped = set(map(id, parameters_of(optimizer)))
            for one in self._passes:
                one.awaited -= stepped

    def on_process_end(self) -> None:
        self._settle()

    def _settle(self) -> None:
        """Only once the log has ended, since that gives each node's time."""
        waiting = []
        for one in self._passes:
            if one.step is self.kit.logged_step or one.awaited:
                waiting += [one] if one.passes < _MOST_AWAITED_PASSES else []
            else:
                self._record(one)
        self._passes = waiting
        if not waiting:
            self.kit.awaiting_backward.discard(self)

    def _record(self, one: _Pass) -> None:
        unused = one.discarded | one.unused
        if not unused:
            return
        needed: set[int] = set()
        for number in sorted(one.children):
            has_needed_leaf = not unused.issuperset(one.leaves[number])
            if has_needed_leaf or not needed.isdisjoint(one.children[number]):
                needed.add(number)
        times_s = one.step.node_times_s
        needless = one.children.keys() - needed
        all_s = sum(times_s[number] for number in one.children)
        # With none needed, the step was skipped, or was taken by compiled code.
        if needless and needed and all_s:
            costliest = max(needless, key=times_s.__getitem__)
            self.kit.record(
                UnusedGradients(
                    self.kit.place_or_none(one.step.line_of_node(costliest)),
                    self.kit.place_or_none(one.line),
                    sum(one.sizes_bytes[key] for key in unused),
                    sum(times_s[number] for number in needless) / all_s,
                    bool(one.discarded),
                )
            )

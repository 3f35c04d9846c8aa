"""Follows the gradients of a logged step's backward, until they are applied or thrown away."""

from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from pitfalls.capture.compat.tensors import is_tensor, tensor_field
from pitfalls.capture.events import Backward, Collector, ModuleCall
from pitfalls.capture.heap.models import Models, parameters_of, tensors_of
from pitfalls.capture.heap.sizes import array_bytes
from pitfalls.capture.heap.values import Digest, digest_of, is_cleared
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.scheduler import Scheduler
from pitfalls.capture.tracing.operator_log import LoggedStep
from pitfalls.capture.user_code import Line, user_line
from pitfalls.store.records.autograd import UnusedGradients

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


class GradientUses(Collector):
    def __init__(
        self, recorder: Recorder, scheduler: Scheduler, models: Models, joins_late: bool
    ) -> None:
        self._recorder, self._scheduler, self._models = recorder, scheduler, models
        self._joins_late = joins_late
        self._optimizer_line: Line | None = None
        self._passes: list[_Pass] = []
        self._digests: dict[int, Digest] = {}
        """At their first call, of the largest weights that no optimizer has."""

    def new_optimizer(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        self._optimizer_line = user_line(frame)

    def before_call(
        self, frame: FrameType, call: ModuleCall, module: Any, inputs: list[Any]
    ) -> None:
        # An optimizer that is older than the watch is only known after its first step.
        is_first = not call.number or (self._joins_late and not self._digests)
        if not is_first or not (optimized := self._models.optimized()):
            return
        others = [x for x in tensors_of(module) if id(x) not in optimized and is_tensor(x)]
        learning = [x for x in others if tensor_field(x, "requires_grad")]
        for weight in sorted(learning, key=array_bytes)[-_CHECKED_WEIGHTS:]:
            if digest := digest_of(weight):
                self._digests.setdefault(id(weight), digest)

    def before_backward(self, frame: FrameType, backward: Backward) -> None:
        optimized = self._models.optimized()
        for one in self._passes:
            one.passes += 1
            cleared = {x for x in one.awaited if x in optimized and is_cleared(optimized[x])}
            one.discarded |= cleared
            one.awaited -= cleared
        self._settle()
        line, fills_all, step, graph = backward
        if step is None or not fills_all or graph is None:
            return
        awaited = graph.weights.keys() & optimized.keys()
        weights = {key: x for key, x in graph.weights.items() if type(x) is torch.nn.Parameter}
        unowned = weights.keys() - optimized.keys()
        checked = unowned & self._digests.keys()
        if not (checked and all(digest_of(weights[x]) == self._digests[x] for x in checked)):
            unowned = set()
        if awaited:
            self._scheduler.awaiting_backward.add(self)
            sizes_bytes = {key: array_bytes(x) for key, x in graph.weights.items()}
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
            if one.step is self._scheduler.logged_step or one.awaited:
                waiting += [one] if one.passes < _MOST_AWAITED_PASSES else []
            else:
                self._record(one)
        self._passes = waiting
        if not waiting:
            self._scheduler.awaiting_backward.discard(self)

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
            self._recorder.add(
                UnusedGradients(
                    self._recorder.locate(one.step.nodes.line_of(costliest)),
                    self._recorder.locate(one.line),
                    sum(one.sizes_bytes[key] for key in unused),
                    sum(times_s[number] for number in needless) / all_s,
                    bool(one.discarded),
                    self._recorder.locate(self._optimizer_line),
                )
            )

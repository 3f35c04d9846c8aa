"""Sees what DistributedDataParallel sends in the first steps."""

import weakref
from collections import Counter
from types import FrameType
from typing import Any

from torch.nn.parallel import DistributedDataParallel

from pitfalls.diagnose.capture.kinds import attributes_of
from pitfalls.diagnose.capture.kit import Call, Instrument, Kit
from pitfalls.diagnose.capture.models import tensors_of
from pitfalls.diagnose.capture.places import Line
from pitfalls.diagnose.capture.sites import Site
from pitfalls.diagnose.capture.sizes import array_bytes, tensor_field
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.diagnose.capture.values import digest_of
from pitfalls.store.cost_records import Replicated

_LOOKED_AT_STEP = 3


def _buffer_digests(module: Any) -> dict[int, tuple[object, int]]:
    buffers = tensors_of(module, "_buffers")
    return {id(x): (digest_of(x), array_bytes(x)) for x in buffers if tensor_field(x, "is_cpu")}


class Replicas(Instrument):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._module: weakref.ref[Any] | None = None
        self._line: Line | None = None
        self._buffers: dict[int, tuple[object, int]] = {}
        self._reducing: Counter[Site] = Counter()

    def before_call(self, frame: FrameType, call: Call, module: Any, inputs: list[Any]) -> None:
        if self._line is None and issubclass(type(module), DistributedDataParallel):
            self._module, self._line = weakref.ref(module), call.site.line
            self._buffers = _buffer_digests(module)
            self.kit.wants_log = True

    def after_backward(self, site: Site, outputs: Any, time_s: float) -> None:
        module = self._module and self._module()
        if module is not None and attributes_of(module).get("require_backward_grad_sync") is True:
            self._reducing[site] += 1

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        module = self._module and self._module()
        if module is None or loop.kind != "training":
            return
        reducing, self._reducing = self._reducing, Counter()
        # Until an optimizer has stepped, each backward counts as a step.
        if loop.steps >= _LOOKED_AT_STEP and loop.has_optimizer and reducing:
            ((site, passes),) = reducing.most_common(1)
            now = _buffer_digests(module)
            constant_bytes = sum(
                x[1] for key, x in now.items() if x[0] and self._buffers.get(key) == x
            )
            places = map(self.kit.place_or_none, (self._line, site.line))
            self.kit.record(Replicated(next(places), passes, next(places), constant_bytes))
            self._module = None

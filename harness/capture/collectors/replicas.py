"""Sees what DistributedDataParallel sends in the first steps."""

import weakref
from collections import Counter
from types import FrameType
from typing import Any

from torch.nn.parallel import DistributedDataParallel

from pitfalls.capture.compat.torch_names import BUFFERS
from pitfalls.capture.compat.type_info import attributes_of
from pitfalls.capture.events import Collector, ModuleCall
from pitfalls.capture.heap.models import tensors_of
from pitfalls.capture.heap.sizes import array_bytes
from pitfalls.capture.heap.values import digest_of
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.scheduler import Scheduler
from pitfalls.capture.steps.call_sites import CallSite
from pitfalls.capture.steps.finder import Loop
from pitfalls.capture.user_code import Line
from pitfalls.store.records.data import Replicated

_LOOKED_AT_STEP = 3


def _buffer_digests(module: Any) -> dict[int, tuple[object, int]]:
    buffers = tensors_of(module, BUFFERS)
    return {id(x): (digest_of(x), array_bytes(x)) for x in buffers}


class Replicas(Collector):
    def __init__(self, recorder: Recorder, scheduler: Scheduler) -> None:
        self._recorder, self._scheduler = recorder, scheduler
        self._module: weakref.ref[Any] | None = None
        self._line: Line | None = None
        self._buffers: dict[int, tuple[object, int]] = {}
        self._reducing: Counter[CallSite] = Counter()

    def before_call(
        self, frame: FrameType, call: ModuleCall, module: Any, inputs: list[Any]
    ) -> None:
        if self._line is None and issubclass(type(module), DistributedDataParallel):
            self._module, self._line = weakref.ref(module), call.site.line
            self._buffers = _buffer_digests(module)
            self._scheduler.wants_log = True

    def after_backward(self, site: CallSite, outputs: Any, time_s: float) -> None:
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
            locate = self._recorder.locate
            self._recorder.add(
                Replicated(locate(self._line), passes, locate(site.line), constant_bytes)
            )
            self._module = None

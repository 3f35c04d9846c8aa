"""Sees where the weights are and of what class, and so which evidence they put out of reach."""

from types import FrameType
from typing import Any

import torch

from pitfalls.capture.compat.device import Device
from pitfalls.capture.compat.device.arrays import obstacle_to_reading
from pitfalls.capture.compat.tensors import is_tensor
from pitfalls.capture.compat.type_info import type_info
from pitfalls.capture.events import Collector, ModuleCall
from pitfalls.capture.heap.models import Models
from pitfalls.capture.heap.snapshot import Inventory
from pitfalls.capture.heap.values import is_plain_tensor
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.steps.finder import Loop


class Weights(Collector):
    def __init__(self, recorder: Recorder, models: Models, device: Device) -> None:
        self._recorder, self._models, self._device = recorder, models, device
        self._loops: set[Loop] = set()

    def before_call(
        self, frame: FrameType, call: ModuleCall, module: Any, inputs: list[Any]
    ) -> None:
        if self._device.can_wait and (obstacle := obstacle_to_reading()):
            self._recorder.miss("values", obstacle)

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        if loop not in self._loops and loop.kind != "fetch":
            self._loops.add(loop)
            self.on_process_end()

    def on_snapshot(self, loop: Loop, frame: FrameType, inventory: Inventory) -> None:
        if loop.kind != "fetch":  # a script may have neither modules nor optimizers
            self._look(inventory.parameters[:8])

    def on_process_end(self) -> None:
        if self._loops:
            weights = list(filter(is_tensor, self._models.parameters().values()))
            self._look(weights)
            others = (
                x
                for x in weights
                if not (
                    is_plain_tensor(x) or type_info(x).derives_from(torch.nn.UninitializedParameter)
                )
            )
            if (other := next(others, None)) is not None:
                self._recorder.miss(
                    "values", f"the values of a {type_info(other).name} are not read"
                )

    def _look(self, weights: list[Any]) -> None:
        self._device.note(weights)
        self._device.usage()  # which shows whether it can be read
        for source, reason in self._device.gaps():
            self._recorder.miss(source, reason)

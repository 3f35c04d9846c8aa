"""What the live tensors are, at the moment in a step when they take the most memory."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

from pitfalls.catalogue.metrics import PEAK_PART_LABELS
from pitfalls.probes.base import Probe
from pitfalls.probes.operators import watching_operators

WEIGHTS, OPTIMIZER, GRADIENTS, FORWARD, TEMPORARY = PEAK_PART_LABELS


@dataclass
class _Block:
    """One storage. What it is for may only show later, as when it becomes a gradient."""

    size_bytes: int
    part: str


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


class PeakParts(Probe):
    """Follows each storage from the operator that returns it until it is freed."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._live: dict[int, _Block] = {}
        self._live_bytes = self._peak_bytes = 0
        self._at_peak: list[_Block] = []
        self._weights = weakref.WeakValueDictionary[int, torch.Tensor]()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            register_module_parameter_registration_hook(self._see_weight),
            register_optimizer_step_post_hook(self._see_optimizer),
            watching_operators(self.device, self._see_result),
        ):
            yield

    def _see_weight(self, module: torch.nn.Module, name: str, weight: torch.Tensor) -> None:
        self._weights[id(weight)] = weight

    def _see_optimizer(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._label_weights([x for group in optimizer.param_groups for x in group["params"]])
        self._label([x for state in optimizer.state.values() for x in state.values()], OPTIMIZER)

    def _see_result(self, operator: Any, args: tuple[Any, ...], result: Any) -> None:
        for tensor in result if isinstance(result, tuple | list) else (result,):
            if _is_dense(tensor) and tensor.device.type == self.device.type:
                self._follow(tensor.untyped_storage())
        if self._live_bytes > self._peak_bytes:
            self._peak_bytes, self._at_peak = self._live_bytes, list(self._live.values())

    def _follow(self, storage: torch.UntypedStorage) -> None:
        if id(storage) not in self._live:
            # Backward and the optimizer run with gradients off.
            part = FORWARD if torch.is_grad_enabled() else TEMPORARY
            self._live[id(storage)] = _Block(storage.nbytes(), part)
            self._live_bytes += storage.nbytes()
            weakref.finalize(storage, self._forget, id(storage))

    def _forget(self, storage_id: int) -> None:
        self._live_bytes -= self._live.pop(storage_id).size_bytes

    def _label_weights(self, weights: list[torch.Tensor]) -> None:
        self._label(weights, WEIGHTS)
        self._label([weight.grad for weight in weights], GRADIENTS)

    def _label(self, values: list[Any], part: str) -> None:
        for tensor in filter(_is_dense, values) if self._live else ():
            if block := self._live.get(id(tensor.untyped_storage())):
                block.part = part

    def start_step(self) -> None:
        self._peak_bytes, self._at_peak = 0, []

    def read(self) -> dict[str, float | None]:
        if not self._at_peak:
            return dict.fromkeys(PEAK_PART_LABELS)
        self._label_weights(list(self._weights.values()))
        return {
            part: sum(block.size_bytes for block in self._at_peak if block.part == part)
            for part in PEAK_PART_LABELS
        }


PROBE = PeakParts

"""Looks for subnormal floats among the gradients, and for gradients that are all zero.

On a CPU it reads their memory directly, so that no operator shows in a script's own profiler or
mode. On an accelerator each look waits, so there they are few.
"""

from collections.abc import Iterable
from types import FrameType
from typing import Any

import numpy as np
import torch

from pitfalls.capture.compat.device import Device
from pitfalls.capture.compat.device.arrays import DeviceArray
from pitfalls.capture.compat.tensors import is_tensor, tensor_field
from pitfalls.capture.events import Collector
from pitfalls.capture.heap.models import parameters_of
from pitfalls.capture.heap.snapshot import Inventory
from pitfalls.capture.heap.values import SAMPLE_SIZE, values_of
from pitfalls.capture.origins import Origins
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.scheduler import Scheduler
from pitfalls.capture.steps.call_sites import CallSite
from pitfalls.capture.steps.finder import Loop, StepFinder
from pitfalls.capture.tracing.tracer import Tracer
from pitfalls.capture.user_code import Line
from pitfalls.probes.subnormal_share import LAYOUTS, subnormals_in
from pitfalls.store.records.autograd import Subnormals, ZeroGradients

_SHARE_WORTH_A_COUNT = 0.005
_SURE_LOOKS = 32
_LARGEST_SAMPLED = 3
_SAMPLED_VALUES = 509
_MOST_TRACED_STEPS = 4
_FIRST_LONE_WAIT_STEP = 12
# The last bias can live on behind a dead layer.
_VANISHED_SHARE = 0.75
_LEAST_LOSS = 1e-3


def _bits_of(gradient: Any) -> Any:
    if (array := values_of(gradient)) is None or gradient.dtype not in LAYOUTS:
        return None
    if type(array) is DeviceArray:
        array = array.sample(SAMPLE_SIZE)
    return array.ravel("K").view(f"i{array.itemsize}")


def _shares(parameters: Iterable[Any], most_values: int | None) -> tuple[float, float]:
    """Of the values, those that are subnormal. Of the tensors, those with none that is normal."""
    gradients = [tensor_field(parameter, "grad") for parameter in parameters]  # kept while read
    read = [(x, bits) for x in gradients if (bits := _bits_of(x)) is not None]
    arrays = [(x.dtype, bits) for x, bits in read]
    if most_values:
        samples = [(dtype, bits[:: len(bits) // most_values | 1]) for dtype, bits in arrays]
        arrays = [
            (dtype, np.concatenate([bits for own, bits in samples if own is dtype]))
            for dtype in {dtype for dtype, _ in samples}
        ]
    subnormal = sum(int(subnormals_in(bits, dtype)) for dtype, bits in arrays)
    if most_values:
        vanished = sum(_has_vanished(bits, dtype) for dtype, bits in arrays)
    else:
        vanished = sum(_has_vanished(bits, x.dtype) and _is_so_throughout(x) for x, bits in read)
    return subnormal / max(1, sum(len(bits) for _, bits in arrays)), vanished / max(1, len(arrays))


def _has_vanished(bits: Any, dtype: torch.dtype) -> bool:
    exponent = (2 ** (8 * bits.itemsize - 1) - 1) >> LAYOUTS[dtype][1]
    return not (int(np.bitwise_or.reduce(bits)) >> LAYOUTS[dtype][1]) & exponent


def _is_so_throughout(gradient: Any) -> bool:
    """Of an accelerator's gradient, only a sample has been seen."""
    array = values_of(gradient)
    return type(array) is not DeviceArray or array.is_within(torch.finfo(gradient.dtype).tiny)


class GradientValues(Collector):
    """Looks in as many steps as it may, since the phase can last only a few, but at a sample."""

    def __init__(
        self,
        recorder: Recorder,
        finder: StepFinder,
        tracer: Tracer,
        scheduler: Scheduler,
        device: Device,
    ) -> None:
        self._recorder, self._finder, self._tracer = recorder, finder, tracer
        self._scheduler, self._budgets, self._device = scheduler, scheduler.budgets, device
        self._next_waiting_step = _FIRST_LONE_WAIT_STEP
        self._peak: Subnormals | None = None
        self._line: Line | None = None
        self._loss_line: Line | None = None
        self._origins: Origins | None = None
        self._by_size: dict[int, list[int]] = {}
        self._turn = self._traced_steps = self._vain_counts = 0
        self._zeros: ZeroGradients | None = None
        self._has_loss = False

    def after_backward(self, site: CallSite, outputs: Any, time_s: float) -> None:
        self._line = site.line
        if self._origins and outputs:
            self._loss_line = self._origins.of(outputs[0], self._line).line or self._loss_line
            if self._peak:
                self._note_peak(self._peak.share, self._peak.step)
        if (self._vain_counts or self._zeros) and (self._is_due() or not self._device.can_wait):
            # A loss that has reached its floor, as a hinge loss can, rightly has no gradient.
            loss = values_of(outputs[0]) if outputs else None
            is_number = loss is not None and loss.size == 1
            self._has_loss = is_number and abs(np.asarray(loss).item()) > _LEAST_LOSS

    def after_optimizer(self, optimizer: Any) -> None:
        if self._is_due():
            with self._budgets.gradients:
                self._look(parameters_of(optimizer))

    def _is_due(self) -> bool:
        is_dying = self._zeros is not None and self._zeros.looks < _SURE_LOOKS
        if self._device.can_wait:
            # A logged step ends in a wait anyway. One just before it would hide the script's own.
            is_sampled = not self._turn or self._scheduler.logged_step is not None
            return is_dying or is_sampled or self._finder.steps >= self._next_waiting_step
        return self._turn < _SURE_LOOKS or is_dying or self._budgets.allows(self._budgets.gradients)

    def on_snapshot(self, loop: Loop, frame: FrameType, inventory: Inventory) -> None:
        if not self._finder.has_optimizer and (self._is_due() or not self._device.can_wait):
            self._look(inventory.parameters)

    def _look(self, parameters: list[Any]) -> None:
        if len(parameters) not in self._by_size:
            sizes = [(is_tensor(x) and tensor_field(x, "nbytes")) or 0 for x in parameters]
            self._by_size[len(parameters)] = sorted(range(len(sizes)), key=lambda n: -sizes[n])
        order = self._by_size[len(parameters)]
        self._turn += 1
        rest = order[_LARGEST_SAMPLED:]
        chosen = order[:_LARGEST_SAMPLED] + ([rest[self._turn % len(rest)]] if rest else [])
        peak_share = self._peak.share if self._peak else 0.0
        sampled, vanished = _shares(
            filter(is_tensor, (parameters[n] for n in chosen)), _SAMPLED_VALUES
        )
        self._next_waiting_step = max(_FIRST_LONE_WAIT_STEP, self._finder.steps * 3 // 2)
        if vanished or sampled >= max(_SHARE_WORTH_A_COUNT, peak_share / 2):
            if self._turn < _SURE_LOOKS and (sampled or self._vain_counts < 2):
                self._next_waiting_step = 0
            share, vanished = (
                _shares(filter(is_tensor, parameters), None) if self._may_count(sampled) else (0, 0)
            )
            if share > peak_share:
                self._note_peak(share, self._finder.steps + 1)
        self._note_zeros(are_zero=vanished >= _VANISHED_SHARE and self._has_loss)

    def _may_count(self, subnormal_share: float) -> bool:
        """A sparse gradient's sample is zeros in every step, and its count never is."""
        self._vain_counts += not subnormal_share and self._zeros is None
        return bool(subnormal_share) or self._vain_counts < 4 or self._vain_counts.bit_count() == 1

    def _note_zeros(self, *, are_zero: bool) -> None:
        zeros = self._zeros or ZeroGradients(self._finder.steps + 1, 0, 0, None)
        if are_zero or self._zeros:
            place = self._recorder.locate(self._loss_line or self._line)
            zeros = ZeroGradients(
                zeros.first_step, zeros.zero_looks + are_zero, zeros.looks + 1, place
            )
            # Those that come back to life start the count anew.
            self._zeros = zeros if 4 * zeros.zero_looks > zeros.looks else None
            if zeros.looks <= _SURE_LOOKS or zeros.looks % _SURE_LOOKS == 0 or not self._zeros:
                self._recorder.add(zeros)

    def _note_peak(self, share: float, step: int) -> None:
        self._peak = Subnormals(share, step, self._recorder.locate(self._loss_line or self._line))
        self._recorder.add(self._peak)

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        if self._origins:
            self._tracer.drop(self._origins.on_look)
            self._origins = None
        wants_line = self._zeros or (self._peak and self._peak.share >= _SHARE_WORTH_A_COUNT)
        if wants_line and not self._loss_line and self._traced_steps < _MOST_TRACED_STEPS:
            self._traced_steps += 1
            self._origins = Origins(self._tracer.nesting)
            self._tracer.listen(self._origins.on_look)
            self._tracer.refresh()
        self.needs_next_step = self._origins is not None

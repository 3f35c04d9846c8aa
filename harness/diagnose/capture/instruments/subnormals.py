"""Looks for subnormal floats among the CPU's gradients.

It reads their memory directly, so that no operator shows in a script's own profiler or mode.
"""

import ctypes
from collections.abc import Iterable
from types import FrameType
from typing import Any

import numpy as np
import torch

from pitfalls.diagnose.capture.kinds import attributes_of
from pitfalls.diagnose.capture.kit import Instrument, Kit
from pitfalls.diagnose.capture.origins import Origins
from pitfalls.diagnose.capture.places import Line
from pitfalls.diagnose.capture.sites import Site
from pitfalls.diagnose.capture.sizes import is_tensor, tensor_field
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.probes.subnormal_share import LAYOUTS, subnormals_in
from pitfalls.store.recording import Subnormals

_SHARE_WORTH_A_COUNT = 0.005
_SURE_LOOKS = 32
_LARGEST_SAMPLED = 3
_SAMPLED_VALUES = 509
_MOST_TRACED_STEPS = 4


def _bits_of(gradient: Any) -> Any:
    """Only on the CPU: a GPU has no such penalty, and reading it would make the host wait."""
    if type(gradient) is not torch.Tensor or gradient.dtype not in LAYOUTS or not gradient.is_cpu:
        return None
    if gradient.layout != torch.strided or gradient.is_nested or not gradient.is_contiguous():
        return None
    try:
        # A sharded model frees a storage under its tensor.
        end_bytes = gradient.storage_offset() * gradient.itemsize + gradient.nbytes
        address = gradient.untyped_storage().nbytes() >= end_bytes and gradient.data_ptr()
    except RuntimeError:  # it has no storage, as under torch.func
        return None
    if not address:
        return None
    memory = memoryview((ctypes.c_char * gradient.nbytes).from_address(address))
    return np.frombuffer(memory, f"i{gradient.itemsize}")


def _share(parameters: Iterable[Any], most_values: int | None) -> float:
    gradients = [tensor_field(parameter, "grad") for parameter in parameters]  # kept while read
    arrays = [(x.dtype, bits) for x in gradients if (bits := _bits_of(x)) is not None]
    if most_values:
        samples = [(dtype, bits[:: len(bits) // most_values | 1]) for dtype, bits in arrays]
        arrays = [
            (dtype, np.concatenate([bits for own, bits in samples if own is dtype]))
            for dtype in {dtype for dtype, _ in samples}
        ]
    subnormal = sum(subnormals_in(bits, dtype) for dtype, bits in arrays)
    return subnormal / max(1, sum(len(bits) for _, bits in arrays))


class SubnormalGradients(Instrument):
    """Looks in as many steps as it may, since the phase can last only a few, but at a sample."""

    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        kit.on_parameters = self._without_optimizer
        self._peak: Subnormals | None = None
        self._line: Line | None = None
        self._loss_line: Line | None = None
        self._origins: Origins | None = None
        self._by_size: dict[int, list[int]] = {}
        self._turn = self._traced_steps = 0

    def after_backward(self, site: Site, outputs: Any, time_s: float) -> None:
        self._line = site.line
        if self._origins and self._peak and outputs:
            self._loss_line = self._origins.of(outputs[0], self._line).line or self._loss_line
            self._note_peak(self._peak.share, self._peak.step)

    def after_optimizer(self, optimizer: Any) -> None:
        schedule = self.kit.schedule
        groups = attributes_of(optimizer).get("param_groups")
        is_due = self._turn < _SURE_LOOKS or schedule.allows(schedule.gradients)
        if type(groups) is list and is_due:
            with schedule.gradients:
                lists = (group.get("params") for group in groups if type(group) is dict)
                self._look([x for found in lists if type(found) is list for x in found])

    def _without_optimizer(self, parameters: list[Any]) -> None:
        if not self.kit.finder.has_optimizer:
            self._look(parameters)

    def _look(self, parameters: list[Any]) -> None:
        if len(parameters) not in self._by_size:
            sizes = [(is_tensor(x) and tensor_field(x, "nbytes")) or 0 for x in parameters]
            self._by_size[len(parameters)] = sorted(range(len(sizes)), key=lambda n: -sizes[n])
        order = self._by_size[len(parameters)]
        self._turn += 1
        rest = order[_LARGEST_SAMPLED:]
        chosen = order[:_LARGEST_SAMPLED] + ([rest[self._turn % len(rest)]] if rest else [])
        peak_share = self._peak.share if self._peak else 0.0
        sampled = _share(filter(is_tensor, (parameters[n] for n in chosen)), _SAMPLED_VALUES)
        if sampled >= max(_SHARE_WORTH_A_COUNT, peak_share / 2):
            share = _share(filter(is_tensor, parameters), None)
            if share > peak_share:
                self._note_peak(share, self.kit.steps + 1)

    def _note_peak(self, share: float, step: int) -> None:
        self._peak = Subnormals(share, step, self.kit.place_or_none(self._loss_line or self._line))
        self.kit.record(self._peak)

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        if self._origins:
            self.kit.tracer.drop(self._origins.on_look)
            self._origins = None
        wants_line = self._peak and self._peak.share >= _SHARE_WORTH_A_COUNT and not self._loss_line
        if wants_line and self._traced_steps < _MOST_TRACED_STEPS:
            self._traced_steps += 1
            self._origins = Origins(self.kit.nesting)
            self.kit.tracer.listen(self._origins.on_look)
            self.kit.tracer.refresh()
        self.needs_next_step = self._origins is not None

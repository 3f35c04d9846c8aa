"""Reads a few of the values of a tensor on an accelerator.

The host may not touch that memory, so they are copied. Only contiguous stretches are, since
anything else needs a temporary on the device, which would count in the script's own peak.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any, ClassVar

import numpy as np
import torch

from pitfalls.capture.compat.device.allocators import usage_of
from pitfalls.capture.compat.device.history import AllocatorHistory
from pitfalls.capture.compat.operator_profiler import is_scripts_profiler_on
from pitfalls.capture.compat.torch_names import NO_DISPATCH, RECORD_FUNCTIONS, torch_name
from pitfalls.capture.errors import tolerating

_LONGEST_STRETCH_BYTES = 4 * 2**20
_RUN_VALUES = 128
_WHOLE_RATIO = 64
"""A tensor up to this many times the size of its sample is copied whole."""
_REDUCTION_BYTES = 64 * 1024
_GOLDEN_RATIO = 0.6180339887


def is_capturing() -> bool:
    """Whatever we queued now would become a part of the script's CUDA graph, or break it."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def obstacle_to_reading() -> str | None:
    if not (torch_name(NO_DISPATCH) and torch_name(RECORD_FUNCTIONS)):
        return "this torch cannot hide our copies from the script"
    if is_scripts_profiler_on():
        return "the script runs a profiler of its own"
    is_recording = is_capturing() or torch._C._get_tracing_state() is not None
    return "the script was recording a graph" if is_recording else None


@contextmanager
def unseen() -> Iterator[None]:
    """By the script's dispatch modes and its check for waits, and by our own log."""
    with ExitStack() as undo:
        if no_dispatch := torch_name(NO_DISPATCH):
            undo.enter_context(no_dispatch())
        if record_functions := torch_name(RECORD_FUNCTIONS):
            undo.callback(record_functions, True)
            record_functions(False)
        if torch.cuda.is_initialized() and (mode := torch.cuda.get_sync_debug_mode()):
            undo.callback(torch.cuda.set_sync_debug_mode, mode)
            torch.cuda.set_sync_debug_mode(0)
        yield


def is_pinned(value: Any) -> bool:
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or not value.is_cpu:
        return False
    with unseen():
        return bool(torch.cuda.is_initialized() and value.is_pinned())


def _span(tensor: torch.Tensor) -> int:
    """In elements, from its first in memory to its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((length - 1) * stride for length, stride in steps) if tensor.numel() else 0


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    span = _span(tensor)
    if span * tensor.itemsize <= _LONGEST_STRETCH_BYTES or span == tensor.numel():
        return tensor.as_strided((span,), (1,)).cpu().as_strided(tensor.shape, tensor.stride())
    outermost = max(range(tensor.ndim), key=lambda n: tensor.stride(n) * (tensor.shape[n] > 1))
    return torch.stack([_copied(part) for part in tensor.unbind(outermost)], outermost)


def _runs(tensor: torch.Tensor, count: int) -> Iterator[torch.Tensor]:
    """Of neighbours in memory, from all over."""
    strides = tensor.stride()
    tensor = tensor.permute(sorted(range(tensor.ndim), key=lambda n: -strides[n]))
    tensor = tensor.view(-1) if tensor.is_contiguous() else tensor
    for number in range(count):
        place = int(number * _GOLDEN_RATIO % 1 * tensor.numel())
        *row, start = map(int, np.unravel_index(place, tensor.shape))
        yield tensor[tuple(row)][start : start + _RUN_VALUES]


class DeviceArray:
    """Can be measured and sliced as an array can. Only `np.asarray` and `sample` copy values."""

    waits: ClassVar[int] = 0

    def __init__(self, tensor: torch.Tensor, numpy_type: str) -> None:
        self._tensor, self._numpy_type = tensor, numpy_type
        self.shape, self.itemsize = tuple(tensor.shape), tensor.itemsize
        self.ndim, self.size = len(self.shape), prod(self.shape)
        self.nbytes = self.size * self.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, slices: Any) -> "DeviceArray":
        with unseen():
            return DeviceArray(self._tensor.detach()[slices], self._numpy_type)

    def _as_array(self, copy: torch.Tensor) -> Any:
        is_foreign = copy.dtype is torch.bfloat16
        return (copy.view(torch.int16) if is_foreign else copy).numpy().view(self._numpy_type)

    def _wait(self) -> None:
        """Apart from the copy, so that the sampler can tell whose time it is."""
        DeviceArray.waits += 1
        if self._tensor.is_cuda:
            torch.cuda.current_stream(self._tensor.device).synchronize()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        with unseen():
            self._wait()
            return self._as_array(_copied(self._tensor.detach()))

    def sample(self, size: int) -> Any:
        """An array with at least about that many of its values: all, if it is small."""
        if self.size <= _WHOLE_RATIO * size:
            return np.asarray(self)
        with unseen():
            self._wait()
            runs = _runs(self._tensor.detach(), -(-size // _RUN_VALUES))
            return self._as_array(torch.cat([_copied(run) for run in runs]))

    def _has_room(self) -> bool:
        """For a reduction's result, which must not show in the script's peak or history."""
        with tolerating(RuntimeError):
            usage = usage_of(self._tensor.device)
            room_bytes = (usage.peak_bytes or 0) - usage.allocated_bytes
            return room_bytes >= _REDUCTION_BYTES and not AllocatorHistory.is_scripts()
        return False

    def is_within(self, bound: float) -> bool:
        """All of its floats are at most that far from zero. Reduced on the device, if it can be."""
        with unseen():
            parts: Iterable[torch.Tensor] = [self._tensor.detach()]
            if not self._has_room():
                pieces = -(-self.nbytes // _LONGEST_STRETCH_BYTES)
                parts = map(_copied, torch.atleast_1d(self._tensor.detach()).chunk(pieces))
            return all(float(torch.linalg.vector_norm(x, torch.inf)) <= bound for x in parts)

    def next_in_storage(self) -> "DeviceArray | None":
        """As many values again, if it is contiguous and its storage has them."""
        with tolerating(RuntimeError), unseen():
            tensor = self._tensor.detach()
            if tensor.is_contiguous():
                offset = tensor.storage_offset() + self.size
                behind = tensor.as_strided(tensor.shape, tensor.stride(), offset)
                return DeviceArray(behind, self._numpy_type)
        return None

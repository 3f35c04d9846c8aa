"""Counts reads of a tensor's value by the host. On an accelerator each waits for queued work."""

import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from pitfalls.probes.base import Probe

HOST_READS = frozenset(
    {"item", "tolist", "cpu", "is_nonzero", "equal", "allclose"}
    | {f"__{name}__" for name in ("bool", "float", "int", "index", "repr", "format")}
)
_TORCH_FOLDER = os.path.dirname(torch.__file__)
_RELAYS = tuple(
    os.path.join(_TORCH_FOLDER, name) for name in ("overrides.py", "_tensor.py", "_tensor_str.py")
)


def calling_frame(frame: FrameType) -> FrameType:
    """Skip the frames in which torch only passes a call on to a mode."""
    while frame.f_back and frame.f_code.co_filename in _RELAYS:
        frame = frame.f_back
    return frame


def is_host_read(func: Callable[..., Any], args: tuple[Any, ...], caller: FrameType) -> bool:
    if getattr(func, "__name__", "") not in HOST_READS or not args or not torch.is_tensor(args[0]):
        return False
    # torch and torchvision read tensors that stay on the host in any run, such as Adam's step.
    return not (args[0].is_cpu and caller.f_code.co_filename.startswith(_TORCH_FOLDER))


class _CountingMode(TorchFunctionMode):
    def __init__(self, probe: Probe) -> None:
        super().__init__()
        self._probe = probe

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if is_host_read(func, args, calling_frame(sys._getframe(1))):
            self._probe.count += args[0].device.type == self._probe.device.type
        return func(*args, **(kwargs or {}))


class HostReads(Probe):
    def watching(self) -> TorchFunctionMode:
        return _CountingMode(self)


PROBE = HostReads

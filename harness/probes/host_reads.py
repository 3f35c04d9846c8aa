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
_COPIES = frozenset({"to", "copy_", "type", "type_as", "as_tensor"})
_TORCH_FOLDER = os.path.dirname(torch.__file__)
_RELAYS = tuple(
    os.path.join(_TORCH_FOLDER, name) for name in ("overrides.py", "_tensor.py", "_tensor_str.py")
)


def calling_frame(frame: FrameType) -> FrameType:
    """Skip the frames in which torch only passes a call on to a mode."""
    while frame.f_back and frame.f_code.co_filename in _RELAYS:
        frame = frame.f_back
    return frame


def _tensor_read(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
) -> torch.Tensor | None:
    """The tensor whose value a call makes the host wait for, if there is one."""
    position = 1 if name == "copy_" else 0
    source = args[position] if len(args) > position else None
    if not isinstance(source, torch.Tensor):
        return None
    if name in HOST_READS:
        return source
    if name not in _COPIES or not (isinstance(result, torch.Tensor) and result.is_cpu):
        return None
    options = (*args[position + 1 :], kwargs.get("device"))
    if kwargs.get("non_blocking") or next((x for x in options if isinstance(x, bool)), False):
        return None
    # On a CPU, `.to(run.device)` is no read, and only the spelled-out name tells the two apart.
    names_host = any(isinstance(option, str) and option == "cpu" for option in options)
    return source if names_host or not source.is_cpu else None


class _CountingMode(TorchFunctionMode):
    def __init__(self, probe: Probe) -> None:
        super().__init__()
        self._probe = probe

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        tensor = _tensor_read(getattr(func, "__name__", ""), args, kwargs or {}, result)
        if tensor is not None and tensor.device.type == self._probe.device.type:
            caller = calling_frame(sys._getframe(1)).f_code.co_filename
            # torch and torchvision read tensors that stay on the host in any run, like Adam's step.
            self._probe.count += not (tensor.is_cpu and caller.startswith(_TORCH_FOLDER))
        return result


class HostReads(Probe):
    def watching(self) -> TorchFunctionMode:
        return _CountingMode(self)


PROBE = HostReads

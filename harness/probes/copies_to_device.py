"""Counts blocking copies from the host to the cell's device. On CUDA each waits for queued work."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from pitfalls.probes.base import Probe


def _is_blocking_copy(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if not args or (isinstance(args[0], torch.Tensor) and not args[0].is_cpu):
        return False
    options = (*args[1:], kwargs.get("device"))
    if kwargs.get("non_blocking") or next((x for x in options if isinstance(x, bool)), False):
        return False
    # On a CPU nothing moves, so what counts is the request: a call that names the device.
    names_device = any(isinstance(option, torch.device | str) for option in options)
    return name == "cuda" or (name in ("to", "tensor", "as_tensor") and names_device)


class _CountingMode(TorchFunctionMode):
    def __init__(self, probe: Probe) -> None:
        super().__init__()
        self._probe = probe

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if _is_blocking_copy(getattr(func, "__name__", ""), args, kwargs or {}):
            self._probe.count += result.device.type == self._probe.device.type
        return result


class CopiesToDevice(Probe):
    def watching(self) -> TorchFunctionMode:
        return _CountingMode(self)


PROBE = CopiesToDevice

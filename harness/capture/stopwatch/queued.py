"""What only a wait would bring from an accelerator: numbers, and how far it is behind the host."""

from array import array
from collections import defaultdict, deque
from time import monotonic
from typing import Any

import torch

from pitfalls.capture.compat.device.allocators import WITH_OWN_MEMORY
from pitfalls.capture.compat.device.arrays import is_capturing, unseen

_STEPS_IN_A_STORE = 4096

Number = float | torch.Tensor
"""A tensor only while it is on an accelerator."""


def can_compute_on(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu or (tensor.device.type in WITH_OWN_MEMORY and not is_capturing())


def number_of(scalar: torch.Tensor) -> Number:
    return scalar.item() if scalar.is_cpu else scalar.detach().reshape(())


def _new_store(like: torch.Tensor) -> tuple[torch.Tensor, bytearray]:
    """With which of its places are filled. On CUDA it takes none of the device's memory."""
    place: dict[str, Any] = {"device": like.device}
    if like.is_cuda:
        place = {"device": "cpu", "pin_memory": True}
    with torch.inference_mode(False):
        values = torch.empty(_STEPS_IN_A_STORE, dtype=like.dtype, **place)
    return values, bytearray(_STEPS_IN_A_STORE)


class DeviceValues:
    def __init__(self) -> None:
        self._stores: dict[tuple[str, int, object], tuple[torch.Tensor, bytearray]] = {}
        self._devices: set[torch.device] = set()

    def keep(self, step: int, values: dict[str, Number]) -> dict[str, float]:
        """Returns those that are on the host already."""
        block, place = divmod(step, _STEPS_IN_A_STORE)
        for name, value in values.items():
            if isinstance(value, torch.Tensor) and can_compute_on(value):
                with unseen():
                    if (key := (name, block, value.dtype)) not in self._stores:
                        self._stores[key] = _new_store(value)
                    store, is_filled = self._stores[key]
                    store[place].copy_(value, non_blocking=True)
                is_filled[place] = True
                self._devices.add(value.device)
        return {name: x for name, x in values.items() if not isinstance(x, torch.Tensor)}

    def read(self) -> dict[str, dict[int, float]]:
        found: defaultdict[str, dict[int, float]] = defaultdict(dict)
        with unseen():
            for device in self._devices:
                torch.accelerator.synchronize(device)
            for (name, block, _), (store, is_filled) in self._stores.items():
                numbered = enumerate(store.tolist(), block * _STEPS_IN_A_STORE)
                found[name] |= {n: x for n, x in numbered if is_filled[n % _STEPS_IN_A_STORE]}
        return dict(found)


class Lags:
    """By how much the device is behind at each step's end, up to a constant.

    A wait in each step would measure that too, and would erase the gain of removing one.
    """

    def __init__(self) -> None:
        self._steps, self._lags_s = array("q"), array("d")
        self._pending: deque[tuple[int, float, Any]] = deque()
        self._device: torch.device | None = None
        self._last_step = 0

    def mark(self, step: int, device: torch.device | None) -> None:
        if device is None or device.type not in WITH_OWN_MEMORY or is_capturing():
            return
        self._device, self._last_step = device, step
        if device.type != "mps":  # whose timing events can hang
            event = torch.Event(device, enable_timing=True)
            event.record(torch.accelerator.current_stream(device))
            self._pending.append((step, monotonic(), event))
            self._resolve()

    def _resolve(self) -> None:
        pending = self._pending
        while len(pending) > 1 and pending[1][2].query() and pending[0][2].query():
            (first_step, before_s, before), (step, now_s, now) = pending.popleft(), pending[0]
            if not self._steps:
                self._add(first_step, 0.0)
            self._add(step, self._lags_s[-1] + before.elapsed_time(now) / 1e3 - (now_s - before_s))

    def _add(self, step: int, lag_s: float) -> None:
        self._steps.append(step)
        self._lags_s.append(lag_s)

    def read(self) -> dict[int, float]:
        """Without events, the last step gets what is still queued by now."""
        if self._device is not None:
            started_s = monotonic()
            with unseen():
                torch.accelerator.synchronize(self._device)
            if not self._pending:
                return {self._last_step: monotonic() - started_s}
            self._resolve()
        return dict(zip(self._steps, self._lags_s, strict=True))

"""The memory of all of a script's devices together."""

from types import FrameType
from typing import Any

from pitfalls.capture.compat.device import Device
from pitfalls.capture.events import Collector


class DeviceMemory(Collector):
    def __init__(self, device: Device) -> None:
        self._device = device
        self._peak_bytes = 0

    def own_memory_reset(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        self._peak_bytes = self.read().get("device_peak_bytes") or 0

    def read(self) -> dict[str, int | None]:
        """With a peak that the script has reset since the last reading."""
        if not (usages := self._device.usage().values()):
            return {}
        peak_bytes = sum(x.peak_bytes or x.allocated_bytes for x in usages)
        peak_bytes, self._peak_bytes = max(peak_bytes, self._peak_bytes), 0
        allocated_bytes = sum(x.allocated_bytes for x in usages)
        return {"device_allocated_bytes": allocated_bytes, "device_peak_bytes": peak_bytes}

"""The one place that knows how devices differ."""

from typing import Any, Protocol

import torch


class DeviceUnavailableError(Exception):
    pass


class Event(Protocol):
    """A point in the device's queue, as in `torch.cuda.Event`."""

    def query(self) -> bool: ...

    def elapsed_time(self, end_event: Any) -> float: ...


class Device:
    """The CPU, which has no queue and no memory of its own. Accelerators extend it."""

    def __init__(self, name: str = "cpu") -> None:
        self.torch_device = torch.device(name)

    def product_name(self) -> str | None:
        return None

    def mark(self) -> Event | None:
        """Queue a timestamp, without waiting."""
        return None

    def synchronize(self) -> None:
        """Wait for all queued work."""

    def memory(self) -> dict[str, int | None]:
        return {}

    def reset_peak(self) -> None:
        """Start a new peak for `memory`."""

    def limit_memory(self, budget_bytes: int) -> bool:
        """Budget the device's own memory above its current use. False if it has none."""
        return False


class CudaDevice(Device):
    def __init__(self, name: str) -> None:
        if not torch.cuda.is_available():
            built = "finds no CUDA device" if torch.version.cuda else "was built without CUDA"
            raise DeviceUnavailableError(f"{name} is not available: torch {built}")
        index = int(name.partition(":")[2] or 0)
        if index >= torch.cuda.device_count():
            count = torch.cuda.device_count()
            raise DeviceUnavailableError(f"{name} is not available: torch finds {count} device(s)")
        super().__init__(f"cuda:{index}")
        torch.cuda.set_device(index)
        torch.cuda.synchronize()  # creates the context, which must not be billed to a step

    def product_name(self) -> str:
        return torch.cuda.get_device_name(self.torch_device)

    def mark(self) -> Event:
        event: torch.cuda.Event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.torch_device)

    def memory(self) -> dict[str, int | None]:
        stats = torch.cuda.memory_stats(self.torch_device)
        return {
            "device_allocated_bytes": stats.get("allocated_bytes.all.current"),
            "device_reserved_bytes": stats.get("reserved_bytes.all.current"),
            "device_peak_bytes": stats.get("allocated_bytes.all.peak"),
        }

    def reset_peak(self) -> None:
        torch.cuda.reset_peak_memory_stats(self.torch_device)

    def limit_memory(self, budget_bytes: int) -> bool:
        total_bytes = torch.cuda.get_device_properties(self.torch_device).total_memory
        allowed_bytes = torch.cuda.memory_reserved(self.torch_device) + budget_bytes
        share = min(1.0, allowed_bytes / total_bytes)
        torch.cuda.set_per_process_memory_fraction(share, self.torch_device)
        return True


class MpsDevice(Device):
    def __init__(self) -> None:
        if not torch.backends.mps.is_available():
            raise DeviceUnavailableError("mps is not available: it needs macOS and an Apple GPU")
        super().__init__("mps")

    def product_name(self) -> str:
        return "Apple GPU (MPS)"

    def mark(self) -> Event:
        event = torch.mps.event.Event(enable_timing=True)
        event.record()
        return event

    def synchronize(self) -> None:
        torch.mps.synchronize()

    def memory(self) -> dict[str, int | None]:
        return {
            "device_allocated_bytes": torch.mps.current_allocated_memory(),
            "device_reserved_bytes": torch.mps.driver_allocated_memory(),
            "device_peak_bytes": None,  # torch keeps no peak for MPS
        }

    def limit_memory(self, budget_bytes: int) -> bool:
        allowed_bytes = torch.mps.driver_allocated_memory() + budget_bytes
        share = min(1.0, allowed_bytes / torch.mps.recommended_max_memory())
        torch.mps.set_per_process_memory_fraction(share)
        return True


def resolve_device_name(name: str) -> str:
    if name != "auto":
        return name
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def open_device(name: str) -> Device:
    if name.startswith("cuda"):
        return CudaDevice(name)
    return MpsDevice() if name == "mps" else Device()

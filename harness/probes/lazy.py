"""PyTorch's lazy-tensor backend on a thread of its own: an asynchronous device on any CPU.

All of that backend is private, and only this file touches it.
"""

import ctypes
import importlib
from contextlib import AbstractContextManager
from pathlib import Path
from types import ModuleType

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from pitfalls.probes.device import Device, DeviceUnavailableError, Timed, ValueStore

# Until this C++ flag is set, the backend runs each graph on the calling thread. It has no setter.
_THREAD_FLAG = "FLAGS_torch_lazy_use_thread_pool"


def _start_backend() -> ModuleType:
    try:
        library = next(Path(torch.__file__).with_name("lib").glob("libtorch_cpu.*"))
        ctypes.c_bool.in_dll(ctypes.CDLL(str(library)), _THREAD_FLAG).value = True
        importlib.import_module("torch._lazy.ts_backend").init()
        backend = importlib.import_module("torch._lazy")
        backend.mark_step()
        backend.wait_device_ops()
    except (StopIteration, OSError, ValueError, ImportError, AttributeError, RuntimeError):
        raise DeviceUnavailableError(
            f"lazy is not available: torch {torch.__version__} has no lazy-tensor backend "
            "that can run on its own thread"
        ) from None
    return backend


class _TensorList(ValueStore):
    """Writing into a buffer would put the step's number in the graph, and compile every step."""

    def __init__(self) -> None:
        self._values: dict[int, torch.Tensor] = {}

    def put(self, step: int, value: torch.Tensor) -> None:
        self._values[step] = value.clone()

    def read(self) -> dict[int, float]:
        return {step: float(value) for step, value in self._values.items()}


class LazyDevice(Device):
    def __init__(self, name: str) -> None:
        self._backend = _start_backend()
        self._has_submitted = False
        super().__init__(name)

    def submitting(self, timed: Timed) -> AbstractContextManager[object]:
        # As the optimizer ends, so that a read of the loss waits for the whole step, as on a GPU.
        return register_optimizer_step_post_hook(lambda *_: self._submit(timed))

    def finish_step(self, timed: Timed, *, is_last: bool) -> None:
        # A second submission would wait for the first. What was traced since joins the next step.
        if not self._has_submitted:
            self._submit(timed)
        self._has_submitted = False

    def _submit(self, timed: Timed) -> None:
        with timed():
            self._backend.mark_step()
        self._has_submitted = True

    def value_store(self, step_count: int) -> ValueStore:
        return _TensorList()

    def synchronize(self) -> None:
        self._backend.mark_step()
        self._backend.wait_device_ops()


DEVICE = LazyDevice

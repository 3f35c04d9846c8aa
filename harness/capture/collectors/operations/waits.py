"""The calls that can make the host wait, for what the log of operators cannot tell of them.

The log has no devices. So it cannot tell a copy from a cast, nor whose tensor is read.
"""

from dataclasses import dataclass
from types import FrameType
from typing import Any, Literal

from pitfalls.capture.compat.device import Device
from pitfalls.capture.compat.device.arrays import is_pinned
from pitfalls.capture.compat.library_table import DEFAULT_DEVICE_FILE, SCALER_FILE
from pitfalls.capture.compat.tensors import is_tensor, tensor_field
from pitfalls.capture.compat.torch_names import WAITS_WITHOUT_OPERATOR
from pitfalls.capture.user_code import is_user_file, stack
from pitfalls.store.records.operators import Wait

_TO_HOST = frozenset({"tolist", "cpu"})
_ANYWHERE = frozenset({"to", "cuda", "xpu"})
WAITING_CALLS = frozenset({"item", *_TO_HOST, *_ANYWHERE, *WAITS_WITHOUT_OPERATOR})
# A cast only queues a kernel, which takes far less than this.
_BLOCKING_COPY_S = 200e-6

Label = Wait | Literal["none"]


@dataclass(frozen=True)
class WaitingCall:
    label: Label | None
    """None until it has returned."""
    allocations: int = 0

    def label_after(self, function: Any, device: Device, time_s: float) -> Label | None:
        """None leaves it to the log."""
        if self.label is not None:
            return self.label
        if tensor_field(function.__self__, "is_cpu"):
            has_moved = device.allocations() > self.allocations
            return "pageable" if has_moved and not is_pinned(function.__self__) else None
        return "copy" if time_s >= _BLOCKING_COPY_S and device.obstacle_to_timing else None


def waiting_call(frame: FrameType, function: Any, device: Device) -> WaitingCall | None:
    """Before it runs. On a CPU nothing waits, but a read would elsewhere."""
    files = (outer.f_code.co_filename for outer in stack(frame))
    name, file = function.__name__, next(x for x in files if not x.endswith(DEFAULT_DEVICE_FILE))
    if name in WAITS_WITHOUT_OPERATOR:
        return WaitingCall(WAITS_WITHOUT_OPERATOR[name]) if device.can_wait else None
    if not is_tensor(function.__self__):
        return None
    if not device.can_wait:
        return WaitingCall("read") if name in _TO_HOST and is_user_file(file) else None
    is_on_host = tensor_field(function.__self__, "is_cpu")
    if name in _ANYWHERE:
        return WaitingCall(None, device.allocations() if is_on_host else 0)
    if is_on_host:
        return WaitingCall("none") if name == "item" else None
    return WaitingCall("scaler" if file.endswith(SCALER_FILE) else "read")

"""A watch for comparisons. It finds the same steps, and reads only time, memory and the loss."""

import math
from collections.abc import Callable
from functools import wraps
from time import perf_counter
from types import FrameType
from typing import Any

import torch

from pitfalls.diagnose.capture.errors import tolerating
from pitfalls.diagnose.capture.identity import identify
from pitfalls.diagnose.capture.kit import Instrument, Kit
from pitfalls.diagnose.capture.sites import Site
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.diagnose.capture.watch import Watch
from pitfalls.probes.device import ValueStore
from pitfalls.probes.memory import HostMemory, accelerator_live_bytes
from pitfalls.probes.yardstick import brief_yardstick_s
from pitfalls.store.recording import Finish, Lap, LoopFound

_MOST_DEVICE_LOSSES = 10_000
_ALWAYS_READ_STEPS = 32
# A loader's workers and a GPU get ahead while we read, so readings must stay rare.
_READING_SHARE = 0.03
_YARDSTICK_EVERY_S = 5e-3


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


class Losses(Instrument):
    """A step's loss is the sum of the numbers that its backward passes began from."""

    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._sum: float | None = None
        self._sum_on_device: torch.Tensor | None = None
        self.on_device = ValueStore(_MOST_DEVICE_LOSSES)

    def after_backward(self, site: Site, outputs: Any, time_s: float) -> None:
        for loss in outputs:
            if type(loss) is not torch.Tensor or loss.numel() != 1 or not loss.is_floating_point():
                continue
            with tolerating(RuntimeError):  # as inside torch.func, where it has no value of its own
                if loss.is_cpu:
                    self._sum = (self._sum or 0.0) + loss.item()
                elif loss.is_cuda:  # a read would make the host wait
                    earlier = 0 if self._sum_on_device is None else self._sum_on_device
                    self._sum_on_device = loss.detach().reshape(()) + earlier

    def take(self, lap: int) -> float | None:
        if self._sum_on_device is not None and lap < _MOST_DEVICE_LOSSES:
            self.on_device.put(lap, self._sum_on_device)
        total, self._sum, self._sum_on_device = self._sum, None, None
        return _finite(total)


def _off_the_clock(handler: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(handler)
    def handle(self: "Stopwatch", *details: Any) -> Any:
        self._stopped_at_s = perf_counter()
        result = handler(self, *details)
        self._zero_s += perf_counter() - self._stopped_at_s
        return result

    return handle


class Stopwatch(Watch):
    instrument_kinds = (Losses,)

    def __init__(self, kit: Kit, step_limit: int) -> None:
        super().__init__(kit, step_limit)
        (self._losses,) = (x for x in self.instruments if isinstance(x, Losses))
        self._memory = HostMemory()
        self._zero_s = self._stopped_at_s = perf_counter()
        self._first_lap_s = self._reading_s = self._paced_at_s = 0.0
        self._laps = 0

    before_forward = _off_the_clock(Watch.before_forward)
    after_backward = _off_the_clock(Watch.after_backward)
    after_optimizer = _off_the_clock(Watch.after_optimizer)

    def is_routine(self, event: str, frame: FrameType, subject: object) -> bool:
        return False

    def follow_this_thread(self) -> None:
        """It takes no samples."""

    def after_fetch(self, frame: FrameType, batch: Any) -> None:
        """A worker's time counts where the loop waits for it."""

    def _read_memory(self) -> dict[str, int | None]:
        values: dict[str, int | None] = {}
        with tolerating(OSError):
            values |= self._memory.read()
            self._memory.reset_peak()
        if torch.cuda.is_initialized():  # its peak is not reset, since the script may read it
            peaks = map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count()))
            values["device_allocated_bytes"] = accelerator_live_bytes()
            values["device_peak_bytes"] = sum(peaks)
        return values

    def _pace_s(self, clock_s: float) -> float | None:
        """A shared machine's speed changes from second to second."""
        if clock_s - self._paced_at_s < _YARDSTICK_EVERY_S:
            return None
        self._paced_at_s = clock_s
        return brief_yardstick_s() or None

    def _on_step(self, loop: Loop | None, frame: FrameType, limit: int | None) -> None:
        kit = self.kit
        if loop is not None and not self.is_at_limit:
            clock_s = self._stopped_at_s - self._zero_s
            if not self._recorded:
                self._first_lap_s = clock_s
                kit.record(identify(frame, self._memory.live_source))
            if loop not in self._recorded:
                kit.record(LoopFound(loop.number, loop.kind))
            self._recorded[loop] = loop.steps
            memory: dict[str, int | None] = {}
            can_afford = self._reading_s < _READING_SHARE * (clock_s - self._first_lap_s)
            if loop.steps <= _ALWAYS_READ_STEPS or can_afford:
                started_s = perf_counter()
                memory = self._read_memory()
                self._reading_s += (perf_counter() - started_s) * (loop.steps > _ALWAYS_READ_STEPS)
            loss = self._losses.take(self._laps) if loop.kind == "training" else None
            kit.record(Lap(loop.number, loop.steps, clock_s, memory, loss, self._pace_s(clock_s)))
            self._laps += 1
            with tolerating(OSError):
                kit.flush()  # now, since the session would do it on the clock
        self._check_limit(limit)

    def on_process_end(self, error: BaseException | None) -> None:
        on_device = self._losses.on_device.read()
        losses = [_finite(on_device.get(lap)) for lap in range(max(on_device, default=-1) + 1)]
        gpu = torch.cuda.get_device_name() if torch.cuda.is_initialized() else None
        clock_s = perf_counter() - self._zero_s
        self.kit.record(Finish(clock_s, self._read_memory(), torch.get_num_threads(), gpu, losses))

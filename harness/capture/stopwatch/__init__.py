"""A watch for comparisons. It finds the same steps, and reads only time, memory, work and loss."""

import resource
import sys
from collections.abc import Callable, Hashable
from functools import wraps
from time import monotonic
from types import FrameType
from typing import Any

import torch

from pitfalls.capture.compat.identity import identify
from pitfalls.capture.context import CaptureContext
from pitfalls.capture.dispatcher import Dispatcher, site_of_model_call
from pitfalls.capture.errors import tolerating
from pitfalls.capture.events import ModuleCall
from pitfalls.capture.steps.finder import Loop
from pitfalls.capture.steps.limit import StepLimit
from pitfalls.capture.stopwatch.device_memory import DeviceMemory
from pitfalls.capture.stopwatch.inherited_files import InheritedFiles
from pitfalls.capture.stopwatch.losses import Losses
from pitfalls.capture.stopwatch.queued import DeviceValues, Lags, Number, can_compute_on, number_of
from pitfalls.capture.stopwatch.work import Work, data_in
from pitfalls.devices import device_type
from pitfalls.probes.memory import HostMemory
from pitfalls.probes.speed_probe import brief_speed_probe_s
from pitfalls.store.records.memory import HOST
from pitfalls.store.records.process import PYTHON_BLOCK_BYTES, LoopFound
from pitfalls.store.records.timed import LAG, Finish, Start, TimedStep

_ALWAYS_READ_STEPS = 32
# A loader's workers and a GPU get ahead while we read, so readings must stay rare.
_READING_SHARE = 0.03
_SPEED_PROBE_EVERY_S = 5e-3
_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def _off_the_clock(handler: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(handler)
    def handle(self: "Stopwatch", *details: Any) -> Any:
        self._stopped_at_s = monotonic()
        result = handler(self, *details)
        self._zero_s += monotonic() - self._stopped_at_s
        return result

    return handle


class Stopwatch(Dispatcher):
    def __init__(
        self,
        context: CaptureContext,
        limit: StepLimit,
        importing_since_s: float,
        written_since_ns: int,
    ) -> None:
        self._losses, self._work, self._on_device = Losses(), Work(), DeviceValues()
        self._lags, self._device_memory = Lags(), DeviceMemory(context.device)
        self._files = InheritedFiles(context.recorder, written_since_ns)
        collectors = [self._losses, self._work, self._files, self._device_memory]
        super().__init__(context, collectors, limit)
        self._memory = HostMemory()
        self._idle_blocks = sys.getallocatedblocks()
        self._zero_s = self._stopped_at_s = monotonic()
        self._first_step_s = self._reading_s = self._probed_at_s = 0.0
        self._steps = self._module_id = 0
        self._output: dict[str, Number] = {}
        self._recorder.add(
            Start(self._zero_s - importing_since_s, self._memory.idle_resident_bytes)
        )
        with tolerating(OSError):
            self._recorder.flush()

    after_backward = _off_the_clock(Dispatcher.after_backward)
    after_optimizer = _off_the_clock(Dispatcher.after_optimizer)

    @_off_the_clock
    def before_forward(
        self, frame: FrameType, module: torch.nn.Module, inputs: Any, named_inputs: Any
    ) -> ModuleCall | None:
        call, self._module_id = None, id(module)
        if not self._finder.is_inner_call(frame):
            call = super().before_forward(frame, module, inputs, named_inputs)
        if site_of_model_call(frame, module):
            self._work.count(module, (*inputs, *named_inputs.values()))
        return call

    @_off_the_clock
    def after_forward(
        self, frame: FrameType, call: ModuleCall, module: torch.nn.Module, output: Any
    ) -> None:
        super().after_forward(frame, call, module, output)
        if call.loop is not None:  # an evaluation has no loss that would show a NaN
            for data in data_in(output)[:1]:
                with tolerating(RuntimeError):
                    if can_compute_on(data):
                        self._output = {"output_is_nan": number_of(data.detach().sum().isnan())}

    def passes(self, event: Hashable, is_forward: bool = False) -> bool:
        return False

    def is_inner_call(self, frame: FrameType) -> bool:
        """Their inputs are work too."""
        return False

    def follow_this_thread(self) -> None:
        """It takes no samples."""

    def after_fetch(self, frame: FrameType, batch: Any) -> None:
        """Only its memory. A worker's time counts where the loop waits, so this one does too."""
        loop, now_s = self._finder.after_fetch(), monotonic()
        if self._reading_s < _READING_SHARE * (now_s - self._zero_s) or loop.steps == 1:
            self._note_loop(loop, frame)
            memory: dict[str, int | None] = {"live_bytes": self._memory.live_bytes()}
            self._recorder.add(TimedStep(loop.number, loop.steps, 0, now_s, self._whole(memory)))
            self._reading_s += monotonic() - now_s

    def _whole(self, memory: dict[str, int | None]) -> dict[str, int | None]:
        """With Python's small objects and pinned memory, which the heap's count leaves out."""
        live_bytes, source = memory["live_bytes"] or 0, self._memory.live_source
        if source != "rss":
            blocks = sys.getallocatedblocks() - self._idle_blocks
            live_bytes += PYTHON_BLOCK_BYTES * blocks
        return memory | {"live_bytes": live_bytes + self.context.device.host_bytes(source)}

    def _read_memory(self) -> dict[str, int | None]:
        values = self._device_memory.read()
        with tolerating(OSError):
            values |= self._whole(self._memory.read())
            self._memory.reset_peak()
            if values["peak_resident_bytes"] is None:  # so it is the highest since the start
                highest = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT_BYTES
                values["peak_resident_bytes"] = highest - self._memory.idle_resident_bytes
        return values

    def _speed_probe_s(self, clock_s: float) -> float | None:
        """A shared machine's speed changes from second to second."""
        if clock_s - self._probed_at_s < _SPEED_PROBE_EVERY_S:
            return None
        self._probed_at_s = clock_s
        return brief_speed_probe_s() or None

    def _note_loop(self, loop: Loop, frame: FrameType) -> None:
        if not self._recorded:
            self._files.close()
            self._first_step_s = self._stopped_at_s - self._zero_s
            self._recorder.add(identify(frame, self._memory.live_source))
        if loop not in self._recorded:
            self._recorder.add(LoopFound(loop.number, loop.kind))
        self._recorded[loop] = loop.steps

    def _on_step(self, loop: Loop, frame: FrameType) -> None:
        clock_s = self._stopped_at_s - self._zero_s
        self._lags.mark(self._steps, self.context.device.home)
        self._note_loop(loop, frame)
        memory: dict[str, int | None] = {}
        can_afford = self._reading_s < _READING_SHARE * (clock_s - self._first_step_s)
        if loop.steps <= _ALWAYS_READ_STEPS or can_afford:
            started_s = monotonic()
            memory = self._read_memory()
            self._reading_s += (monotonic() - started_s) * (loop.steps > _ALWAYS_READ_STEPS)
        if loop.kind == "training":
            numbers = self._losses.take() | self._work.take_training()
        else:
            numbers, self._output = self._work.take_evaluation(self._module_id) | self._output, {}
        values, probe_s = self._on_device.keep(self._steps, numbers), self._speed_probe_s(clock_s)
        self._recorder.add(
            TimedStep(loop.number, loop.steps, clock_s, self._stopped_at_s, memory, values, probe_s)
        )
        self._steps += 1
        with tolerating(OSError):
            self._recorder.flush()  # now, since the session would do it on the clock

    def on_process_end(self, error: BaseException | None) -> None:
        on_device = {LAG: self._lags.read(), **self._on_device.read()}
        is_idle = self._finder.has_optimizer and not self._limit.updates
        memory, threads, device = self._read_memory(), torch.get_num_threads(), self.context.device
        kind = device_type(next(iter(device.usage()), HOST))
        gpu, seed = device.product_name, torch.initial_seed()
        self._recorder.add(
            Finish(monotonic(), memory, threads, gpu, on_device, is_idle, seed, kind)
        )

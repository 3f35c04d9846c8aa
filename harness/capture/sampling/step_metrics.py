"""The figures that are read at the end of each recorded step."""

import gc
import os
import sys
from time import perf_counter, thread_time

from pitfalls.capture.compat.device import Device
from pitfalls.capture.errors import tolerating
from pitfalls.probes.memory import LiveMemory, resident_and_peak_bytes
from pitfalls.store.records.memory import HOST
from pitfalls.store.records.process import Step

_SLOW_READS_EVERY = 4
_DENSE_STEPS = 24
# glibc walks its free lists to answer, which takes over 10 ms in a heap with many holes.
_SLOW_HEAP_READ_S = 1e-3
_SLOW_HEAP_READ_SHARE = 0.02
# One such reading is proof enough.
_VERY_SLOW_HEAP_READ_S = 5e-3


class StepMetrics:
    def __init__(self, memory: LiveMemory, device: Device) -> None:
        self.last = Step(0, 0)
        self._memory, self._device = memory, device
        self._resident_offset_bytes = 0 if memory.live_source == "rss" else None
        self._readings = self._slow_readings = 0
        self._has_opened = False
        """Stale counts would then make a steady rise look like stairs."""
        self._last_reading_s = perf_counter()

    @property
    def live_source(self) -> str:
        return self._memory.live_source if self._resident_offset_bytes is None else "rss"

    def on_first_step_begun(self) -> None:
        """A reading's cost is weighed against the steps, and not against the script's set-up."""
        self._last_reading_s = perf_counter()

    def _resident_bytes(self) -> int:
        return resident_and_peak_bytes()[0] + self._device.host_bytes("rss")

    def _heap_bytes(self) -> int:
        return self._memory.live_bytes() + self._device.host_bytes(self._memory.live_source)

    def _host_bytes(self) -> int:
        offset_bytes = self._resident_offset_bytes
        return self._heap_bytes() if offset_bytes is None else self._resident_bytes() + offset_bytes

    def bytes_by_memory(self) -> dict[str, int]:
        devices = {name: x.allocated_bytes for name, x in self._device.usage().items()}
        return {HOST: self._host_bytes(), **devices}

    def slow_heap_bytes(self) -> int | None:
        """The true count, where the steps have given it up for the resident size."""
        has_given_up = self.live_source != self._memory.live_source
        return self._heap_bytes() if has_given_up else None

    def _timed_live_bytes(self) -> int:
        """Where the heap is too slow to read, the resident size goes on from the same level."""
        started_s = thread_time()
        live_bytes = self._host_bytes()
        cost_s, since_s = thread_time() - started_s, perf_counter() - self._last_reading_s
        self._last_reading_s = perf_counter()
        is_slow = cost_s > max(_SLOW_HEAP_READ_S, _SLOW_HEAP_READ_SHARE * since_s)
        self._slow_readings = self._slow_readings + 1 if is_slow else 0
        is_proven = self._slow_readings >= (1 if cost_s > _VERY_SLOW_HEAP_READ_S else 2)
        if is_proven and self._resident_offset_bytes is None:
            self._resident_offset_bytes = live_bytes - self._resident_bytes()
        return live_bytes

    def read(self, loop: int, number: int, time_s: float | None, input_shapes: int) -> Step:
        last = self.last
        live_bytes, blocks, descriptors = last.live_bytes, last.python_blocks, last.descriptors
        self._readings += 1
        devices = {name: x[:2] for name, x in self._device.usage().items()}
        with tolerating(OSError):  # the script may have run out of descriptors
            live_bytes = self._timed_live_bytes()
            is_due = number <= _DENSE_STEPS or self._readings % _SLOW_READS_EVERY == 0
            if is_due and self.live_source != "rss":  # which has Python's small objects in it
                blocks = sys.getallocatedblocks()
            if is_due or self._has_opened:
                descriptors = len(os.listdir("/dev/fd"))
                self._has_opened = descriptors > (last.descriptors or descriptors)
        collected = sum(generation["collected"] for generation in gc.get_stats())
        self.last = Step(
            loop, number, time_s, live_bytes, blocks, descriptors, collected, input_shapes, devices
        )
        return self.last

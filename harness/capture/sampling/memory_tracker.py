"""Reads the host's and each device's live memory into a ledger of its own.

On the host, torch's memory profiler would be exact, but it prints to stderr.
"""

import _thread
import resource
import sys
from time import perf_counter

from pitfalls.capture.compat.device import Device
from pitfalls.capture.sampling.device_memories import DeviceMemories
from pitfalls.capture.sampling.ledger import Ledger, When
from pitfalls.capture.sampling.stack_samples import NOWHERE, StackSample
from pitfalls.capture.user_code import Line
from pitfalls.probes.memory import LiveMemory
from pitfalls.store.records.memory import HOST
from pitfalls.store.records.time import WAITS, Part, Phase

COUNTED_STEPS = 2
"""After a loop's first. They stand for its ordinary steps."""
_RESIDENT_RISE_BYTES = 2**20
_RESIDENT_RISE_SHARE = 0.02
_RESIDENT_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_ALLOWANCE_S = 4e-3
_TIME_SHARE = 0.0005
_SET_UP_TIME_SHARE = 0.02
_SLOW_READING_S = 1e-3


def highest_resident_bytes() -> int:
    """It needs no descriptor, and misses no peak between two samples."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RESIDENT_UNIT_BYTES


class MemoryTracker:
    """Both threads use it, under its lock."""

    def __init__(self, memory: LiveMemory, device: Device, joins_late: bool) -> None:
        self.joins_late = joins_late
        """The script has been running for a while, so some of its memory is in the baseline."""
        self.lock = _thread.allocate_lock()
        self.part: Part = "set_up"
        self.is_in_pass = False
        """A forward with gradients has begun, and no backward has ended since."""
        self.is_climbing = False
        self.host, self.devices, self.device = Ledger(HOST), DeviceMemories(device), device
        self._memory = memory
        self._resident_bytes = 0
        self._credit_s, self._credited_at_s = _ALLOWANCE_S, perf_counter()
        self._reading_s = 0.0

    @property
    def ledgers(self) -> list[Ledger]:
        return [self.host, *self.devices.ledgers.values()]

    @property
    def main(self) -> Ledger:
        """Where the steps' tensors are."""
        return self.devices.ledgers.get(self.device.main_memory, self.host)

    def is_cheap(self, ledger: Ledger) -> bool:
        """glibc walks its free lists to answer."""
        return ledger is not self.host or self._reading_s < _SLOW_READING_S

    def when(self, sample: StackSample) -> When:
        return When(sample, self.part, self.is_in_pass)

    def take_baseline(self) -> None:
        """Now, since by the first sample the script may have made its largest tensor."""
        with self.lock:
            if self.host.idle_bytes is None:
                self.observe_host(NOWHERE._replace(activity="import"))
                self.devices.start(self.when(NOWHERE))

    def sample(self, sample: StackSample) -> bool:
        """Reads if it can afford to, or if the resident size has a new high.

        True on a new peak of the host's.
        """
        if sample.activity not in WAITS:  # the allocator may be locked for as long as it waits
            self.devices.read(self.when(sample))
        now_s, resident_bytes = perf_counter(), highest_resident_bytes()
        share = _SET_UP_TIME_SHARE if self.part == "set_up" else _TIME_SHARE
        self._credit_s = min(_ALLOWANCE_S, self._credit_s + share * (now_s - self._credited_at_s))
        self._credited_at_s = now_s
        least_bytes = max(_RESIDENT_RISE_BYTES, _RESIDENT_RISE_SHARE * self.host.level_bytes)
        rise_bytes = resident_bytes - self._resident_bytes
        self.is_climbing = rise_bytes >= least_bytes * (1 if self.is_cheap(self.host) else 8)
        if not self.is_climbing and self._credit_s < self._reading_s:
            return False
        before, self._resident_bytes = self.host.peak, resident_bytes
        self.observe_host(sample)
        self._credit_s -= 0 if self.is_climbing else self._reading_s
        return self.host.peak is not before

    def observe_host(self, sample: StackSample, least_bytes: int = 0) -> None:
        started_s, host, source = perf_counter(), self.host, self._memory.live_source
        if source == "rss":
            live_bytes = highest_resident_bytes()
        else:
            live_bytes = self._memory.live_bytes() + self.device.host_bytes(source)
        # One slow reading may only have been interrupted.
        self._reading_s = min(perf_counter() - started_s, 8 * self._reading_s or 1.0)
        if host.idle_bytes is None or sample.activity == "import":
            host.idle_bytes = live_bytes - host.level_bytes
        if self.joins_late:
            host.count_as_new(live_bytes, least_bytes)
        if sample.activity != "import":
            # A sample finds the call only while that fills its memory, which set-up may do later.
            is_filling = self.is_climbing and self.part != "set_up"
            host.note_level(live_bytes, sample if is_filling else sample._replace(calls=()))
            host.note_top(self.when(sample))

    def count_older_weights(self) -> None:
        """Those that were there before the watch are a part of its peak too."""
        with self.lock:
            if self.is_cheap(self.host):
                self.observe_host(NOWHERE, sum(self.host.known[:3]))
            self.devices.read(self.when(NOWHERE))
            for ledger in self.devices.ledgers.values():
                ledger.count_as_new(ledger.usage.allocated_bytes, sum(ledger.known[:3]))

    def observe_if_cheap(self, lines: tuple[Line, ...], phase: Phase) -> int:
        """For the watched thread. It gives the level of the main memory."""
        sample = StackSample(lines, phase, None)
        with self.lock:
            if self.is_cheap(self.host):
                self.observe_host(sample)
            self.devices.explain(self.when(sample))
            return self.main.level_bytes

    def explain_devices(self) -> None:
        """For the watched thread, before what it knows of their peaks is lost or out of date."""
        with self.lock:
            self.devices.explain(self.when(NOWHERE))

    def begin_pass(self) -> None:
        if not self.is_in_pass and self.devices.ledgers:
            self.explain_devices()
        self.is_in_pass = True

    def end_step(self, number: int) -> None:
        with self.lock:
            self.devices.end_step(self.when(NOWHERE), is_needed=number <= COUNTED_STEPS + 1)

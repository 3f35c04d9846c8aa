"""The ledgers of all devices, and when their allocator's history is kept and read.

The history costs each allocation a few microseconds, and far more to read. So it is read only for
a new peak, and rests once it has used its share of the time, until the peak rises again.
"""

from collections.abc import Callable
from time import perf_counter

from pitfalls.capture.compat.device import Device
from pitfalls.capture.compat.device.history import AllocatorHistory, Snapshot
from pitfalls.capture.sampling.device_ledger import DeviceLedger
from pitfalls.capture.sampling.ledger import NEW_PEAK_RATIO, MemoryState, When
from pitfalls.capture.user_code import Line

_S_PER_ALLOCATION = 5e-6
_ALLOWANCE_S = 2.0
_TIME_SHARE = 0.01
_NOTABLE_RISE_RATIO = 1.25


class DeviceMemories:
    def __init__(self, device: Device) -> None:
        self.ledgers: dict[str, DeviceLedger] = {}
        self.history = AllocatorHistory()
        self.backward: tuple[Line, ...] = ()
        """The lines of the latest backward."""
        self.on_peak: Callable[[Snapshot], None] = lambda _: None
        self.may_have_missed_peak = False
        self._device = device
        self._started_s = perf_counter()
        self._spent_s = 0.0
        self._allocations = sum(x.allocations for x in device.at_start.values())
        self._rested_at_bytes: int | None = None

    def start(self, when: When) -> None:
        self.read(when)
        self.history.start_with_cuda()
        self._note_older_blocks()

    def _note_older_blocks(self) -> None:
        if self.ledgers and self.history.is_on:
            snapshot = self.history.snapshot()
            for ledger in self.ledgers.values():
                ledger.on_history_start(snapshot)
                ledger.on_history_cleared()

    def read(self, when: When) -> None:
        for name, usage in self._device.usage().items():
            if name not in self.ledgers:
                # A new dict, since the other thread may be going through the old one.
                ledger = DeviceLedger(name, self._device.at_start.get(name))
                self.ledgers = {**self.ledgers, name: ledger}
            self.ledgers[name].note(usage, when, self.history.is_on)

    @property
    def _peak_bytes(self) -> int:
        return sum(x.peak.size_bytes for x in self.ledgers.values() if x.peak)

    def _is_affordable(self) -> bool:
        return self._spent_s < _ALLOWANCE_S + _TIME_SHARE * (perf_counter() - self._started_s)

    def explain(self, when: When, *, is_needed: bool = False) -> None:
        """For the watched thread. With `is_needed`, also the top of a stretch with no new peak."""
        self.read(when)
        is_affordable, ledgers = self._is_affordable(), self.ledgers.values()
        is_masked = any(x.is_masked for x in ledgers)
        if not (self.history.is_on and ledgers):
            self.may_have_missed_peak |= is_masked
            return
        ratio = NEW_PEAK_RATIO if is_affordable else _NOTABLE_RISE_RATIO
        has_risen = any(x.peak and x.peak.size_bytes > ratio * x.explained_bytes for x in ledgers)
        is_wanted = is_masked or any(x.lacks_lines for x in ledgers)
        if not (is_needed or has_risen or (is_wanted and is_affordable)):
            self.may_have_missed_peak |= is_masked
            return
        started_s, snapshot = perf_counter(), self.history.snapshot()
        explained = [x for x in ledgers if x.explain_peak(snapshot, when, self.backward)]
        for ledger in ledgers:  # or one that the history lacks would be looked for again and again
            ledger.explained_bytes = ledger.peak.size_bytes if ledger.peak else 0
        if any(x.name == self._device.main_memory or not self._device.home for x in explained):
            self.on_peak(snapshot)
        self._spent_s += perf_counter() - started_s

    def end_step(self, when: When, *, is_needed: bool) -> None:
        if not (self.ledgers or self._device.home):
            return
        self.explain(when, is_needed=is_needed)
        before = self._allocations
        self._allocations = sum(x.usage.allocations for x in self.ledgers.values())
        if self.history.is_on:
            self._spent_s += _S_PER_ALLOCATION * max(0, self._allocations - before)
            self.history.start()
            for ledger in self.ledgers.values():
                ledger.on_history_cleared()
            if not self._is_affordable():
                self.history.rest()
                self._rested_at_bytes = self._peak_bytes
        elif self._peak_bytes > NEW_PEAK_RATIO * (self._rested_at_bytes or self._peak_bytes):
            self.wake()

    def wake(self) -> None:
        """With half of a new allowance."""
        if self._rested_at_bytes is not None:
            self._rested_at_bytes = None
            self._spent_s = _ALLOWANCE_S / 2 + _TIME_SHARE * (perf_counter() - self._started_s)
            self.history.start()
            self._note_older_blocks()

    def at_failure(self, ledger: DeviceLedger, when: When) -> MemoryState:
        if not self.history.is_on:
            return ledger.moment(when)
        snapshot = self.history.snapshot()
        self.on_peak(snapshot)
        return ledger.at_failure(snapshot, when, self.backward)

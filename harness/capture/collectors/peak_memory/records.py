"""Writes each memory's peak into the recording, and the moment at which one ran out."""

from collections import Counter
from dataclasses import replace
from time import perf_counter

from pitfalls.capture.collectors.peak_memory.failures import Failure
from pitfalls.capture.collectors.peak_memory.kinds import by_kind
from pitfalls.capture.errors import tolerating
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.sampling.ledger import KEPT, Ledger, MemoryState
from pitfalls.capture.sampling.memory_tracker import MemoryTracker
from pitfalls.capture.sampling.stack_samples import StackSample
from pitfalls.store.records.memory import OutOfMemory, Peak

_NAMED_LINES = 8
_NAMED_CALLS = 128
_RECORDED_RISE_RATIO = 1.1
# Enough to be killed for, and so worth a write from the sampler's thread.
_ALARMING_BYTES = 256 * 2**20
_SETTLED_S = 5.0


class PeakRecords:
    def __init__(self, recorder: Recorder, tracker: MemoryTracker) -> None:
        self.ends_higher = False
        """A backward leaves more memory in use than it found."""
        self._recorder, self._tracker = recorder, tracker
        self._recorded: dict[Ledger, Peak] = {}
        self._alarmed_at_s: float | None = None
        self._alarmed_bytes = 0

    def write(self, *, is_last: bool) -> None:
        for ledger in self._tracker.ledgers:
            peak, recorded = ledger.peak, self._recorded.get(ledger)
            if peak is None:
                continue
            is_due = not recorded or peak.size_bytes > _RECORDED_RISE_RATIO * recorded.size_bytes
            if not (is_due or is_last):
                continue
            described, is_host = self._described(ledger, peak), ledger is self._tracker.host
            if described != recorded or (is_host and self._alarmed_bytes):
                self._recorded[ledger] = described
                self._alarmed_bytes *= not is_host
                self._recorder.add(described)

    def on_sample(self, is_new_peak: bool) -> None:
        """In the sampler's thread. A process that the system kills gets no further chance."""
        host, alarmed_at_s = self._tracker.host, self._alarmed_at_s
        if (peak := host.peak) is None:
            return
        if is_new_peak and peak.size_bytes > _ALARMING_BYTES:
            self._alarmed_at_s = perf_counter()
            if alarmed_at_s is None or peak.size_bytes > 1.2 * self._alarmed_bytes:
                self._alarmed_bytes = peak.size_bytes
                with tolerating(OSError):
                    self._recorder.add_now(self._described(host, peak, is_rising=True))
        elif alarmed_at_s and perf_counter() - alarmed_at_s > _SETTLED_S:
            self._alarmed_at_s = None  # a kill from here on has another cause
            with tolerating(OSError):
                self._recorder.add_now(self._described(host, peak))

    def write_failure(self, failure: Failure, sample: StackSample) -> None:
        tracker, devices = self._tracker, self._tracker.devices
        with tracker.lock:
            when = tracker.when(sample)
            tracker.observe_host(sample)
            devices.explain(when)
            index, main = failure.device_index, tracker.device.main_memory
            named = (x for x in devices.ledgers.values() if x.name.endswith(f":{index}"))
            on_device = next(named, devices.ledgers.get(main)) if failure.is_on_device else None
            ledger = on_device or tracker.host
            moment = devices.at_failure(on_device, when) if on_device else ledger.moment(when)
        top = ledger.peak if ledger.has_peaked_in_step and not on_device else None
        if top and top.when.sample.lines[:1] == sample.lines[:1]:
            # On its way out, the error has let go of what the line had made.
            moment = max(moment, replace(top, when=when), key=lambda x: x.size_bytes)
        peak = self._described(ledger, moment)
        self._recorder.add(OutOfMemory(failure.requested_bytes, peak, failure.unused_bytes))

    def _described(self, ledger: Ledger, moment: MemoryState, *, is_rising: bool = False) -> Peak:
        locate, (sample, part, _) = self._recorder.locate, moment.when
        largest = Counter(moment.by_line).most_common(_NAMED_LINES)
        origins = Counter(moment.by_origin).most_common(_NAMED_CALLS)
        is_main = ledger is self._tracker.main
        kinds = by_kind(moment, ledger.most_counted, self.ends_higher)
        if not is_main and not ledger.known.parameter_bytes:  # no pass runs there
            kinds["other"], kinds["activations"] = kinds["other"] + kinds["activations"], 0
        return Peak(
            moment.size_bytes,
            [locate(line) for line in sample.lines],
            kinds,
            [(locate(line), size_bytes) for line, size_bytes in largest if line and size_bytes],
            part,
            sample.phase,
            sample.activity,
            ledger.name,
            is_rising,
            None if ledger is self._tracker.host else self._tracker.device.product_name,
            ledger.reserved_bytes,
            [(locate(line), list(calls), x) for (line, calls), x in origins if line],
            moment.by_origin.get(KEPT, 0),
            list(sample.calls),
        )

"""A device's ledger. Its allocator keeps the true peak, and its history has the true lines."""

from pitfalls.capture.compat.device.allocators import Usage
from pitfalls.capture.compat.device.history import Snapshot
from pitfalls.capture.sampling.ledger import NEW_PEAK_RATIO, Ledger, MemoryState, When
from pitfalls.capture.sampling.replay import live_blocks, replayed
from pitfalls.capture.sampling.stack_samples import NOWHERE
from pitfalls.capture.user_code import Line

_NOTHING = Usage(0, 0, 0)
_SEEN_SHARE = 0.8


class DeviceLedger(Ledger):
    def __init__(self, name: str, at_start: Usage | None) -> None:
        super().__init__(name)
        self.usage = self._at_start = at_start or _NOTHING
        self.idle_bytes = self.usage.allocated_bytes
        self.explained_bytes = 0
        """The size of the peak when the history last gave its lines."""
        self._index = int(name.partition(":")[2] or 0)
        self._stale_peak_bytes = self.usage.peak_bytes or 0
        self._cleared_at_peak_bytes = 0
        self._older: set[int] = set()

    @property
    def is_masked(self) -> bool:
        """The allocator's peak is from before the watch, and hides any lower one."""
        top_bytes = (self.peak.size_bytes if self.peak else 0) + self._idle
        return self._stale_peak_bytes > NEW_PEAK_RATIO * top_bytes

    @property
    def lacks_lines(self) -> bool:
        return self.peak is not None and self.peak.size_bytes > 0 and not self.peak.by_line

    def note(self, usage: Usage, when: When, has_history: bool) -> None:
        if (usage.peak_bytes or 0) != self._stale_peak_bytes:  # passed, or reset by the script
            self._stale_peak_bytes = 0
        self.usage = usage
        self.note_level(usage.allocated_bytes, when.sample)
        is_fresh = usage.peak_bytes and not self._stale_peak_bytes
        size_bytes = max(usage.allocated_bytes, (is_fresh and usage.peak_bytes) or 0) - self._idle
        reserved_bytes = max(usage.reserved_bytes, usage.peak_reserved_bytes if is_fresh else 0)
        reserved_bytes -= self._at_start.reserved_bytes
        self.reserved_bytes = max(self.reserved_bytes or 0, reserved_bytes, size_bytes)
        peak = self.peak
        if peak is None or (not has_history and size_bytes > NEW_PEAK_RATIO * peak.size_bytes):
            peak = self.peak = self.moment(when)
            if peak.size_bytes < _SEEN_SHARE * size_bytes:  # it is over, and its lines are unknown
                peak.when, peak.by_line = when._replace(sample=NOWHERE), {}
        peak.size_bytes = max(peak.size_bytes, size_bytes)

    @property
    def _idle(self) -> int:
        return self.idle_bytes or 0

    def on_history_start(self, snapshot: Snapshot) -> None:
        self._older = set(live_blocks(snapshot, self._index))

    def on_history_cleared(self) -> None:
        self._cleared_at_peak_bytes = self.usage.peak_bytes or 0

    def explain_peak(self, snapshot: Snapshot, when: When, backward: tuple[Line, ...]) -> bool:
        """True if the history has the highest moment so far."""
        moment = replayed(snapshot, self._index, backward, self._older)
        size_bytes = self.usage.allocated_bytes - self._idle + moment.above_now_bytes
        self.recent_top_bytes = max(self.recent_top_bytes, size_bytes)
        if self.peak is None or moment.sample is None:
            return False
        # The history has the sizes that were asked for, and the peak those of the blocks.
        has_risen = (self.usage.peak_bytes or 0) > self._cleared_at_peak_bytes
        if has_risen and not self._stale_peak_bytes:
            is_highest = (self.usage.peak_bytes or 0) - self._idle >= self.peak.size_bytes
            size_bytes = self.peak.size_bytes if is_highest else size_bytes
        elif not self._stale_peak_bytes:
            size_bytes = min(size_bytes, self.peak.size_bytes)
        if self.lacks_lines and NEW_PEAK_RATIO * size_bytes >= self.peak.size_bytes:
            size_bytes = max(size_bytes, self.peak.size_bytes)  # it has come again
        elif size_bytes < self.peak.size_bytes or size_bytes <= self.explained_bytes:
            return False
        when = when._replace(sample=moment.sample)
        self.peak = MemoryState(size_bytes, when, self.known, moment.by_line)
        self.explained_bytes = size_bytes
        return True

    def at_failure(self, snapshot: Snapshot, when: When, backward: tuple[Line, ...]) -> MemoryState:
        """Before the error let go of the temporaries."""
        moment = replayed(snapshot, self._index, backward, self._older, at_failure=True)
        size_bytes = self.usage.allocated_bytes - self._idle + moment.above_now_bytes
        return MemoryState(size_bytes, when, self.known, moment.by_line)

"""Follows one memory from reading to reading: its peak, and the lines at which it rose."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from pitfalls.capture.sampling.library_calls import Calls
from pitfalls.capture.sampling.stack_samples import StackSample
from pitfalls.capture.user_code import Line
from pitfalls.store.records.time import Part

_LEAST_CHANGE_BYTES = 64 * 1024
# A peak that only creeps up keeps the stack that made it.
NEW_PEAK_RATIO = 1.02
_MOST_BLOCKS = 1024
_MATCHED_BLOCKS = 48

Origin = tuple[Line | None, Calls]
KEPT: Origin = (None, ("kept",))


class CountedBytes(NamedTuple):
    """What the watched thread last counted. The sampler may not read the script's tensors."""

    parameter_bytes: int = 0
    gradient_bytes: int = 0
    state_bytes: int = 0
    input_bytes: int = 0
    other_bytes: int = 0


class When(NamedTuple):
    sample: StackSample
    part: Part
    is_in_pass: bool


@dataclass(slots=True)
class MemoryState:
    size_bytes: int
    when: When
    known: CountedBytes
    by_line: dict[Line | None, int]
    by_origin: dict[Origin, int] = field(default_factory=dict)


class Blocks:
    """Rises that have not been undone. A fall undoes one of its own size, or else the newest."""

    def __init__(self) -> None:
        self.by_origin: Counter[Origin] = Counter()
        self._blocks: list[tuple[Origin, int]] = []

    def copy(self) -> "Blocks":
        other = Blocks()
        other.by_origin, other._blocks = self.by_origin.copy(), self._blocks.copy()
        return other

    def rise(self, origin: Origin, size_bytes: int) -> None:
        if not size_bytes:
            return
        if len(self._blocks) >= _MOST_BLOCKS:
            self._blocks = self.by_origin.most_common(_MOST_BLOCKS // 2)
            self.by_origin = Counter(dict(self._blocks))
        self._blocks.append((origin, size_bytes))
        self.by_origin[origin] += size_bytes

    def fall(self, size_bytes: int) -> None:
        blocks = self._blocks
        for index in range(len(blocks) - 1, max(-1, len(blocks) - 1 - _MATCHED_BLOCKS), -1):
            if abs(blocks[index][1] - size_bytes) <= 0.02 * size_bytes:
                blocks.append(blocks.pop(index))
                break
        while blocks and size_bytes > 0:
            origin, own_bytes = blocks.pop()
            if own_bytes > size_bytes:
                blocks.append((origin, own_bytes - size_bytes))
            self.by_origin[origin] -= min(own_bytes, size_bytes)
            size_bytes -= own_bytes


class Ledger:
    def __init__(self, name: str) -> None:
        self.name = name
        self.known = CountedBytes()
        self.most_counted = CountedBytes()
        self.peak: MemoryState | None = None
        self.level_bytes = self.recent_top_bytes = 0
        self.has_peaked_in_step = False
        self.own_bytes = 0
        """The most that a probe is holding just now."""
        self.idle_bytes: int | None = None
        self.reserved_bytes: int | None = None
        """The most that its allocator has held."""
        self._blocks, self._resting = Blocks(), Blocks()
        self._rested_bytes = self._expected_bytes = 0
        """At the last rest; and what is likely to pile up by the next, going by the one before."""

    def count_as_new(self, live_bytes: int, least_bytes: int) -> None:
        """`least_bytes` are known to be in use, wherever the baseline lies."""
        self.idle_bytes = min(self.idle_bytes or 0, live_bytes - least_bytes)

    def note_level(self, live_bytes: int, sample: StackSample) -> None:
        change_bytes = live_bytes - (self.idle_bytes or 0) - self.level_bytes
        if abs(change_bytes) >= _LEAST_CHANGE_BYTES or self.peak is None:
            self.level_bytes += change_bytes
            if change_bytes > 0:
                kept_bytes = min(change_bytes, self._expected_bytes)
                self._expected_bytes -= kept_bytes
                self._blocks.rise(KEPT, kept_bytes)
                line = sample.lines[0] if sample.lines else None
                self._blocks.rise((line, sample.calls), change_bytes - kept_bytes)
            else:
                self._blocks.fall(-change_bytes)
        self.recent_top_bytes = max(self.recent_top_bytes, self.level_bytes - self.own_bytes)

    def rest_at(self, level_bytes: int, *, is_first: bool) -> None:
        """Between two steps. Later readings are many steps apart, and blame any line for a rise."""
        self._blocks = self._blocks if is_first else self._resting.copy()
        change_bytes = level_bytes - self._blocks.by_origin.total()
        if change_bytes > 0:
            self._blocks.rise((None, ()) if is_first else KEPT, change_bytes)
        else:
            self._blocks.fall(-change_bytes)
        self._expected_bytes = 0 if is_first else max(0, level_bytes - self._rested_bytes)
        self.level_bytes = self._rested_bytes = level_bytes
        self.has_peaked_in_step = False
        self._resting = self._blocks.copy() if is_first else self._resting

    def note_top(self, when: When) -> None:
        scripts_bytes = self.level_bytes - self.own_bytes
        if self.peak is None or scripts_bytes > NEW_PEAK_RATIO * self.peak.size_bytes:
            self.peak, self.has_peaked_in_step = self.moment(when), True

    def discount_since(self, earlier: MemoryState | None, probes_bytes: int) -> None:
        """Takes back a newer peak that only a probe's own memory made."""
        if earlier and self.peak and self.peak.size_bytes - probes_bytes <= earlier.size_bytes:
            self.peak = earlier

    def moment(self, when: When) -> MemoryState:
        by_origin, by_line = +self._blocks.by_origin, Counter[Line | None]()
        for (line, _), size_bytes in by_origin.items():
            by_line[line] += size_bytes
        return MemoryState(max(0, self.level_bytes), when, self.known, by_line, by_origin)

"""Follows one memory from reading to reading: its peak, and the lines at which it rose."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from pitfalls.capture.sampling.stack_samples import StackSample
from pitfalls.capture.user_code import Line
from pitfalls.store.records.time import Part

_LEAST_CHANGE_BYTES = 64 * 1024
# A peak that only creeps up keeps the stack that made it.
NEW_PEAK_RATIO = 1.02
_MOST_BLOCKS = 1024
_MATCHED_BLOCKS = 48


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


class Blocks:
    """Rises that have not been undone. A fall undoes one of its own size, or else the newest."""

    def __init__(self) -> None:
        self.by_line: Counter[Line | None] = Counter()
        self._blocks: list[tuple[Line | None, int]] = []

    def rise(self, line: Line | None, size_bytes: int) -> None:
        if len(self._blocks) >= _MOST_BLOCKS:
            self._blocks = self.by_line.most_common(_MOST_BLOCKS // 2)
            self.by_line = Counter(dict(self._blocks))
        self._blocks.append((line, size_bytes))
        self.by_line[line] += size_bytes

    def fall(self, size_bytes: int) -> None:
        blocks = self._blocks
        for index in range(len(blocks) - 1, max(-1, len(blocks) - 1 - _MATCHED_BLOCKS), -1):
            if abs(blocks[index][1] - size_bytes) <= 0.02 * size_bytes:
                blocks.append(blocks.pop(index))
                break
        while blocks and size_bytes > 0:
            line, own_bytes = blocks.pop()
            if own_bytes > size_bytes:
                blocks.append((line, own_bytes - size_bytes))
            self.by_line[line] -= min(own_bytes, size_bytes)
            size_bytes -= own_bytes


class Ledger:
    def __init__(self, name: str) -> None:
        self.name = name
        self.known = CountedBytes()
        self.most_counted = CountedBytes()
        self.peak: MemoryState | None = None
        self.level_bytes = self.recent_top_bytes = 0
        self.own_bytes = 0
        """The most that a probe is holding just now."""
        self.idle_bytes: int | None = None
        self.reserved_bytes: int | None = None
        """The most that its allocator has held."""
        self._blocks = Blocks()

    def count_as_new(self, live_bytes: int, least_bytes: int) -> None:
        """`least_bytes` are known to be in use, wherever the baseline lies."""
        self.idle_bytes = min(self.idle_bytes or 0, live_bytes - least_bytes)

    def note_level(self, live_bytes: int, sample: StackSample) -> None:
        change_bytes = live_bytes - (self.idle_bytes or 0) - self.level_bytes
        if abs(change_bytes) >= _LEAST_CHANGE_BYTES or self.peak is None:
            self.level_bytes += change_bytes
            if change_bytes > 0:
                self._blocks.rise(sample.lines[0] if sample.lines else None, change_bytes)
            else:
                self._blocks.fall(-change_bytes)
        self.recent_top_bytes = max(self.recent_top_bytes, self.level_bytes - self.own_bytes)

    def note_top(self, when: When) -> None:
        scripts_bytes = self.level_bytes - self.own_bytes
        if self.peak is None or scripts_bytes > NEW_PEAK_RATIO * self.peak.size_bytes:
            self.peak = self.moment(when)

    def moment(self, when: When) -> MemoryState:
        return MemoryState(max(0, self.level_bytes), when, self.known, dict(self._blocks.by_line))

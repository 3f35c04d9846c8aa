"""What grew among the things that the script's variables hold, and how much that explains."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType

import numpy as np

from pitfalls.analysis.series import Series
from pitfalls.diagnose.model import Explained, Finding
from pitfalls.diagnose.profile.holder_groups import (
    PINNED_RATIO,
    Growth,
    Key,
    growth_in_count,
    growth_in_size,
    holder_groups_of,
    tracks_of,
)
from pitfalls.diagnose.profile.timeline import Timeline, read_only
from pitfalls.store.diagnosis_folder import Recording
from pitfalls.store.records.heap import Stored, Use

# Shorter growths are what gradient accumulation and small buffers look like.
_LEAST_STEPS = 8
_LEAST_GRAPH_STEPS = 4
_LEAST_SWELLS = 6
# With less growth of the process than this, the items were there anyway.
_REAL_SHARE = 0.3


def explained_by(growth: Growth, bytes_per_step: float) -> Explained:
    if growth.is_bounded:  # spread over the whole loop, so that it covers no later growth
        bytes_per_step *= min(1, growth.filling_steps / growth.loop.steps)
    return Explained(growth.loop.number, bytes_per_step, stays=not growth.is_emptied)


class Heap:
    def __init__(self, recording: Recording, timeline: Timeline, was_cut_short: bool) -> None:
        """`was_cut_short`: the script failed or was killed."""
        self.timeline, self._was_cut_short = timeline, was_cut_short
        self.tracks = MappingProxyType(tracks_of(timeline))
        groups = holder_groups_of(self.tracks)
        self.growths = tuple(
            x
            for x in (growth_in_count(group, timeline) for group in groups)
            if x
            and x.steps + 1 >= (_LEAST_GRAPH_STEPS if x.group.sort == "graphs" else _LEAST_STEPS)
        )
        """In the number of items."""
        self.swellings = tuple(
            x
            for x in (growth_in_size(group, timeline) for group in groups)
            # Inputs of random length also grow a few times running, but not for long.
            if x and len(x.rises) >= _LEAST_SWELLS and x.steps + 1 >= _LEAST_STEPS
        )
        """In their size."""
        self._stored = {(x.scope, x.path): x for x in recording.of(Stored)}
        self._uses = {(x.scope, x.path): x.when for x in recording.of(Use)}

    def explained(self, findings: Iterable[Finding]) -> list[Explained]:
        """By the holders in plain sight, and by these findings."""
        held = (explained_by(x, self.kept_per_step(x)) for x in (*self.growths, *self.swellings))
        return [*held, *(x.explains for x in findings if x.explains)]

    def is_pinning(self, growth: Growth) -> bool:
        least_bytes = PINNED_RATIO * growth.visible_per_step
        return growth.group.sort == "views" and self.kept_per_step(growth) >= least_bytes > 0

    @cached_property
    def unheld_bytes(self) -> Series:
        """Live memory at each snapshot, without what the growing groups hold in plain sight."""
        groups = {
            id(x.group): x.group for x in (*self.growths, *self.swellings) if self.kept_per_step(x)
        }
        held = sum((group.sizes_bytes for group in groups.values()), np.zeros(1))
        return read_only(self.timeline.live_bytes - held)

    def _live_growth(self, growth: Growth) -> float:
        """Where the resident size stands in, it stays flat while a leak fills the heap's holes."""
        live_bytes = growth.per_step(self.timeline.live_bytes)
        heap = {n: self.timeline.looks[n].snapshot.heap_bytes for n in growth.rises}
        known = {n: size_bytes for n, size_bytes in heap.items() if size_bytes is not None}
        if not known:
            return live_bytes
        first, last, steps = min(known), max(known), self.timeline.steps_in(growth.loop)
        span = float(steps[last] - steps[first])
        return max(live_bytes, (known[last] - known[first]) / span) if span else live_bytes

    def process_growth(self, growth: Growth) -> float:
        """Only the resident size shows shared memory, where a worker's batches are."""
        resident = np.array(
            [x.snapshot.resident_bytes or 0 for x in self.timeline.looks], np.float64
        )
        live_bytes = self._live_growth(growth)
        held_bytes = growth.per_step(growth.group.sizes_bytes)
        return (
            live_bytes
            if live_bytes > held_bytes / 2
            else max(live_bytes, growth.per_step(resident))
        )

    def kept_per_step(self, growth: Growth) -> float:
        """What a growth added. A sampled size can be far too high, so the process's caps it."""
        held_bytes, grown_bytes = (
            growth.per_step(growth.group.sizes_bytes),
            self.process_growth(growth),
        )
        if held_bytes <= 0 or grown_bytes < _REAL_SHARE * min(held_bytes, growth.visible_per_step):
            return 0.0
        return held_bytes if grown_bytes >= held_bytes / 2 else grown_bytes

    def is_by_design(self, growth: Growth) -> bool:
        """It is reset, or it is what one pass of a prediction loop collects for later use."""
        if growth.is_emptied:
            return True
        if growth.loop.kind != "forward" or growth.outlasts_training or growth.group.largest.bound:
            return False
        use = self._uses.get(growth.group.key)
        if use == "ahead":
            return not self._was_cut_short or self.timeline.last_loop != growth.loop.number
        return use != "never" and (use is not None or not self._was_cut_short)

    def stored(self, *keys: Key) -> Stored | None:
        return next(filter(None, map(self._stored.get, keys)), None)

    def attributed(self, finding: Finding, growth: Growth, kept_per_step: float) -> Finding:
        """With the holder, its lines, and its part in the growth."""
        group = growth.group
        paths = (next(filter(None, track)).path for track in group.tracks)
        stored = self.stored(group.key, *((group.key[0], path) for path in paths))
        return replace(
            finding,
            location=stored.place if stored else None,
            made_at=stored.made_at if stored else None,
            holder=finding.holder or group.largest.holder,
            total_bytes=growth.total(kept_per_step),
            growth_share=share_of(kept_per_step, self.process_growth(growth)),
        )


def share_of(part_bytes: float, whole_bytes: float) -> float | None:
    return round(min(1.0, part_bytes / whole_bytes), 3) if whole_bytes > 0 else None

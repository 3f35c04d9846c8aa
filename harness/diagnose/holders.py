"""What each path has held over time, and whether that is a leak, a warm-up or a bounded buffer."""

import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pitfalls.diagnose.ancestry import Ancestry, node_numbers
from pitfalls.diagnose.census import Census, HolderKey, Holding
from pitfalls.diagnose.locations import Location
from pitfalls.diagnose.steps import Loop

Change = Literal["grew", "flat", "trimmed", "emptied"]

_EMPTIED_SHARE = 0.4
_SLOWING_SHARE = 0.4
_MOST_CHAIN_MISSES = 4
ENOUGH_CHAIN_LINKS = 5


class Moment(NamedTuple):
    loop: Loop
    step: int
    steps_by_loop: Counter[Loop]
    live_bytes: int
    resident_bytes: int


class Interval(NamedTuple):
    """The changes between two censuses. `held` counts tensors."""

    change: Change
    loop: Loop
    steps: int
    steps_by_loop: Counter[Loop]
    held: float
    storage_bytes: float
    visible_bytes: float
    graph_count: float
    live_bytes: int
    resident_bytes: int


@dataclass
class Holder:
    path: str
    count: float = 0.0
    storage_bytes: float = 0.0
    visible_bytes: float = 0.0
    graph_count: float = 0.0
    first: Callable[[], Any] = lambda: None
    newest: Callable[[], Any] = lambda: None
    peak_count: float = 0.0
    peak_bytes: float = 0.0
    intervals: list[Interval] = field(default_factory=list)
    """From the first growth on."""
    is_capped: bool = False
    is_replayed: bool = False
    turns_over: bool = False
    """Its size stands still while its oldest entry has gone, as in a ring buffer."""
    node_numbers: frozenset[int] = frozenset()
    chain: list[Interval] = field(default_factory=list)
    """The intervals over which the new value's graph contained the old value's."""
    chain_misses: int = 0
    stored_at: Location | None = None
    made_at: Location | None = None
    trace_attempts: int = 0

    @property
    def growth(self) -> list[Interval]:
        return [interval for interval in self.intervals if interval.change == "grew"]

    @property
    def is_recopied(self) -> bool:
        """One tensor that gets larger, rather than more tensors."""
        return not any(interval.held > 0.5 for interval in self.growth)

    @property
    def was_emptied(self) -> bool:
        return any(interval.change == "emptied" for interval in self.intervals)

    def longest_climb(self) -> tuple[int, int]:
        """The most censuses that saw growth with no fall between, and the steps that they span."""
        best = current = (0, 0)
        for interval in self.intervals:
            if interval.change == "grew":
                current = (current[0] + 1, current[1] + interval.steps)
            elif interval.change != "flat":
                current = (0, 0)
            best = max(best, current)
        return best

    def own_intervals(self) -> list[Interval]:
        """In the steps of the loop where it grows. That it rests during another means nothing."""
        loop = Counter(interval.loop for interval in self.growth).most_common(1)[0][0]
        # With few censuses, most of a loop's steps can lie in intervals that end in another loop.
        return [
            interval._replace(loop=loop, steps=interval.steps_by_loop[loop])
            for interval in self.intervals
            if interval.loop is loop
            or (interval.steps_by_loop[loop] and interval.change in ("grew", "flat"))
        ]

    def levels_off(self) -> bool:
        if self.is_capped or self.was_emptied:
            return self.is_capped
        intervals = self.own_intervals()
        if any(interval.change == "trimmed" for interval in intervals):
            return True
        rest_steps = longest_rest_steps = 0
        for interval in intervals:
            if interval.change == "grew":
                longest_rest_steps = max(longest_rest_steps, rest_steps + interval.steps - 1)
                rest_steps = 0
            else:
                rest_steps += interval.steps
        if rest_steps >= max(3, min(2 * longest_rest_steps, sum(x.steps for x in intervals) // 4)):
            return rest_steps > longest_rest_steps
        half_steps = sum(interval.steps for interval in intervals) / 2
        early = late = elapsed = 0.0
        for interval in intervals:
            added = max(0.0, interval.storage_bytes if self.is_recopied else interval.held)
            early_share = min(1.0, max(0.0, (half_steps - elapsed) / max(1, interval.steps)))
            early, late = early + added * early_share, late + added * (1 - early_share)
            elapsed += interval.steps
        return late < _SLOWING_SHARE * early


def per_step(intervals: list[Interval], quantity: Callable[[Interval], float]) -> float:
    return sum(map(quantity, intervals)) / max(1, sum(interval.steps for interval in intervals))


class Holders:
    def __init__(self) -> None:
        self.by_key: dict[HolderKey, Holder] = {}
        self._ancestry = Ancestry()
        self._previous: Moment | None = None

    def update(self, census: Census, now: Moment) -> None:
        before, self._previous = self._previous or now, now
        steps_by_loop = now.steps_by_loop - before.steps_by_loop
        for key in census.holdings.keys() - self.by_key.keys():
            self.by_key[key] = Holder(key[1])
        for key, holder in list(self.by_key.items()):
            holding = census.holdings.get(key)
            if holding is None and not holder.intervals and not holder.chain:
                del self.by_key[key]
            else:
                self._advance(holder, holding, before, now, steps_by_loop)

    def _advance(
        self,
        holder: Holder,
        holding: Holding | None,
        before: Moment,
        now: Moment,
        steps_by_loop: Counter[Loop],
    ) -> None:
        figures = (
            (holding.count, holding.storage_bytes, holding.visible_bytes, holding.graph_count)
            if holding
            else (0.0, 0.0, 0.0, 0.0)
        )
        interval = Interval(
            _change(holder, figures[0], figures[1]),
            now.loop,
            now.step - before.step,
            steps_by_loop,
            figures[0] - holder.count,
            figures[1] - holder.storage_bytes,
            figures[2] - holder.visible_bytes,
            figures[3] - holder.graph_count,
            now.live_bytes - before.live_bytes,
            now.resident_bytes - before.resident_bytes,
        )
        if interval.change == "grew" or holder.intervals:
            holder.intervals.append(interval)
        holder.count, holder.storage_bytes, holder.visible_bytes, holder.graph_count = figures
        holder.peak_count = max(holder.peak_count, holder.count)
        holder.peak_bytes = max(holder.peak_bytes, holder.storage_bytes)
        if holding is None:
            holder.node_numbers = frozenset()
            return
        if holder.growth and interval.change == "flat" and interval.held == 0:
            holder.turns_over |= (
                holder.first() is None and "." not in holder.path.partition("[*]")[2]
            )
        holder.first, holder.newest = weakref.ref(holding.first), weakref.ref(holding.newest.child)
        if interval.change == "grew":
            holder.is_capped, holder.is_replayed = holding.is_capped, holding.is_replayed
        self._follow_chain(holder, holding, interval)

    def _follow_chain(self, holder: Holder, holding: Holding, interval: Interval) -> None:
        settled = len(
            holder.chain
        ) >= ENOUGH_CHAIN_LINKS or holder.chain_misses >= _MOST_CHAIN_MISSES + len(holder.chain)
        if settled or holding.graph_count > len(holding.with_graph):
            return
        old, new = holder.node_numbers, node_numbers(holding.with_graph)
        holder.node_numbers = new
        if old and new and old.isdisjoint(new):
            if self._ancestry.descends_from(holding.with_graph, old):
                holder.chain.append(interval)
            else:
                holder.chain_misses += 1


def _change(holder: Holder, count: float, storage_bytes: float) -> Change:
    if count > holder.count + 0.01:
        # A list that is built anew each step can also be longer than the last one.
        kept_some = holder.first() is not None or holder.newest() is not None
        return "grew" if kept_some else "trimmed" if holder.count else "flat"
    if count < holder.count - 0.01:
        return "emptied" if count <= _EMPTIED_SHARE * holder.peak_count else "trimmed"
    if count <= 2 and storage_bytes != holder.storage_bytes:
        return "grew" if storage_bytes > holder.storage_bytes else "emptied"
    return "flat"

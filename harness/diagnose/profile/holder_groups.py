"""What each container has held over time: a leak, a warm-up, a bounded buffer or a reset one."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from pitfalls.analysis.series import Series, levels_off
from pitfalls.diagnose.profile.timeline import LoopSteps, Timeline, read_only
from pitfalls.store.records.heap import Holding

Sort = Literal["graphs", "views", "values"]
Key = tuple[str, str]
Track = list[Holding | None]
"""One path, at each snapshot."""

PINNED_RATIO = 3
LEAST_RISES = 3
# A sampled count wavers.
_WAVER_SHARE = 0.1
_EMPTIED_SHARE = 0.4


def tracks_of(timeline: Timeline) -> dict[Key, Track]:
    """Of the paths that changed often enough to have grown."""
    changes = Counter((x.scope, x.path) for m in timeline.moments for x in m.snapshot.changed)
    tracks: dict[Key, Track] = {key: [] for key, count in changes.items() if count > 1}
    now: dict[Key, Holding] = {}
    for moment in timeline.moments:
        now.update(((x.scope, x.path), x) for x in moment.snapshot.changed)
        for key in moment.snapshot.gone:
            now.pop(key, None)
        for key, track in tracks.items() if moment.is_valid else ():
            track.append(now.get(key))
    return {key: track for key, track in tracks.items() if any(track)}


def fullest(track: Track) -> Holding:
    return max(filter(None, track), key=lambda x: (x.graphs, x.size_bytes, x.count))


@dataclass(frozen=True)
class HolderGroup:
    """The paths under one container that hold the same sort of thing."""

    key: Key
    sort: Sort
    tracks: list[Track]

    def series(self, read: Callable[[Holding], float]) -> Series:
        rows = [[read(x) if x else 0 for x in track] for track in self.tracks]
        return read_only(np.sum(rows, axis=0, dtype=np.float64))

    @cached_property
    def counts(self) -> Series:
        return self.series(lambda x: x.count)

    @cached_property
    def sizes_bytes(self) -> Series:
        return self.series(lambda x: x.size_bytes)

    @cached_property
    def largest(self) -> Holding:
        return max(map(fullest, self.tracks), key=lambda x: (x.graphs, x.size_bytes))


def holder_groups_of(tracks: Mapping[Key, Track]) -> list[HolderGroup]:
    groups: dict[tuple[Key, Sort], list[Track]] = {}
    for (scope, path), track in tracks.items():
        grown = Counter(x.container for x in track if x and x.container and x.kept)
        container = grown.most_common(1)[0][0] if grown else path
        top = fullest(track)
        is_view = top.size_bytes >= PINNED_RATIO * top.visible_bytes > 0
        sort: Sort = "graphs" if top.graphs else "views" if is_view else "values"
        groups.setdefault(((scope, container), sort), []).append(track)
    return [HolderGroup(key, sort, members) for (key, sort), members in groups.items()]


@dataclass(frozen=True)
class Growth:
    """Snapshots at which a group was larger, with no fall between."""

    group: HolderGroup
    timeline: Timeline
    levels: Series
    rises: list[int]
    earlier_peak: float
    """The highest level from which it had been emptied before."""

    def gain(self, values: Series) -> float:
        """From the first rise on, since the interval before it may be mostly rest."""
        return float(values[self.rises[-1]] - values[self.rises[0]])

    @cached_property
    def loop(self) -> LoopSteps:
        """The loop whose steps fit the rises best. That it rests during another means nothing."""
        span = slice(self.rises[0], self.rises[-1] + 1)
        added = np.diff(self.levels[span])

        def fit(loop: LoopSteps) -> float:
            steps = np.diff(self.timeline.steps_in(loop)[span])
            return float(added @ steps / (np.linalg.norm(steps) or 1))

        loops = self.timeline.longest_first()
        best = max(loops, key=fit)
        is_rare = 0 < self.entries_added < self.gain(self.timeline.steps_in(best)) / 2
        return loops[0] if is_rare and self.gain(self.timeline.steps_in(loops[0])) else best

    @cached_property
    def entries_added(self) -> float:
        """To the container. 0 if it is the items that grew."""
        span = slice(self.rises[0], self.rises[-1] + 1)
        entries = [x.entries for track in self.group.tracks for x in track[span] if x and x.entries]
        return max(entries) - min(entries) if entries else 0.0

    @cached_property
    def steps(self) -> int:
        return max(1, round(self.gain(self.timeline.steps_in(self.loop))))

    @cached_property
    def last_held(self) -> int:
        """The last snapshot at which the group had not been emptied."""
        return int(np.flatnonzero(self.levels > _EMPTIED_SHARE * self.levels[self.rises[-1]])[-1])

    @cached_property
    def filling_steps(self) -> float:
        """In which it may have grown: up to the loop's end, unless it was seen to stand still."""
        own_steps, last = self.timeline.steps_in(self.loop), self.rises[-1]
        stood_still = own_steps[self.last_held] > own_steps[last]
        end = own_steps[last] if stood_still else self.loop.steps
        return float(end - own_steps[self.rises[0] - 1])

    def per_step(self, values: Series) -> float:
        return self.gain(values) / self.steps

    @cached_property
    def is_emptied(self) -> bool:
        """While its loop still runs. What goes when the training is over was a leak all along."""
        last, own_steps = self.rises[-1], self.timeline.steps_in(self.loop)
        for index in range(last + 1, len(self.levels)):
            if self.levels[index] <= _EMPTIED_SHARE * self.levels[last]:
                in_own_loop = self.timeline.looks[index].step.loop == self.loop.number
                if in_own_loop or self.loop.steps > own_steps[index]:
                    return True
        return bool(self.levels[last] <= 2 * self.earlier_peak)

    @cached_property
    def is_bounded(self) -> bool:
        bound = self.group.largest.bound
        if bound in ("capped", "replayed") or self.is_emptied:
            return bound == "capped"
        start = max(0, self.rises[0] - 1)
        span = slice(start, self.last_held + 1)
        highest = np.maximum.accumulate(self.levels[span])
        highest = np.minimum(highest, self.levels[self.rises[-1]])
        usual_wait = self.steps / (self.entries_added or len(self.rises) - 1)
        return levels_off(self.timeline.steps_in(self.loop)[span], highest, usual_wait)

    @cached_property
    def outlasts_training(self) -> bool:
        """It grew in training, or in evaluation both before and after some."""
        training = self.timeline.steps_in(*self.timeline.of_kind("training"))
        return bool(training[self.rises[-2]] > training[self.rises[0]])

    @property
    def until(self) -> str:
        """How a sentence about its rate ends."""
        return (
            ", until it levels off"
            if self.is_bounded
            else ", until it is emptied" * self.is_emptied
        )

    @property
    def visible_per_step(self) -> float:
        return self.per_step(self.group.series(lambda x: x.visible_bytes))

    def total(self, per_step: float) -> float:
        """What it had added when it was largest."""
        own_steps = self.timeline.steps_in(self.loop)
        start, end = own_steps[self.rises[0]] - 1, own_steps[self.rises[-1]]
        if not self.is_emptied:
            return float(per_step * ((end if self.is_bounded else self.loop.steps) - start))
        # It filled from empty. The steps are recorded more often, and show when it was fullest.
        numbers, live_bytes = self.loop.numbers, self.loop.live_bytes
        between = (end <= numbers) & (numbers <= min(own_steps[own_steps > end], default=np.inf))
        fullest_step = numbers[between][live_bytes[between].argmax()] if between.any() else end
        filled_steps = self.levels[self.rises[-1]] / self.per_step(self.levels)
        return float(per_step * (filled_steps + fullest_step - end))


def _runs(levels: Series, breaks: Callable[[int], bool]) -> Iterator[tuple[list[int], float]]:
    rises: list[int] = []
    peak = emptied_peak = 0.0
    for index, level in enumerate(levels):
        before = levels[index - 1] if index else level
        if level < (1 - _WAVER_SHARE) * before or breaks(index):
            yield rises, emptied_peak
            if level <= _EMPTIED_SHARE * peak:
                emptied_peak, peak = max(emptied_peak, peak), 0.0
            rises = []
        elif level > max(before, levels[rises[-1]] if rises else 0):
            rises.append(index)
        peak = max(peak, level)
    yield rises, emptied_peak


def _best_growth(
    group: HolderGroup, timeline: Timeline, levels: Series, breaks: Callable[[int], bool]
) -> Growth | None:
    growths = [
        Growth(group, timeline, levels, rises, earlier_peak)
        for rises, earlier_peak in _runs(levels, breaks)
        if len(rises) >= LEAST_RISES
    ]
    return max(growths, key=lambda growth: growth.gain(levels), default=None)


def growth_in_count(group: HolderGroup, timeline: Timeline) -> Growth | None:
    """More and more items. A list that is built anew each step can also be longer than the last."""
    counts, kept = group.counts, group.series(lambda x: x.kept)
    return _best_growth(
        group, timeline, counts, lambda n: n > 0 and 0 < counts[n - 1] < counts[n] and not kept[n]
    )


def growth_in_size(group: HolderGroup, timeline: Timeline) -> Growth | None:
    """As many items as before, but larger."""
    counts, sizes = group.counts, group.sizes_bytes
    return _best_growth(
        group,
        timeline,
        sizes,
        lambda n: n > 0 and (counts[n] != counts[n - 1] or sizes[n] < sizes[n - 1]),
    )

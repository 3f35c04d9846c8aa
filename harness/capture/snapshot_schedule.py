"""When a snapshot is worth its cost: seldom while memory is level, and often once it climbs."""

from collections.abc import Iterator
from contextlib import contextmanager

from pitfalls.capture.budgets import Budget, Budgets
from pitfalls.capture.heap.snapshot import QUICK_OBJECTS, THOROUGH_OBJECTS, Key
from pitfalls.capture.sampling.step_metrics import StepMetrics
from pitfalls.capture.steps.finder import Loop, StepFinder
from pitfalls.store.records.process import Step

_SET_UP_STEPS = 3
_JUMP_BYTES = 256 * 1024
_LEAP_BYTES = 2**20
_JUMP_DESCRIPTORS = 8
_QUIET_STEPS = 6
_LONG_QUIET_STEPS, _LONG_QUIET_SHARE = 256, 0.25
# Not every step is recorded, so a leap can be seen that much late.
_LEAP_MARGIN_SHARE = 0.1
# A healthy script has a jump or two as well, when it first meets a larger batch.
_JUMPS_OF_A_CLIMB = 3
_JUMPS_OF_A_HIDDEN_CLIMB = 8
_CHEAP_SNAPSHOT_S = 0.01
_MOST_DOUBLINGS = 3
# The resident size makes small jumps by itself.
_RESIDENT_DOUBLINGS = 2
_URGENT_SNAPSHOTS = 4
# Once a climb is certain, only its falls and its end are news.
_DENSE_SNAPSHOTS = 6
_KNOWN_CLIMB_STEPS = 12
_FOLLOW_FACTOR = 4
_SURE_STEPS = (2, 3)
_MOST_SURE_SNAPSHOTS = 8
_NEW_LOOP_STEPS = 64
_OVER_BUDGET_FACTOR = 1.4


class Jumps:
    """New highs in live memory or in open files."""

    def __init__(self) -> None:
        self.count = self.live_bytes = 0
        self.has_more_descriptors = False
        self.is_rising = False
        """The last recorded step was a jump, so nothing has levelled off yet."""
        self.has_leapt = False
        """The last jump was large and came after a quiet time, as at the end of an epoch."""
        self.onset_step = 0
        """Of the last jump after a long quiet. Looks are as dense from there as from the start."""
        self._top_bytes = self._top_descriptors = self._recent_top_bytes = 0
        self._last_jump_step = self._window_start_step = 0
        self._leap_steps: list[int] = []

    def is_between_leaps(self, step: int) -> bool:
        """Going by the last two, the next is still far off, so tracing for it can wait."""
        if len(self._leap_steps) < 2 or self._last_jump_step != self._leap_steps[-1]:
            return False
        before, last = self._leap_steps
        margin = _QUIET_STEPS + _LEAP_MARGIN_SHARE * step
        return step < last + (last - before) - margin

    def has_jumped(self, metrics: Step, step: int) -> bool:
        self.live_bytes = live_bytes = metrics.all_live_bytes + metrics.on_devices_bytes
        descriptors = metrics.descriptors or 0
        if step <= _SET_UP_STEPS:
            self._top_bytes, self._top_descriptors = live_bytes, descriptors
        self._recent_top_bytes = max(self._recent_top_bytes, live_bytes)
        if step >= 2 * self._window_start_step:  # or a high from long ago would mask a leak
            self._top_bytes = min(self._top_bytes, self._recent_top_bytes)
            self._window_start_step, self._recent_top_bytes = step, 0
        rise_bytes = live_bytes - self._top_bytes
        has_opened = descriptors - self._top_descriptors >= _JUMP_DESCRIPTORS
        was_rising, self.is_rising = self.is_rising, rise_bytes >= _JUMP_BYTES or has_opened
        if not self.is_rising:
            return False
        self.count += 1
        self.has_more_descriptors |= has_opened
        # Steps that went unrecorded are no quiet time.
        was_quiet = not was_rising and step - self._last_jump_step > _QUIET_STEPS
        if rise_bytes >= _LEAP_BYTES and was_quiet:
            self.has_leapt, self._leap_steps = True, [*self._leap_steps[-1:], step]
        if step - self._last_jump_step > max(_LONG_QUIET_STEPS, _LONG_QUIET_SHARE * step):
            self.onset_step = step
        self._last_jump_step = step
        self._top_bytes = max(self._top_bytes, live_bytes)
        self._top_descriptors = max(self._top_descriptors, descriptors)
        return True


class SnapshotSchedule:
    def __init__(self, finder: StepFinder, budgets: Budgets, metrics: StepMetrics) -> None:
        self.jumps = Jumps()
        self.last_steps: dict[Loop, int] = {}
        self._finder, self._budgets, self._metrics = finder, budgets, metrics
        self._has_jumped = False
        self._was_cheap = True
        self._hidden_jumps = self._sure_snapshots = self._vain_snapshots = 0
        self._urgent_left = self._hurried_snapshots = self._follow_until_step = 0
        self._last_step = self._last_live_bytes = self._newest_climb_step = 0
        self._climbers: set[Key] = set()

    @property
    def most_objects(self) -> int:
        """It never falls again, or what lies deep would seem to have been emptied."""
        return THOROUGH_OBJECTS if self._hidden_jumps >= _JUMPS_OF_A_HIDDEN_CLIMB else QUICK_OBJECTS

    def since_onset(self, steps: int) -> int:
        """Of so many steps of a loop."""
        return min(steps, self._finder.steps - self.jumps.onset_step)

    def hurry(self, key: Key) -> None:
        """This snapshot has seen something costly grow."""
        if key not in self._climbers:
            self._climbers.add(key)
            self._newest_climb_step = self._finder.steps
        self._hurried_snapshots += self._urgent_left < _URGENT_SNAPSHOTS
        self._urgent_left, self._vain_snapshots = _URGENT_SNAPSHOTS, 0
        # Only looks long after the last rise can tell a full buffer from a slow leak.
        self._follow_until_step = _FOLLOW_FACTOR * self._finder.steps

    def start_over(self) -> None:
        self.last_steps.clear()
        self._climbers.clear()
        self._urgent_left = self._hurried_snapshots = self._follow_until_step = 0

    def budget_if_due(self, loop: Loop) -> Budget | None:
        if self.jumps.has_jumped(self._metrics.last, self._finder.steps):
            self._has_jumped = True
            self._hidden_jumps += not (self._was_cheap or self._urgent_left)
        if self._is_urgently_due(loop):
            return self._budgets.urgent_snapshots
        return self._budgets.calm_snapshots if self._is_calmly_due(loop) else None

    def _is_urgently_due(self, loop: Loop) -> bool:
        budgets, jumps, last = self._budgets, self.jumps, self.last_steps.get(loop, 0)
        is_climbing = self._was_cheap or jumps.has_leapt or jumps.count >= _JUMPS_OF_A_CLIMB
        is_active = (self._has_jumped and is_climbing and self._is_far()) or self._urgent_left > 0
        if not is_active and self._finder.steps > self._follow_until_step:
            return False
        is_early = self._hurried_snapshots < _DENSE_SNAPSHOTS
        if budgets.allows(budgets.urgent_snapshots) or (is_early and self._urgent_left):
            has_fallen = self._last_live_bytes - jumps.live_bytes >= _JUMP_BYTES
            is_news = is_active and (is_early or has_fallen or jumps.has_leapt)
            if not is_news and self._is_known_climb(loop):
                return loop.steps - last >= min(last, self._last_step - self._newest_climb_step)
            return loop.steps - last >= self.since_onset(last) // (16 if is_news else 4)
        # A loop that starts late gets its first looks, though those before it used the budget.
        if loop.steps <= _NEW_LOOP_STEPS and budgets.allows(budgets.urgent_snapshots, times=3):
            return loop.steps >= _OVER_BUDGET_FACTOR * last
        return self._finder.steps >= _OVER_BUDGET_FACTOR * self._last_step

    def _is_known_climb(self, loop: Loop) -> bool:
        """That it goes on is no news, and the jumps show its end at once."""
        seen_steps = min(self.last_steps.get(loop, 0), self._last_step - self._newest_climb_step)
        return self.jumps.is_rising and self._urgent_left > 0 and seen_steps >= _KNOWN_CLIMB_STEPS

    def _is_far(self) -> bool:
        """Each snapshot that a jump called for in vain doubles the rise that calls for the next."""
        jumps, doublings = self.jumps, min(self._vain_snapshots, _MOST_DOUBLINGS)
        if self._metrics.live_source == "rss":
            doublings += _RESIDENT_DOUBLINGS
        if not doublings or jumps.has_leapt or jumps.has_more_descriptors:
            return True
        return jumps.live_bytes - self._last_live_bytes >= _JUMP_BYTES << doublings

    def _is_calmly_due(self, loop: Loop) -> bool:
        # A loader starts many workers, and each would pay anew. A first step is mostly set-up.
        if loop.kind == "fetch" or loop.steps == 1:
            return False
        if loop.steps in _SURE_STEPS and self._sure_snapshots < _MOST_SURE_SNAPSHOTS:
            self._sure_snapshots += 1
            return True
        budgets, last = self._budgets, self.last_steps.get(loop, 0)
        # Urgent snapshots that found nothing, or nothing new, have done the work of calm ones.
        was_no_news = not self._climbers or self._is_known_climb(loop)
        urgent_s = budgets.urgent_snapshots.spent_s * was_no_news
        is_affordable = budgets.allows(budgets.calm_snapshots, cost_s=urgent_s)
        return loop.steps - last >= last // 4 and is_affordable

    @contextmanager
    def looking(self, loop: Loop, budget: Budget) -> Iterator[None]:
        self.last_steps[loop], self._last_step = loop.steps, self._finder.steps
        self._last_live_bytes = self.jumps.live_bytes
        self._vain_snapshots += self._has_jumped
        self._has_jumped = self.jumps.has_leapt = False
        self._urgent_left = max(0, self._urgent_left - 1)
        before_s = budget.spent_s
        with budget:
            yield
        self._was_cheap = budget.spent_s - before_s <= _CHEAP_SNAPSHOT_S

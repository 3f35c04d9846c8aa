"""When a census is worth its cost: seldom while memory is level, and often once it climbs."""

from collections.abc import Iterator
from contextlib import contextmanager

from pitfalls.diagnose.capture.census import QUICK_OBJECTS, THOROUGH_OBJECTS
from pitfalls.diagnose.capture.kit import Kit
from pitfalls.diagnose.capture.schedule import Budget
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.store.recording import PYTHON_BLOCK_BYTES

_SET_UP_STEPS = 3
_MEMORY_JUMP_BYTES = 256 * 1024
_DESCRIPTOR_JUMP = 8
# A healthy script has a jump or two as well, when it first meets a larger batch.
_JUMPS_OF_A_CLIMB = 3
_JUMPS_OF_A_LONG_CLIMB = 8
_CHEAP_CENSUS_S = 0.01
_URGENT_CENSUSES = 4
# Once a climb is certain, only its end and its falls are news.
_DENSE_CENSUSES = 6
_FOLLOW_FACTOR = 4
_SURE_STEPS = (2, 3)
_MOST_SURE_CENSUSES = 8
_NEW_LOOP_STEPS = 64
_OVER_BUDGET_FACTOR = 1.4


class CensusPace:
    def __init__(self, kit: Kit) -> None:
        self.last_steps: dict[Loop, int] = {}
        self.has_more_descriptors = False
        self._kit = kit
        self._highest = (0, 0)
        self._has_jumped = False
        self._jumps = self._unanswered_jumps = self._urgent_left = self._sure_censuses = 0
        self._last_step = self._follow_until_step = 0
        self._hurried = self._live_bytes = self._looked_at_bytes = self._jump_step = 0
        self._last_cost_s = 0.0
        self._is_isolated = False

    @property
    def most_objects(self) -> int:
        """It never falls again, or what lies deep would seem to have been emptied."""
        is_hidden = self._unanswered_jumps >= _JUMPS_OF_A_LONG_CLIMB
        return THOROUGH_OBJECTS if is_hidden else QUICK_OBJECTS

    def hurry(self) -> None:
        """A census has seen something costly grow."""
        self._hurried += self._urgent_left < _URGENT_CENSUSES
        self._urgent_left = _URGENT_CENSUSES
        self._follow_until_step = _FOLLOW_FACTOR * self._kit.steps

    def start_over(self) -> None:
        self.last_steps.clear()
        self._urgent_left = self._follow_until_step = self._hurried = 0

    def _note_jump(self) -> None:
        vitals = self._kit.vitals.last
        live_bytes = (vitals.live_bytes or 0) + PYTHON_BLOCK_BYTES * (vitals.python_blocks or 0)
        self._live_bytes, descriptors = live_bytes, vitals.descriptors or 0
        if self._kit.steps <= _SET_UP_STEPS:
            self._highest = live_bytes, descriptors
        top_bytes, top_descriptors = self._highest
        has_opened = descriptors - top_descriptors >= _DESCRIPTOR_JUMP
        if live_bytes - top_bytes >= _MEMORY_JUMP_BYTES or has_opened:
            self._highest = max(top_bytes, live_bytes), max(top_descriptors, descriptors)
            self._has_jumped = True
            self._is_isolated |= self._kit.steps - self._jump_step > _DENSE_CENSUSES
            self._jump_step = self._kit.steps
            self._jumps += 1
            self._unanswered_jumps += self._last_cost_s > _CHEAP_CENSUS_S and not self._urgent_left
            self.has_more_descriptors |= has_opened

    def budget_if_due(self, loop: Loop) -> Budget | None:
        self._note_jump()
        schedule, steps = self._kit.schedule, self._kit.steps
        last = self.last_steps.get(loop, 0)
        since = loop.steps - last
        is_cheap = self._last_cost_s <= _CHEAP_CENSUS_S
        is_climbing = self._has_jumped and (is_cheap or self._jumps >= _JUMPS_OF_A_CLIMB)
        # Only looks long after the last rise can tell a full buffer from a slow leak.
        if is_climbing or self._urgent_left or steps <= self._follow_until_step:
            has_fallen = self._looked_at_bytes - self._live_bytes >= _MEMORY_JUMP_BYTES
            is_news = self._hurried < _DENSE_CENSUSES or self._is_isolated or has_fallen
            spacing = last // 16 if is_news and (is_climbing or self._urgent_left) else last // 4
            has_time = schedule.allows(schedule.urgent_censuses)
            # A loop that starts late gets its first looks, though those before it used the budget.
            is_new = (
                not has_time
                and loop.steps <= _NEW_LOOP_STEPS
                and loop.steps >= _OVER_BUDGET_FACTOR * last
            )
            if is_new and schedule.allows(schedule.urgent_censuses, times=3):
                return schedule.urgent_censuses
            is_sure = self._urgent_left and self._hurried < _DENSE_CENSUSES
            if (
                since >= spacing
                if has_time or is_sure
                else steps >= _OVER_BUDGET_FACTOR * self._last_step
            ):
                return schedule.urgent_censuses
        if loop.kind == "fetch":  # a loader starts many workers, and each would pay anew
            return None
        if loop.steps in _SURE_STEPS and self._sure_censuses < _MOST_SURE_CENSUSES:
            self._sure_censuses += 1
            return schedule.calm_censuses
        # The first step is mostly set-up, and may be only a part of one.
        is_due = loop.steps > 1 and since >= last // 4 and schedule.allows(schedule.calm_censuses)
        return schedule.calm_censuses if is_due else None

    @contextmanager
    def looking(self, loop: Loop, budget: Budget) -> Iterator[None]:
        self.last_steps[loop], self._last_step = loop.steps, self._kit.steps
        self._has_jumped, self._urgent_left = False, max(0, self._urgent_left - 1)
        self._looked_at_bytes, self._is_isolated = self._live_bytes, False
        before_s = budget.spent_s
        with budget.spending():
            yield
        self._last_cost_s = budget.spent_s - before_s

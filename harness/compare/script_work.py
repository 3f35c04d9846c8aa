"""Whether two scripts do the same work, in a step and in all, and from one round to the next."""

from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np

from pitfalls.compare.script_data import ScriptData
from pitfalls.store.script_comparison import SIDES, TimedTrial

WorkUnit = Literal["samples", "tokens", "input_values"]
SAME_SHARE = 0.05
# Unseeded batches of sequences differ by chance.
_SAME_BETWEEN_ROUNDS_SHARE = 0.25


def agree(first: float, second: float, share: float = SAME_SHARE) -> bool:
    return abs(first - second) <= share * max(first, second)


def _counts(trial: TimedTrial, column: str) -> list[float]:
    """Without the first step, in which parts of a step are still taken for steps."""
    return [x for x in trial.steps.get(column, [])[1:] if x]


def _per_step(trial: TimedTrial, column: str) -> float | None:
    return fmean(counts) if (counts := _counts(trial, column)) else None


@dataclass(frozen=True)
class Work:
    """Each pair is before and after."""

    steps: tuple[float, float] = (0, 0)
    unit: WorkUnit | None = None
    """None where a step is the same work in both, or taken for that."""
    in_a_step: tuple[float, float] = (1, 1)
    is_known: bool = True
    is_full_run: bool = False
    """--steps stopped neither."""

    @property
    def step_ratio(self) -> float:
        return self.in_a_step[1] / self.in_a_step[0]

    @property
    def total_ratio(self) -> float:
        return self.step_ratio * self.steps[1] / self.steps[0] if self.steps[0] else 1


def work_of(data: ScriptData, *, learn_the_same: bool) -> Work:
    sides = [data.runs(side) for side in SIDES]
    if not all(sides):
        return Work()
    steps = fmean(x.step_count for x in sides[0]), fmean(x.step_count for x in sides[1])
    is_full_run = all(x.was_stopped is False for x in data.stored.trials)
    same = Work(steps, is_full_run=is_full_run)
    if learn_the_same or not all(x > 1 for x in steps):
        return same

    means, medians = {}, {}
    for column in ("tokens", "samples", "input_values", "calls_per_backward"):
        before, after = ([x for trial in side for x in _counts(trial, column)] for side in sides)
        if before and after:
            means[column] = fmean(before), fmean(after)
            medians[column] = float(np.median(before)), float(np.median(after))
    if "samples" not in means:
        return Work(steps, is_known=False, is_full_run=is_full_run)

    # In generation, the tokens that a model is given again are the very waste that a cache ends.
    has_tokens = "tokens" in means and all(x.trains for x in data.stored.trials)
    unit: WorkUnit = "tokens" if has_tokens else "samples"
    # One batch in another shape, as when a loop over time becomes one call, has the same values.
    units: list[WorkUnit] = ["tokens"] if has_tokens else ["samples", "input_values"]
    units = [x for x in units if x in means]
    if is_full_run and not agree(*steps):
        for each in units:
            if agree(means[each][0] * steps[0], means[each][1] * steps[1]):
                return Work(steps, each, means[each], is_full_run=True)
    if any(agree(*table[each]) for each in units for table in (means, medians)):
        return same
    # More passes of the same size before one backward are a cost, as a second view of a batch is.
    calls = medians["calls_per_backward"]
    in_a_call = [count / n for count, n in zip(medians[unit], calls, strict=True)]
    if calls[1] > calls[0] and agree(*in_a_call) and medians["samples"][0] > calls[0]:
        return same
    return Work(steps, unit, means[unit], is_full_run=is_full_run)


def change_between_rounds(runs: list[TimedTrial]) -> str | None:
    """How one script's work has changed, as the end of a sentence about it."""
    first, last = runs[0], runs[-1]
    if not agree(first.step_count, last.step_count):
        return f"took {first.step_count:,} steps in one run, and {last.step_count:,} in another"
    for unit in ("samples", "tokens"):
        one, other = _per_step(first, unit), _per_step(last, unit)
        if one and other and not agree(one, other, _SAME_BETWEEN_ROUNDS_SHARE):
            return f"had {one:,.0f} {unit} a step in one run, and {other:,.0f} in another"
    return None

"""Whether two scripts learn the same."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from pitfalls.analysis import stats
from pitfalls.analysis.samples import Series
from pitfalls.compare.script_data import ScriptData
from pitfalls.store.script_comparison import SIDES

# Training amplifies rounding, so what it can explain grows with the steps, up to a limit.
_FIRST_DRIFT = 1e-5
_DRIFT_PER_SQUARED_STEP = 2e-6
_MOST_DRIFT = 1e-2
# Where it begins as rounding and nothing else, single losses may part later, but not their level.
_FIRST_STEPS = 20
_MOST_DRIFT_OF_LEVEL = 0.05
# Drift builds up. A gap this far above all before it has another cause.
_MOST_JUMP = 1000
_LEAST_JUMP_FROM = 1e-7
_SCALE_STEPS = 11
_LEAST_SCALE_SHARE = 1e-3
_HIGHER_SHARE = 0.1
_HIGHER_CONFIDENCE = 0.999


@dataclass(frozen=True)
class Losses:
    outcome: Literal["identical", "close", "different", "higher", "unseeded", "none"]
    """`higher` is for unseeded scripts, whose last losses lie apart by more than their spread."""
    steps: int = 0
    gap: float = 0.0
    """As a share of the losses around that step."""
    first_different_step: int | None = None

    @property
    def are_alike(self) -> bool:
        return self.outcome in ("identical", "close")


def drift_between(first: Series, second: Series) -> Losses:
    """Over the steps that both took."""
    steps = min(len(first), len(second))
    pair = np.stack([first[:steps], second[:steps]])
    sizes = np.abs(np.nan_to_num(pair)).max(0)
    scales = np.maximum(maximum_filter1d(sizes, _SCALE_STEPS), _LEAST_SCALE_SHARE * sizes.max())
    signed = np.nan_to_num(pair[0] - pair[1]) / np.where(scales > 0, scales, 1)
    gaps = np.where(np.isnan(pair[0]) == np.isnan(pair[1]), np.abs(signed), np.inf)
    by_age = np.maximum(_FIRST_DRIFT, _DRIFT_PER_SQUARED_STEP * np.arange(1, steps + 1) ** 2)
    earlier = np.maximum.accumulate([_LEAST_JUMP_FROM, *gaps[:-1]])
    departs = gaps > np.minimum(by_age, _MOST_JUMP * earlier)
    if gaps[np.argmax(gaps > 0) :][:_FIRST_STEPS].max() <= _FIRST_DRIFT and not departs.any():
        departs = np.abs(uniform_filter1d(signed, _FIRST_STEPS)) > _MOST_DRIFT_OF_LEVEL
    else:
        departs |= gaps > _MOST_DRIFT
    gap = float(gaps.max())
    if len(departures := np.flatnonzero(departs)):
        return Losses("different", steps, gap, int(departures[0]) + 1)
    return Losses("close" if gap else "identical", steps, gap)


def _ends_higher(before: list[Series], after: list[Series]) -> bool:
    steps = min(map(len, before + after))
    if max(map(len, before + after)) > steps:
        return False
    ends = [[float(np.mean(x[-max(1, steps // 4) :])) for x in side] for side in (after, before)]
    if not np.isfinite(ends[0] + ends[1]).all():
        return False
    margin = _HIGHER_SHARE * abs(float(np.mean(ends[1])))
    rise = stats.difference(*ends, level=stats.Level(_HIGHER_CONFIDENCE))
    return rise.within(at_least=margin) is True


def losses_of(data: ScriptData) -> Losses:
    before, after = (
        [x for trial in data.runs(side) if not np.isnan(x := data.series(trial, "loss")).all()]
        for side in SIDES
    )
    if not (before and after):
        return Losses("none")
    pairs = [drift_between(*pair) for pair in zip(before, after, strict=False)]
    widest = max(pairs, key=lambda x: (not x.are_alike, x.gap))
    if widest.are_alike:
        return widest
    if len(before) < 2:  # it has yet to show that it repeats its own
        return Losses("none")
    repeats = [drift_between(before[0], x) for x in before[1:]]
    if all(x.are_alike for x in repeats):
        return widest
    # Kernels that are not deterministic drift apart in the end, but not as soon as an edit does.
    own_step = min(x.first_different_step for x in repeats if x.first_different_step)
    if all(2 * (x.first_different_step or own_step) < own_step for x in pairs):
        return widest
    return Losses("higher" if _ends_higher(before, after) else "unseeded", widest.steps, widest.gap)

"""The shape of a quantity over the steps. The suite and `diagnose` both judge by these."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float64]

BLOCKS = 6
_STEADY_LATE_SHARE = 0.6
_SLOWING_LATE_SHARE = 0.4
_RISING_SHARE = 0.8


def robust_slope(values: Series) -> float:
    """The median slope between points half the series apart, in the manner of Theil's estimator.

    A few outliers do not move it, and unlike Theil-Sen over all pairs it takes linear time.
    """
    lag = (len(values) + 1) // 2
    return float(np.nanmedian(values[lag:] - values[:-lag])) / lag


def _evenly(steps: Series, values: Series) -> tuple[Series, float]:
    """The values at evenly spaced steps, and that spacing."""
    even, spacing = np.linspace(steps[0], steps[-1], len(steps), retstep=True)
    return np.interp(even, steps, values), float(spacing)


def steady_rate(steps: Series, values: Series) -> float:
    """How fast the floor of a series rises per step. 0 for a sawtooth, a plateau or a shift."""
    even, spacing = _evenly(steps, values)
    floors = np.array([block.min() for block in np.array_split(even, BLOCKS)])
    rises = np.diff(floors)
    rate = robust_slope(floors)
    # One block may rest, as when the growth comes once an epoch. A cache that fills slows down.
    keeps_rising = np.sum(rises > 0.1 * rate) >= len(rises) - 1 and rises.min() > -0.25 * rate
    keeps_pace = rises[-2:].mean() >= _STEADY_LATE_SHARE * min(rate, rises[:2].mean())
    if rate <= 0 or not keeps_rising or not keeps_pace or rises[-2:].min() < -0.1 * rate:
        return 0.0
    return rate / (spacing * len(even) / BLOCKS)


class Sawtooth(NamedTuple):
    rise_per_step: float
    falls: list[int]
    """The index after each large fall."""


def sawtooth(steps: Series, values: Series) -> Sawtooth:
    """The rise that nearly every step has, or 0, and where the series drops."""
    changes = np.diff(values)
    rates = changes / np.maximum(1, np.diff(steps))
    rise = float(np.median(rates))
    if rise <= 0 or np.mean(rates >= rise / 2) < _RISING_SHARE:
        return Sawtooth(0.0, [])
    return Sawtooth(rise, [int(index) + 1 for index in np.flatnonzero(changes < -3 * rise)])


def levels_off(steps: Series, values: Series, usual_wait: float = 1) -> bool:
    """Whether a series that has risen has come to rest, or is slowing towards it.

    `usual_wait` is the steps from one rise to the next, which sparse points do not show.
    """
    rises = np.flatnonzero(np.diff(values) > 0) + 1
    if len(rises) < 2:
        return True
    first, last = rises[0], rises[-1]
    wait = max(usual_wait, (steps[rises[1:] - 1] - steps[rises[:-1]]).max())
    rest, length = steps[-1] - steps[last], steps[-1] - steps[first]
    if rest > wait and rest >= max(3, length / 20, min(2 * wait, length / 4)):
        return True
    span = slice(first, last + 1)
    middle = np.interp((steps[first] + steps[last]) / 2, steps[span], values[span])
    return bool(values[last] - middle < _SLOWING_LATE_SHARE * (middle - values[first]))


def block_quantiles(values: Series, quantile: float) -> Series:
    return np.array([np.quantile(block, quantile) for block in np.array_split(values, BLOCKS)])

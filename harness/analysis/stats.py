"""95% intervals over independent processes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """`low` and `high` are None where one trial leaves the spread unknown."""

    value: float
    low: float | None = None
    high: float | None = None

    def within(self, at_least: float = -math.inf, at_most: float = math.inf) -> bool | None:
        """True if the whole interval is inside the bounds, False if outside, otherwise None."""
        if self.low is None or self.high is None:
            return None
        if at_least <= self.low and self.high <= at_most:
            return True
        return False if self.high < at_least or self.low > at_most else None


def _combination(
    terms: Sequence[tuple[float, Sequence[float]]], exact: bool, confidence: float
) -> Estimate:
    """A weighted sum of independent means, with Welch's degrees of freedom."""
    value = sum(weight * float(np.mean(sample)) for weight, sample in terms)
    if any(len(sample) < 2 for _, sample in terms):
        return Estimate(value, value, value) if exact else Estimate(value)
    variances = [
        weight**2 * float(np.var(sample, ddof=1)) / len(sample) for weight, sample in terms
    ]
    total = sum(variances)
    if total == 0:
        return Estimate(value, value, value)
    shares = zip(variances, terms, strict=True)
    freedom = 1 / sum(
        (variance / total) ** 2 / (len(sample) - 1) for variance, (_, sample) in shares
    )
    margin = float(stdtrit(freedom, (1 + confidence) / 2)) * math.sqrt(total)
    return Estimate(value, value - margin, value + margin)


def mean(sample: Sequence[float], *, exact: bool = False) -> Estimate:
    return _combination([(1, sample)], exact, CONFIDENCE)


def difference(
    first: Sequence[float],
    second: Sequence[float],
    *,
    exact: bool = False,
    confidence: float = CONFIDENCE,
) -> Estimate:
    return _combination([(1, first), (-1, second)], exact, confidence)


def ratio(
    numerators: Sequence[float],
    denominators: Sequence[float],
    *,
    exact: bool = False,
    signed: bool = False,
) -> Estimate | None:
    """None if the denominator cannot be told from zero. `signed` values may lie on either side."""
    if not signed and min(*numerators, *denominators) > 0:
        logs = [[math.log(value) for value in sample] for sample in (numerators, denominators)]
        found = difference(logs[0], logs[1], exact=exact)
        if found.low is None or found.high is None:
            return Estimate(math.exp(found.value))
        return Estimate(math.exp(found.value), math.exp(found.low), math.exp(min(found.high, 700)))
    # A healthy variant's growth scatters around zero and has no logarithm: use the delta method.
    base = mean(denominators, exact=exact)
    if base.value == 0 or (base.low is not None and base.within(0, 0) is not False):
        return None
    value = float(np.mean(numerators)) / base.value
    terms = [(1 / base.value, numerators), (-value / base.value, denominators)]
    error = _combination(terms, exact, CONFIDENCE)
    if error.low is None or error.high is None:
        return Estimate(value)
    margin = (error.high - error.low) / 2
    return Estimate(value, value - margin, value + margin)

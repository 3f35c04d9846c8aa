"""Intervals over independent processes: for one look at the data, or for several."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95
# After each of these numbers of rounds, a claim's interval may miss the truth this often. The
# shares add up to 1 - CONFIDENCE, so that is the most that all the looks together can miss.
# Stored runs are judged by this table: another one needs another format version.
ERROR_BY_LOOK = {
    2: 0.01,
    3: 0.01,
    4: 0.007,
    6: 0.005,
    8: 0.004,
    12: 0.003,
    16: 0.003,
    24: 0.003,
    32: 0.002,
    48: 0.001,
    64: 0.001,
    96: 0.001,
}
_LARGEST_EXPONENT = 700


@dataclass(frozen=True)
class Level:
    confidence: float = CONFIDENCE
    strict: bool = False
    """Take the smaller sample's degrees of freedom. Welch's are too kind to two or three values."""


ONE_LOOK = Level()


def level_of_look(rounds: int) -> Level:
    return Level(1 - ERROR_BY_LOOK[min(rounds, max(ERROR_BY_LOOK))], strict=True)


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
    terms: Sequence[tuple[float, Sequence[float]]], exact: bool, level: Level
) -> Estimate:
    """A weighted sum of independent means."""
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
    if level.strict:
        freedom = min(len(sample) for _, sample in terms) - 1
    margin = _quantile(freedom, level.confidence) * math.sqrt(total)
    return Estimate(value, value - margin, value + margin)


def _quantile(freedom: float, confidence: float) -> float:
    return float(stdtrit(freedom, (1 + confidence) / 2))


def _exp(exponent: float) -> float:
    return math.exp(min(exponent, _LARGEST_EXPONENT))


def mean(
    sample: Sequence[float], *, exact: bool = False, level: Level = ONE_LOOK, relative: bool = False
) -> Estimate:
    """`relative` makes the margin a factor, so that even a wide interval stays above zero."""
    found = _combination([(1, sample)], exact, level)
    if not relative or found.high is None or min(sample) <= 0:
        return found
    factor = _exp(found.high / found.value - 1)
    return Estimate(found.value, found.value / factor, found.value * factor)


def difference(
    first: Sequence[float],
    second: Sequence[float],
    *,
    exact: bool = False,
    level: Level = ONE_LOOK,
) -> Estimate:
    return _combination([(1, first), (-1, second)], exact, level)


def adjusted_difference(
    first: Sequence[float],
    second: Sequence[float],
    first_covariate: Sequence[float],
    second_covariate: Sequence[float],
    confidence: float,
) -> tuple[Estimate, float]:
    """The difference at equal covariates, and the slope on them: an analysis of covariance."""
    values, covariates = (
        np.concatenate([np.subtract(sample, np.mean(sample)) for sample in pair])
        for pair in ((first, second), (first_covariate, second_covariate))
    )
    spread, freedom = float(covariates @ covariates), len(values) - 3
    slope = float(values @ covariates) / spread
    gap = float(np.mean(first_covariate) - np.mean(second_covariate))
    value = float(np.mean(first) - np.mean(second)) - slope * gap
    variance = float(np.sum((values - slope * covariates) ** 2)) / freedom
    error = math.sqrt(variance * (1 / len(first) + 1 / len(second) + gap**2 / spread))
    margin = _quantile(freedom, confidence) * error
    return Estimate(value, value - margin, value + margin), slope


def exponentiated(found: Estimate) -> Estimate:
    if found.low is None or found.high is None:
        return Estimate(_exp(found.value))
    return Estimate(_exp(found.value), _exp(found.low), _exp(found.high))


def pooled_ratio(
    numerators: Sequence[float],
    denominators: Sequence[float],
    alike: Sequence[Sequence[float]],
    confidence: float,
) -> Estimate | None:
    """A ratio of positive values, with the relative spread of all the samples in `alike`."""
    logs = [np.log(sample) for sample in alike if len(sample) > 1]
    freedom = sum(len(sample) - 1 for sample in logs)
    if not freedom:
        return None
    variance = sum(float(np.var(sample)) * len(sample) for sample in logs) / freedom
    error = math.sqrt(variance * (1 / len(numerators) + 1 / len(denominators)))
    margin = _quantile(freedom, confidence) * error
    value = float(np.mean(np.log(numerators)) - np.mean(np.log(denominators)))
    return Estimate(_exp(value), _exp(value - margin), _exp(value + margin))


def ratio(
    numerators: Sequence[float],
    denominators: Sequence[float],
    *,
    exact: bool = False,
    signed: bool = False,
    level: Level = ONE_LOOK,
) -> Estimate | None:
    """None if the denominator cannot be told from zero. `signed` values may lie on either side."""
    if not signed and min(*numerators, *denominators) > 0:
        logs = [[math.log(value) for value in sample] for sample in (numerators, denominators)]
        found = difference(logs[0], logs[1], exact=exact, level=level)
        if found.low is not None and len(set(numerators)) == len(set(denominators)) == 1:
            value = numerators[0] / denominators[0]  # by logarithms, 8 over 1 falls short of 8
            return Estimate(value, value, value)
        return exponentiated(found)
    # A healthy variant's growth scatters around zero and has no logarithm.
    base = mean(denominators, exact=exact, level=level)
    if base.value == 0 or (base.low is not None and base.within(0, 0) is not False):
        return None
    value = float(np.mean(numerators)) / base.value
    if level.strict and min(len(numerators), len(denominators)) > 1:
        return _fieller(numerators, denominators, level.confidence)
    terms = [(1 / base.value, numerators), (-value / base.value, denominators)]  # the delta method
    error = _combination(terms, exact, level)
    if error.low is None or error.high is None:
        return Estimate(value)
    margin = (error.high - error.low) / 2
    return Estimate(value, value - margin, value + margin)


def _fieller(
    numerators: Sequence[float], denominators: Sequence[float], confidence: float
) -> Estimate | None:
    """Every ratio r for which the interval of `numerators - r * denominators` has zero in it."""
    quantile = _quantile(min(len(numerators), len(denominators)) - 1, confidence)
    base = float(np.mean(denominators))
    value = float(np.mean(numerators)) / base
    above, below = (
        (quantile / base) ** 2 * float(np.var(sample, ddof=1)) / len(sample)
        for sample in (numerators, denominators)
    )
    if below >= 1:
        return None
    margin = math.sqrt(above * (1 - below) + below * value * value)
    return Estimate(value, (value - margin) / (1 - below), (value + margin) / (1 - below))

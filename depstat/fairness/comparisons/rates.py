"""Confidence limits for rates, and for their ratios and differences."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from depstat.backend import FloatArray


class Interval(NamedTuple):
    estimate: FloatArray
    low: FloatArray
    high: FloatArray

    def take(self, indices: Any) -> "Interval":
        return Interval(*(values[indices] for values in self))


def estimate_rates(
    successes: FloatArray, totals: FloatArray, alpha: FloatArray | float
) -> Interval:
    """Return exact (Clopper-Pearson) limits, each of which errs with probability `alpha`."""
    failures = totals - successes
    low = np.where(successes > 0, scipy.special.betaincinv(successes, failures + 1, alpha), 0)
    high = np.where(failures > 0, 1 - scipy.special.betaincinv(failures, successes + 1, alpha), 1)
    return Interval(successes / np.maximum(totals, 1e-9), low, high)


def approximate_rates(
    successes: FloatArray, totals: FloatArray, alpha: FloatArray | float
) -> Interval:
    """Return Wilson's limits, which are fast enough to rank thousands of candidates."""
    squared_z, totals = scipy.special.ndtri(alpha) ** 2, np.maximum(totals, 1e-9)
    rates = successes / totals
    center = (successes + squared_z / 2) / (totals + squared_z)
    radius = np.sqrt(squared_z * (successes * (1 - rates) + squared_z / 4)) / (totals + squared_z)
    return Interval(rates, np.maximum(center - radius, 0), center + radius)


def estimate_difference(a: Interval, b: Interval) -> Interval:
    """Return the limits of a - b for independent samples, by Newcombe's square-and-add rule."""
    difference = a.estimate - b.estimate
    low = difference - np.hypot(a.estimate - a.low, b.high - b.estimate)
    return Interval(difference, low, difference + np.hypot(a.high - a.estimate, b.estimate - b.low))


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def estimate_ratio(a: Interval, b: Interval) -> Interval:
    """Return the ratios r for which the limits of a - r * b include 0. Both are nonnegative."""
    product = a.estimate * b.estimate
    a_low, a_high, b_low, b_high = (
        limit * (2 * side.estimate - limit) for side in (a, b) for limit in side[1:]
    )
    low = a_low / (product + np.sqrt(np.maximum(product**2 - a_low * b_high, 0)))
    high = (product + np.sqrt(np.maximum(product**2 - a_high * b_low, 0))) / b_low
    low = np.where(a.low > 0, low, 0)
    return Interval(a.estimate / b.estimate, low, np.where(b.low > 0, high, np.inf))


def bound_binary_dependence(a: Interval, b: Interval) -> FloatArray:
    """Return the lower limit of the correlation of an outcome with two groups of equal weight.

    It is 0 unless the rate `a` is shown to be below the rate `b`.
    """
    a_error, b_error = a.high - a.estimate, b.estimate - b.low
    total_error = np.hypot(a_error, b_error) + 1e-12
    p, q = a.estimate + a_error**2 / total_error, b.estimate - b_error**2 / total_error
    return np.maximum(q - p, 0) / np.sqrt(np.maximum((p + q) * (2 - p - q), 1e-24))

"""What a monotone relation misses of the maximal correlation (Kimeldorf and Sampson 1978)."""

from math import nan, sqrt

import numpy as np
import scipy

from depstat.backend import FloatArray
from depstat.data import Column
from depstat.effect.adjusted_pair import AdjustedPair, build_adjusted_pair
from depstat.effect.crossfit import get_influence_bound
from depstat.effect.interval import Effect
from depstat.planning import AnalysisPlan

MAX_ITERATIONS = 6
TOLERANCE = 1e-3  # of a correlation, for stopping the iterations


def estimate_nonmonotone(
    plan: AnalysisPlan, effect: Effect, conf_level: float
) -> tuple[float, float, float]:
    """Return the root of the squared maximal correlation minus the monotone one, with limits."""
    sample = plan.sample
    if not (sample.x.has_order and sample.y.has_order):
        return nan, nan, nan
    f, g = effect.get_transformations()
    if effect.adjustment is None and sample.given is not None and plan.route != "fixed_regressor":
        rows = np.flatnonzero(~np.isnan(f))  # the strata with the largest estimate
        (x,), (y,) = (variable.take(rows).columns for variable in (sample.x, sample.y))
        pair: AdjustedPair | None = AdjustedPair(x, y, rows, x.design.sample_weights)
    else:
        pair = build_adjusted_pair(plan, effect.adjustment)
    if pair is None or not effect.estimate:
        return 0.0, 0.0, effect.high
    f, g = (_standardize(pair, np.nan_to_num(values[pair.rows])) for values in (f, g))
    correlation = max(pair.average_rows(f * g), 1e-9)
    monotone, u, v, df = _fit_monotone(pair, g, correlation)
    n = len(f) if sample.x.design.freq_weights is None else sample.n
    optimism = df / n * (1 - monotone**2)  # each step of an isotonic fit is one parameter
    # The influence function of the difference of the two squared correlations.
    influence = sum(
        sign * r * (2 * a * b - r * (a * a + b * b))
        for sign, r, a, b in ((1, correlation, f, g), (-1, monotone, u, v))
    )
    variance = pair.average_rows(np.square(influence)) / n
    if not sample.x.design.is_exchangeable:
        terms = influence * (1 if pair.weights is None else pair.weights / pair.weights.mean())
        sums = terms if pair.blocks is None else np.bincount(pair.blocks, terms)
        variance = max(variance, np.square(sums).sum() / n**2)
    margin = scipy.special.ndtri((1 + conf_level) / 2) * sqrt(variance)
    square = (1 - min(monotone / correlation, 1) ** 2) * effect.estimate**2
    low = min(sqrt(max(square - margin, 0)), effect.low)
    high = min(sqrt(square + margin + 2 * optimism), effect.high)
    return min(sqrt(square + min(optimism, square)), effect.estimate), low, high


def _standardize(pair: AdjustedPair, values: FloatArray) -> FloatArray:
    """Return residuals of unit variance, bounded as the transformations of the estimate are."""
    residuals = pair.compute_residuals(values)
    bound = get_influence_bound(int(pair.x.levels.counts.sum()))
    residuals /= sqrt(pair.average_rows(residuals * residuals)) + 1e-12
    return np.minimum(np.maximum(residuals, -bound), bound)


def _fit_monotone(
    pair: AdjustedPair, g: FloatArray, max_correlation: float
) -> tuple[float, FloatArray, FloatArray, int]:
    """Alternate isotonic regressions, from the increasing and the decreasing part of `g`.

    Return the correlation, the two transformations and their number of steps.
    """

    def regress(column: Column, values: FloatArray, is_increasing: bool) -> tuple[FloatArray, int]:
        codes, counts, _ = column.levels
        totals = counts if pair.weights is None else np.bincount(codes, pair.weights)
        sums = np.bincount(codes, values if pair.weights is None else values * pair.weights)
        fit = scipy.optimize.isotonic_regression(
            sums / totals, weights=totals, increasing=is_increasing
        )
        return _standardize(pair, fit.x.take(codes)), len(fit.blocks) - 2

    best = (0.0, 0 * g, 0 * g, 0)
    y_trend = pair.average_rows(g * pair.y.levels.codes) > 0
    for is_y_increasing in (y_trend, not y_trend):
        start, _ = regress(pair.y, g, is_y_increasing)
        x_trend = pair.average_rows(start * pair.x.levels.codes) > 0
        for is_x_increasing in (x_trend, not x_trend):
            v, previous = start, 0.0
            for _ in range(MAX_ITERATIONS):
                u, x_df = regress(pair.x, v, is_x_increasing)
                v, y_df = regress(pair.y, u, is_y_increasing)
                if (correlation := pair.average_rows(u * v)) > best[0]:
                    best = correlation, u, v, x_df + y_df
                if correlation >= max_correlation:
                    return best
                if correlation < max(previous + TOLERANCE, best[0] / 2):
                    break
                previous = correlation
    return best

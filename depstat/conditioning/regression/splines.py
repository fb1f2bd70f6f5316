"""Cubic splines of one coordinate, and a scan for the resolution that residuals need."""

from functools import cache, cached_property
from typing import Any

import numpy as np
import scipy

from depstat.backend import Array, FloatArray, IntArray
from depstat.conditioning.projection import build_indicators
from depstat.data.column import Levels, find_levels

BIN_COUNT = 256  # of the ranks: two for each interval of the finest spline
INTERVAL_COUNTS = 2 ** np.arange(8)  # powers of 2 give nested splines
SCAN_SIZES = np.r_[3, 4, INTERVAL_COUNTS[2:] + 2]  # the cosines that each count can approximate


def compute_df_cost(df: Array, n: int) -> Array:
    """Return the evidence that `df` terms must add, since each one costs power and time."""
    return df * max(10 / n, 0.03)


def compute_chernoff_exponent(statistic: Array, df: Array) -> Array:
    """Return Chernoff's bound on minus the log p-value of a chi-squared `statistic`."""
    ratio = np.maximum(statistic / df, 1)
    return df / 2 * (ratio - 1 - np.log(ratio))


@cache
def compute_cosine_table() -> FloatArray:
    """Return the (BIN_COUNT, max(SCAN_SIZES)) orthonormal cosines of the bins of the ranks."""
    positions = (np.arange(BIN_COUNT) + 0.5) / BIN_COUNT
    return np.sqrt(2) * np.cos(np.pi * np.outer(positions, np.arange(1, SCAN_SIZES[-1] + 1)))


def create_spline(knots: FloatArray, coefficients: FloatArray) -> Any:
    """Return the cubic spline with distinct `knots`."""
    return scipy.interpolate.BSpline.construct_fast(_pad_knots(knots), coefficients, 3)


def evaluate_splines(knots: FloatArray, values: FloatArray) -> FloatArray:
    """Return the cubic B-splines with distinct `knots`."""
    if len(values) * len(knots) < 20_000:  # a sparse matrix has more overhead
        return create_spline(knots, np.eye(len(knots) + 2))(values)
    matrix = scipy.interpolate.BSpline.design_matrix(values, _pad_knots(knots), 3, True)
    return matrix.toarray(out=np.empty(matrix.shape))


def _pad_knots(knots: FloatArray) -> FloatArray:
    return np.concatenate([knots[:1].repeat(3), knots, knots[-1:].repeat(3)])


class Coordinate:
    """A numeric function of the conditioning columns, such as one column or a linear index."""

    def __init__(self, values: FloatArray, levels: Levels | None = None) -> None:
        # Knots must not resolve the rounding errors between rows with equal confounders.
        self.values = values if levels else values.round(8)
        self.levels = levels or find_levels(self.values)

    @cached_property
    def bins(self) -> IntArray:
        codes, counts, _ = self.levels
        return ((2 * np.cumsum(counts) - counts) * (BIN_COUNT // 2) // len(codes))[codes]

    @cached_property
    def _distinct_values(self) -> FloatArray:
        return self.values[self.levels.get_representative_indices()]

    def select_knots(self, interval_count: int) -> FloatArray:
        """Return quantiles of the distinct values, which are denser in the tails."""
        u = np.arange(interval_count + 1) / interval_count
        positions = (u + np.sin(np.pi / 2 * u) ** 2) / 2 * (len(self._distinct_values) - 1)
        return np.unique(self._distinct_values[positions.round().astype(np.intp)])

    def build_splines(self, interval_count: int) -> FloatArray:
        knots = self.select_knots(interval_count)
        if len(knots) < 2:
            return self.values[:, None]
        if 2 * len(self._distinct_values) < len(self.values):
            return evaluate_splines(knots, self._distinct_values).take(self.levels.codes, axis=0)
        return evaluate_splines(knots, self.values)

    def scan_residuals(self, residuals: FloatArray) -> tuple[float, int]:
        """Return the evidence that `residuals` vary with it, and the interval count to fit them.

        `residuals` is (n,) or (n, k), with unit variances. The most significant column counts.
        """
        limit = min(len(self.levels.counts), len(residuals) // 5)
        if limit < 3:
            return 0.0, 1
        sizes = SCAN_SIZES[: SCAN_SIZES.searchsorted(limit, side="right")]
        if residuals.ndim == 1:
            sums = np.bincount(self.bins, residuals, BIN_COUNT)[None]
        else:
            sums = (build_indicators(self.bins, BIN_COUNT) @ residuals).T
        scores = sums @ compute_cosine_table()[:, : sizes[-1]]
        statistics = (scores * scores).cumsum(axis=1).max(axis=0)[sizes - 1] / len(residuals)
        evidence = compute_chernoff_exponent(statistics, sizes - 1)
        evidence -= compute_df_cost(sizes, len(residuals))
        best = evidence.argmax()
        return float(evidence[best]), int(INTERVAL_COUNTS[best])

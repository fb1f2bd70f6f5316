"""Comparisons of subgroups from their (subgroups, cells) counts, vectorized over the subgroups.

Each `alpha` is the probability that a subgroup's limit is wrong.
"""

from typing import NamedTuple

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.data.reading import Mask
from depstat.fairness.comparisons import rates
from depstat.fairness.comparisons.design_effects import OTHER_ROWS, SubgroupDesign
from depstat.fairness.comparisons.sample_size import PLANNED_POWER

MIN_ASYMPTOTIC_ROWS = 100
APPROXIMATION_FACTOR = 0.8  # of the error rate, as a margin for the chi-squared approximation


class TableDependence(NamedTuple):
    """The maximal correlation of the scores with each subgroup and the rest, at equal weight."""

    estimate: FloatArray
    lower_limit: FloatArray
    upper_limit: FloatArray
    max_null_limit: FloatArray  # the upper limit that independent data exceed at the rate `alpha`
    null_upper_limit: FloatArray  # the one that they stay under with `PLANNED_POWER`
    significance: FloatArray  # above 1 if independence is rejected at level `alpha`
    design_effect: FloatArray  # the number of rows that are worth one independent row


def _invert_noncentrality(statistic: FloatArray, df: FloatArray, probability: float) -> FloatArray:
    """Return the noncentrality at which the distribution function equals `probability`."""
    noncentrality = np.zeros(len(statistic))
    # Beyond this statistic, the root is normal with variance 1, and scipy's search is slow.
    is_large = statistic > 1000
    roots = np.sqrt(statistic[is_large] - df[is_large] + 1) - scipy.special.ndtri(probability)
    noncentrality[is_large] = roots**2
    mask = ~is_large & (scipy.special.chdtr(df, statistic) > probability)
    noncentrality[mask] = scipy.special.chndtrinc(statistic[mask], df[mask], probability)
    return noncentrality


class _NoiseModel(NamedTuple):
    """The squared dependence times `scale` is a noncentral chi-squared with `df`."""

    scale: FloatArray
    df: FloatArray

    def compute_limit(self, statistic: FloatArray, probability: float) -> FloatArray:
        noncentrality = _invert_noncentrality(statistic, self.df, probability)
        return np.minimum(np.sqrt(noncentrality / self.scale), 1)


def estimate_table_dependence(
    subgroups: SubgroupDesign, cells: IntArray, outcomes: Mask, alpha: float, conf_level: float
) -> TableDependence:
    """Estimate each subgroup's dependence, from the cell of each row.

    For cell probabilities p and q, the squared maximal correlation at equal weight is the sum of
    (p - q)^2 / (2 (p + q)). Its sample value is a multiple of a noncentral chi-squared.
    """
    table, totals = subgroups.tabulate_cells(cells, outcomes.shape[1])
    row_counts, upper_alpha = subgroups.partition.counts, APPROXIMATION_FACTOR * (1 - conf_level)
    is_empty = (row_counts == 0) | (row_counts == len(cells))
    rest = np.maximum(totals - table, 0)
    own_scale, rest_scale = subgroups.get_count_scales(np.array([OTHER_ROWS]))
    sizes, rest_sizes = (table * own_scale).sum(1), (rest * rest_scale).sum(1)
    p, q = (t / np.maximum(t.sum(1, keepdims=True), 1e-300) for t in (table, rest))
    squared = ((p - q) ** 2 / np.maximum(2 * (p + q), 1e-12)).sum(1)
    scale = np.maximum(4 * sizes * rest_sizes / (sizes + rest_sizes), 1e-9)
    df = max(np.count_nonzero(totals) - 1.0, 1.0)
    upper = lower = _NoiseModel(scale, np.full(len(table), df))
    if not subgroups.is_independent:
        effects = subgroups.estimate_effects(_build_contrasts(totals)[cells], OTHER_ROWS)
        # Too much noise would lower the upper limit, so its mean is the unbiased estimate.
        upper = _match_noise(upper, effects.compute_inflation(upper_alpha), effects.robust)
        inflation = effects.compute_inflation(alpha / 2)
        lower = _match_noise(lower, inflation, inflation)
    estimate = np.sqrt(np.maximum(squared - upper.df / upper.scale * (1 - squared), 0))
    upper_limit = upper.compute_limit(np.maximum(upper.scale * squared, upper.df), upper_alpha)
    statistic, critical_value = lower.scale * squared, scipy.special.chdtri(lower.df, alpha)
    distinct_df, indices = np.unique(upper.df, return_inverse=True)
    max_null_limit, null_limit = (
        _invert_noncentrality(scipy.special.chdtri(distinct_df, rate), distinct_df, upper_alpha)
        for rate in (alpha, 1 - PLANNED_POWER)
    )
    has_many_cells = df > 1  # two cells need only the exact limit
    exact_alpha = alpha / (1 + has_many_cells)
    lower_limit = _bound_by_outcomes(subgroups, cells, outcomes, table, rest, exact_alpha)
    if has_many_cells:
        is_large = np.minimum(sizes, rest_sizes) * (upper.scale / scale) >= MIN_ASYMPTOTIC_ROWS
        lower_limit = np.maximum(
            lower_limit, lower.compute_limit(statistic * is_large, 1 - alpha / 2)
        )
    row_scale = np.maximum(4 * row_counts * (len(cells) - row_counts) / len(cells), 1e-9)
    return TableDependence(
        np.where(is_empty, np.nan, np.maximum(estimate, lower_limit)),
        lower_limit,
        np.where(is_empty, 1.0, np.max([upper_limit, estimate, lower_limit], axis=0)),
        np.sqrt(max_null_limit[indices] / upper.scale),
        np.sqrt(null_limit[indices] / upper.scale),
        np.sqrt(statistic / critical_value),
        np.maximum(row_scale / upper.scale, 1),
    )


def _build_contrasts(totals: FloatArray) -> FloatArray:
    """Return (cells, contrasts) polynomials in the normal scores, orthonormal over the rows."""
    is_used, shares = totals > 0, totals[totals > 0] / totals.sum()
    scores = scipy.special.ndtri((np.cumsum(shares) - shares / 2).clip(1e-9, 1 - 1e-9))
    roots = np.sqrt(shares)[:, None]
    basis = np.linalg.qr(roots * np.vander(scores, increasing=True)).Q / roots
    contrasts = np.zeros((len(totals), max(len(shares) - 1, 1)))
    contrasts[is_used, : len(shares) - 1] = basis[:, 1:]
    return contrasts


def _match_noise(model: _NoiseModel, inflation: FloatArray, means: FloatArray) -> _NoiseModel:
    """Bound a sum of squared contrasts, which have the design effects `means`, by one chi-squared.

    The scale is that of the largest `inflation`, which clusters give to location or to spread.
    """
    largest = np.maximum(inflation[:, :2].max(1), inflation.mean(1))
    return _NoiseModel(model.scale / largest, np.maximum(means.sum(1) / largest, 1))


def _bound_by_outcomes(
    subgroups: SubgroupDesign,
    cells: IntArray,
    outcomes: Mask,
    table: FloatArray,
    rest: FloatArray,
    alpha: float,
) -> FloatArray:
    """Return the largest exact lower limit that one of the binary outcomes implies."""
    if not len(outcomes):
        return np.zeros(len(table))
    alpha /= len(outcomes)
    counts = np.broadcast_arrays(
        *(v for t in (table, rest) for v in (t @ outcomes.T, t.sum(1, keepdims=True)))
    )
    if not subgroups.is_independent:
        columns, references = np.arange(len(outcomes)), np.full(len(outcomes), OTHER_ROWS)
        counts = subgroups.rescale_counts(counts, outcomes.T[cells], columns, references, alpha)
    successes, sizes, rest_successes, rest_sizes = counts
    approximate_bounds = rates.bound_binary_dependence(
        rates.approximate_rates(successes, sizes, alpha),
        rates.approximate_rates(rest_successes, rest_sizes, alpha),
    )
    best = np.arange(len(table)), approximate_bounds.argmax(1)
    return rates.bound_binary_dependence(
        rates.estimate_rates(successes[best], sizes[best], alpha),
        rates.estimate_rates(rest_successes[best], rest_sizes[best], alpha),
    )

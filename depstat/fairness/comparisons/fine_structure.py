"""Dependence in the fine detail of the scores, which smooth transformations cannot represent."""

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.data import Column, Variable
from depstat.data.column import Levels, compute_canonical_order, find_levels
from depstat.fairness.comparisons.sampling import thin_by_weight
from depstat.fairness.comparisons.subgroups import Partition

MIN_EXPECTED_PAIRS = 10  # of adjacent rows in one group, for the normal approximation
MAX_TESTED_GROUPS = 12
SMOOTH_COMPONENT_COUNT = 12  # in which clusters can align with a subgroup by chance


def estimate_fine_dependence(
    scores: Column, partition: Partition, alpha: float, design_effect: float = 1.0
) -> tuple[float, float]:
    """Return an estimate of the largest correlation with one subgroup, and its lower limit.

    In the order of the scores, the autocorrelation of a subgroup's indicator estimates its squared
    maximal correlation, however irregular the relation is.
    """
    chance = scipy.special.chdtri(SMOOTH_COMPONENT_COUNT, alpha) / len(scores.data)
    if not scores.design.is_exchangeable:
        indices = _select_independent_rows(scores, partition)
        scores, partition = scores.take(indices), partition.take(indices)
    n, counts = len(scores.data), partition.counts
    order = np.argsort(-counts, kind="stable")[: 1 if len(counts) == 2 else MAX_TESTED_GROUPS]
    tested = [g for g in order if min(counts[g], n - counts[g]) ** 2 >= MIN_EXPECTED_PAIRS * n]
    if not tested:
        return 0.0, 0.0
    correlation = max(_compute_autocorrelation(scores.levels, partition.codes == g) for g in tested)
    ties = scores.levels.counts
    variance = (2 - 2 / ties).sum() + (1 / ties[1:] / ties[:-1]).sum() + 4 * n * max(correlation, 0)
    # The factor covers the skewness of a count of pairs.
    margin = -1.2 * scipy.special.ndtri(alpha / len(tested)) * variance**0.5 / n
    margin += (design_effect - 1) * chance
    return np.clip(correlation, 0, 1) ** 0.5, max(correlation - margin, 0) ** 0.5


def _select_independent_rows(scores: Column, partition: Partition) -> IntArray:
    """Sample rows in proportion to their weights, with no two of one cluster at nearby scores."""
    design, (codes, counts, _), rng = scores.design, scores.levels, np.random.default_rng(0)
    order = compute_canonical_order(Variable((scores, Column("", "nominal", partition.codes))))
    weights = np.ones(len(order)) if design.sample_weights is None else design.sample_weights[order]
    if design.clusters is not None:
        clusters = find_levels(design.clusters)
        windows = (np.cumsum(counts) - counts)[codes] // len(clusters.counts)
        units = find_levels((windows * len(clusters.counts) + clusters.codes)[order]).codes
        # The smallest exponential variate selects a row of each unit in proportion to its weight.
        ranking = np.argsort(rng.exponential(size=len(order)) / weights)
        selected = ranking[np.unique(units[ranking], return_index=True)[1]]
        order, weights = order[selected], np.bincount(units, weights)
    return order[thin_by_weight(np.arange(len(order)), weights, rng)]


def _compute_autocorrelation(levels: Levels, values: FloatArray) -> float:
    """Return the lag-1 autocorrelation in the order of `levels`, averaged over orders of ties."""
    centered = values - values.mean()
    sums, squares = (np.bincount(levels.codes, v) for v in (centered, centered**2))
    means = sums / levels.counts
    within_ties = ((sums**2 - squares) / levels.counts).sum()
    return float((within_ties + means[1:] @ means[:-1]) / squares.sum())

"""Bins of rows with nearly the same `given`, and rates that are compared within those bins."""

from typing import Any

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.regression.model import GivenModel
from depstat.data import Column, Sample
from depstat.data.reading import Mask
from depstat.data.strata import MIN_STRATUM_ROWS, Conditioning, select_strata
from depstat.fairness.comparisons.design_effects import SubgroupDesign, build_sum_operator

MIN_BIN_ROWS = 20
MAX_BIN_COUNT = 1000
MIN_MEAN_BIN_ROWS = 3
ATTRIBUTE_BIN_COUNT = 4


def assign_bins(sample: Sample, conditioning: Conditioning) -> list[IntArray]:
    """Return the bin of each row, for each column of `sample.x`."""
    assert sample.given is not None
    bins, n = conditioning.strata.levels.codes, sample.n
    if (continuous := conditioning.continuous) is not None:
        codes, counts, _ = continuous.levels
        bin_count = int(np.clip(n // MIN_BIN_ROWS, 1, MAX_BIN_COUNT))
        bins = bins * bin_count + ((np.cumsum(counts) - counts) * bin_count // n)[codes]
        if len(continuous.columns) > 1 or len(np.unique(bins)) * MIN_MEAN_BIN_ROWS > n:
            if n >= 2 * MIN_STRATUM_ROWS and select_strata(sample.given) is None:
                return _bin_fitted_means(sample, bin_count)
            bins = sample.given.levels.codes
    return [bins] * len(sample.x.columns)


def _bin_fitted_means(sample: Sample, bin_count: int) -> list[IntArray]:
    """Bin on the regression of each score on `given`, and then on that of the attribute.

    Confounding remains in a bin only as far as both the score and the attribute vary with `given`.
    """
    model, n = GivenModel.for_sample(sample), sample.n

    def compute_index(column: Column) -> Any:
        coordinates = model.get_column_model(column).coordinates if column.n_levels > 1 else []
        # A column without coordinates is a function of `given`.
        return coordinates[0].values if coordinates else column.levels.codes[model.order]

    attribute_index, results = compute_index(sample.y.columns[0]), []
    block_count = max(bin_count // ATTRIBUTE_BIN_COUNT, 1)
    blocks = np.arange(n) * block_count // n
    for column in sample.x.columns:
        order = np.argsort(compute_index(column), kind="stable")
        order = order[np.lexsort((attribute_index[order], blocks))]
        bins = np.empty(n, np.intp)
        bins[model.order[order]] = np.arange(n) * block_count * ATTRIBUTE_BIN_COUNT // n
        results.append(bins)
    return results


def subtract_bin_means(values: Any, bins: IntArray, weights: FloatArray | None) -> FloatArray:
    """Return the residuals of (n, columns) `values` from their weighted means in each bin."""
    sums = build_sum_operator(bins, bins.max() + 1, weights) @ values.astype(np.float64)
    return values - sums[bins] / np.bincount(bins, weights)[bins, None]


def count_matched_outcomes(
    subgroups: SubgroupDesign,
    bins: IntArray,
    cells: IntArray,
    outcomes: Mask,
    references: list[int],
) -> FloatArray:
    """Return the effective successes and size of each subgroup, and then those of its reference.

    The shape is (4, subgroups, references * outcomes), and the reference -1 is the other rows. The
    rates have Mantel-Haenszel weights, so a bin counts only if it has rows of both sides.
    """
    partition = subgroups.partition
    code_count, cell_count = len(partition.labels) + 1, outcomes.shape[1]
    keys, pairs = np.unique(bins * code_count + partition.codes, return_inverse=True)
    pair_bins = np.unique(keys // code_count, return_inverse=True)[1]
    pair_codes = keys % code_count
    table = np.bincount(pairs * cell_count + cells, subgroups.weights, len(keys) * cell_count)
    # The last column counts all rows.
    own = table.reshape(-1, cell_count) @ np.vstack([outcomes, np.ones(cell_count)]).T

    def sum_pairs(codes: IntArray, size: int, values: FloatArray) -> FloatArray:
        return build_sum_operator(codes, size) @ values

    def count_side(side: FloatArray, opposite: FloatArray) -> list[FloatArray]:
        pooled = side + opposite
        weights = opposite[:, -1:] / pooled[:, -1:]
        expected = side[:, -1:] * pooled[:, :-1] / pooled[:, -1:]
        sums, means, variances = (
            sum_pairs(pair_codes, code_count, values)[:-1]
            for values in (weights * side, weights * expected, weights**2 * expected)
        )
        # This scale gives a weighted count the variance of an unweighted one.
        scale = np.where(variances > 0, means / np.maximum(variances, 1e-300), 1)
        return [scale * np.minimum(sums[:, :-1], sums[:, -1:]), scale * sums[:, -1:]]

    results = []
    for reference in references:
        is_reference = (pair_codes == reference) | (reference < 0)
        other = sum_pairs(pair_bins, pair_bins[-1] + 1, own * is_reference[:, None])[pair_bins]
        other = np.maximum(other - own * is_reference[:, None], 0)
        results.append([*count_side(own, other), *count_side(other, own)])
    return np.concatenate(results, axis=2)

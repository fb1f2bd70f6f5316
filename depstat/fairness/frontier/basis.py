"""The attributes' basis: one column for each subgroup that an audit compares with the other rows.

The sum of a column's squared covariances with the levels, divided by their shares, is about that
subgroup's squared dependence at equal weight. The penalty is the sum over the columns.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.data.reading import Mask
from depstat.fairness.comparisons.matching import subtract_bin_means
from depstat.fairness.comparisons.subgroups import PRIMARY_KINDS, Partition, SensitiveVariable
from depstat.fairness.fitting.constraints import DependenceConstraint

MAX_COLUMNS = 128
QUANTILE_COUNT = 12  # of a continuous attribute, beside the audit's quartiles and tails
RELIABLE_GROUP_SIZE = 1000  # from which noise is under half a limit of 0.1; fewer rows count less
MIN_GROUP_SIZE = 10
TARGET_STRATUM_COUNT = 4  # of a continuous target
ROWS_PER_TARGET_BIN = 100


def _iter_partitions(variables: list[SensitiveVariable]) -> Iterator[Partition]:
    for variable in variables:
        yield from variable.partitions
        if variable.partitions[0].kind == "range":
            bins = _bin_quantiles(variable.column, QUANTILE_COUNT)
            yield Partition("tail", [""] * (bins.max() + 1), bins)


def _stratify_rows(constraint: DependenceConstraint) -> tuple[list[Mask], IntArray]:
    """Return the sets of rows that must each be independent, and the bins of equal targets."""
    assert constraint.target is not None
    n = len(constraint.target.data)
    if constraint.limits.max_gap:
        return [constraint.mark_rate_rows(name) for name in constraint.limits.max_gap], np.zeros(
            n, np.intp
        )
    membership, values = constraint.criterion.stratify_column(constraint.target)
    if values is None:
        return [np.ones(n, bool)] if membership is None else list(membership), np.zeros(n, np.intp)
    bins = _bin_quantiles(constraint.target, max(n // ROWS_PER_TARGET_BIN, TARGET_STRATUM_COUNT))
    strata = bins * TARGET_STRATUM_COUNT // (bins.max() + 1)
    return [strata == index for index in np.unique(strata)], bins


def _bin_quantiles(column: Column, bin_count: int) -> IntArray:
    codes, counts, _ = column.levels
    return np.unique((np.cumsum(counts) - counts) * bin_count // len(codes), return_inverse=True)[
        1
    ][codes]


def build_basis(constraint: DependenceConstraint, weights: FloatArray | None) -> FloatArray:
    """Return (n, columns) values that have a mean of 0 among rows with the same condition."""
    (strata, bins), candidates = _stratify_rows(constraint), []
    for partition, mask in product(_iter_partitions(constraint.variables), strata):
        counts = partition.sum_rows(mask)
        sizes = np.minimum(counts, mask.sum() - counts)
        candidates += [
            (partition.kind not in PRIMARY_KINDS, -sizes[code], partition, code, mask)
            for code in partition.select_compared_codes()
            if sizes[code] >= MIN_GROUP_SIZE
        ]
    candidates = sorted(candidates, key=lambda candidate: candidate[:2])[:MAX_COLUMNS]
    basis = np.zeros((len(bins), len(candidates)), np.float32, order="F")
    weights = np.ones(len(bins)) if weights is None else weights
    for j, (_, negative_size, partition, code, mask) in enumerate(candidates):
        is_member, local_bins = partition.codes[mask] == code, bins[mask] - bins[mask].min()
        share = np.average(is_member, weights=weights[mask])
        reliability = min(1, -negative_size / RELIABLE_GROUP_SIZE) ** 0.5
        scale = reliability / (2 * share * (1 - share) * weights[mask].sum() / weights.sum())
        basis[mask, j] = (
            scale * subtract_bin_means(is_member[:, None], local_bins, weights[mask])[:, 0]
        )
    return basis

"""The attributes' basis: one column for each subgroup that an audit compares with the other rows.

The sum of a column's squared covariances with the levels, divided by their shares, is about that
subgroup's squared dependence at equal weight. The penalty is the sum over the columns.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np

from depstat.backend import NUMPY, Array, Backend, FloatArray, IntArray, get_namespace
from depstat.data import Column
from depstat.data.reading import Mask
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
    """Return consecutive bin indices. Equal values share the bin of their lowest rank."""
    ordered = np.sort(column.data)
    ends = (np.arange(1, bin_count) * len(ordered) - 1) // bin_count
    return np.searchsorted(np.unique(ordered[ends]), column.data)


def build_basis(
    constraint: DependenceConstraint, weights: FloatArray | None, backend: Backend = NUMPY
) -> Array:
    """Return (n, columns) values that have a mean of 0 among rows with the same condition."""
    (strata, bins), candidates = _stratify_rows(constraint), []
    for partition, (index, mask) in product(
        _iter_partitions(constraint.variables), enumerate(strata)
    ):
        counts = partition.sum_rows(mask)
        sizes = np.minimum(counts, np.count_nonzero(mask) - counts)
        candidates += [
            (partition.kind not in PRIMARY_KINDS, -sizes[code], partition, code, index)
            for code in partition.select_compared_codes()
            if sizes[code] >= MIN_GROUP_SIZE
        ]
    candidates = sorted(candidates, key=lambda candidate: candidate[:2])[:MAX_COLUMNS]
    weights = np.ones(len(bins)) if weights is None else weights
    stratum_weights, total_weight = [weights * mask for mask in strata], weights.sum()
    bin_totals = [np.bincount(bins, values) for values in stratum_weights]
    row_bins, masks = backend.from_numpy(bins), [backend.from_numpy(mask) for mask in strata]

    @cache
    def tabulate_members(partition: Partition, index: int) -> tuple[Array, FloatArray]:
        """Return the rows' codes, and the (subgroups, bins) weights in stratum `index`."""
        totals = partition.tabulate(bins, len(bin_totals[index]), stratum_weights[index])
        return backend.from_numpy(partition.codes), totals

    xp = get_namespace(row_bins)
    basis = xp.empty((len(candidates), len(bins)), dtype=xp.float32, device=row_bins.device)
    for j, (_, negative_size, partition, code, index) in enumerate(candidates):
        (codes, member_totals), totals = tabulate_members(partition, index), bin_totals[index]
        share = member_totals[code].sum() / totals.sum()
        reliability = min(1, -negative_size / RELIABLE_GROUP_SIZE) ** 0.5
        scale = float(reliability / (2 * share * (1 - share) * totals.sum() / total_weight))
        bin_shares = backend.from_numpy(member_totals[code] / np.where(totals > 0, totals, 1))
        residuals = xp.astype(codes == int(code), xp.float64) - bin_shares[row_bins]
        basis[j] = scale * residuals * masks[index]
    return basis.T

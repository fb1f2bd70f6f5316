"""The effective sample sizes of subgroups under clusters and survey weights.

Kish's effective size allows for unequal weights. A design effect divides it further, as in the
intervals of Korn and Graubard, so that limits for independent counts apply to the result.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray, iter_chunks
from depstat.data.column import find_levels
from depstat.data.design import Design
from depstat.fairness.comparisons.subgroups import Partition

OTHER_ROWS = -1  # the reference of a subgroup that is compared with all other rows
EPSILON = 1e-12


class DesignEffects(NamedTuple):
    """Variances relative to those of Kish's effective sizes, with shape (subgroups, columns)."""

    robust: FloatArray  # from the cluster sums of the subgroup and its reference
    robust_df: FloatArray
    pooled: FloatArray  # from the intraclass correlation in all subgroups, for rare outcomes
    pooled_df: FloatArray
    maximum: FloatArray  # if the rows of a cluster were identical

    def compute_inflation(self, alpha: float) -> FloatArray:
        """Return the variance inflation that gives a normal limit the error rate of a t limit."""

        def inflate(effect: FloatArray, df: FloatArray) -> FloatArray:
            distinct, indices = np.unique(df.clip(0.5), return_inverse=True)
            ratios = scipy.special.stdtrit(distinct, alpha) / scipy.special.ndtri(alpha)
            inflated = np.where(df < 0.5, np.inf, effect * ratios[indices] ** 2)
            return np.maximum(effect, np.minimum(inflated, self.maximum))

        robust, pooled = inflate(self.robust, self.robust_df), inflate(self.pooled, self.pooled_df)
        return np.maximum(robust, pooled).clip(1)


class _Side(NamedTuple):
    """The weighted means of one side of each comparison, and the terms of their variances."""

    weight: FloatArray
    mean: FloatArray
    variance: FloatArray  # of one row
    row_share: FloatArray  # the reciprocal of Kish's effective number of rows
    cluster_share: FloatArray  # the reciprocal of Kish's effective number of clusters
    correction: FloatArray  # for the leverage of the clusters
    robust_variance: FloatArray  # of the mean

    @property
    def df(self) -> FloatArray:
        return np.maximum(1 / np.maximum(self.cluster_share, EPSILON) - 1, EPSILON)


class SubgroupDesign:
    """The rows of `partition` under `design`, summed in parts: one per subgroup and cluster."""

    def __init__(self, partition: Partition, design: Design) -> None:
        self.partition, self.weights = partition, design.sample_weights
        self.is_independent = design.is_exchangeable
        if self.is_independent:
            return
        n, code_count = len(partition.codes), len(partition.labels) + 1
        clusters = np.arange(n) if design.clusters is None else find_levels(design.clusters).codes
        parts = find_levels(clusters * code_count + partition.codes)
        self._clusters, self._codes = np.divmod(parts.values, code_count)
        self._row_weights = np.ones(n) if self.weights is None else self.weights
        self._sum_rows = build_sum_operator(parts.codes, len(parts.values), self._row_weights)
        self._sum_by_code = build_sum_operator(self._codes, code_count)
        self._sum_by_cluster = build_sum_operator(self._clusters, int(clusters.max(initial=0)) + 1)

    def tabulate_cells(self, cells: IntArray, cell_count: int) -> tuple[FloatArray, FloatArray]:
        """Return the (subgroups, cells) sums of weights, and the sums over all rows."""
        table = self.partition.tabulate(cells, cell_count, self.weights)
        return table, np.bincount(cells, self.weights, cell_count)

    def get_count_scales(self, references: IntArray) -> tuple[Any, Any]:
        """Return Kish's effective size per unit of weight, of each subgroup and its references."""
        if self.weights is None:
            return 1.0, 1.0
        scales = []
        for values in (self.weights, self.weights**2):
            own = self.partition.sum_rows(values)[:, None]
            other = np.where(references == OTHER_ROWS, values.sum() - own, own[references, 0])
            scales.append(np.array(np.broadcast_arrays(own, other)))
        own, other = _divide_or_zero(*scales)
        return own, other

    def rescale_counts(
        self, counts: Any, values: Any, columns: IntArray, references: IntArray, alpha: float
    ) -> Any:
        """Convert sums of weights to effective counts, for limits with the error rate `alpha`.

        `counts` holds the (subgroups, comparisons) successes and sizes, then the references'.
        Comparison j is that of `values[:, columns[j]]` with the subgroup `references[j]`.
        """
        inflation = np.ones(np.shape(counts[0]))
        for reference in np.unique(references):
            is_selected = references == reference
            effects = self.estimate_effects(values[:, columns[is_selected]], reference)
            inflation[:, is_selected] = effects.compute_inflation(alpha)
        scales = np.repeat(np.broadcast_arrays(*self.get_count_scales(references)), 2, axis=0)
        return [count * scale / inflation for count, scale in zip(counts, scales, strict=True)]

    def estimate_effects(self, values: Any, reference: int | None) -> DesignEffects:
        """Estimate the design effects of the subgroups' means of (n, columns) `values`.

        With a `reference`, they are those of each mean's difference from the reference's.
        """
        chunks = [
            self._estimate_chunk(values[:, chunk].astype(np.float64), reference)
            for chunk in iter_chunks(values.shape[1], 4 * len(values))
        ]
        return DesignEffects(*np.concatenate(chunks, axis=2)[:, :-1])

    def _estimate_chunk(self, values: FloatArray, reference: int | None) -> FloatArray:
        values = _divide_or_zero(values - values.mean(0), values.std(0))
        terms = np.column_stack([np.ones(len(values)), self._row_weights, values, values**2])
        parts = self._sum_rows @ terms
        own_sums = self._sum_by_code @ _append_products(parts)
        own = _summarize_side(own_sums)
        totals = self._sum_by_cluster @ parts
        pooled_df = totals[:, 0].sum() ** 2 / max((totals[:, 0] ** 2).sum(), EPSILON) - 1
        sides, covariance, shared_share = [own], 0.0, 0.0
        if reference is not None:
            if reference == OTHER_ROWS:
                opposite, products = totals[self._clusters] - parts, _append_products(totals)
                changes = _append_products(opposite) - products[self._clusters]
                other = _summarize_side(products.sum(0) + self._sum_by_code @ changes)
            else:
                is_reference = self._codes[:, None] == reference
                opposite = (self._sum_by_cluster @ (parts * is_reference))[self._clusters]
                other = _summarize_side(np.broadcast_to(own_sums[reference], own_sums.shape))
            sides.append(other)
            residuals = [
                p[:, 2 : 2 + values.shape[1]] - p[:, :1] * side.mean[self._codes]
                for p, side in zip((parts, opposite), sides, strict=True)
            ]
            scale = _divide_or_zero(1.0, own.weight * other.weight)
            covariance = self._sum_by_code @ np.multiply(*residuals) * scale
            covariance *= np.sqrt(own.correction * other.correction)
            shared_share = self._sum_by_code @ (parts[:, :1] * opposite[:, :1]) * scale
        robust = _divide_or_zero(
            sum(side.robust_variance for side in sides) - 2 * covariance,
            sum(side.variance * side.row_share for side in sides),
        )
        row_share = sum(side.row_share for side in sides)
        cluster_share = sum(side.cluster_share for side in sides)
        correlation = _estimate_intraclass_correlation(own)
        pooled = 1 + correlation * (
            _divide_or_zero(cluster_share - 2 * shared_share, row_share) - 1
        )
        # Satterthwaite's degrees of freedom, which sides that share clusters would overstate.
        df = _divide_or_zero(
            cluster_share**2, sum(side.cluster_share**2 / side.df for side in sides)
        )
        maximum = _divide_or_zero(cluster_share, row_share)
        fields = robust.clip(0), np.minimum(df, pooled_df), pooled, pooled_df, maximum
        return np.array(np.broadcast_arrays(*fields))


def build_sum_operator(codes: IntArray, size: int, weights: FloatArray | None = None) -> Any:
    """Return the sparse matrix that sums the rows of an array by their `codes`."""
    entries = np.ones(len(codes)) if weights is None else weights
    indices = np.arange(len(codes) + 1)
    return scipy.sparse.csc_array((entries, codes, indices), shape=(size, len(codes)))


def _divide_or_zero(numerator: Any, denominator: Any) -> FloatArray:
    """Divide, with a result of 0 where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _append_products(sums: FloatArray) -> FloatArray:
    """Extend the clusters' sums of w, w^2, w * v and w * v^2 by the products of variances."""
    weight, total = sums[:, :1], sums[:, 2 : 1 + sums.shape[1] // 2]
    return np.hstack([sums, total**2, total * weight, weight**2, weight**3])


def _summarize_side(sums: FloatArray) -> _Side:
    """Summarize the sums of `_append_products` over the clusters."""
    weight = sums[:, :1]
    total, squares, total_squares, products = np.hsplit(sums[:, 2:-2], 4)
    mean, cluster_share = _divide_or_zero(total, weight), _divide_or_zero(sums[:, -2:-1], weight**2)
    variance = _divide_or_zero(squares, weight) - mean**2
    is_varying = variance > 1e-9
    # The expected sum of squared residuals, if the rows of a cluster are identical.
    expected = cluster_share - 2 * _divide_or_zero(sums[:, -1:], weight**3) + cluster_share**2
    correction = _divide_or_zero(cluster_share, expected * (expected > EPSILON))
    residual_squares = total_squares - 2 * mean * products + mean**2 * sums[:, -2:-1]
    return _Side(
        weight,
        mean,
        variance * is_varying,
        _divide_or_zero(sums[:, 1:2], weight**2),
        cluster_share,
        correction,
        correction * _divide_or_zero(residual_squares, weight**2) * is_varying,
    )


def _estimate_intraclass_correlation(side: _Side) -> FloatArray:
    """Pool the correlation of two rows of one subgroup and cluster; it is 1 without evidence."""
    weights = side.weight**2 * side.df / (1 + side.df) * (side.correction > 0)
    excess = (weights * (side.robust_variance - side.variance * side.row_share)).sum(0)
    max_excess = (weights * side.variance * (side.cluster_share - side.row_share)).sum(0)
    return np.where(max_excess > EPSILON, _divide_or_zero(excess, max_excess), 1).clip(0, 1)

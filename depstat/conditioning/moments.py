"""Cross-moments of residual features, and the statistics that resample them."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from math import log
from typing import Any, override

import numpy as np

from depstat.backend import (
    Array,
    Backend,
    Constants,
    FloatArray,
    IntArray,
    get_namespace,
    iter_chunks,
    take_rows,
)
from depstat.conditioning.projection import Rows, build_indicators
from depstat.conditioning.residuals import ResidualFeatures
from depstat.conditioning.transformations import has_few_ties
from depstat.data.column import find_levels
from depstat.features.basis import FeatureWeights
from depstat.measures.moment_statistic import SHUFFLE_COST
from depstat.measures.pair_statistic import PairStatistic
from depstat.measures.reductions import BayesMixture, MomentReduction
from depstat.validation import UntestableError

MAX_BLOCKS = 512  # enough for a normal limit, and a resample's time does not grow beyond it
MAX_STORED_ELEMENTS = 2 * 10**7  # 160 MB
MAX_MOMENTS = 200_000  # leaves 100 blocks within that memory
MAX_PERMUTED_ROWS = 5000  # on more, sign flips are as accurate and much faster
INTERACTION_LOG_ODDS = log(0.15)  # the prior odds of a dependence whose sign changes
MIN_CLUSTER_FEATURES = 2  # describe a trend and a U shape; six clusters support each feature
PRIOR_ROW_COUNT = 4  # added to an interaction's variance, so that a few rows cannot dominate


class ResidualMoments:
    """Sums of products of residual features: over all rows, and over independent blocks.

    A vector of sums holds the p * q moments, followed by the interactions: the products of the
    leading features with each modifier, which detect dependence whose sign changes with `given`.
    """

    def __init__(
        self,
        residuals: ResidualFeatures,
        reduction: MomentReduction,
        backend: Backend,
        *,
        is_studentized: bool,
        max_blocks: int,
        design_effect: float,
    ) -> None:
        self.residuals, self.reduction, self.backend = residuals, reduction, backend
        self.n, (p, q), adjustment = residuals.n, residuals.sizes, residuals.adjustment
        clusters, group_codes = adjustment.blocks, adjustment.group_codes
        if p * q > MAX_MOMENTS:
            raise UntestableError(
                f"`x` and `y` have {p:,} and {q:,} features, and a conditional test has a limit of "
                f"{MAX_MOMENTS:,} on their product. Merge rare categories, or drop columns."
            )
        self.leading_sizes = [_count_leading_features(weights) for weights in residuals.weights]
        group_count, leverages = group_codes.max() + 1, residuals.projection.leverages
        if clusters is not None:
            leverages = residuals.projection.compute_block_leverages(clusters)
        block_sums, sums, squares, fourth_moments = [], [], 0.0, np.zeros(2)
        kurtoses: Any = 0.0
        for rows, block_size in _iter_block_rows(self.n, max_blocks, p + q + 40, clusters):
            (x, y), modifiers = residuals.take(rows), adjustment.take_modifiers(rows)
            sums.append(self.sum_products(x, y, modifiers))
            row_squares = np.hstack([x, y, modifiers]) ** 2
            squares += build_indicators(group_codes[rows], group_count) @ row_squares
            sides = np.hsplit(row_squares, [p, p + q])[:2]
            fourth_moments += [(side.mean(axis=1) ** 2).sum() for side in sides]
            kurtoses += np.einsum("ij,ij->j", row_squares, row_squares) / self.n
            x /= np.sqrt(1 - leverages[rows])[:, None]
            blocks = (_split_blocks(values, block_size) for values in (x, y, modifiers))
            block_sums.append(self.sum_products(*blocks))
        self.sums, self._block_sums = np.sum(sums, axis=0), np.concatenate(block_sums)
        self.block_count = len(self._block_sums)
        variances = self._compute_null_variances(np.asarray(squares))
        # A sample can lack the rare large products that carry most of the variance.
        empirical = np.einsum("ij,ij->j", self._block_sums, self._block_sums) + 1e-12
        robust = empirical.copy()
        is_continuous = all(has_few_ties(c) for v in adjustment.variables for c in v.columns)
        if is_continuous and clusters is None and residuals.projection.root_weights is None:
            # A correlation r alone multiplies it by 1 + 2 r^2 (Isserlis 1918)
            robust[: p * q] /= 1 + 2 * (self.sums[: p * q] / self.n) ** 2
        robust = np.maximum(robust, variances)
        self._block_sums *= np.sqrt(robust / empirical)
        kurtosis = max(fourth_moments.prod() / self.n**2, 1)  # an influential squared product
        # A few coincidences of rare values must not dominate a moment, in the data or a resample.
        floors = np.maximum(PRIOR_ROW_COUNT * np.outer(kurtoses[:p], kurtoses[p : p + q]), self.n)
        variances = np.r_[floors.ravel(), variances[p * q :] + PRIOR_ROW_COUNT * kurtosis]
        self._z_scales = (np.maximum(variances, robust) if is_studentized else variances) ** -0.5
        if clusters is not None:  # few clusters bound each moment, so many moments reduce power
            count = max(MIN_CLUSTER_FEATURES, self.block_count // 6)
            x_kept, y_kept = (
                (np.arange(w.size) < count) | (w.profiles == 1).all() for w in residuals.weights
            )
            is_kept = np.full(len(variances), self.block_count >= 30)
            is_kept[: p * q] = np.outer(x_kept, y_kept).ravel()
            self._z_scales *= np.where(is_kept, 1, 1e-9)
        self._scales = Constants(self._z_scales, np.eye(1, p * q)[0])
        shape = modifiers.shape[1], int(np.prod(self.leading_sizes))
        self._interaction_reduction = _get_interaction_reduction(*shape)
        self.reduction_cost = reduction.cost + self._interaction_reduction.cost
        is_heavy_tailed = kurtosis > self.n / 50
        is_storable = self.n * (p + q) <= MAX_STORED_ELEMENTS
        self.prefers_permutation = is_storable and (self.n <= MAX_PERMUTED_ROWS or is_heavy_tailed)
        if adjustment.bias_bound:
            self.sums = self._subtract_bias(self.sums * self._z_scales) / self._z_scales
        self.sums /= design_effect**0.5
        self.observed = float(self.reduce_sums(self.sums))

    def _subtract_bias(self, z: FloatArray) -> FloatArray:
        """Shrink each singular value of the moments, and each interaction, by the bias bound."""
        (p, q), bound = self.residuals.sizes, self.residuals.adjustment.bias_bound
        left, values, right = np.linalg.svd(z[: p * q].reshape(p, q), full_matrices=False)
        moments, interactions = (left * (values - bound).clip(0)) @ right, z[p * q :]
        return np.r_[moments.ravel(), interactions - interactions.clip(-bound, bound)]

    def sum_products(self, x: Array, y: Array, modifiers: Array) -> Array:
        """Return the vectors of sums of (..., rows, size) features and modifiers."""
        (j, k), shape = self.leading_sizes, y.shape[:-2]
        products = (x[..., :j, None] * y[..., None, :k]).reshape(*y.shape[:-1], j * k)
        parts = (x.mT @ y).reshape(*shape, -1), (modifiers.mT @ products).reshape(*shape, -1)
        return get_namespace(y).concat(parts, axis=-1)

    def _compute_null_variances(self, squares: FloatArray) -> FloatArray:
        """Return the variances of the sums under independence, from sums of squares by group."""
        (p, q), adjustment = self.residuals.sizes, self.residuals.adjustment
        counts = np.bincount(adjustment.group_codes)[:, None].clip(1)
        df = np.bincount(adjustment.group_codes, 1 - adjustment.projection.leverages)[:, None]
        x, y, modifiers = np.hsplit(squares, [p, p + q])
        return self.sum_products(x / df.clip(0.5), y, modifiers / counts)

    def reduce_sums(self, sums: Array) -> Array:
        """Return the statistics of vectors of sums.

        The log Bayes factor of the interactions increases the leading moment's square, which every
        reduction rewards.
        """
        xp, shape, (p, q) = get_namespace(sums), sums.shape[:-1], self.residuals.sizes
        scales, is_first = self._scales.cast_like(sums)
        z = sums * scales
        moments = z[..., : p * q]
        if self.residuals.adjustment.build_modifiers is not None:
            interactions = z[..., p * q :].reshape(*shape, *self._interaction_reduction.shape)
            log_odds = self._interaction_reduction(interactions)[..., None] + INTERACTION_LOG_ODDS
            first, gain = z[..., :1], 2 * xp.logaddexp(log_odds, 0 * log_odds)
            moments = moments + (xp.copysign(xp.sqrt(first**2 + gain), first) - first) * is_first
        moments = moments.reshape(*shape, p, q)
        return self.reduction.to_statistic(self.reduction(moments), self.n)

    @cached_property
    def _device_block_sums(self) -> Array:
        return self.backend.from_numpy(self._block_sums)

    def evaluate_multipliers(self, multipliers: Array) -> Array:
        """Return the statistics after scaling the blocks by (m, block_count) `multipliers`."""
        return self.reduce_sums(multipliers @ self._device_block_sums)

    def estimate_standard_error(self) -> float:
        """Return the standard error of the moments along the gradient of the score."""
        p, q = self.residuals.sizes
        scales = self._z_scales[: p * q]
        z = (self.sums[: p * q] * scales).reshape(p, q)
        direction = self.reduction.compute_gradient(z).ravel()
        direction = direction / (np.linalg.norm(direction) or 1.0)
        return float(np.linalg.norm(self._block_sums[:, : p * q] @ (direction * scales)))


def count_blocks(residuals: ResidualFeatures) -> int:
    """Return the largest number of blocks whose sums fit in memory."""
    return min(MAX_BLOCKS, MAX_STORED_ELEMENTS // int(np.prod(residuals.sizes)))


def _count_leading_features(weights: FeatureWeights) -> int:
    """Two features describe an ordered variable, while contrasts are equally important."""
    return min(weights.size, 5 if (weights.profiles == 1).all() else 2)


def _iter_block_rows(
    n: int, max_blocks: int, row_size: int, clusters: IntArray | None
) -> Iterator[tuple[Rows, int]]:
    """Yield rows and the size of their blocks: runs of consecutive rows, or whole clusters."""
    if clusters is None:
        size = -(-n // max_blocks)
        for chunk in iter_chunks(-(-n // size), size * row_size):
            yield slice(chunk.start * size, min(n, chunk.stop * size)), size
    else:
        if (cluster_count := clusters.max() + 1) > max_blocks:
            # Cluster codes follow the data's order, so pooling by code would balance the blocks
            # and understate their variance.
            clusters = np.random.default_rng(0).permutation(cluster_count)[clusters] % max_blocks
        blocks = find_levels(clusters)
        order, starts = blocks.argsort_rows(), np.cumsum(blocks.counts) - blocks.counts
        for size in np.unique(blocks.counts).tolist():  # blocks of one size share a chunk
            rows = starts[blocks.counts == size, None] + np.arange(size)
            for chunk in iter_chunks(len(rows), size * row_size):
                yield order[rows[chunk].ravel()], size


def _split_blocks(values: FloatArray, block_size: int) -> FloatArray:
    padding = np.zeros((-len(values) % block_size, values.shape[1]))
    return np.concatenate([values, padding]).reshape(-1, block_size, values.shape[1])


@lru_cache(maxsize=64)
def _get_interaction_reduction(modifier_count: int, product_count: int) -> BayesMixture:
    """Return the mixture over one or all modifiers, and over the first or all products."""
    priors = np.r_[np.full(modifier_count, 0.6 / modifier_count), 0.4]
    modifiers = FeatureWeights(np.vstack([np.eye(modifier_count), np.ones(modifier_count)]), priors)
    profiles = np.vstack([np.eye(1, product_count), np.ones(product_count)])
    return BayesMixture(modifiers, FeatureWeights(profiles, np.array([0.7, 0.3])))


class ResidualStatistic(PairStatistic):
    """The statistic of residual features whose rows are resampled within strata."""

    def __init__(self, moments: ResidualMoments) -> None:
        self._moments, self.n, self.backend = moments, moments.n, moments.backend
        self.observed, residuals = moments.observed, moments.residuals
        self._strata, (p, q) = residuals.projection.factor, residuals.sizes
        if self.n * (p + q) > 5 * MAX_STORED_ELEMENTS:
            raise UntestableError(
                f"Resampling {self.n:,} rows within the strata of `given` exceeds the limit of "
                f'{5 * MAX_STORED_ELEMENTS // (p + q):,} for these variables. Use `null="auto"`.'
            )
        rows = slice(0, self.n)
        arrays = *residuals.take(rows), residuals.adjustment.take_modifiers(rows)
        self._x, self._y, self._modifiers = map(self.backend.from_numpy, arrays)
        ends = np.cumsum(np.bincount(residuals.adjustment.group_codes)).tolist()
        self._group_rows = list(map(slice, [0, *ends], ends))
        self.cost = self.n * (p * q + SHUFFLE_COST) + moments.reduction_cost
        self.elements_per_resample = self.n * (q + 1) + len(ends) * p * q

    @override
    def evaluate_indices(self, y_indices: Array, x_indices: Array | None = None) -> Array:
        if x_indices is None:
            return self._moments.reduce_sums(self._sum_groups(y_indices))
        x, y = self._recenter(take_rows(self._x, x_indices)), take_rows(self._y, y_indices)
        return self._moments.reduce_sums(self._moments.sum_products(x, y, self._modifiers))

    def _sum_groups(self, y_indices: Array) -> Array:
        """Return what `sum_products` does, given that each modifier marks one run of rows."""
        xp, m, (j, k) = get_namespace(self._x), len(y_indices), self._moments.leading_sizes
        y = take_rows(self._y, y_indices.T).reshape(self.n, -1)
        sums = xp.stack([self._x[rows].T @ y[rows] for rows in self._group_rows])
        sums = xp.moveaxis(sums.reshape(*sums.shape[:2], m, -1), 2, 0)  # (m, groups, p, q)
        parts = xp.sum(sums, axis=1), sums[:, : self._modifiers.shape[1], :j, :k]
        return xp.concat([part.reshape(m, -1) for part in parts], axis=-1)

    def _recenter(self, x: Array) -> Array:
        """Centre (m, n, p) features in each stratum, and match the variance under permutation."""
        codes, counts, _ = self._strata
        xp, to_device = get_namespace(x), self.backend.from_numpy
        totals = xp.cumulative_sum(x, axis=1)[:, to_device(np.cumsum(counts) - 1)]
        totals[:, 1:] = totals[:, 1:] - totals[:, :-1]
        means = (totals / to_device(counts[:, None]))[:, to_device(codes)]
        return (x - means) * to_device((counts / np.maximum(counts - 1, 1))[codes, None])

"""HGR and chi-squared of a kernel density estimate (Mary et al. 2019)."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, override

import numpy as np

from depstat.backend import (
    NUMPY,
    Array,
    Backend,
    FloatArray,
    IntArray,
    get_namespace,
    iter_chunks,
    take_rows,
    to_numpy,
)
from depstat.data import Sample, Variable
from depstat.data.batch import SampleBatch
from depstat.features.basis import MAX_STORED_ELEMENTS, Basis, Features
from depstat.features.joint import MarginalFeatures
from depstat.features.kde_grid import (
    GridAxis,
    build_linearized_features,
    compute_centered_q,
    compute_silverman_bandwidth,
    evaluate_grid_kernel,
    scale_density,
    standardize,
)
from depstat.features.landmarks import LandmarkKernel
from depstat.features.ranks import compute_cosines
from depstat.features.whitening import fit_pca
from depstat.measures.moment_measure import MomentMeasure
from depstat.measures.moment_statistic import MomentStatistic
from depstat.measures.pair_statistic import PairStatistic
from depstat.measures.protocols import PenaltySpec, SupportsPenalty
from depstat.measures.reductions import (
    LargestSingularValue,
    compute_largest_singular_value,
    compute_squared_norm,
)
from depstat.validation import check_choice

MIN_DAMPING = 1e-3
LANDMARK_COUNT = 48


def compute_cosine_damping(orders: Array, n: int) -> Array:
    """Return the factors by which a Gaussian kernel, reflected at 0 and 1, scales each cosine."""
    bandwidth = compute_silverman_bandwidth(n, 2) / 12**0.5  # ranks have variance 1/12
    return get_namespace(orders).exp(-((np.pi * bandwidth * orders) ** 2) / 2)


@dataclass(frozen=True, kw_only=True)
class KernelMeasure(MomentMeasure, SupportsPenalty):
    """A matrix norm of Witsenhausen's Q, for a kernel density of the ranks or of the values."""

    margins: Literal["rank", "standard"] = "rank"

    def __post_init__(self) -> None:
        check_choice("margins", self.margins, ("rank", "standard"))

    @property
    def uses_ranks(self) -> bool:
        return self.margins == "rank"

    @abstractmethod
    def reduce_q(self, q: Array) -> Array:
        """Return the coefficient of (..., a, b) centred Q matrices."""

    @abstractmethod
    def get_statistic_scale(self, n: int) -> int:
        """Return the ratio of the test statistic to the coefficient."""

    def reduce_density(self, density: Array) -> Array:
        """Return the coefficient of (..., a, b) unnormalized densities."""
        return self.reduce_q(compute_centered_q(density))

    def reduce_kernel_sums(self, sums: Array, n: int) -> Array:
        """Return the test statistic of (..., a, b) sums of `n` products of grid kernels."""
        density = scale_density(sums, n, compute_silverman_bandwidth(n, 2))
        return self.get_statistic_scale(n) * self.reduce_density(density)

    def compute_coefficient(self, x: Variable, y: Variable) -> float:
        if not self.supports_weights(x, y):
            x, y = x.expand_rows(), y.expand_rows()
        return self.bind_pair(x, y).observed / self.get_statistic_scale(x.n)

    @override
    def describe_penalty(self) -> PenaltySpec:
        if self.uses_ranks:
            damping = compute_cosine_damping
            return PenaltySpec(kernel="moments", reduce=self.reduce_q, compute_damping=damping)
        return PenaltySpec(kernel="density", reduce=self.reduce_density, uses_ranks=False)

    @override
    def supports_weights(self, x: Variable, y: Variable) -> bool:
        return self.uses_ranks or all(c.kind == "nominal" for c in x.columns + y.columns)

    def _uses_grid(self, variable: Variable) -> bool:
        # Weighted rows are the cells of a large table, which need no smoothing.
        return not self.uses_ranks and variable.design.freq_weights is None

    @override
    def bind_pair(self, x: Variable, y: Variable, backend: Backend = NUMPY) -> PairStatistic:
        if self._uses_grid(x):
            return GridStatistic(self, x, y, backend)
        return self.bind_moments(x, y, backend)

    @override
    def bind_untied_ranks(self, n: int) -> MomentStatistic | None:
        return super().bind_untied_ranks(n) if self.uses_ranks else None

    @override
    def evaluate_batch(self, batch: SampleBatch, backend: Backend) -> FloatArray | None:
        if self.uses_ranks or not batch.is_numeric:
            return super().evaluate_batch(batch, backend)
        bandwidth = compute_silverman_bandwidth(batch.n, 2)
        x, y = (standardize(backend.from_numpy(values)) for values in batch.get_values())
        sums = (
            evaluate_grid_kernel(x[chunk], bandwidth) @ evaluate_grid_kernel(y[chunk], bandwidth).mT
            for chunk in iter_chunks(len(x), 50 * batch.n, backend.chunk_size)
        )
        return np.concatenate([to_numpy(self.reduce_kernel_sums(part, batch.n)) for part in sums])

    @override
    def build_features(self, variable: Variable) -> Features:
        if self._uses_grid(variable):
            return build_linearized_features(variable)
        return super().build_features(variable)

    @override
    def build_ordered_basis(self, counts: tuple[int, ...]) -> Basis:
        factors = compute_cosine_damping(np.arange(1, 65), sum(counts))
        factors = factors[factors >= MIN_DAMPING]
        return fit_pca(counts, compute_cosines(counts, len(factors)) * factors).build_basis(counts)

    @override
    def build_joint_basis(self, variable: Variable) -> Basis:
        d, counts = len(variable.columns), variable.levels.counts
        parts = []
        for column in variable.columns:
            codes, basis = self.build_column_features(column)
            scales = np.sqrt(basis.weights.profiles[0])
            is_leading = column.is_unordered | (np.arange(basis.size) < 120 / d)
            is_kept = is_leading & (scales >= 0.1 * scales[0])
            parts.append((codes, (basis.values * scales)[:, is_kept]))
        marginal = MarginalFeatures(variable, parts)
        kernel = LandmarkKernel(variable, LANDMARK_COUNT, np.sqrt(d) / 2)
        pca = fit_pca(counts, lambda cells: np.hstack([marginal(cells), 2 * kernel(cells)]), 0.08)
        return pca.build_basis(counts, np.minimum(pca.scales, 1) ** 2)  # keeps HGR at most 1


@dataclass(frozen=True, kw_only=True)
class HGR(KernelMeasure):
    """The maximal correlation of a kernel density estimate.

    Parameters
    ----------
    margins : {"rank", "standard"}
        "rank" smooths the ranks, and uses exact cells for categories and binary columns.
        "standard" is the estimator of Mary et al. (2019), whose grid ends 2.5 standard deviations
        from the mean.

    Examples
    --------
    >>> from depstat import independence_test
    >>> round(independence_test(table=[[30, 10], [10, 30]], method=HGR()).statistic, 6)
    0.5
    """

    name = "hgr"
    title = "HGR-KDE"
    symbol = "HGR"
    reduction_type = LargestSingularValue

    @override
    def reduce_q(self, q: Array) -> Array:
        return compute_largest_singular_value(q)

    @override
    def get_statistic_scale(self, n: int) -> int:
        return 1


@dataclass(frozen=True, kw_only=True)
class Chi2(KernelMeasure):
    """The chi-squared divergence of a kernel density estimate; Pearson's statistic on a table.

    Parameters
    ----------
    margins : {"rank", "standard"}
        As for `HGR`.

    Examples
    --------
    >>> from depstat import independence_test
    >>> round(independence_test(table=[[30, 10], [10, 30]], method=Chi2()).statistic, 6)
    20.0
    """

    name = "chi2"
    title = "Chi-squared"
    symbol = "X-squared"

    @override
    def reduce_q(self, q: Array) -> Array:
        return compute_squared_norm(q)

    @override
    def get_statistic_scale(self, n: int) -> int:
        return n

    @override
    def get_degrees_of_freedom(self, sample: Sample) -> int | None:
        x, y = sample.x, sample.y
        if self.uses_ranks and sample.given is None and x.is_unordered and y.is_unordered:
            return (x.columns[0].n_levels - 1) * (y.columns[0].n_levels - 1)
        return None


class GridStatistic(PairStatistic):
    """The statistic of `measure` for a kernel density of standardized values on a grid."""

    def __init__(self, measure: KernelMeasure, x: Variable, y: Variable, backend: Backend) -> None:
        self.n, self._measure = x.n, measure
        bandwidth = compute_silverman_bandwidth(self.n, 2)
        self._x, self._y = GridAxis(x, bandwidth), GridAxis(y, bandwidth)
        self.cost = self.n * (self._x.size + 20) * self._y.size
        self.elements_per_resample = self.n * self._y.size
        self._chunks = list(iter_chunks(self.n, self._x.size + self._y.size, 2**15))
        self._is_stored = self.n * (self._x.size + self._y.size) <= MAX_STORED_ELEMENTS
        self.backend = backend if self._is_stored else NUMPY

    @cached_property
    @override
    def observed(self) -> float:
        sums = sum(self._x(chunk) @ self._y(chunk).T for chunk in self._chunks)
        return float(self._measure.reduce_kernel_sums(sums, self.n))

    @cached_property
    def _kernels(self) -> list[Array]:
        return [self.backend.from_numpy(axis(slice(None)).T.copy()) for axis in (self._x, self._y)]

    @override
    def evaluate_indices(self, y_indices: Array, x_indices: IntArray | None = None) -> Array:
        if self._is_stored:
            x, y = self._kernels
            sums = (x if x_indices is None else take_rows(x, x_indices)).mT @ take_rows(
                y, y_indices
            )
        else:
            sums = sum(
                self._x(chunk if x_indices is None else x_indices[:, chunk])
                @ self._y(y_indices[:, chunk]).mT
                for chunk in self._chunks
            )
        return self._measure.reduce_kernel_sums(sums, self.n)

"""Exact distance covariance of single columns, of categories and of several columns.

Each algorithm computes four sums of the distances a in x and b in y: the sum of a * b over all
pairs of rows, the inner product of the row totals of a and b, and the two grand totals.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, override

import numpy as np

from depstat.backend import (
    NUMPY,
    Array,
    Backend,
    FloatArray,
    IntArray,
    get_namespace,
    iter_chunks,
    supports_triton,
)
from depstat.data import Column, Variable
from depstat.data.column import find_levels
from depstat.features.landmarks import Points
from depstat.measures.pair_statistic import PairStatistic
from depstat.validation import UntestableError

METHOD_NAME = "distance covariance"
MAX_QUADRATIC_ROWS = 100_000
MAX_MATRIX_ROWS = 6000  # for stored distance matrices, of 288 MB each
MAX_DEVICE_MATRIX_ROWS = 20_000  # 3.2 GB for each matrix


def load_kernels() -> Any:
    """Import the compiled kernels on first use, since importing numba takes half a second."""
    from depstat.measures import dcov_numba

    return dcov_numba


def compute_squared_dcov(sums: Array, n: int, *, unbiased: bool = False) -> Array:
    """Return V^2, or its unbiased estimate, from (..., 4) sums of distances."""
    products, inner, a, b = (sums[..., i] for i in range(4))
    if unbiased:
        return (products - 2 * inner / (n - 2) + a * b / (n - 1) / (n - 2)) / n / (n - 3)
    return abs(products - 2 * inner / n + a * b / n / n) / n / n  # rounding can cross zero


def compute_dense_squared_dcov(x: Array, y: Array) -> Array:
    """Return V^2 of (..., n, n) distance matrices."""
    xp = get_namespace(x)
    a, b = xp.sum(x, axis=-1), xp.sum(y, axis=-1)
    sums = [xp.sum(x * y, axis=(-2, -1)), *(xp.sum(v, axis=-1) for v in (a * b, a, b))]
    return compute_squared_dcov(xp.stack(sums, axis=-1), x.shape[-1])


class DCovCoefficients(ABC):
    """Distance covariance and correlation. Distances are divided by `scales` against overflow."""

    n: int
    scales: tuple[float, float] = (1.0, 1.0)

    @cached_property
    @abstractmethod
    def sums(self) -> FloatArray:
        """The (3, 4) sums of x with y, of x with x and of y with y."""

    def compute_covariance(self, *, unbiased: bool = False) -> float:
        squared = float(compute_squared_dcov(self.sums[0], self.n, unbiased=unbiased))
        x, y = self.scales
        return squared * x * y if unbiased else squared**0.5 * x**0.5 * y**0.5

    def compute_correlation(self, *, unbiased: bool = False) -> float:
        xy, xx, yy = compute_squared_dcov(self.sums, self.n, unbiased=unbiased).tolist()
        # The unbiased variance is 0, up to rounding, if all rows but one are equal.
        x_tolerance, y_tolerance = (1e-12 * self.sums[1:, 0] / self.n**2).tolist()
        if xx <= x_tolerance or yy <= y_tolerance:
            return 0.0
        ratio = min(1.0, max(-1.0, xy / (xx * yy) ** 0.5))
        return ratio if unbiased else ratio**0.5


class CategoricalDCov(DCovCoefficients):
    """Two nominal columns, from the nonzero cells of their contingency table."""

    def __init__(self, x: Column, y: Column) -> None:
        self._x, self._y, self.n = x, y, int(x.levels.counts.sum())

    @cached_property
    @override
    def sums(self) -> FloatArray:
        def compute_sums(x: Column, y: Column) -> list[float]:
            cells = find_levels(x.levels.codes * y.n_levels + y.levels.codes, x.design.freq_weights)
            counts, n = cells.counts.astype(np.float64), float(self.n)
            a = n - x.levels.counts[cells.values // y.n_levels]
            b = n - y.levels.counts[cells.values % y.n_levels]
            return [counts @ (a + b - n + counts), counts @ (a * b), counts @ a, counts @ b]

        x, y = self._x, self._y
        return np.array([compute_sums(x, y), compute_sums(x, x), compute_sums(y, y)])


class _DCovStatistic(DCovCoefficients, PairStatistic):
    @cached_property
    @override
    def observed(self) -> float:
        return float(self._reduce_sums(self.sums[0]))

    def _reduce_sums(self, sums: FloatArray) -> FloatArray:
        return self.n * compute_squared_dcov(sums, self.n) * self.scales[0] * self.scales[1]


class UnivariateDCov(_DCovStatistic):
    """Two single columns, at least one of them ordered, in O(n log n) time."""

    def __init__(self, x: Column, y: Column) -> None:
        self._is_swapped = x.kind == "nominal"  # the kernel sorts x
        x, y = (y, x) if self._is_swapped else (x, y)
        self.n = self.elements_per_resample = len(x.data)
        self.cost = 60 * self.n * np.log2(self.n)
        self._x, self._y, self._is_y_nominal = x.levels, y.levels, y.kind == "nominal"
        self._y_values: FloatArray
        self._x_values, x_scale = x.get_scaled_values(METHOD_NAME)
        self._y_values, y_scale = (
            (np.zeros(y.n_levels), 1.0) if self._is_y_nominal else y.get_scaled_values(METHOD_NAME)
        )
        self.scales, self._order = (x_scale, y_scale), x.levels.argsort_rows()
        is_untied = x.n_levels == self.n
        self._sorted_x = self._x_values if is_untied else np.repeat(self._x_values, x.levels.counts)

    def _compute_sums(self, sorted_x: FloatArray, y_indices: IntArray) -> FloatArray:
        arguments = self._y.codes.take(y_indices), self._y_values[None], self._is_y_nominal
        return load_kernels().compute_univariate_sums(sorted_x, *arguments)

    @cached_property
    @override
    def sums(self) -> FloatArray:
        return np.array(
            [
                self._compute_sums(self._sorted_x[None], self._order[None])[0],
                _compute_variance_sums(self._x_values, self._x.counts, is_nominal=False),
                _compute_variance_sums(self._y_values, self._y.counts, self._is_y_nominal),
            ]
        )

    @override
    def evaluate_indices(
        self, y_indices: IntArray, x_indices: IntArray | None = None
    ) -> FloatArray:
        if x_indices is None:  # permuting x equals permuting y by the inverse
            inverse = np.argsort(y_indices) if self._is_swapped else y_indices
            return self.evaluate_exchangeable(inverse)
        if self._is_swapped:
            x_indices, y_indices = y_indices, x_indices
        x_codes = self._x.codes.take(x_indices)
        order = np.argsort(x_codes)
        x_codes, y_indices = (np.take_along_axis(v, order, 1) for v in (x_codes, y_indices))
        return self._reduce_sums(self._compute_sums(self._x_values[x_codes], y_indices))

    @override
    def evaluate_exchangeable(
        self, y_indices: IntArray, x_indices: IntArray | None = None
    ) -> FloatArray:
        x = self._sorted_x[None] if x_indices is None else self._sorted_x[np.sort(x_indices)]
        return self._reduce_sums(self._compute_sums(x, y_indices.take(self._order, axis=1)))


def _compute_variance_sums(values: FloatArray, counts: IntArray, is_nominal: bool) -> list[float]:
    """Return the four sums of a column with itself, from its levels."""
    counts = counts.astype(np.float64)
    row_totals = load_kernels().compute_row_totals(values, counts, is_nominal)
    weighted = counts * row_totals
    total = weighted.sum()
    if is_nominal:
        return [total, weighted @ row_totals, total, total]
    mass, n = counts * values, counts.sum()
    return [2 * (n * (mass @ values) - mass.sum() ** 2), weighted @ row_totals, total, total]


class MultivariateDCov(_DCovStatistic):
    """Several columns, in O(n^2) time."""

    def __init__(self, x: Variable, y: Variable, backend: Backend) -> None:
        self.n = n = x.n
        if n > MAX_QUADRATIC_ROWS:
            raise UntestableError(
                f"`{max(x, y, key=lambda v: len(v.columns)).name}` has several columns and {n:,} "
                f"rows. Multivariate distance covariance takes quadratic time, with a limit of "
                f'{MAX_QUADRATIC_ROWS:,} rows. Use `method="adaptive"`, which takes linear time.'
            )
        self._points, scales = [], []
        for variable in (x, y):
            points = Points.from_values(variable, np.arange(n), METHOD_NAME)
            scale = 1.0 if points.categories.size else float(abs(points.coordinates).max()) or 1.0
            self._points.append(Points(points.coordinates / scale, points.categories))
            scales.append(scale)
        self.scales = (scales[0], scales[1])
        self.cost = n * n * (4 if n <= MAX_MATRIX_ROWS else 15 + len(x.columns + y.columns))
        self.elements_per_resample = 4 * n
        self.min_batch_size = 16  # permutations that share one pass over a matrix
        self.backend = backend if n <= MAX_DEVICE_MATRIX_ROWS else NUMPY

    def _compute_sums(self, x_indices: IntArray, y_indices: IntArray) -> FloatArray:
        arguments: list[FloatArray | int] = []
        for points, indices in zip(self._points, (x_indices, y_indices), strict=True):
            columns = np.hstack([points.coordinates[indices], points.categories[indices]]).T
            arguments += [np.ascontiguousarray(columns), points.coordinates.shape[1]]
        return load_kernels().compute_multivariate_sums(*arguments)

    @cached_property
    @override
    def sums(self) -> FloatArray:
        return self._compute_sums(np.arange(self.n), np.arange(self.n))

    @cached_property
    def _matrices(self) -> tuple[Array, Array]:
        """The doubly centred distances of x, and the distances of y."""
        a, b = (points.compute_distance_matrix(self.backend) for points in self._points)
        means = a.mean(0)
        a -= means - means.mean()  # centring is a projection, so one side is enough
        a -= means[:, None]
        return a, b

    @override
    def evaluate_indices(self, y_indices: Array, x_indices: Array | None = None) -> Array:
        if x_indices is None and (products := self._sum_permuted_products(y_indices)) is not None:
            return 2 * products / self.n * self.scales[0] * self.scales[1]
        if self.backend != NUMPY:
            return self._evaluate_on_device(y_indices, x_indices)
        if x_indices is None:
            x_indices = np.broadcast_to(np.arange(self.n), y_indices.shape)
        sums = [self._compute_sums(i, j)[0] for i, j in zip(x_indices, y_indices, strict=True)]
        return self._reduce_sums(np.array(sums))

    def _sum_permuted_products(self, permutations: Array) -> Array | None:
        """Sum over the stored matrices, or return None if the backend has no kernel for it."""
        if self.backend == NUMPY and self.n <= MAX_MATRIX_ROWS:
            kernels, permutations = load_kernels(), permutations.astype(np.uint32)
        elif self.backend != NUMPY and supports_triton(self.backend.device):
            from depstat.measures import dcov_triton as kernels
        else:
            return None
        return kernels.sum_permuted_products(*self._matrices, permutations)

    def _evaluate_on_device(self, y_indices: Array, x_indices: Array | None) -> Array:
        (a, b), xp, parts = self._matrices, get_namespace(y_indices), []
        for chunk in iter_chunks(len(y_indices), self.n**2, self.backend.chunk_size):
            permuted = b[y_indices[chunk, :, None], y_indices[chunk, None]]
            if x_indices is None:
                parts.append(permuted.reshape(len(permuted), -1) @ a.reshape(-1) / self.n**2)
            else:  # V^2 is unchanged by the row and column constants that centring subtracted
                resampled = a[x_indices[chunk, :, None], x_indices[chunk, None]]
                parts.append(compute_dense_squared_dcov(resampled, permuted))
        return xp.concat(parts) * (self.n * self.scales[0] * self.scales[1])

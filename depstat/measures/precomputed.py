"""Distance covariance of two distance matrices that the user supplies."""

from functools import cached_property
from typing import Any, override

import numpy as np

from depstat.backend import NUMPY, Backend, FloatArray, IntArray
from depstat.data import Column, Sample, Variable
from depstat.measures.dcov_statistics import (
    MAX_DEVICE_MATRIX_ROWS,
    DCovCoefficients,
    compute_dense_squared_dcov,
    load_kernels,
)
from depstat.measures.pair_statistic import PairStatistic
from depstat.measures.protocols import Measure


def read_distance_sample(x: Any, y: Any) -> Sample:
    """Return a sample of row numbers, whose columns carry the distance matrices in their caches."""
    variables: list[Variable] = []
    for name, values in (("x", x), ("y", y)):
        matrix = np.array(values, dtype=np.float64)
        is_square = (
            matrix.ndim == 2 and 3 <= len(matrix) == matrix.shape[1] <= MAX_DEVICE_MATRIX_ROWS
        )
        if not is_square or (variables and len(matrix) != variables[0].n):
            raise ValueError(
                f"`{name}` has shape {matrix.shape}. Give two square matrices of one size, "
                f"from 3 to {MAX_DEVICE_MATRIX_ROWS:,}, as scipy's `squareform` returns."
            )
        tolerance = 1e-6 * abs(matrix).max()
        is_valid = np.isfinite(tolerance) and matrix.min() >= -tolerance
        if not is_valid or max(abs(matrix - matrix.T).max(), matrix.diagonal().max()) > tolerance:
            raise ValueError(
                f"`{name}` is not a distance matrix. It must be finite, non-negative and "
                "symmetric, with zeros on its diagonal."
            )
        variables.append(Variable((Column(name, "number", np.arange(len(matrix)) * matrix.any()),)))
        variables[-1].cache[PrecomputedDCov] = matrix
    return Sample(variables[0], variables[1])


class PrecomputedMeasure(Measure):
    """`DCov` without its features, which distances alone do not define."""

    name, title, symbol = "dcov", "Distance covariance (dCov)", "nV^2"

    @override
    def bind_pair(self, x: Variable, y: Variable, backend: Backend = NUMPY) -> PairStatistic:
        return PrecomputedDCov(x, y)


class PrecomputedDCov(DCovCoefficients, PairStatistic):
    def __init__(self, x: Variable, y: Variable) -> None:
        if not all(PrecomputedDCov in variable.cache for variable in (x, y)):
            raise ValueError(
                '`DCov(metric="precomputed")` works only in `independence_test(x, y)`, with two '
                "distance matrices and without `given` or a design."
            )
        self._x, self._y = x.cache[PrecomputedDCov], y.cache[PrecomputedDCov]
        self.n, self.backend = x.n, NUMPY
        self.cost, self.elements_per_resample = 4 * x.n**2, max(4 * x.n, x.n**2 // 256)

    @cached_property
    @override
    def sums(self) -> FloatArray:
        pairs = (self._x, self._y), (self._x, self._x), (self._y, self._y)
        return np.array([[np.vdot(a, b), a.sum(0) @ b.sum(0), a.sum(), b.sum()] for a, b in pairs])

    @cached_property
    def _centered(self) -> FloatArray:
        means = self._x.mean(axis=0)
        return self._x - means - (means - means.mean())[:, None]

    @override
    def evaluate_indices(
        self, y_indices: IntArray, x_indices: IntArray | None = None
    ) -> FloatArray:
        if x_indices is None:
            kernel = load_kernels().sum_permuted_products
            return 2 * kernel(self._centered, self._y, y_indices.astype(np.uint32)) / self.n
        resamples = zip(x_indices, y_indices, strict=True)
        matrices = ((self._x[np.ix_(i, i)], self._y[np.ix_(j, j)]) for i, j in resamples)
        return self.n * np.array([compute_dense_squared_dcov(*pair) for pair in matrices])

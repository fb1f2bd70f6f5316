"""The estimator of Mary et al. (2019): a Gaussian KDE of standardised values, on a grid.

The kernel is separable, so the density on the grid is one matrix product.
"""

import numpy as np

from depstat.backend import Array, FloatArray, IntArray, get_namespace, iter_chunks
from depstat.data import Variable
from depstat.features.basis import Features, get_category_counts
from depstat.features.whitening import fit_pca
from depstat.validation import UntestableError

DAMPING = 1e-10


def compute_silverman_bandwidth(n: int, dimensions: int) -> float:
    return float((n * (dimensions + 2) / 4) ** (-1 / (dimensions + 4)))


def standardize(values: Array, weights: Array | None = None) -> Array:
    """Standardize the last axis, using the rows of weight 1. A constant becomes 0."""
    xp = get_namespace(values)
    weights = xp.ones_like(values) if weights is None else weights
    n = xp.sum(weights, axis=-1, keepdims=True)
    centered = values - xp.sum(weights * values, axis=-1, keepdims=True) / (n + 1e-30)
    variance = xp.sum(weights * centered**2, axis=-1, keepdims=True) / xp.where(n > 2, n - 1, 1.0)
    return centered / xp.sqrt(xp.where(variance > 1e-24, variance, 1.0))


def evaluate_grid_kernel(standardized: Array, bandwidth: float) -> Array:
    """Return the (..., grid, n) kernel weights of (..., n) values."""
    xp, scale = get_namespace(standardized), 1 / (bandwidth * 2**0.5)
    options = {"dtype": standardized.dtype, "device": standardized.device}
    grid = xp.linspace(-2.5 * scale, 2.5 * scale, get_grid_size(bandwidth), **options)
    offsets = grid[:, None] - standardized[..., None, :] * scale
    return xp.exp(-(offsets * offsets))


def scale_density(sums: Array, n: int, bandwidth: float) -> Array:
    """Scale sums of kernel products as the authors do, which sets the weight of their damping."""
    return sums / (n * (2 * np.pi) ** 0.5 * bandwidth) + DAMPING


def compute_centered_q(joint: Array) -> Array:
    """Return Witsenhausen's Q minus its trivial singular component, for (..., a, b) densities."""
    xp = get_namespace(joint)
    joint = joint / xp.sum(joint, axis=(-2, -1), keepdims=True)
    root = xp.sqrt(xp.sum(joint, axis=-1, keepdims=True)) * xp.sqrt(
        xp.sum(joint, axis=-2, keepdims=True)
    )
    return joint / root - root


def get_grid_size(bandwidth: float) -> int:
    return int(min(50, 5 / bandwidth))


class GridAxis:
    """The kernel weights of one variable on the grid. Each nominal category is a grid point."""

    def __init__(self, variable: Variable, bandwidth: float) -> None:
        if len(variable.columns) > 1:
            raise UntestableError(
                f'`{variable.name}` has several columns, and `margins="standard"` accepts one. '
                'Use `margins="rank"`.'
            )
        (column,) = variable.columns
        self._bandwidth = bandwidth
        self._is_nominal = column.kind == "nominal" and column.n_levels > 2
        if self._is_nominal:
            self._values, self.size = column.levels.codes, len(get_category_counts(column))
        else:
            values, _ = column.get_scaled_values('`margins="standard"`', of_rows=True)
            self._values, self.size = standardize(values), get_grid_size(bandwidth)

    def __call__(self, rows: IntArray | slice) -> FloatArray:
        """Return (..., size, rows) weights."""
        values = self._values[rows]
        if self._is_nominal:
            return (values[..., None, :] == np.arange(self.size)[:, None]).astype(np.float64)
        return evaluate_grid_kernel(values, self._bandwidth)


def build_linearized_features(variable: Variable) -> Features:
    """Return features whose cross-moments are Witsenhausen's Q, to first order at independence."""
    axis = GridAxis(variable, compute_silverman_bandwidth(variable.n, 2))
    codes, counts, _ = variable.levels
    rows = variable.levels.get_representative_indices()
    parts = [axis(rows[chunk]) @ counts[chunk] for chunk in iter_chunks(len(rows), axis.size)]
    mass = np.sum(parts, axis=0) / variable.n + DAMPING
    margin = mass / np.sum(mass)

    def evaluate_raw(cells: IntArray) -> FloatArray:
        kernel = axis(rows[cells]).T
        return (kernel - np.outer(kernel.sum(axis=1), margin)) / np.sqrt(margin) / np.sum(mass)

    return Features(codes, fit_pca(counts, evaluate_raw, 1e-3).build_basis(counts))

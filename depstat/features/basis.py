"""Orthonormal features of the cells of one variable.

A cell is a set of rows that share their features: a category, a distinct value or a bin of ranks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self, override

import numpy as np

from depstat.backend import NUMPY, Array, Backend, FloatArray, IntArray, iter_chunks, take_rows
from depstat.data import Column
from depstat.validation import UntestableError

MAX_CATEGORIES = 3000
MAX_STORED_ELEMENTS = 10**7
MAX_QUADRATURE_CELLS = 256
type Counts = IntArray | tuple[int, ...]


@dataclass(frozen=True, eq=False)
class FeatureWeights:
    """The weight that a statistic gives to each direction in feature space.

    Each row of `profiles` weights r directions and has a prior probability in `priors`. The
    directions are the columns of the (p, r) `loadings`, or the p features if that is None.
    """

    profiles: FloatArray
    priors: FloatArray
    loadings: FloatArray | None = None

    @classmethod
    def from_variances(cls, variances: FloatArray) -> Self:
        return cls(variances[None], np.ones(1))

    @property
    def size(self) -> int:
        return self.profiles.shape[1] if self.loadings is None else len(self.loadings)

    @cached_property
    def key(self) -> bytes:
        parts = (self.profiles, self.priors, self.loadings)
        return b"|".join(part.tobytes() for part in parts if part is not None)

    @override
    def __hash__(self) -> int:
        return hash(self.key)

    @override
    def __eq__(self, other: object) -> bool:
        return isinstance(other, FeatureWeights) and self.key == other.key


@dataclass(frozen=True, eq=False)
class AffineFeatures:
    """The features `raw(cells) @ matrix + offset`. A product with a matrix folds it into both."""

    raw: Callable[[IntArray], FloatArray]
    matrix: FloatArray
    offset: FloatArray

    def __call__(self, cells: IntArray) -> FloatArray:
        values = self.raw(cells) @ self.matrix
        values += self.offset
        return values

    def __matmul__(self, matrix: FloatArray) -> "AffineFeatures":
        return AffineFeatures(self.raw, self.matrix @ matrix, self.offset @ matrix)


class Basis:
    """p features of k cells, with mean 0 and identity covariance over the rows.

    `evaluate` maps cell indices to their features, and `counts` holds the rows in each cell.
    """

    def __init__(
        self, counts: Counts, evaluate: Callable[[IntArray], FloatArray], weights: FeatureWeights
    ) -> None:
        self.counts, self.weights, self.size = np.asarray(counts), weights, weights.size
        self.cell_count = len(self.counts)
        self.is_stored = self.cell_count * self.size <= MAX_STORED_ELEMENTS
        self._evaluate = evaluate
        self._device_copies: dict[Backend, Basis] = {}

    @staticmethod
    def from_values(counts: Counts, values: Array, weights: FeatureWeights) -> "Basis":
        basis = Basis(counts, partial(take_rows, values), weights)
        basis.values, basis.is_stored = values, True
        return basis

    @cached_property
    def values(self) -> Array:
        """The (k, p) features of every cell."""
        return self._map_cells(self._evaluate)

    @cached_property
    def float32_copy(self) -> "Basis":
        return Basis.from_values(self.counts, self.values.astype(np.float32), self.weights)

    def to_backend(self, backend: Backend) -> "Basis":
        """Return a basis whose `take` and `project` work on the arrays of `backend`."""
        if backend == NUMPY:
            return self
        if backend not in self._device_copies:
            values = backend.from_numpy(self.values)
            self._device_copies[backend] = Basis.from_values(self.counts, values, self.weights)
        return self._device_copies[backend]

    def take(self, cells: Array) -> Array:
        """Return the features of `cells`, which are recomputed if the basis is not stored."""
        if self.is_stored:
            return take_rows(self.values, cells)
        return self._evaluate(cells.ravel()).reshape(*cells.shape, self.size)

    def project(self, table: Array) -> Array:
        """Multiply (..., k) cell weights by the (k, p) features."""
        return (table.reshape(-1, table.shape[-1]) @ self.values).reshape(*table.shape[:-1], -1)

    def expand(self, weights: FloatArray) -> FloatArray:
        """Return the (..., k) values in each cell of (..., p) combinations of the features."""
        if self.is_stored:
            return weights @ self.values.T
        return self._map_cells(self._compose(weights.T)).T

    def build_quadrature(self, direction: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the probabilities and features of up to `MAX_QUADRATURE_CELLS` cells.

        Importance sampling includes rare cells with a large projection on the (p, q) `direction`.
        """
        probabilities = self.counts / self.counts.sum()
        if self.cell_count <= MAX_QUADRATURE_CELLS:
            return probabilities, self.values
        if direction.shape[1] > 8:  # a random projection approximately preserves norms
            direction = direction @ np.random.default_rng(0).normal(size=(direction.shape[1], 8))
        project = self._compose(direction)
        norms = self._map_cells(lambda cells: np.vecdot(values := project(cells), values))
        proposal = probabilities * (1 + norms / (probabilities @ norms)) / 2
        quantiles = (np.arange(MAX_QUADRATURE_CELLS) + 0.5) / MAX_QUADRATURE_CELLS
        cells = np.searchsorted(np.cumsum(proposal), quantiles)
        weights = probabilities[cells] / proposal[cells]
        return weights / weights.sum(), self.take(cells)

    @cached_property
    def sparsity(self) -> float:
        """The normalized second moment of the leverages, which is about k for k equal cells."""
        weights = self.weights
        importance = weights.priors @ (weights.profiles / weights.profiles.max())
        importance = importance if weights.loadings is None else weights.loadings**2 @ importance
        leverage = self._map_cells(lambda cells: self.take(cells) ** 2 @ importance)
        return float(self.counts @ leverage**2 / self.counts.sum() / (importance**2).sum())

    @property
    def affine_features(self) -> AffineFeatures | None:
        """The factors of the features, if they are recomputed and have this form."""
        if self.is_stored or not isinstance(self._evaluate, AffineFeatures):
            return None
        return self._evaluate

    def _compose(self, matrix: FloatArray) -> Callable[[IntArray], FloatArray]:
        """Return the function from cells to their features times `matrix`."""
        if self.affine_features:
            return self.affine_features @ matrix
        return lambda cells: self.take(cells) @ matrix

    def _map_cells(self, function: Callable[[IntArray], FloatArray]) -> FloatArray:
        cells, chunks = np.arange(self.cell_count), iter_chunks(self.cell_count, self.size)
        return np.concatenate([function(cells[chunk]) for chunk in chunks])


class ContrastBasis(Basis):
    """The k - 1 orthonormal contrasts of unordered cells, applied as a Householder reflection."""

    def __init__(self, counts: IntArray) -> None:
        self._root = np.sqrt(counts / counts.sum())
        self._reflector = np.r_[self._root[0] + 1, self._root[1:]] / np.sqrt(1 + self._root[0])
        weights = FeatureWeights.from_variances(np.ones(len(counts) - 1))
        super().__init__(counts, self._project_indicators, weights)

    def _project_indicators(self, cells: IntArray) -> FloatArray:
        return self.project((cells[:, None] == np.arange(self.cell_count)).astype(np.float64))

    @override
    def project(self, table: FloatArray) -> FloatArray:
        scaled = table / self._root
        return scaled[..., 1:] - (scaled @ self._reflector)[..., None] * self._reflector[1:]

    @override
    def expand(self, weights: FloatArray) -> FloatArray:
        values = -(weights @ self._reflector[1:])[..., None] * self._reflector
        values[..., 1:] += weights
        return values / self._root


class Features(NamedTuple):
    codes: IntArray  # (n,) the cell index of each row
    basis: Basis


def get_category_counts(column: Column) -> IntArray:
    """Return the level counts of `column`, or raise UntestableError beyond `MAX_CATEGORIES`."""
    if column.n_levels > MAX_CATEGORIES:
        raise UntestableError(
            f"`{column.name}` has {column.n_levels:,} categories; the limit is "
            f"{MAX_CATEGORIES:,}. Merge the rare ones, or drop the column if it is an identifier."
        )
    return column.levels.counts

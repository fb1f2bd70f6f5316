"""Rows of several columns as points, and Nystrom features of a kernel on those points."""

from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import iadd
from typing import Self

import numpy as np
import scipy

from depstat.backend import NUMPY, Array, Backend, FloatArray, IntArray
from depstat.data import Variable
from depstat.features.ranks import compute_midranks
from depstat.features.whitening import compute_whitening_matrix

MAX_NEAREST_ROWS = 5000


@dataclass(frozen=True)
class Points:
    """Coordinates, and category codes that add 1 to a squared distance where they differ."""

    coordinates: FloatArray  # (k, d)
    categories: IntArray  # (k, c)

    @classmethod
    def from_ranks(cls, variable: Variable) -> Self:
        """Embed the distinct rows. Ranks get variance 1/2, for a mean squared distance of 1."""
        rows = variable.levels.get_representative_indices()
        coordinates = [
            np.sqrt(6) * compute_midranks(column.levels.counts)[column.levels.codes[rows]]
            for column in variable.columns
            if not column.is_unordered
        ]
        categories = [c.levels.codes[rows] for c in variable.columns if c.is_unordered]
        return cls._from_columns(coordinates, categories, len(rows))

    @classmethod
    def from_values(cls, variable: Variable, rows: IntArray, method: str) -> Self:
        """Embed `rows` in their own units. `method` names the caller in error messages."""
        coordinates = [
            np.multiply(*column.get_scaled_values(method))[column.levels.codes[rows]]
            for column in variable.columns
            if column.kind != "nominal"
        ]
        categories = [c.levels.codes[rows] for c in variable.columns if c.kind == "nominal"]
        return cls._from_columns(coordinates, categories, len(rows))

    @classmethod
    def _from_columns(
        cls, coordinates: list[FloatArray], categories: list[IntArray], row_count: int
    ) -> Self:
        empty = np.empty((row_count, 0), np.intp)
        return cls(
            np.column_stack([empty * 1.0, *coordinates]), np.column_stack([empty, *categories])
        )

    def select_landmarks(self, landmark_count: int) -> IntArray:
        """Sample indices with a fixed seed. The points are sorted, so row order has no effect."""
        k = len(self.coordinates)
        return np.sort(np.random.default_rng(0).choice(k, min(k, landmark_count), replace=False))

    def compute_squared_distances(self, rows: IntArray, columns: IntArray) -> FloatArray:
        a, b = (self.coordinates.take(indices, axis=0) for indices in (rows, columns))
        squared = scipy.spatial.distance.cdist(a, b, "sqeuclidean")
        for codes in self.categories.T:
            squared += codes[rows, None] != codes[columns]
        return squared

    def compute_distance_matrix(self, backend: Backend) -> Array:
        if backend == NUMPY:
            rows = np.arange(len(self.coordinates))
            squared = self.compute_squared_distances(rows, rows)
            return np.sqrt(squared, out=squared)
        terms = chain(
            ((values[:, None] - values) ** 2 for values in backend.from_numpy(self.coordinates.T)),
            ((codes[:, None] != codes).double() for codes in backend.from_numpy(self.categories.T)),
        )
        return reduce(iadd, terms).sqrt_()


class LandmarkKernel:
    """Nystrom features of a Gaussian kernel on the ranks, with standard deviation `bandwidth`."""

    def __init__(self, variable: Variable, landmark_count: int, bandwidth: float) -> None:
        self._points, self._bandwidth = Points.from_ranks(variable), bandwidth
        self._landmarks = self._points.select_landmarks(landmark_count)
        self._whitening = compute_whitening_matrix(self.evaluate_kernel(self._landmarks))

    def evaluate_kernel(self, cells: IntArray) -> FloatArray:
        squared = self._points.compute_squared_distances(cells, self._landmarks)
        squared *= -0.5 / self._bandwidth**2
        return np.exp(squared, out=squared)

    def compute_nearest_values(self) -> FloatArray:
        """Return each landmark's largest value on another row, among `MAX_NEAREST_ROWS` of them."""
        cells = np.union1d(self._landmarks, self._points.select_landmarks(MAX_NEAREST_ROWS))
        return np.partition(self.evaluate_kernel(cells), -2, axis=0)[-2]

    def __call__(self, cells: IntArray, limits: FloatArray | None = None) -> FloatArray:
        values = self.evaluate_kernel(cells)
        return (
            values if limits is None else np.minimum(values, limits, out=values)
        ) @ self._whitening

"""Features of a variable with too many columns to whiten."""

from functools import lru_cache

import numpy as np

from depstat.backend import FloatArray
from depstat.data import Column, Variable
from depstat.features.ranks import (
    compute_normal_scores,
    compute_orthonormal_cosines,
    get_rank_cells,
)

MAX_NARROW_COLUMNS = 64  # whitening the features of more takes seconds
MAX_LABELS = 32  # the most frequent ones of a column get a feature each
ITERATION_COUNT = 4  # of a subspace iteration, which finds any component that stands out


def is_wide(variable: Variable) -> bool:
    return len(variable.columns) > MAX_NARROW_COLUMNS


class WideFeatures:
    """A few float32 features of each column, with one row of each array for each feature.

    `trends` are centred normal scores or indicators, so a column of rare values has little
    variance. `standardized` are cosines of the ranks or indicators, with unit variance.
    """

    def __init__(self, variable: Variable) -> None:
        self._variable, self.columns = variable, variable.nonconstant.columns
        self._cosine_count = int(np.clip(72 // len(self.columns), 2, 8))
        tables = [self._get_tables(column) for column in self.columns]
        sizes = [len(table) for _, table in tables]
        self.owners = np.repeat(np.arange(len(sizes)), sizes)
        self.orders = np.concatenate([np.arange(size) for size in sizes])
        """The position of each standardized feature among those of its column."""
        self.trends, self.standardized = (
            self._expand_tables(side) for side in zip(*tables, strict=True)
        )
        is_ordered = np.array([not column.is_unordered for column in self.columns])[self.owners]
        self._is_bend = is_ordered & (self.orders == 1)
        weights = (1.0 + self.orders * is_ordered) ** -1.5
        self.priors = weights / np.bincount(self.owners, weights)[self.owners] / len(sizes)

    @classmethod
    def for_variable(cls, variable: Variable) -> "WideFeatures":
        if cls not in variable.cache:
            variable.cache[cls] = cls(variable)
        return variable.cache[cls]

    def _get_tables(self, column: Column) -> tuple[FloatArray, FloatArray]:
        counts = get_rank_cells(column).counts
        if not column.is_unordered or len(counts) == 2:
            return _get_ordered_tables(tuple(counts.tolist()), self._cosine_count)
        labels = np.argsort(-counts, kind="stable")[:MAX_LABELS, None]
        shares = counts[labels] / counts.sum()
        indicators = (labels == np.arange(len(counts))) - shares
        return indicators, indicators / np.sqrt(shares * (1 - shares))

    def _expand_tables(self, tables: tuple[FloatArray, ...]) -> FloatArray:
        values, start = np.empty((sum(map(len, tables)), self._variable.n), np.float32), 0
        for column, table in zip(self.columns, tables, strict=True):
            stop = start + len(table)
            values[start:stop], start = table.take(get_rank_cells(column).codes, axis=1), stop
        return values

    def get_cell_values(self, index: int) -> tuple[Column, FloatArray]:
        """Return the column of a standardized feature, and the feature in each of its cells."""
        column = self.columns[self.owners[index]]
        return column, self._get_tables(column)[1][self.orders[index]]

    def reduce_columns(self, count: int) -> Variable:
        """Return `count` principal components, of which a fifth describe the columns' spread."""
        bend_count = min(count // 5, int(self._is_bend.sum()))
        sides = (self.trends, count - bend_count), (self.standardized[self._is_bend], bend_count)
        # The sorted distinct rows make the rounding errors independent of the order of the rows.
        levels = self._variable.levels
        rows, roots = levels.get_representative_indices(), np.sqrt(levels.counts, dtype=np.float32)
        parts = [compute_components(v.take(rows, axis=1) * roots, k) for v, k in sides if k]
        scores = (np.vstack(parts) / roots).take(levels.codes, axis=1).astype(np.float64)
        return Variable(tuple(Column(f"component {k}", "number", v) for k, v in enumerate(scores)))


@lru_cache(maxsize=256)
def _get_ordered_tables(counts: tuple[int, ...], count: int) -> tuple[FloatArray, FloatArray]:
    return compute_normal_scores(counts)[None], compute_orthonormal_cosines(counts, count).T


def compute_components(values: FloatArray, count: int) -> FloatArray:
    """Return the leading principal components of (d, n) `values`, by randomized iteration."""
    shape = len(values), min(count + 8, *values.shape)
    axes = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    for _ in range(ITERATION_COUNT):
        axes = np.linalg.qr(values @ (axes.T @ values).T)[0]
    scores = axes.T @ values
    rotation = np.linalg.eigh((scores @ scores.T).astype(np.float64))[1][:, ::-1][:, :count]
    return rotation.T.astype(np.float32) @ scores

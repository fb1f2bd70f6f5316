"""Least-squares projection on the fixed effects of factors and on dense terms."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from threading import Lock
from typing import Any, Self

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray, iter_chunks
from depstat.data.column import Levels, find_levels

MAX_TERMS = 1000  # orthonormalization takes cubic time
MAX_ELEMENTS = 2 * 10**8  # 1.6 GB of dense terms
MAX_FACTOR_MEANS = 2 * 10**7  # more are recomputed instead of stored
MAX_LEVERAGE = 0.999  # the residual of a row with more is rounding error
MAX_BLOCK_LEVERAGE = 0.8  # a block's leverage overstates the loss of its products
type Rows = slice | IntArray
type Targets = Callable[[Rows], FloatArray]
"""Maps rows to their (rows, k) values."""


def build_indicators(codes: IntArray, level_count: int) -> Any:
    """Return the sparse (level_count, n) indicators of `codes`."""
    arrays = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
    return scipy.sparse.csc_array(arrays, shape=(level_count, len(codes)))


def build_dummies(factor: Levels) -> FloatArray:
    return (factor.codes[:, None] == np.arange(1, len(factor.counts))).astype(np.float64)


class _ColumnBuffer:
    """Storage that a chain of growing bases shares, so that adding a column copies no others."""

    def __init__(self, basis: FloatArray, capacity: int) -> None:
        self.values, self.size = np.empty((len(basis), capacity), order="F"), basis.shape[1]
        self.values[:, : self.size] = basis
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _ColumnBuffer, (np.empty((0, 0)), 0)  # each basis is pickled with its own values

    def claim_columns(self, start: int, stop: int) -> bool:
        """Reserve a range of columns, unless it is in use or beyond the capacity."""
        with self._lock:
            is_free = start == self.size and stop <= self.values.shape[1]
            self.size = stop if is_free else self.size
        return is_free


class Projection:
    """An immutable linear model. One factor is absorbed by demeaning; `basis` spans the rest."""

    @classmethod
    def for_intercept(cls, n: int) -> Self:
        return cls(Levels(np.zeros(n, dtype=np.intp), np.array([n]), np.zeros(1)))

    def __init__(self, factor: Levels) -> None:
        self.root_weights: FloatArray | None = None
        """If set, only `fit_residuals` applies, and it returns residuals times these."""
        self.factor, self.n = factor, len(factor.codes)
        self.basis = np.empty((self.n, 0))
        """Orthonormal columns, each with a mean of 0 in every level of `factor`."""
        self._buffer: _ColumnBuffer | None = None
        self._indicators = build_indicators(factor.codes, len(factor.counts))
        self.max_terms = int(np.clip(MAX_ELEMENTS // self.n, 40, MAX_TERMS))

    @property
    def residual_df(self) -> int:
        return self.n - len(self.factor.counts) - self.basis.shape[1]

    @cached_property
    def leverages(self) -> FloatArray:
        leverages = 1 / self.factor.counts[self.factor.codes] + np.vecdot(self.basis, self.basis)
        return np.minimum(leverages, MAX_LEVERAGE)

    def compute_residuals(self, values: FloatArray) -> FloatArray:
        """Return the residuals of (n,) or (n, k) `values`."""
        codes, counts, _ = self.factor
        if len(counts) == 1:
            centered = values - np.full(self.n, 1 / self.n) @ values
        else:
            centered = self.compute_level_means(values).take(codes, axis=0)
            np.subtract(values, centered, out=centered)
        if self.basis.shape[1]:
            coefficients = self.basis.T @ centered
            for rows in iter_chunks(self.n, centered[0].size):  # avoids a large temporary array
                centered[rows] -= self.basis[rows] @ coefficients
        return centered

    def compute_level_means(self, values: FloatArray) -> FloatArray:
        return ((self._indicators @ values).T / self.factor.counts).T

    def orthonormalize(self, terms: FloatArray) -> FloatArray:
        """Return an orthonormal basis of the part of (n, k) `terms` that the model lacks."""
        residuals = self.compute_residuals(terms)
        scales = 1 / np.sqrt(np.einsum("ij,ij->j", terms, terms) + 1e-300)
        variances, axes = np.linalg.eigh(residuals.T @ residuals * scales * scales[:, None])
        is_kept = variances > 1e-9
        matrix = axes[:, is_kept] * scales[:, None] / np.sqrt(variances[is_kept])
        columns = residuals[:, : matrix.shape[1]]
        for rows in iter_chunks(self.n, len(matrix)):  # in place, since new memory is slow
            columns[rows] = residuals[rows] @ matrix
        return columns

    def add_orthonormal(self, columns: FloatArray) -> Self:
        extended = copy(self)
        vars(extended).pop("leverages", None)
        start, stop = self.basis.shape[1], self.basis.shape[1] + columns.shape[1]
        if not (buffer := self._buffer) or not buffer.claim_columns(start, stop):
            extended._buffer = buffer = _ColumnBuffer(self.basis, stop + min(stop + 16, 256))
            buffer.claim_columns(start, stop)
        for rows in iter_chunks(self.n, stop - start, 2**15):  # transposes within the cache
            buffer.values[rows, start:stop] = columns[rows]
        extended.basis = buffer.values[:, :stop]
        return extended

    def add_terms(self, terms: FloatArray) -> Self:
        return self.add_orthonormal(self.orthonormalize(terms)) if terms.shape[1] else self

    def add_factor(self, factor: Levels) -> "Projection | None":
        """Absorb the larger factor. Return None if the other one needs more than `max_terms`."""
        small, large = sorted((factor, self.factor), key=lambda f: len(f.counts))
        if small is large:
            return self
        parents = small.codes[large.get_representative_indices()]
        is_nested = (parents[large.codes] == small.codes).all()
        if not is_nested and len(small.counts) + self.basis.shape[1] > self.max_terms:
            return None
        projection = self if large is self.factor else Projection(large).add_terms(self.basis)
        return projection if is_nested else projection.add_terms(build_dummies(small))

    def take(self, order: IntArray) -> "Projection":
        """Return the model with its rows permuted."""
        factor = self.factor._replace(codes=self.factor.codes[order])
        return Projection(factor).add_orthonormal(self.basis[order])

    def take_head(self, count: int) -> "Projection":
        """Return the model of the first rows."""
        return Projection(find_levels(self.factor.codes[:count])).add_terms(self.basis[:count])

    def reweight(self, weights: FloatArray) -> Self:
        """Return the weighted least-squares version of the model."""
        (codes, counts, _), weighted = self.factor, copy(self)
        weights = weights / weights.mean()
        weighted.root_weights = roots = np.sqrt(weights)[:, None]
        totals = np.bincount(codes, weights, len(counts))
        means = self._indicators @ (self.basis * weights[:, None]) / totals[:, None]
        weighted._buffer = None
        weighted.basis = np.linalg.qr(roots * (self.basis - means[codes]))[0]
        leverages = weights / totals[codes] + np.vecdot(weighted.basis, weighted.basis)
        weighted.leverages = np.minimum(leverages, MAX_LEVERAGE)
        return weighted

    def compute_block_leverages(self, blocks: IntArray) -> FloatArray:
        """Return the leverage of each row's block, apart from levels that lie within one block."""
        roots = np.ones(self.n) if self.root_weights is None else self.root_weights[:, 0]
        by_block = build_indicators(blocks, blocks.max() + 1) * roots
        totals, level_totals = by_block @ roots, self._indicators @ roots**2
        shared = (by_block @ (self._indicators * roots).T).tocoo()
        shares = shared.data / level_totals[shared.col]
        shares *= shared.data * (shares < 1 - 1e-9)
        factor_part = np.bincount(shared.row, shares, len(totals))
        leverages = (factor_part + ((by_block @ self.basis) ** 2).sum(axis=1)) / totals
        # A block with its own fixed effect has a leverage of 1, which does not affect its products.
        is_absorbed = leverages > 1 - 1e-9
        leverages[is_absorbed] = 1 - (self.residual_df + is_absorbed.sum()) / self.n
        min_leverage = max(self.basis.shape[1] - is_absorbed.sum(), 0) / self.n
        return leverages.clip(min_leverage, MAX_BLOCK_LEVERAGE)[blocks]

    def fit_residuals(self, targets: Targets, target_count: int) -> Targets:
        """Return a function for the residuals of `targets`, which are never stored whole."""
        codes, counts, _ = self.factor
        chunks = list(iter_chunks(self.n, target_count, 2**20))
        if len(chunks) == 1 and self.root_weights is None:
            return self.compute_residuals(targets(chunks[0])).__getitem__
        roots = np.ones((self.n, 1)) if self.root_weights is None else self.root_weights
        coefficients = np.zeros((self.basis.shape[1], target_count))
        for rows in chunks if len(coefficients) else []:
            coefficients += (self.basis[rows] * roots[rows]).T @ targets(rows)
        averages = (self._indicators * roots.T**2 / (self._indicators @ roots**2)).tocsr()

        def compute_means(levels: IntArray) -> FloatArray:
            selected, means = averages[levels].tocoo(), np.zeros((len(levels), target_count))
            for chunk in iter_chunks(selected.nnz, target_count, 2**20):
                indices = selected.row[chunk] - (first := selected.row[chunk.start])
                shares = build_indicators(indices, indices[-1] + 1) * selected.data[chunk]
                means[first : first + indices[-1] + 1] += shares @ targets(selected.col[chunk])
            return means

        is_stored = len(counts) * target_count <= MAX_FACTOR_MEANS
        stored_means = compute_means(np.arange(len(counts) if is_stored else 0))
        get_means = stored_means.__getitem__ if is_stored else compute_means

        def compute_residuals(rows: Rows) -> FloatArray:
            values = targets(rows) - get_means(codes[rows] if len(counts) > 1 else codes[:1])
            if self.root_weights is not None:
                values *= roots[rows]
            values -= self.basis[rows] @ coefficients
            return values

        return compute_residuals

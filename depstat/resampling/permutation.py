"""Random permutations of all rows, and of the rows within each stratum."""

from dataclasses import dataclass
from typing import override

import numpy as np
import scipy

from depstat.backend import NUMPY, Array, Backend, IntArray
from depstat.data.column import Levels
from depstat.resampling.protocols import ExchangeableScheme, ResampleIndices, ResamplingScheme

MAX_SORTED_ROWS = 2**16


@dataclass(frozen=True)
class Permutation(ExchangeableScheme):
    n: int
    has_fixed_margins = True

    @override
    def draw_indices(
        self, rng: np.random.Generator, resample_count: int, backend: Backend = NUMPY
    ) -> ResampleIndices:
        shape = (resample_count, self.n)
        if self.n > MAX_SORTED_ROWS:
            shuffled = rng.permuted(np.broadcast_to(np.arange(self.n), shape), axis=1)
            return ResampleIndices(backend.from_numpy(shuffled))
        return ResampleIndices(_sort_random_keys(rng, shape, backend))

    @override
    def draw_tables(
        self, rng: np.random.Generator, resample_count: int, rows: IntArray, columns: IntArray
    ) -> IntArray:
        if rows.max() < columns.max():
            return self.draw_tables(rng, resample_count, columns, rows).mT
        if self.n - rows.max() <= min(self.n / 8, 3 * len(rows) * len(columns)):
            return _draw_sparse_tables(rng, resample_count, rows, columns)
        if self.n <= 10**6:
            return scipy.stats.random_table.rvs(
                rows, columns, size=resample_count, random_state=rng
            )
        # scipy tabulates n log factorials on each call, which here costs more than the draws.
        tables = np.empty((resample_count, len(rows), len(columns)), dtype=np.int64)
        for table in tables:
            remaining = columns.copy()
            for i, count in enumerate(rows):
                table[i] = rng.multivariate_hypergeometric(remaining, count)
                remaining -= table[i]
        return tables


def _sort_random_keys(
    rng: np.random.Generator,
    shape: tuple[int, int],
    backend: Backend,
    codes: IntArray | None = None,
) -> Array:
    """Return random permutations, which keep any sorted `codes` in order.

    Sorting keys with the index in their low bits is vectorized, unlike a shuffle. At least 31
    random bits remain, so a row's key seldom ties with another of its stratum.
    """
    keys = backend.from_numpy(rng.integers(2**64, size=shape, dtype=np.uint64).view(np.int64))
    labels, shift = np.arange(shape[1]), 0 if codes is None else int(codes[-1]).bit_length() + 1
    if codes is not None:
        labels |= codes.astype(np.int64) << (64 - shift)
    keys &= -MAX_SORTED_ROWS & (2 ** (64 - shift) - 1) if shift else -MAX_SORTED_ROWS
    keys |= backend.from_numpy(labels)
    if backend == NUMPY:
        keys.sort()
    else:
        keys = keys.sort().values
    keys &= MAX_SORTED_ROWS - 1
    return keys


def _draw_sparse_tables(
    rng: np.random.Generator, count: int, rows: IntArray, columns: IntArray
) -> IntArray:
    """Draw a partner for each observation outside the largest row, which then gets the rest."""
    mode, n, size = rows.argmax(), rows.sum(), len(rows) * len(columns)
    levels = np.arange(len(rows)).repeat(np.where(np.arange(len(rows)) == mode, 0, rows))
    partners = np.sort(rng.integers(n, size=(count, len(levels))))
    while (is_repeated := partners[:, 1:] == partners[:, :-1]).any():
        partners[:, 1:][is_repeated] = rng.integers(n, size=np.count_nonzero(is_repeated))
        partners.sort()
    cells = np.cumsum(columns).searchsorted(partners, "right") + size * np.arange(count)[:, None]
    cells += len(columns) * rng.permuted(np.broadcast_to(levels, cells.shape), axis=1)
    tables = np.bincount(cells.ravel(), minlength=count * size).reshape(count, len(rows), -1)
    tables[:, mode] = columns - tables.sum(axis=1)
    return tables


@dataclass(frozen=True)
class StratifiedPermutation(ResamplingScheme):
    """Permutes the rows within each of `strata`, by which the rows must be sorted."""

    strata: Levels

    @override
    def draw_indices(
        self, rng: np.random.Generator, resample_count: int, backend: Backend = NUMPY
    ) -> ResampleIndices:
        codes = self.strata.codes
        if len(codes) <= MAX_SORTED_ROWS:
            return ResampleIndices(
                _sort_random_keys(rng, (resample_count, len(codes)), backend, codes)
            )
        keys = backend.from_numpy(2 * codes + rng.random((resample_count, len(codes))))
        return ResampleIndices(keys.argsort(-1))

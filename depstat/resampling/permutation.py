"""Random permutations of all rows, and of the rows within each stratum."""

from dataclasses import dataclass
from typing import override

import numpy as np
import scipy

from depstat.backend import NUMPY, Backend, IntArray, get_namespace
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
        # Sorting random keys with the index in their low bits is vectorized, unlike a shuffle.
        # The remaining 48 bits tie in fewer than one permutation in 100,000.
        keys = backend.from_numpy(rng.integers(2**64, size=shape, dtype=np.uint64).view(np.int64))
        keys &= -MAX_SORTED_ROWS
        keys |= get_namespace(keys).arange(self.n, device=keys.device)
        if backend == NUMPY:
            keys.sort()
        else:
            keys = keys.sort().values
        keys &= MAX_SORTED_ROWS - 1
        return ResampleIndices(keys)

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
        keys = backend.from_numpy(2 * codes + rng.random((resample_count, len(codes))))
        return ResampleIndices(keys.argsort(-1))

"""Independent draws with replacement from x and from y."""

from dataclasses import dataclass
from typing import override

import numpy as np

from depstat.backend import NUMPY, Backend, IntArray
from depstat.data.column import Levels
from depstat.resampling.protocols import ExchangeableScheme, ResampleIndices, ResamplingScheme


@dataclass(frozen=True)
class Bootstrap(ExchangeableScheme):
    n: int
    has_fixed_margins = False

    @override
    def draw_indices(
        self, rng: np.random.Generator, resample_count: int, backend: Backend = NUMPY
    ) -> ResampleIndices:
        indices = backend.from_numpy(rng.integers(self.n, size=(resample_count, 2, self.n)))
        return ResampleIndices(indices[:, 0], indices[:, 1])

    @override
    def draw_tables(
        self, rng: np.random.Generator, resample_count: int, rows: IntArray, columns: IntArray
    ) -> IntArray:
        probabilities = np.outer(rows / self.n, columns / self.n)
        counts = rng.multinomial(self.n, probabilities.ravel(), resample_count)
        return counts.reshape(-1, *probabilities.shape)


@dataclass(frozen=True)
class StratifiedBootstrap(ResamplingScheme):
    """Draws within each of `strata`, by which the rows must be sorted."""

    strata: Levels

    @override
    def draw_indices(
        self, rng: np.random.Generator, resample_count: int, backend: Backend = NUMPY
    ) -> ResampleIndices:
        codes, counts, _ = self.strata
        offsets = rng.integers(counts[codes], size=(resample_count, 2, len(codes)))
        indices = backend.from_numpy((np.cumsum(counts) - counts)[codes] + offsets)
        return ResampleIndices(indices[:, 0], indices[:, 1])

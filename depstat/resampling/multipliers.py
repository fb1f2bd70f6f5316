"""Multipliers for the wild bootstrap of residual products."""

from typing import override

import numpy as np

from depstat.backend import FloatArray
from depstat.resampling.protocols import MultiplierScheme


class SignFlip(MultiplierScheme):
    @override
    def draw_multipliers(
        self, rng: np.random.Generator, resample_count: int, block_count: int
    ) -> FloatArray:
        return np.array([-1.0, 1.0]).take(
            rng.integers(2, size=(resample_count, block_count), dtype=bool)
        )


class GaussianMultipliers(MultiplierScheme):
    """Simulates the normal limit of the sums."""

    @override
    def draw_multipliers(
        self, rng: np.random.Generator, resample_count: int, block_count: int
    ) -> FloatArray:
        return rng.normal(size=(resample_count, block_count))

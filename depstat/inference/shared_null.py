"""Permutation statistics that the tests of a screen draw once and share."""

from typing import Any, override

import numpy as np

from depstat.backend import NUMPY, FloatArray
from depstat.inference.budget import SharedNulls
from depstat.inference.monte_carlo import draw_null_statistics
from depstat.inference.samplers import NullSampler


class SharedSampler(NullSampler):
    """Replays the draws of all samplers with an equal `key`, whose distributions must be equal."""

    def __init__(self, sampler: NullSampler, cache: SharedNulls, key: Any) -> None:
        self._sampler, self._cache, self._key, self._position = sampler, cache, key, 0
        self.n, self.observed, self.cost = sampler.n, sampler.observed, sampler.cost
        self.elements_per_resample, self.backend = 1, NUMPY

    @override
    def draw_statistics(self, rng: np.random.Generator, resample_count: int) -> FloatArray:
        key, draws = (self._key, self._position, resample_count), self._cache.draws
        if key not in draws:
            generator = np.random.default_rng([self._cache.seed, self._position])
            draws[key] = draw_null_statistics(self._sampler, resample_count, generator)
        self._position += resample_count
        return draws[key]

"""Samplers of a null distribution, each of which joins a statistic to a resampling scheme."""

from typing import Protocol, override

import numpy as np

from depstat.backend import NUMPY, Backend, FloatArray, to_numpy
from depstat.conditioning.moments import MAX_BLOCKS, ResidualMoments
from depstat.measures.pair_statistic import PairStatistic, SupportsTables
from depstat.resampling.protocols import ExchangeableScheme, MultiplierScheme, ResamplingScheme


class NullSampler(Protocol):
    """The attributes mean the same as those of `PairStatistic`."""

    n: int
    observed: float
    cost: float
    elements_per_resample: int
    min_batch_size: int = 1
    backend: Backend

    def draw_statistics(self, rng: np.random.Generator, resample_count: int) -> FloatArray: ...


class IndexSampler(NullSampler):
    """Evaluates a statistic on a scheme's indices, by the fast paths if it is exchangeable."""

    def __init__(self, statistic: PairStatistic, scheme: ResamplingScheme) -> None:
        self._statistic, self._scheme = statistic, scheme
        self.n, self.observed, self.cost = statistic.n, statistic.observed, statistic.cost
        self.elements_per_resample = statistic.elements_per_resample
        self.min_batch_size = statistic.min_batch_size
        self._evaluate, self._margins = statistic.evaluate_indices, None
        if isinstance(scheme, ExchangeableScheme):
            self._evaluate = statistic.evaluate_exchangeable
            if isinstance(statistic, SupportsTables):
                self._margins = statistic.get_table_margins()
        self.backend = NUMPY if self._margins else statistic.backend

    @override
    def draw_statistics(self, rng: np.random.Generator, resample_count: int) -> FloatArray:
        scheme, statistic = self._scheme, self._statistic
        if self._margins is None:
            return to_numpy(self._evaluate(*scheme.draw_indices(rng, resample_count, self.backend)))
        assert isinstance(scheme, ExchangeableScheme)
        assert isinstance(statistic, SupportsTables)
        tables = scheme.draw_tables(rng, resample_count, *self._margins)
        return statistic.evaluate_tables(tables, has_fixed_margins=scheme.has_fixed_margins)


class MultiplierSampler(NullSampler):
    """Multiplies the block sums of all components alike, and takes the largest statistic."""

    def __init__(self, components: list[ResidualMoments], scheme: MultiplierScheme) -> None:
        self._components, self._scheme, first = components, scheme, components[0]
        self.n, self.backend, self._block_count = first.n, first.backend, first.block_count
        self.observed = max(moments.observed for moments in components)
        self.cost = sum(m.block_count * m.sums.size + m.reduction_cost for m in components)
        self.elements_per_resample = max(MAX_BLOCKS, *(m.sums.size for m in components))

    @override
    def draw_statistics(self, rng: np.random.Generator, resample_count: int) -> FloatArray:
        multipliers = self._scheme.draw_multipliers(rng, resample_count, self._block_count)
        multipliers = self.backend.from_numpy(multipliers)
        return np.max([to_numpy(m.evaluate_multipliers(multipliers)) for m in self._components], 0)

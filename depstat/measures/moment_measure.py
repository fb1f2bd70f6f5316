"""The base class of the measures that reduce the cross-moments of orthonormal features."""

from functools import lru_cache
from typing import ClassVar, override

import numpy as np

from depstat.backend import NUMPY, Backend, FloatArray, iter_chunks, to_numpy
from depstat.data import Variable
from depstat.data.batch import SampleBatch
from depstat.features.basis import Features, FeatureWeights
from depstat.features.cross_sums import compute_cross_sums
from depstat.features.feature_map import FeatureMap, get_ordered_basis
from depstat.features.ranks import get_untied_cells
from depstat.measures.moment_statistic import MomentStatistic
from depstat.measures.pair_statistic import PairStatistic
from depstat.measures.protocols import Measure, SupportsBatches, SupportsMoments
from depstat.measures.reductions import MomentReduction, SumOfSquares


class MomentMeasure(FeatureMap, Measure, SupportsMoments, SupportsBatches):
    """A subclass defines its bases and `reduction_type`, and inherits every capability."""

    reduction_type: ClassVar[type[MomentReduction]] = SumOfSquares

    @override
    def supports_weights(self, x: Variable, y: Variable) -> bool:
        return True

    @override
    def get_reduction(self, x: FeatureWeights, y: FeatureWeights) -> MomentReduction:
        return _get_reduction(self.reduction_type, x, y)

    @override
    def bind_moments(self, x: Variable, y: Variable, backend: Backend = NUMPY) -> MomentStatistic:
        a, b = self.get_features(x), self.get_features(y)
        reduction = self.get_reduction(a.basis.weights, b.basis.weights)
        return MomentStatistic(a, b, reduction, x.design, backend)

    @override
    def bind_pair(self, x: Variable, y: Variable, backend: Backend = NUMPY) -> PairStatistic:
        return self.bind_moments(x, y, backend)

    @override
    def bind_untied_ranks(self, n: int) -> MomentStatistic | None:
        cells, counts = get_untied_cells(n)
        basis = get_ordered_basis(self, tuple(counts.tolist()))
        features = Features(cells, basis)
        return MomentStatistic(features, features, self.get_reduction(basis.weights, basis.weights))

    @override
    def evaluate_batch(self, batch: SampleBatch, backend: Backend) -> FloatArray | None:
        statistic = self.bind_untied_ranks(batch.n) if batch.is_untied else None
        if statistic is None:
            return None
        cells, basis = statistic.x.codes, statistic.x.basis.to_backend(backend)
        if "y_cells" not in batch.cache:
            batch.cache["y_cells"] = cells.take(batch.y_ranks_by_x)
        x_cells, y_cells = map(backend.from_numpy, (cells[None], batch.cache["y_cells"]))
        chunks = iter_chunks(len(y_cells), statistic.elements_per_resample, backend.chunk_size)
        sums = (compute_cross_sums(basis, basis, x_cells, y_cells[chunk]) for chunk in chunks)
        return np.concatenate([to_numpy(statistic.reduce_sums(part)) for part in sums])


@lru_cache(maxsize=256)
def _get_reduction(
    reduction_type: type[MomentReduction], x: FeatureWeights, y: FeatureWeights
) -> MomentReduction:
    return reduction_type(x, y)

"""Distance covariance (Szekely, Rizzo and Bakirov 2007)."""

from dataclasses import dataclass
from typing import Any, Literal, override

import numpy as np

from depstat.backend import NUMPY, Backend, FloatArray, IntArray, iter_chunks, to_numpy
from depstat.data import Column, Sample, Variable
from depstat.data.batch import SampleBatch
from depstat.features.basis import Basis, Features, get_category_counts
from depstat.features.landmarks import Points
from depstat.features.ranks import MAX_CELLS, get_rank_cells
from depstat.features.whitening import compute_whitening_matrix, fit_pca
from depstat.measures.dcov_statistics import (
    METHOD_NAME,
    CategoricalDCov,
    DCovCoefficients,
    MultivariateDCov,
    UnivariateDCov,
    compute_dense_squared_dcov,
    compute_squared_dcov,
    load_kernels,
)
from depstat.measures.moment_measure import MomentMeasure
from depstat.measures.pair_statistic import PairStatistic
from depstat.measures.precomputed import PrecomputedDCov, PrecomputedMeasure, read_distance_sample
from depstat.measures.protocols import Measure, PenaltySpec, SupportsEstimate, SupportsPenalty
from depstat.validation import check_choice

LANDMARK_COUNT = 128
MAX_DENSE_BATCH_ROWS = 2000


@dataclass(frozen=True, kw_only=True)
class DCov(MomentMeasure, SupportsEstimate, SupportsPenalty):
    """n times the squared distance covariance, as R's `energy::dcov.test` reports it.

    Different categories are at distance 1, ordered categories are numbered consecutively, and
    dates are measured in days.

    Parameters
    ----------
    metric : {"euclidean", "precomputed"}
        With "precomputed", `x` and `y` of `independence_test` are square matrices of distances.

    Examples
    --------
    >>> from depstat import independence_test
    >>> round(independence_test([0, 0, 1, 1], [0, 0, 4, 4], method=DCov()).statistic, 6)
    4.0
    """

    metric: Literal["euclidean", "precomputed"] = "euclidean"

    name = "dcov"
    title = "Distance covariance (dCov)"
    symbol = "nV^2"
    estimate_name = "distance"

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, ("euclidean", "precomputed"))

    @override
    def read_custom_sample(self, x: Any, y: Any) -> Sample | None:
        return read_distance_sample(x, y) if self.metric == "precomputed" else None

    @override
    def select_for_sample(self, x: Variable, y: Variable, needs_moments: bool = False) -> Measure:
        return PrecomputedMeasure() if self.metric == "precomputed" else self

    def bind_coefficients(self, x: Variable, y: Variable) -> DCovCoefficients:
        if self.metric == "precomputed":
            return PrecomputedDCov(x, y)
        if all(len(v.columns) == 1 and v.columns[0].kind == "nominal" for v in (x, y)):
            return CategoricalDCov(x.columns[0], y.columns[0])
        return _bind_distances(x.expand_rows(), y.expand_rows(), NUMPY)

    @override
    def supports_weights(self, x: Variable, y: Variable) -> bool:
        return _has_exact_features(x) and _has_exact_features(y)

    @override
    def bind_pair(self, x: Variable, y: Variable, backend: Backend = NUMPY) -> PairStatistic:
        has_exact_features = _has_exact_features(x) and _has_exact_features(y)
        return (self.bind_moments if has_exact_features else _bind_distances)(x, y, backend)

    @override
    def compute_estimate(self, x: Variable, y: Variable) -> float:
        return self.bind_coefficients(x, y).compute_correlation()

    @override
    def describe_penalty(self) -> PenaltySpec:
        return PenaltySpec(kernel="distances", uses_ranks=False)

    @override
    def bind_untied_ranks(self, n: int) -> None:
        return None

    @override
    def evaluate_batch(self, batch: SampleBatch, backend: Backend) -> FloatArray | None:
        if not batch.is_numeric or self.metric == "precomputed":
            return None
        n = batch.n
        if backend == NUMPY or n > MAX_DENSE_BATCH_ROWS:
            sides = batch.x.sorted_values, batch.y.sorted_values[batch.y_replicates]
            x, y = (values - values[:, n // 2, None] for values in sides)
            sums = load_kernels().compute_univariate_sums(x, batch.y_ranks_by_x, y, False)
            return n * compute_squared_dcov(sums, n)
        x, y = map(backend.from_numpy, batch.get_values())
        distances = (
            [abs(values[chunk, None] - values[chunk, :, None]) for values in (x, y)]
            for chunk in iter_chunks(len(x), n**2, backend.chunk_size)
        )
        return n * np.concatenate([to_numpy(compute_dense_squared_dcov(*d)) for d in distances])

    # The inner products of the features equal minus the doubly centred distances.

    @override
    def build_features(self, variable: Variable) -> Features:
        if len(variable.columns) == 1:
            return self.build_column_features(variable.columns[0])
        return Features(variable.levels.codes, self.build_joint_basis(variable))

    @override
    def build_column_features(self, column: Column) -> Features:
        if column.kind == "nominal":
            counts = get_category_counts(column)
            pca = fit_pca(counts, np.eye(len(counts)), 0)
            return Features(column.levels.codes, pca.build_basis(counts))
        codes, counts, level_cells = get_rank_cells(column)
        values = np.multiply(*column.get_scaled_values(METHOD_NAME))
        means = np.bincount(level_cells, values * column.levels.counts) / counts
        steps = np.tri(len(counts), len(counts) - 1, -1) * np.sqrt(2 * np.abs(np.diff(means)))
        tolerance = 1e-9 if column.n_levels <= MAX_CELLS else 0.04
        return Features(codes, fit_pca(counts, steps, tolerance).build_basis(counts))

    @override
    def build_joint_basis(self, variable: Variable) -> Basis:
        levels = variable.levels
        points = Points.from_values(variable, levels.get_representative_indices(), METHOD_NAME)
        landmarks = points.select_landmarks(LANDMARK_COUNT)
        centering = np.eye(len(landmarks)) - 1 / len(landmarks)

        def compute_distances(cells: IntArray) -> FloatArray:
            return np.sqrt(points.compute_squared_distances(cells, landmarks))

        whitening = compute_whitening_matrix(-centering @ compute_distances(landmarks) @ centering)
        pca = fit_pca(levels.counts, lambda cells: compute_distances(cells) @ whitening)
        return pca.build_basis(levels.counts)


def _has_exact_features(variable: Variable) -> bool:
    column, *others = variable.columns
    return not others and (column.is_unordered or column.n_levels <= MAX_CELLS)


def _bind_distances(
    x: Variable, y: Variable, backend: Backend
) -> UnivariateDCov | MultivariateDCov:
    if len(x.columns) > 1 or len(y.columns) > 1:
        return MultivariateDCov(x, y, backend)
    return UnivariateDCov(x.columns[0], y.columns[0])

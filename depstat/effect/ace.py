"""Alternating conditional expectations on orthonormal features, for several training sets."""

from functools import lru_cache

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.features.basis import Basis, ContrastBasis, FeatureWeights

ITERATION_COUNT = 4  # the start is already the leading singular vector
MAX_CORRECTED_CELLS = 30_000  # with more, the features are orthonormal enough in each training set
PRIOR_LEVEL_COUNT = 10  # a label with this many rows has its effect halved


class _Shrinker:
    """James-Stein shrinkage of each band, times the posterior probability of a signal in it."""

    def __init__(self, weights: FeatureWeights) -> None:
        self._bands = weights.profiles
        self._sizes = self._bands.sum(axis=1)
        self._prior_log_odds = 1.25 * np.minimum(np.arange(len(self._sizes)), 2)  # against a signal
        self._feature_threshold = 3 + 2 * np.log(weights.size)
        self.initial_weights = np.cumsum(self._sizes) ** -0.5 @ self._bands
        self.initial_weights /= self.initial_weights.max()
        self._min_factors = 0.1 * self.initial_weights**8
        self.is_single_band = len(self._sizes) == 1

    def __call__(self, means: FloatArray, precision: FloatArray) -> FloatArray:
        """Return unit vectors, from (m, p) means whose errors have (m, 1) precisions."""
        if not self.is_single_band:
            squares = means * means * precision + 1e-12
            ratio = np.maximum(squares @ self._bands.T / self._sizes, 1)
            evidence = self._sizes / 2 * (ratio - 1 - np.log(ratio)) - self._prior_log_odds
            by_band = (scipy.special.expit(evidence) * (1 - 1 / ratio)) @ self._bands
            factor = np.maximum(by_band, 1 - self._feature_threshold / squares)
            means = means * np.maximum(factor, self._min_factors)
        return _normalize_rows(means)


_get_shrinker = lru_cache(maxsize=64)(_Shrinker)


def _normalize_rows(vectors: FloatArray) -> FloatArray:
    return vectors / np.sqrt(np.vecdot(vectors, vectors) + 1e-300)[:, None]


class TrainingBasis:
    """The basis of one variable in each training set: all folds but one and, last, all rows."""

    def __init__(self, basis: Basis, held_out: list[tuple[IntArray, IntArray | None]]) -> None:
        """`held_out` has the cell indices of each fold, and their counts unless those are 1."""
        self._basis, self.shrink = basis, _get_shrinker(basis.weights)
        sizes = [len(cells) if counts is None else counts.sum() for cells, counts in held_out]
        self.row_counts = basis.counts.sum() - np.array([*sizes, 0])[:, None]
        self._probability_shift = None
        if basis.is_stored and basis.cell_count <= MAX_CORRECTED_CELLS:
            tables = [np.bincount(cells, w, basis.cell_count) for cells, w in held_out]
            counts = basis.counts - np.array([*tables, 0 * tables[0]])
            probabilities = counts / self.row_counts.clip(1)
            self._probability_shift = probabilities - probabilities[-1]

    def damp_rare_levels(self, weights: FloatArray) -> FloatArray:
        """Apply the square root of a ridge penalty on the labels, along the last axis."""
        counts = self._basis.counts
        if not isinstance(self._basis, ContrastBasis) or counts.min() > 5 * PRIOR_LEVEL_COUNT:
            return weights
        factors = np.sqrt(counts / (counts + PRIOR_LEVEL_COUNT)) * counts / counts.sum()
        return self._basis.project(self._basis.expand(weights) * factors)

    def refit(self, weights: FloatArray, means: FloatArray) -> FloatArray:
        """Regress the other transformation on these features, given their mean products."""
        # The features are orthonormal over all rows, and only nearly so in a training set.
        if self._probability_shift is not None:
            correction = self._basis.project(self._probability_shift * self._basis.expand(weights))
            means = means - np.vecdot(weights, means)[:, None] * correction
        residual_variance = np.maximum(1 - np.vecdot(weights, means) ** 2, 1e-3)
        return self.shrink(means, self.row_counts / residual_variance[:, None])


def fit_ace(
    moments: FloatArray, x: TrainingBasis, y: TrainingBasis
) -> tuple[FloatArray, FloatArray]:
    """Return the weights of the features in f and in g, for (m, p, q) mean products."""
    moments = x.damp_rare_levels(y.damp_rare_levels(moments).mT).mT
    damped = moments * (x.shrink.initial_weights[:, None] * y.shrink.initial_weights)
    strongest = np.vecdot(damped, damped).argmax(axis=1)
    v = damped[np.arange(len(damped)), strongest]
    for _ in range(30 if x.shrink.is_single_band and y.shrink.is_single_band else 4):
        u = (damped @ v[:, :, None]).mT
        v = _normalize_rows((u @ damped)[:, 0])
    u = _normalize_rows(u[:, 0] * x.shrink.initial_weights)
    v = _normalize_rows(v * y.shrink.initial_weights)
    for _ in range(ITERATION_COUNT):
        u = x.refit(u, (moments @ v[:, :, None])[:, :, 0])
        v = y.refit(v, (u[:, None, :] @ moments)[:, 0])
    return _normalize_rows(x.damp_rare_levels(u)), _normalize_rows(y.damp_rare_levels(v))

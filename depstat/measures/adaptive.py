"""The default statistic: a chi-squared KDE statistic, averaged over bandwidths."""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar, override

import numpy as np
import scipy

from depstat.backend import FloatArray
from depstat.data import Column, Variable
from depstat.features.basis import Basis, Features, FeatureWeights
from depstat.features.joint import JointFeatureMap
from depstat.features.ranks import compute_orthonormal_cosines
from depstat.features.whitening import compute_whitening_matrix
from depstat.measures.kde import Chi2
from depstat.measures.moment_measure import MomentMeasure
from depstat.measures.protocols import Measure, PenaltySpec, SupportsMoments, SupportsPenalty
from depstat.measures.reductions import BayesMixture
from depstat.measures.sparse_table import RegularizedChi2, is_sparse_table

CUTOFF_ORDERS = (2.5, 5.0, 10.0, 24.0)
# Prior weights: linear and quadratic in the ranks, the same in normal scores, then each cutoff.
PRIORS = (3, 1.5, 1.2, 0.5, 1.4, 1.4, 1, 0.5)
# Residuals are closer to normal, and their dependence is more often monotone.
RESIDUAL_PRIORS = (1.5, 0.7, 5, 0.7, 0.8, 0.6, 0.4, 0.2)
# Few rows rarely show a rough relation, and must not miss one that a correlation test finds. Their
# extra weight on the linear term fades in steps, so that the power grows with the rows.
SMALL_SAMPLE_WEIGHTS = {100: 10, 140: 6, 200: 3.5, 280: 1.8, 400: 0.7}  # by the most rows
MAX_WINSORIZED_ROWS = 128  # on more, normal scores are as efficient as the values


@dataclass(frozen=True, kw_only=True)
class Adaptive(MomentMeasure, SupportsPenalty):
    """The log of a mean of Bayes factors, over smoothers of the ranks from linear to rough.

    Two unordered variables have nothing to smooth, so they get Pearson's statistic, which is
    regularized if some labels are rare.

    Examples
    --------
    >>> from depstat import independence_test
    >>> x = np.linspace(-1, 1, 300)
    >>> independence_test(x, x**2, method=Adaptive()).pvalue < 1e-9
    True
    """

    name = "adaptive"
    title = "Adaptive"
    symbol = "log BF"
    reduction_type = BayesMixture
    has_fine_scale_test = True
    priors: ClassVar[tuple[float, ...]] = PRIORS

    def _count_cosines(self, counts: tuple[int, ...]) -> int:
        return 24

    def _get_priors(self, n: int) -> tuple[float, ...]:
        extra = next((weight for size, weight in SMALL_SAMPLE_WEIGHTS.items() if n <= size), 0)
        return tuple(prior + extra * (index == 2) for index, prior in enumerate(self.priors))

    def _get_linear_odds(self, n: int) -> float:
        """Return the prior of the span of several columns' trends. The others sum to 0.85."""
        return 0.2

    def _build_marginal_features(self, column: Column) -> Features:
        """Return the features of one column of several."""
        return self.build_column_features(column)

    @override
    def select_for_sample(self, x: Variable, y: Variable, needs_moments: bool = False) -> Measure:
        if not (x.is_unordered and y.is_unordered):
            return self
        return RegularizedChi2() if not needs_moments and is_sparse_table(x, y) else Chi2()

    @override
    def select_for_residuals(self) -> SupportsMoments:
        return _ResidualAdaptive()

    @override
    def describe_penalty(self) -> PenaltySpec:
        return PenaltySpec(kernel="adaptive")

    @override
    def build_ordered_basis(self, counts: tuple[int, ...]) -> Basis:
        values = compute_orthonormal_cosines(counts, self._count_cosines(counts))
        priors = self._get_priors(sum(counts))
        return Basis.from_values(counts, values, _get_cosine_weights(values.shape[1], priors))

    @override
    def build_joint_basis(self, variable: Variable) -> Basis:
        # The mixture covers single columns, additive effects, products and smooth interactions.
        joint = JointFeatureMap(variable, self._build_marginal_features)
        coordinates, builder = joint.coordinates, _WeightsBuilder()
        for block, is_ordered in joint.blocks:
            size = len(block)
            profiles = _build_marginal_profiles(size) if is_ordered else np.ones((1, size))
            builder.add(coordinates[:, block], profiles, 0.4 / len(variable.columns))
        for degree in (1, 2):
            blocks = [block[:degree] if is_ordered else block for block, is_ordered in joint.blocks]
            prior = self._get_linear_odds(variable.n) if degree == 1 else 0.1
            builder.add_span(coordinates[:, np.concatenate(blocks)], prior)
        for index in joint.products:
            builder.add_span(coordinates[:, [index]], 0.2 / len(joint.products))
        builder.add_spectrum(coordinates[:, joint.kernel], 0.15)
        return Basis(variable.levels.counts, joint.evaluate, builder.build())


class _ResidualAdaptive(Adaptive):
    priors = RESIDUAL_PRIORS

    @override
    def _count_cosines(self, counts: tuple[int, ...]) -> int:
        """Keep the moments fewer than the rows that are off the mode of both variables."""
        return int(np.clip((sum(counts) - max(counts)) / sum(counts) ** 0.5, 2, 12))

    @override
    def _get_linear_odds(self, n: int) -> float:
        """Give the trends of several columns the share that those of one column have."""
        priors = self._get_priors(n)
        return 0.85 / (sum(priors) / (priors[0] + priors[2]) - 1)

    @override
    def build_column_features(self, column: Column) -> Features:
        """On few rows, the first feature is the winsorized value, which ranks would coarsen."""
        if len(column.data) > MAX_WINSORIZED_ROWS:
            return super().build_column_features(column)
        return self._build_marginal_features(column)

    @override
    def _build_marginal_features(self, column: Column) -> Features:
        codes, basis = features = super().build_column_features(column)
        if column.is_unordered:
            return features
        quartiles = np.sort(column.data)[[(len(codes) - 1) // 4, -1 - (len(codes) - 1) // 4]]
        if not np.isfinite(quartiles).all() or quartiles[0] == quartiles[1]:
            return features
        values = (column.data - quartiles[0]) / (quartiles[1] - quartiles[0])
        means = np.bincount(codes, values.clip(-1.5, 2.5)) / basis.counts  # Tukey's fences
        root = np.sqrt(basis.counts / len(codes))[:, None]
        raw = np.column_stack([np.ones(len(means)), means, basis.values[:, 1:]])
        weights = _get_cosine_weights(
            basis.size, self._get_priors(len(codes)), is_linear_first=True
        )
        return Features(
            codes,
            Basis.from_values(basis.counts, np.linalg.qr(root * raw)[0][:, 1:] / root, weights),
        )


@cache
def _get_cosine_weights(
    size: int, priors: tuple[float, ...], *, is_linear_first: bool = False
) -> FeatureWeights:
    """Return the weights of `size` cosines.

    Ties change the cosines but not these weights, so the asymptotic null depends on `size` alone.
    """
    u = (np.arange(1024) + 0.5) / 1024
    cosines = np.cos(np.pi * np.outer(np.arange(1, size + 1), u))
    normal = scipy.special.ndtri(u)
    polynomials = cosines @ np.column_stack([0.5 - u, (u - 0.5) ** 2, -normal, normal**2])
    if is_linear_first:
        polynomials[:, [0, 2]] = np.eye(size, 1)
    loadings = np.hstack([polynomials / np.linalg.norm(polynomials, axis=0), np.eye(size)])
    filters = np.array([_compute_lowpass_filter(size, cutoff) for cutoff in CUTOFF_ORDERS])
    profiles = scipy.linalg.block_diag(np.eye(4), filters)
    return FeatureWeights(profiles, np.array(priors) / sum(priors), loadings)


def _compute_lowpass_filter(size: int, cutoff: float) -> FloatArray:
    return 1 / (1 + (np.arange(size) / cutoff) ** 6)


def _build_marginal_profiles(size: int) -> FloatArray:
    """Return the profiles of one column of several: two single cosines, low-pass and flat."""
    return np.vstack([np.eye(size)[:2], _compute_lowpass_filter(size, 3.5), np.ones(size)])


class _WeightsBuilder:
    """Collects sets of orthonormal directions, each with its profiles and a total prior."""

    def __init__(self) -> None:
        self._loadings: list[FloatArray] = []
        self._profiles: list[FloatArray] = []
        self._priors: list[float] = []

    def add(self, directions: FloatArray, profiles: FloatArray, prior: float) -> None:
        self._loadings.append(directions)
        self._profiles.append(profiles)
        self._priors += [prior / len(profiles)] * len(profiles)

    def add_span(self, vectors: FloatArray, prior: float) -> None:
        """Weight all directions in the span of `vectors` equally."""
        if np.abs(vectors).max() > 1e-6:
            directions = vectors @ compute_whitening_matrix(vectors.T @ vectors)
            self.add(directions, np.ones((1, directions.shape[1])), prior)

    def add_spectrum(self, vectors: FloatArray, prior: float) -> None:
        """Weight the leading 10, and the leading 40, principal components of `vectors`."""
        directions = vectors @ compute_whitening_matrix(vectors.T @ vectors)
        filters = [_compute_lowpass_filter(directions.shape[1], cutoff) for cutoff in (10, 40)]
        self.add(directions, np.array(filters), prior)

    def build(self) -> FeatureWeights:
        priors = np.array(self._priors) / sum(self._priors)
        profiles = scipy.linalg.block_diag(*self._profiles)
        return FeatureWeights(profiles, priors, np.hstack(self._loadings))

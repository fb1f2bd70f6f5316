"""The randomized dependence coefficient of Lopez-Paz et al. (2013)."""

from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import override

import numpy as np

from depstat.backend import Array, FloatArray, IntArray, Seed, cast_like, get_namespace
from depstat.data import Column, Variable
from depstat.features.basis import Basis, Counts, get_category_counts
from depstat.features.joint import MarginalFeatures
from depstat.features.ranks import compute_midranks
from depstat.features.whitening import PCA, fit_pca
from depstat.measures.moment_measure import MomentMeasure
from depstat.measures.protocols import PenaltySpec, SupportsPenalty
from depstat.measures.reductions import LargestSingularValue, compute_largest_singular_value
from depstat.validation import as_generator, check_count

RANK_TOLERANCE = 1e-7  # the sines are nearly collinear; R's `cancor` uses this tolerance


@dataclass(frozen=True, kw_only=True)
class RDC(MomentMeasure, SupportsPenalty):
    """The largest canonical correlation between random sines of the ranks.

    Parameters
    ----------
    k : int
        The number of sines.
    s : float
        The scale of their frequencies.
    rng : int, Generator or None
        Seeds the frequencies, which are drawn once. The default makes the statistic reproducible.

    Examples
    --------
    >>> from depstat import independence_test
    >>> x = np.arange(50)
    >>> round(independence_test(x, x**3, method=RDC(k=10)).statistic, 6)
    1.0
    """

    k: int = 20
    s: float = 1 / 6
    rng: Seed = 0

    name = "rdc"
    title = "RDC"
    symbol = "RDC"
    reduction_type = LargestSingularValue

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", check_count("k", self.k, 1, 1000))
        if not isinstance(self.s, Real) or not 0 < self.s < np.inf:
            raise ValueError(f"`s` is {self.s!r}. Give a positive scale, such as 1/6.")
        generator = as_generator(self.rng)
        if not isinstance(self.rng, int):
            object.__setattr__(self, "rng", int(generator.integers(2**63)))

    def _compute_sines(self, ranks: Array) -> Array:
        """Return the (..., k) features of (..., d) ranks in [0, 1]."""
        d = ranks.shape[-1]
        weights = cast_like(_draw_projection(self, d), ranks)
        return get_namespace(ranks).sin(ranks @ weights[:d] + weights[d])

    @override
    def describe_penalty(self) -> PenaltySpec:
        reduce = compute_largest_singular_value
        return PenaltySpec(kernel="moments", reduce=reduce, build_features=self._compute_sines)

    @override
    def build_ordered_basis(self, counts: tuple[int, ...]) -> Basis:
        pca = fit_pca(counts, self._compute_sines(_compute_ranks(counts)), RANK_TOLERANCE)
        return _build_unweighted_basis(counts, pca)

    @override
    def build_joint_basis(self, variable: Variable) -> Basis:
        ranks = MarginalFeatures(variable, list(map(_encode_column, variable.columns)))
        counts = variable.levels.counts
        pca = fit_pca(counts, lambda cells: self._compute_sines(ranks(cells)), RANK_TOLERANCE)
        return _build_unweighted_basis(counts, pca)


@lru_cache(maxsize=32)
def _draw_projection(measure: RDC, d: int) -> FloatArray:
    return measure.s / (d + 1) * as_generator(measure.rng).normal(size=(d + 1, measure.k))


def _encode_column(column: Column) -> tuple[IntArray, FloatArray]:
    if column.is_unordered:
        return column.levels.codes, np.eye(len(get_category_counts(column)))
    return column.levels.codes, _compute_ranks(column.levels.counts)


def _compute_ranks(counts: Counts) -> FloatArray:
    """Return the average ranks divided by n, as Lopez-Paz et al. define them."""
    return compute_midranks(counts)[:, None] + 0.5 / np.sum(counts)


def _build_unweighted_basis(counts: Counts, pca: PCA) -> Basis:
    return pca.build_basis(counts, np.ones(len(pca.scales)))

"""The signed coefficients of Pearson and of Spearman."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, override

import numpy as np

from depstat.backend import NUMPY, Backend, FloatArray, IntArray
from depstat.data import Column, Variable
from depstat.data.column import get_ordered_column
from depstat.data.design import INDEPENDENT_ROWS, Design
from depstat.features.basis import Basis, Features, FeatureWeights
from depstat.features.ranks import compute_midranks
from depstat.measures.moment_statistic import MomentStatistic
from depstat.measures.protocols import Measure, SupportsMoments
from depstat.measures.reductions import DirectedMoment, MomentReduction, SumOfSquares
from depstat.validation import check_choice

type Alternative = Literal["two-sided", "less", "greater"]
DIRECTIONS = {"two-sided": 0, "less": -1, "greater": 1}
UNIT_WEIGHTS = FeatureWeights.from_variances(np.ones(1))


def build_score_features(codes: IntArray, counts: IntArray, scores: FloatArray) -> Features:
    """Return the standardized `scores` of the cells as a single feature."""
    return Features(codes, Basis.from_values(counts, scores[:, None], UNIT_WEIGHTS))


def bind_squared_moment(
    x: Features, y: Features, design: Design = INDEPENDENT_ROWS
) -> MomentStatistic:
    """Return the two-sided statistic of two single features, which has a corrected tail."""
    return MomentStatistic(x, y, SumOfSquares(UNIT_WEIGHTS, UNIT_WEIGHTS), design)


@dataclass(frozen=True, kw_only=True)
class Correlation(Measure):
    """The correlation of one score of each variable."""

    alternative: Alternative = "two-sided"
    symbol = "Z"
    coefficient_symbol: ClassVar[str]

    def __post_init__(self) -> None:
        check_choice("alternative", self.alternative, DIRECTIONS)

    @property
    def direction(self) -> int:
        """The sign of the correlation under the alternative, or 0 for either sign."""
        return DIRECTIONS[self.alternative]

    @abstractmethod
    def compute_level_scores(self, column: Column) -> FloatArray:
        """Return an increasing score of each level, on any scale."""

    def get_features(self, variable: Variable) -> Features:
        """Return the standardized score, or raise UntestableError if `variable` has no order."""
        if type(self) not in variable.cache:
            column = get_ordered_column(variable, self.name)
            codes, counts, _ = column.levels
            scores = self.compute_level_scores(column)
            scores = scores - scores @ counts / counts.sum()
            scores /= np.sqrt(scores**2 @ counts / counts.sum()) or 1.0
            variable.cache[type(self)] = build_score_features(codes, counts, scores)
        return variable.cache[type(self)]

    def compute_scores(self, variable: Variable) -> FloatArray:
        """Return the standardized score of each row."""
        codes, basis = self.get_features(variable)
        return basis.values[:, 0].take(codes)

    @override
    def supports_weights(self, x: Variable, y: Variable) -> bool:
        return True

    @override
    def bind_pair(self, x: Variable, y: Variable, backend: Backend = NUMPY) -> MomentStatistic:
        return CorrelationMoments(self).bind_moments(x, y, backend)


@dataclass(frozen=True)
class CorrelationMoments(SupportsMoments):
    """A correlation as a single moment, for the resampling tests of every design."""

    measure: Correlation

    @override
    def get_features(self, variable: Variable) -> Features:
        return self.measure.get_features(variable)

    @override
    def get_reduction(self, x: FeatureWeights, y: FeatureWeights) -> MomentReduction:
        return DirectedMoment(x, y, self.measure.direction)

    @override
    def bind_moments(self, x: Variable, y: Variable, backend: Backend = NUMPY) -> MomentStatistic:
        reduction = self.get_reduction(UNIT_WEIGHTS, UNIT_WEIGHTS)
        a, b = map(self.get_features, (x, y))
        return MomentStatistic(a, b, reduction, x.design, backend)


@dataclass(frozen=True, kw_only=True)
class Pearson(Correlation):
    """Pearson's correlation of the values. Ordered labels count as 0, 1, 2 and so on.

    Parameters
    ----------
    alternative : {"two-sided", "less", "greater"}
        The sign of the correlation under the alternative hypothesis.

    Examples
    --------
    >>> from depstat import independence_test
    >>> round(independence_test([1, 2, 3], [2, 1, 3], method=Pearson()).estimate, 6)
    0.5
    """

    name = "pearson"
    title = "Pearson's correlation"
    coefficient_symbol = "cor"

    @override
    def compute_level_scores(self, column: Column) -> FloatArray:
        return column.get_scaled_values("Pearson's correlation")[0]


@dataclass(frozen=True, kw_only=True)
class Spearman(Correlation):
    """Spearman's correlation of the ranks. Tied rows get their mean rank.

    Parameters
    ----------
    alternative : {"two-sided", "less", "greater"}
        The sign of the correlation under the alternative hypothesis.

    Examples
    --------
    >>> from depstat import independence_test
    >>> round(independence_test([1, 2, 30], [2, 1, 3], method=Spearman()).estimate, 6)
    0.5
    """

    name = "spearman"
    title = "Spearman's rank correlation"
    coefficient_symbol = "rho"

    @override
    def compute_level_scores(self, column: Column) -> FloatArray:
        codes, counts, _ = column.levels
        weights = column.design.sample_weights
        return compute_midranks(counts if weights is None else np.bincount(codes, weights))

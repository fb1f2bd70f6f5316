"""Chatterjee's (2021) rank correlation."""

from dataclasses import dataclass
from math import sqrt
from typing import override

import numpy as np
import scipy

from depstat.backend import NUMPY, Backend, FloatArray, IntArray
from depstat.data import Variable
from depstat.data.column import get_ordered_column
from depstat.measures.pair_statistic import PairStatistic, SupportsLimit
from depstat.measures.protocols import Measure


@dataclass(frozen=True, kw_only=True)
class Xi(Measure):
    """Chatterjee's xi, which measures how nearly y is a function of x. It is not symmetric.

    With ties in x it is the mean over all ways to break them, so it needs no random numbers.

    Examples
    --------
    >>> from depstat import independence_test
    >>> round(independence_test(range(9), range(9), method=Xi()).statistic, 6)
    0.7
    """

    name = "xi"
    title = "Chatterjee's xi"
    symbol = "xi"
    is_symmetric = False

    @override
    def bind_pair(self, x: Variable, y: Variable, backend: Backend = NUMPY) -> PairStatistic:
        return XiStatistic(x, y)


class XiStatistic(PairStatistic, SupportsLimit):
    def __init__(self, x: Variable, y: Variable) -> None:
        self._x, self._y = (get_ordered_column(variable, "xi").levels for variable in (x, y))
        self.n = self.elements_per_resample = n = x.n
        self._is_tied, self._order = len(self._x.counts) < n, self._x.argsort_rows()
        self.cost = n * (2000 if self._is_tied else 250)
        counts = self._y.counts
        ends = np.cumsum(counts)
        self._ranks = self._y.codes if len(counts) == n else ends[self._y.codes]
        at_least = n - ends + counts * 1.0
        self._mean_distance = 2 * float(counts @ (at_least * (n - at_least))) / n**2

    @override
    def evaluate_indices(
        self, y_indices: IntArray, x_indices: IntArray | None = None
    ) -> FloatArray:
        if x_indices is None and not self._is_tied:
            distances = abs(np.diff(self._ranks[y_indices[:, self._order]])).sum(axis=1)
        else:
            x = (
                self._x.codes[x_indices]
                if x_indices is not None
                else [self._x.codes] * len(y_indices)
            )
            distances = np.array(list(map(_sum_expected_distances, x, self._ranks[y_indices])))
        return 1 - distances / (self.n * self._mean_distance)

    @override
    def compute_limit_pvalue(self) -> float | None:
        if self._is_tied or len(self._y.counts) < self.n:
            return None
        return float(scipy.special.ndtr(-self.observed * sqrt(2.5 * self.n)))


def _sum_expected_distances(x: IntArray, ranks: IntArray) -> float:
    """Sum the distances of consecutive ranks, in a random order within each level of `x`."""
    _, groups, counts = np.unique(x, return_inverse=True, return_counts=True)
    within = _sum_pair_distances(groups, ranks, len(counts))
    # Each row belongs to two unions of adjacent groups: one that starts even, and one odd.
    unions = np.concatenate([groups, groups + 1])
    both = _sum_pair_distances(unions, np.tile(ranks, 2), len(counts) + 1)[1:-1]
    between = (both - within[:-1] - within[1:]) / (counts[:-1] * counts[1:])
    return float(2 * within @ (1 / counts) + between.sum())


def _sum_pair_distances(groups: IntArray, ranks: IntArray, group_count: int) -> FloatArray:
    """Return the sum of the distances over the unordered pairs of each group."""
    base = int(ranks.max()) + 1
    groups, ranks = np.divmod(np.sort(groups * base + ranks), base)
    counts = np.bincount(groups, minlength=group_count)
    weights = 2 * np.arange(len(groups)) - (2 * np.cumsum(counts) - counts - 1)[groups]
    return np.bincount(groups, ranks * weights, group_count)

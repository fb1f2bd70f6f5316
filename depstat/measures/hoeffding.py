"""Hoeffding's (1948) D, with the midrank treatment of ties."""

from dataclasses import dataclass
from typing import override

import numpy as np

from depstat.backend import NUMPY, Backend, FloatArray, IntArray
from depstat.data import Variable
from depstat.data.column import get_ordered_column
from depstat.measures.pair_statistic import PairStatistic, SupportsLimit
from depstat.measures.protocols import Measure
from depstat.measures.quadratic_forms import compute_quadratic_form_tail
from depstat.validation import UntestableError

LIMIT_TERM_COUNT = 40


@dataclass(frozen=True, kw_only=True)
class Hoeffding(Measure):
    """30 times Hoeffding's D, which is 1 for a monotone relation without ties.

    Examples
    --------
    >>> from depstat import independence_test
    >>> round(independence_test(range(9), range(9), method=Hoeffding()).statistic, 6)
    1.0
    """

    name = "hoeffding"
    title = "Hoeffding's D"
    symbol = "D"

    @override
    def bind_pair(self, x: Variable, y: Variable, backend: Backend = NUMPY) -> PairStatistic:
        if x.n < 5:
            raise UntestableError(f"Hoeffding's D requires 5 rows, and there are {x.n}. Add rows.")
        return HoeffdingStatistic(x, y)


class HoeffdingStatistic(PairStatistic, SupportsLimit):
    def __init__(self, x: Variable, y: Variable) -> None:
        self._x, self._y = (get_ordered_column(variable, "hoeffding").levels for variable in (x, y))
        self.n = self.elements_per_resample = x.n
        self.cost, self._order = 60 * x.n * np.log2(x.n), self._x.argsort_rows()

    @override
    def evaluate_indices(
        self, y_indices: IntArray, x_indices: IntArray | None = None
    ) -> FloatArray:
        from depstat.measures.hoeffding_numba import compute_hoeffding

        if x_indices is None:
            x, y = self._x.codes[self._order][None], y_indices[:, self._order]
        else:
            order = np.argsort(self._x.codes[x_indices])
            x, y = (np.take_along_axis(v, order, 1) for v in (self._x.codes[x_indices], y_indices))
        return compute_hoeffding(x, np.ascontiguousarray(self._y.codes[y]), len(self._y.counts))

    @override
    def compute_limit_pvalue(self) -> float | None:
        """n D / 30 + 1 / 36 tends to the sum of chi-squares with weights 1 / (pi^2 j k)^2."""
        if min(len(self._x.counts), len(self._y.counts)) < self.n:
            return None
        j = np.arange(1, LIMIT_TERM_COUNT + 1)
        weights = (np.pi**2 * np.outer(j, j).ravel()) ** -2.0
        return float(
            compute_quadratic_form_tail(
                weights, np.float64(self.n * self.observed / 30 + weights.sum())
            )
        )

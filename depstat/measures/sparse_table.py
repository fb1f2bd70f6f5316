"""A chi-squared statistic for tables with rare labels."""

from dataclasses import dataclass
from typing import override

import numpy as np

from depstat.backend import NUMPY, Array, Backend, FloatArray, IntArray
from depstat.data import Sample, Variable
from depstat.features.basis import get_category_counts
from depstat.measures.kde import Chi2
from depstat.measures.moment_statistic import SHUFFLE_COST, estimate_draw_cost
from depstat.measures.pair_statistic import PairStatistic, SupportsTables

MIN_EXPECTED_COUNT = 0.25
PSEUDOCOUNT = 0.5


def is_sparse_table(x: Variable, y: Variable) -> bool:
    """Return whether one row in a cell of two rare labels could decide Pearson's statistic."""
    rows, columns = x.levels.counts, y.levels.counts
    return has_rare_cell(int(rows.min()) * int(columns.min()) / x.n, len(rows) * len(columns))


def has_rare_cell(min_expected_count: Array, table_size: Array) -> Array:
    return (min_expected_count < MIN_EXPECTED_COUNT) & (table_size > 4)


@dataclass(frozen=True, kw_only=True)
class RegularizedChi2(Chi2):
    """The sum over cells of (observed - expected)^2 / (expected + `PSEUDOCOUNT`)."""

    title = "Regularized chi-squared"

    @override
    def bind_pair(self, x: Variable, y: Variable, backend: Backend = NUMPY) -> PairStatistic:
        return RegularizedStatistic(x, y)

    @override
    def get_degrees_of_freedom(self, sample: Sample) -> None:
        return None


class RegularizedStatistic(PairStatistic, SupportsTables):
    has_moment_limit = False

    def __init__(self, x: Variable, y: Variable) -> None:
        self._x, self._y, self.n = x.levels, y.levels, x.n
        rows, columns = (get_category_counts(v.columns[0]) for v in (x, y))
        self._margins, self._shape, size = (
            (rows, columns),
            (len(rows), len(columns)),
            len(rows) * len(columns),
        )
        self._expected = np.outer(rows / self.n, columns)
        weights, draw_cost = x.design.freq_weights, estimate_draw_cost(rows, columns)
        self._prefers_tables = weights is not None or draw_cost < SHUFFLE_COST * self.n
        self.cost = 40 * size + min(draw_cost, SHUFFLE_COST * self.n)
        self.elements_per_resample = size + self.n * (not self._prefers_tables)
        table = np.bincount(self._x.codes * len(columns) + self._y.codes, weights, size)
        self.observed = float(
            self.evaluate_tables(table.reshape(1, *self._shape), has_fixed_margins=True)[0]
        )

    def _evaluate_codes(self, x: IntArray, y: IntArray, has_fixed_margins: bool) -> FloatArray:
        size, count = self._expected.size, len(y)
        cells = x * self._shape[1] + y + size * np.arange(count)[:, None]
        tables = np.bincount(cells.ravel(), minlength=count * size).reshape(count, *self._shape)
        return self.evaluate_tables(tables, has_fixed_margins=has_fixed_margins)

    @override
    def evaluate_indices(
        self, y_indices: IntArray, x_indices: IntArray | None = None
    ) -> FloatArray:
        x = self._x.codes if x_indices is None else self._x.codes[x_indices]
        return self._evaluate_codes(x, self._y.codes[y_indices], x_indices is None)

    @override
    def evaluate_exchangeable(
        self, y_indices: IntArray, x_indices: IntArray | None = None
    ) -> FloatArray:
        x, y = (np.arange(len(counts)).repeat(counts) for counts in self._margins)
        return self._evaluate_codes(
            x if x_indices is None else x[x_indices], y[y_indices], x_indices is None
        )

    @override
    def get_table_margins(self) -> tuple[IntArray, IntArray] | None:
        return self._margins if self._prefers_tables else None

    @override
    def evaluate_tables(self, tables: IntArray, *, has_fixed_margins: bool) -> FloatArray:
        expected = self._expected
        if not has_fixed_margins:
            expected = (
                tables.sum(axis=2, keepdims=True) / self.n * tables.sum(axis=1, keepdims=True)
            )
        return ((tables - expected) ** 2 / (expected + PSEUDOCOUNT)).sum(axis=(1, 2))

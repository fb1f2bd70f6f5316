"""The columns of `given`, prepared once for the regressions on them."""

from functools import cached_property
from itertools import combinations

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.projection import Projection, build_dummies
from depstat.conditioning.regression.splines import (
    Coordinate,
    compute_cosine_table,
    compute_df_cost,
)
from depstat.conditioning.transformations import standardize_values
from depstat.data import Variable
from depstat.data.column import Levels, find_levels
from depstat.data.strata import GROUP_POLICY
from depstat.data.timeline import list_calendar_codes
from depstat.validation import UntestableError

MAX_DUMMY_LEVELS = 8  # a nominal column with more levels takes no part in products and splits
MAX_SEARCH_ROWS = 40_000  # for the scans of products, whose time grows with the columns squared
MAX_CROSSED_FACTORS = 8  # whose pairs are all tested
MAX_DF_SHARE = 0.5  # of the residual degrees of freedom, which matched pairs need
BIN_EVIDENCE_COST = 3.0  # narrow bins take a fifth of the rows, and so of the power
MIN_RESIDUAL_DF = 10  # fewer sign flips cannot reach a p-value of 0.001


def cross_factors(first: Levels, second: Levels) -> Levels:
    return find_levels(first.codes * len(second.counts) + second.codes)


class Confounders:
    """Numeric coordinates and factors. The rows must be in random order.

    `base` is the model that every regression includes: linear terms and the nominal columns.
    """

    def __init__(self, given: Variable, copies: Levels | None = None) -> None:
        self.n, self._columns = given.n, [c for c in given.columns if c.n_levels > 1]
        self.nominal = [c.levels for c in self._columns if c.kind == "nominal" and c.n_levels > 2]
        numeric = [c for c in self._columns if c.kind != "nominal" or c.n_levels == 2]
        raw = [standardize_values(column) for column in numeric]
        values = list(map(_compress_tails, raw))
        dummies = [build_dummies(f) for f in self.nominal if len(f.counts) <= MAX_DUMMY_LEVELS]
        self.coordinates = [Coordinate(v, c.levels) for v, c in zip(values, numeric, strict=True)]
        self.coordinates += [Coordinate(v) for block in dummies for v in block.T]
        linear = np.array([c.values for c in self.coordinates]).reshape(-1, self.n).T
        self.linear = (linear - linear.mean(axis=0)) / linear.std(axis=0).clip(1e-100)
        self.search_rows = slice(0, min(self.n, MAX_SEARCH_ROWS))
        base: Projection | None = Projection.for_intercept(self.n)
        for factor in sorted(self.nominal, key=lambda f: -len(f.counts)):
            base = base and base.add_factor(factor)
        uncompressed = [r for r, v in zip(raw, values, strict=True) if r is not v]
        if base and len(values) <= base.max_terms:
            base = base.add_terms(np.array([*values, *uncompressed]).reshape(-1, self.n).T)
        if (
            not base
            or len(values) > base.max_terms
            or base.residual_df < max(MIN_RESIDUAL_DF, self.n / 10)
        ):
            raise UntestableError(
                f"`given` has {len(numeric)} numeric columns and "
                f"{sum(len(f.counts) for f in self.nominal):,} categories: too many for "
                f"{self.n:,} rows to support. They must leave a tenth of the rows, and at least "
                f"{MIN_RESIDUAL_DF}, as degrees of freedom, with at most 1,000 terms beside the "
                "largest factor. Condition on fewer columns or levels, or collect more rows."
            )
        self.base = base
        # The copies of a row add no information, so they are outside the budget.
        counts = np.ones(self.n) if copies is None else copies.counts
        self.design_effect = float(counts @ counts / self.n)
        self.df_budget = int(MAX_DF_SHARE * (base.residual_df - self.n + len(counts))) + 1
        self.min_residual_df = base.residual_df - self.df_budget

    @cached_property
    def pair_features(self) -> FloatArray:
        """The (search rows, d, k) features whose products are scanned: linear, then cosines."""
        d, rows = len(self.coordinates), self.search_rows
        count = 6 if d <= 6 else 3 if d <= 24 else 1
        features = np.zeros((rows.stop, d, count))
        features[:, :, 0] = self.linear[rows]
        for j, coordinate in enumerate(self.coordinates):
            usable = min(count, len(coordinate.levels.counts) - 1)
            features[:, j, 1:usable] = compute_cosine_table()[coordinate.bins[rows], 1:usable]
        return features

    @cached_property
    def whitened(self) -> FloatArray:
        """The linear terms, with identity covariance."""
        intercept = Projection.for_intercept(self.n)
        return intercept.orthonormalize(self.linear) * np.sqrt(self.n)

    @cached_property
    def orders(self) -> IntArray:
        """The (d, n) row indices that sort each coordinate."""
        return np.array([coordinate.levels.argsort_rows() for coordinate in self.coordinates])

    @cached_property
    def is_split_point(self) -> FloatArray:
        """Marks the (d, n) positions in `orders` that end a run of equal values."""
        marks = np.zeros(self.orders.shape, dtype=bool)
        for row, coordinate in zip(marks, self.coordinates, strict=True):
            row[np.cumsum(coordinate.levels.counts[:-1]) - 1] = True
        return marks

    @cached_property
    def optional_factors(self) -> list[tuple[Levels, float]]:
        """Numbers as codes or in narrow bins, calendar cycles, and crossed discrete columns.

        Each comes with the evidence that it must add for its degrees of freedom.
        """
        columns = [c for c in self._columns if c.n_levels < self.n - self.min_residual_df]
        codes = [c.levels for c in columns if c.kind != "nominal"]
        codes += [find_levels(cycle) for c in self._columns for cycle in list_calendar_codes(c)]
        bins = []
        if len(self.coordinates) <= 3:  # narrow bins fit a function of any frequency
            ranks = [(np.cumsum(k) - k)[c] for c, k, _ in (c.levels for c in self.coordinates)]
            bins = [find_levels(values // 5) for values in ranks]
        derived = [Variable(tuple(columns)).levels] if len(columns) > 1 else []
        discrete = [c.levels for c in columns if GROUP_POLICY.is_discrete(c)]
        if len(discrete) <= MAX_CROSSED_FACTORS:
            derived += [cross_factors(*pair) for pair in combinations(discrete, 2)]
        factors = [(f, 0.0) for f in codes] + [(f, BIN_EVIDENCE_COST) for f in bins]
        derived = [f for f in derived if 4 * len(f.counts) <= self.n]
        factors += [(f, compute_df_cost(len(f.counts), self.n)) for f in derived]
        return [(f, k) for f, k in factors if 2 < len(f.counts) < self.n - self.min_residual_df]


def _compress_tails(values: FloatArray) -> FloatArray:
    """Return `values` or, if a few of them would dominate a polynomial, their inverse sinh."""
    if abs(values).max() < 6:
        return values
    low, median, high = np.quantile(values[:MAX_SEARCH_ROWS], [0.1, 0.5, 0.9])
    return np.arcsinh(4 * (values - median) / (high - low)) if high > low else values

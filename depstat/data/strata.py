"""Which columns are discrete, and the strata that they define."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from depstat.backend import IntArray
from depstat.data.column import Column, Variable

MIN_STRATUM_ROWS = 30  # for a separate effect size in a stratum
MIN_MEAN_REPEAT_COUNT = 6  # for stratifying on every distinct row of `given`


@dataclass(frozen=True, eq=False)
class Conditioning:
    """`given`, partitioned into strata and the continuous columns that are regressed out."""

    strata: Column
    continuous: Variable | None

    def take(self, indices: IntArray) -> Self:
        continuous = self.continuous.take(indices) if self.continuous else None
        return type(self)(self.strata.take(indices), continuous)

    def split_indices(self) -> list[IntArray]:
        """Return the row indices of each stratum."""
        levels = self.strata.levels
        return np.split(levels.argsort_rows(), np.cumsum(levels.counts)[:-1])

    @property
    def has_large_strata(self) -> bool:
        """Whether `given` is discrete, with half of the rows in strata of `MIN_STRATUM_ROWS`."""
        counts = self.strata.levels.counts
        large_row_count = counts[counts >= MIN_STRATUM_ROWS].sum()
        return self.continuous is None and large_row_count >= counts.sum() / 2


@dataclass(frozen=True, kw_only=True)
class ConditioningPolicy:
    """Rules that classify columns as discrete or continuous.

    A labelled column is always discrete, and a numeric one up to `max_discrete_levels` distinct
    values.
    """

    max_discrete_levels: int

    def is_discrete(self, column: Column) -> bool:
        return column.labels is not None or column.n_levels <= self.max_discrete_levels

    def build_conditioning(self, given: Variable) -> Conditioning:
        discrete = tuple(filter(self.is_discrete, given.columns))
        continuous = tuple(column for column in given.columns if column not in discrete)
        if not continuous:
            return Conditioning(given.as_categories(), None)
        if not discrete:
            single_stratum = Column("", "nominal", np.zeros(given.n, dtype=np.int64))
            return Conditioning(single_stratum, Variable(continuous))
        return Conditioning(Variable(discrete).as_categories(), Variable(continuous))


def select_strata(given: Variable, *, is_required: bool = False) -> Column | None:
    """Return the distinct rows of `given` as strata, or None if a regression loses fewer rows.

    Resampling within strata is exact, so `is_required` accepts any discrete `given`.
    """
    counts, columns = given.levels.counts, given.columns
    # The bound on singletons keeps one dominant value from masking a continuous remainder.
    is_repeated = (
        len(counts) * MIN_MEAN_REPEAT_COUNT <= given.n and (counts == 1).sum() <= given.n / 30
    )
    is_discrete = all(map(REGRESSION_POLICY.is_discrete, columns))
    # Crossing loses nothing if one column determines the others.
    is_nested = len(counts) == max(column.n_levels for column in columns)
    is_labelled = all(c.is_unordered for c in columns) or len(counts) <= given.n / 3
    if is_repeated or (is_discrete and (is_required or (is_nested and is_labelled))):
        return Column(given.name, "nominal", given.levels.codes)
    return None


# Effect sizes and coefficients. A cubic spline needs more than six distinct values.
REGRESSION_POLICY = ConditioningPolicy(max_discrete_levels=6)
# `margins="standard"`. Mary et al. (2019) smooth every numeric column that is not binary.
STANDARD_MARGINS_POLICY = ConditioningPolicy(max_discrete_levels=2)
# Sensitive attributes, targets and plot axes, where a few distinct numbers are group codes.
GROUP_POLICY = ConditioningPolicy(max_discrete_levels=12)
# `interval="conservative"`, which bootstraps the contingency table of x and y.
TABLE_POLICY = ConditioningPolicy(max_discrete_levels=32)

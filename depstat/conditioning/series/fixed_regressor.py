"""Regressions of a series on a variable that time determines, such as a year or a policy."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from depstat.backend import FloatArray
from depstat.conditioning.projection import Projection, build_dummies, build_indicators
from depstat.conditioning.regression.confounders import Confounders
from depstat.conditioning.series.deterministic_terms import (
    MAX_PERIOD,
    build_cycle_terms,
    list_declared_seasons,
    select_season,
)
from depstat.conditioning.series.error_model import GLSTest, run_gls_tests
from depstat.conditioning.series.model import (
    encode_frequent_levels,
    is_numeric,
    select_transformation,
)
from depstat.conditioning.transformations import build_transformations, standardize_values
from depstat.data import Column, Sample, Variable
from depstat.data.column import Levels, find_levels
from depstat.data.design import Design
from depstat.data.timeline import build_timeline
from depstat.features.ranks import compute_cosines, compute_midranks

DEGREE_SHARES = {1: 0.6, 3: 0.25, 8: 0.15}  # of the level: a slope, a bend and a rough curve
SCALE_SHARE = 0.15  # of the level, for a change in the spread of the response
MAX_LABELS = 12  # the indicators of a nominal column; rarer labels are pooled
MIN_TIMES_PER_TERM = 4  # leaves most frequencies for the error model
MIN_IDENTIFIED_SHARE = 0.01  # of a regressor's variance, which a season must leave
WEIGHTED_PERIOD_LENGTH = 4  # times that are averaged, so that survey weights can act


class TimeTerms(NamedTuple):
    """The nuisance terms of a regression on a fixed regressor."""

    detrend: bool = False
    is_by_unit: bool = False


class RegressorFit(NamedTuple):
    test: GLSTest
    pvalue: float
    """Adjusted for all the fits of one sample, by a weighted Bonferroni correction."""
    fitted: FloatArray
    """The effect of the regressors in each row."""
    response: FloatArray
    """The transformed response in each row, minus the nuisance terms."""


def find_periods(design: Design, *, is_by_unit: bool) -> Levels:
    """Return the distinct times or, with `is_by_unit`, those of one cluster after the other."""
    assert design.times is not None
    times = find_levels(design.times)
    if design.clusters is None or not is_by_unit:
        return times
    return find_levels(find_levels(design.clusters).codes * len(times.counts) + times.codes)


def fit_fixed_regressor(sample: Sample, terms: TimeTerms) -> RegressorFit | None:
    """Return the most significant regression of y on x, or None if either has no variation left."""
    model, best = _TimeRegression(sample, *terms), None
    columns = sample.y.nonconstant.columns
    for column in columns:
        for response, share in model.iter_responses(column):
            for fit in model.iter_fits(response, share / len(columns)):
                best = fit if best is None or fit.pvalue < best.pvalue else best
    return best and best._replace(pvalue=min(best.pvalue, 1.0))


def fit_fixed_slope(
    sample: Sample, terms: TimeTerms, x_scores: FloatArray, y_scores: FloatArray
) -> tuple[RegressorFit, FloatArray] | None:
    """Return the linear regression of `y_scores` on `x_scores`, and the adjusted `x_scores`."""
    model = _TimeRegression(sample, *terms, x_scores)
    fit = next(model.iter_fits(y_scores, 1), None)
    return fit and (fit, model.remove_nuisance(x_scores, model.select_nuisance(y_scores)))


class _TimeRegression:
    """The regressors and nuisance terms of the rows, and their means at each time."""

    def __init__(
        self, sample: Sample, detrend: bool, is_by_unit: bool, scores: FloatArray | None = None
    ) -> None:
        """`scores` replaces the regressors of x."""
        design, n = sample.x.design, sample.n
        assert design.times is not None
        times, weights = find_periods(design, is_by_unit=is_by_unit), design.sample_weights
        if weights is not None and len(times.counts) * 2 > n:
            times = find_levels(times.codes // WEIGHTED_PERIOD_LENGTH)
        sums = build_indicators(times.codes, len(times.counts))
        sums = sums if weights is None else sums * weights
        self._average = (sums / sums.sum(axis=1)[:, None]).tocsr()
        self._codes, self._intercept = times.codes, Projection.for_intercept(len(times.counts))
        first_rows = np.lexsort((design.times, times.codes))[np.cumsum(times.counts) - times.counts]
        self._timeline = build_timeline(design.take(first_rows))
        self._rows = Confounders(sample.given).base if sample.given else Projection.for_intercept(n)
        if design.clusters is not None:
            self._rows = self._rows.add_factor(find_levels(design.clusters)) or self._rows
        if is_by_unit:
            self._rows = self._rows.add_factor(find_levels(design.times)) or self._rows
        terms = [self._average @ self._rows.basis]
        codes, counts, _ = self._rows.factor
        if len(counts) <= MAX_PERIOD:
            terms.append((self._average @ build_indicators(codes, len(counts)).T).toarray())
        if detrend:
            terms.append(self._timeline.steps[:, None])
        blocks = _build_regressors(sample.x, 1 / times.counts[times.codes], uses_ranks=not detrend)
        blocks = blocks if scores is None else iter([scores[:, None]])
        self._blocks = [self._average @ self._rows.compute_residuals(b).round(10) for b in blocks]
        self._nuisance = self._intercept.add_terms(np.hstack(terms))
        for season in list_declared_seasons(self._timeline, design.periods):
            self._nuisance = self._add_season(self._nuisance, season)

    def _add_season(self, model: Projection, season: Levels | FloatArray | None) -> Projection:
        """Add `season`, unless the regressor is that season."""
        if season is None:
            return model
        extended = model.add_terms(build_dummies(season) if isinstance(season, Levels) else season)
        regressors = np.hstack(self._blocks)
        before, after = (m.compute_residuals(regressors).var(axis=0) for m in (model, extended))
        return model if (after + 1e-9 < MIN_IDENTIFIED_SHARE * before).any() else extended

    def iter_responses(self, column: Column) -> Iterator[tuple[FloatArray, float]]:
        """Yield functions of `column`, with their shares of the level."""
        if column.is_unordered:
            indicators = encode_frequent_levels(column, 1 if is_numeric(column) else MAX_LABELS)
            yield from ((values, 1 / len(indicators)) for values in indicators)
            return
        targets, log_jacobians = build_transformations(column)
        model = self._nuisance.add_terms(self._blocks[0])
        residuals = model.compute_residuals(self._average @ targets)
        values = targets[:, select_transformation(residuals, log_jacobians, np.zeros(1, np.intp))]
        yield values, 1 - SCALE_SHARE
        yield abs(self.remove_nuisance(values, self.select_nuisance(values))), SCALE_SHARE

    def select_nuisance(self, values: FloatArray) -> Projection:
        means = self._average @ values
        residuals = self._intercept.add_terms(self._blocks[0]).compute_residuals(means)
        model = self._add_season(self._nuisance, select_season(residuals, self._timeline))
        residuals = model.add_terms(self._blocks[0]).compute_residuals(means)
        return self._add_season(model, build_cycle_terms(residuals, self._timeline.steps))

    def remove_nuisance(self, values: FloatArray, nuisance: Projection) -> FloatArray:
        means = self._average @ (values := self._rows.compute_residuals(values))
        return values - (means - nuisance.compute_residuals(means))[self._codes]

    def iter_fits(self, values: FloatArray, share: float) -> Iterator[RegressorFit]:
        model = nuisance = self.select_nuisance(values)
        response, start = self.remove_nuisance(values, nuisance), nuisance.basis.shape[1]
        shares: dict[int, float] = {}
        for block, degree_share in zip(self._blocks, DEGREE_SHARES.values(), strict=False):
            extended = model.add_terms(block)
            size = extended.basis.shape[1] - start
            if size * MIN_TIMES_PER_TERM <= nuisance.residual_df or model is nuisance:
                model = extended
            size = model.basis.shape[1] - start
            shares[size] = shares.get(size, 0) + degree_share
        shares.pop(0, None)
        if not shares or model.residual_df < 2 or (self._average @ response).var() < 1e-20:
            return
        regressors, means = model.basis[:, start:], self._average @ response
        for test in run_gls_tests(nuisance.basis, regressors, means, list(shares)):
            fitted = (regressors[:, : test.df] @ test.coefficients)[self._codes]
            yield RegressorFit(test, test.pvalue / (share * shares[test.df]), fitted, response)


def _build_regressors(
    variable: Variable, weights: FloatArray, *, uses_ranks: bool
) -> Iterator[FloatArray]:
    """Yield the terms that each of `DEGREE_SHARES` adds: the values, then cosines of the ranks.

    `weights` make each time count once. With `uses_ranks`, any trend is a straight line.
    """
    linear, cosines = [], [np.empty((variable.n, max(DEGREE_SHARES), 0))]
    for column in variable.nonconstant.columns:
        if column.is_unordered:
            linear += list(encode_frequent_levels(column, MAX_LABELS))
            continue
        counts = np.bincount(codes := column.levels.codes, weights)
        linear.append(compute_midranks(counts)[codes] if uses_ranks else standardize_values(column))
        cosines.append(compute_cosines(counts, max(DEGREE_SHARES))[codes, :, None])
    yield np.column_stack(linear)
    for start, stop in pairwise(DEGREE_SHARES):
        yield np.dstack(cosines)[:, start:stop].reshape(variable.n, -1)

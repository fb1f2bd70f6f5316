"""The residual scores of x and y, whose correlation is a partial correlation."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.adjustment import MIN_EXACT_VARIANCE, Adjustment, fit_intercept_model
from depstat.conditioning.clusters import fit_cluster_model, is_balanced
from depstat.conditioning.projection import Projection
from depstat.conditioning.series.fixed_regressor import fit_fixed_slope
from depstat.conditioning.stratum_model import fit_stratum_model
from depstat.data import Column, Sample, Variable
from depstat.data.column import compute_canonical_order
from depstat.data.strata import select_strata
from depstat.measures.correlation import Correlation
from depstat.planning.plan import AnalysisPlan
from depstat.validation import UntestableError

MIN_RESIDUAL_VARIANCE = 1e-12  # of a standardized score; less is rounding error


@dataclass(frozen=True)
class ScorePair:
    """Centred scores, each multiplied by the root of its row's weight."""

    x: FloatArray
    y: FloatArray
    df: int
    """The dimension of the scores, which is n - 1 if they are only centred."""
    leverages: FloatArray | float = 0.0
    blocks: IntArray | None = None
    freq_weights: IntArray | None = None

    def sum_rows(self, values: FloatArray) -> float:
        return float(values.sum() if self.freq_weights is None else values @ self.freq_weights)

    @cached_property
    def norms(self) -> tuple[float, float]:
        return self.sum_rows(self.x**2) ** 0.5, self.sum_rows(self.y**2) ** 0.5

    @property
    def is_degenerate(self) -> bool:
        return min(self.norms) ** 2 < MIN_RESIDUAL_VARIANCE * len(self.x) or self.df < 2

    @cached_property
    def correlation(self) -> float:
        if self.is_degenerate:
            return 0.0
        return max(-1.0, min(1.0, self.sum_rows(self.x * self.y) / self.norms[0] / self.norms[1]))

    def estimate_variance_ratio(self, *, is_null: bool = False) -> float:
        """Return the sandwich variance of the correlation over its variance for normal rows.

        Independent rows get 1 unless the ratio exceeds that by a standard error. With `is_null`,
        the products are not centred, which keeps the level of a test under heavy tails.
        """
        r, x, y = self.correlation, self.x / self.norms[0], self.y / self.norms[1]
        shares = (x * x + y * y) / 2
        influence = (x * y - (0 if is_null else r * shares)) / np.sqrt(1 - self.leverages)
        scale = self.df / (1 + 2 * r * r if is_null else max(1 - r * r, 1e-9) ** 2)
        if self.blocks is not None:  # an approximate jackknife
            sums, totals = (np.bincount(self.blocks, values) for values in (influence, shares))
            return scale * float(np.sum((sums / (1 - totals).clip(0.1)) ** 2))
        ratio = scale * self.sum_rows(influence**2)
        return ratio if ratio > 1 + (8 / self.df) ** 0.5 else 1.0


def list_adjustments(measure: Correlation, plan: AnalysisPlan) -> list[Adjustment]:
    """Return adjustments of the user's x and y. The first defines the coefficient.

    A continuous `given` is removed linearly, unless the design has times.
    """
    sample, design = plan.sample, plan.sample.x.design
    for variable in (sample.x, sample.y):
        measure.get_features(variable)  # raises an error before any model is fitted
    if plan.route == "series" or (plan.route == "regression" and design.times is not None):
        return [plan.restore_orientation(a) for a in plan.adjustments if not a.has_own_past]
    if design.times is not None:
        adjustments = plan.adjustments
    else:
        fit_model = partial(_fit_linear_model, measure, plan.route == "strata")
        is_plain = design.is_exchangeable
        adjustments = fit_model(sample) if is_plain else fit_cluster_model(fit_model, sample)
    variables = [variable.permute(adjustments[0].order) for variable in (sample.x, sample.y)]
    update = partial(replace, build_modifiers=None, min_variance=MIN_EXACT_VARIANCE)
    return [update(adjustment, variables=variables) for adjustment in adjustments[:2]]


def _fit_linear_model(
    measure: Correlation, requires_strata: bool, sample: Sample
) -> list[Adjustment]:
    if (given := sample.given) is None:
        return fit_intercept_model(sample)
    strata, levels = select_strata(given, is_required=requires_strata), given.levels
    # The numbers of matched pairs or blocks are labels, whose effects only add noise.
    if levels.counts.min() > 1 and any(is_balanced(v, levels) for v in (sample.x, sample.y)):
        strata = Column(given.name, "nominal", levels.codes)
    if strata:
        return fit_stratum_model(strata, sample)
    order = compute_canonical_order(given, sample.x, sample.y)
    projection: Projection | None = Projection.for_intercept(sample.n)
    numbers: list[Column] = []
    for column in given.permute(order).columns:
        if column.kind == "nominal":
            projection = projection and projection.add_factor(column.levels)
        else:
            numbers.append(column)
    if projection and numbers:
        scores = [measure.compute_scores(Variable((column,))) for column in numbers]
        projection = projection.add_terms(np.column_stack(scores))
    if not projection or projection.residual_df < 2:
        raise UntestableError(
            f"`given` has too many columns or categories for {sample.n:,} rows to support. "
            "Condition on fewer, or collect more rows."
        )
    return [Adjustment([sample.x, sample.y], projection, order, np.zeros(sample.n, np.intp))]


def build_plain_scores(measure: Correlation, sample: Sample) -> ScorePair:
    x, y = map(measure.compute_scores, (sample.x, sample.y))
    return ScorePair(x, y, sample.n - 1, freq_weights=sample.x.design.freq_weights)


def build_adjusted_scores(measure: Correlation, adjustment: Adjustment) -> ScorePair:
    projection, blocks = adjustment.projection, adjustment.blocks
    scores = np.column_stack(list(map(measure.compute_scores, adjustment.variables)))
    x, y = projection.fit_residuals(scores.__getitem__, 2)(slice(None)).T
    leverages = (
        projection.leverages if blocks is None else projection.compute_block_leverages(blocks)
    )
    return ScorePair(x, y, projection.residual_df, leverages, blocks)


def fit_regressor_scores(measure: Correlation, plan: AnalysisPlan) -> tuple[ScorePair, float]:
    """Return the adjusted scores of a fixed regressor's plan, and the z of their slope."""
    sample = plan.sample
    sample = Sample(sample.y, sample.x, sample.given) if plan.is_y_regressor else sample
    x, y = map(measure.compute_scores, (sample.x, sample.y))
    if not (result := fit_fixed_slope(sample, plan.time_terms, x, y)):
        return ScorePair(0 * x, 0 * y, 0), 0.0
    (fit, x), weights = result, sample.x.design.sample_weights
    roots = 1 if weights is None else np.sqrt(weights / weights.mean())
    x, y = (roots * (v - np.average(v, weights=weights)) for v in (x, fit.response))
    z = np.copysign(scipy.special.ndtri(max(fit.test.pvalue, 1e-300) / 2), x @ fit.fitted)
    return ScorePair(x, y, fit.test.residual_df + 1), float(z)

"""A signed correlation coefficient and its confidence interval."""

from dataclasses import replace
from math import nan

import numpy as np
import scipy

from depstat.effect.interval import Effect
from depstat.measures.correlation import Correlation, Spearman
from depstat.planning import AnalysisPlan
from depstat.planning.correlation import (
    ScorePair,
    build_adjusted_scores,
    build_plain_scores,
    fit_regressor_scores,
    list_adjustments,
)


def _fit_scores(measure: Correlation, plan: AnalysisPlan) -> tuple[ScorePair, float | None]:
    """Return the scores and, for a fixed regressor, the z of their slope."""
    if plan.route == "rows":
        return build_plain_scores(measure, plan.sample), None
    if plan.route == "fixed_regressor":
        return fit_regressor_scores(measure, plan)
    return build_adjusted_scores(measure, list_adjustments(measure, plan)[0]), None


def compute_correlation(measure: Correlation, plan: AnalysisPlan) -> float:
    return _fit_scores(measure, plan)[0].correlation


def estimate_correlation(
    measure: Correlation, plan: AnalysisPlan, conf_level: float
) -> tuple[float, float, float]:
    """Return the coefficient and its limits, from Fisher's z with a sandwich variance."""
    if plan.sample.is_constant:
        return 0.0, nan, nan
    scores, slope_z = _fit_scores(measure, plan)
    quantile = conf_level if measure.direction else (1 + conf_level) / 2
    r, critical = scores.correlation, scipy.special.ndtri(quantile)
    if scores.is_degenerate or scores.df <= 2:
        return r, -1.0, 1.0
    center = np.arctanh(np.clip(r, -1 + 1e-16, 1 - 1e-16))
    variance = scores.estimate_variance_ratio()
    if scores.blocks is not None:
        critical = scipy.special.stdtrit(max(scores.blocks.max() - 1, 1), quantile)
    elif plan.route != "rows":
        variance *= plan.design_effect
    if isinstance(measure, Spearman):  # the ranks are estimates too (Bonett and Wright 2000)
        variance *= 1 + r * r / 2
    error = np.sqrt(variance / (scores.df - 2))
    if slope_z:  # test-based (Miettinen 1976), so that it allows for the autocorrelation
        error = max(error, abs(center / slope_z))
    low, high = np.tanh(center + critical * error * np.array([-1, 1])).tolist()
    return r, -1.0 if measure.direction < 0 else low, 1.0 if measure.direction > 0 else high


def estimate_directed_effect(measure: Correlation, plan: AnalysisPlan, conf_level: float) -> Effect:
    """Return the unadjusted correlation in the direction of the alternative, and at least 0."""
    values = estimate_correlation(replace(measure, alternative="two-sided"), plan, conf_level)
    sign = measure.direction or (1 if values[0] >= 0 else -1)
    low, estimate, high = sorted(max(sign * value, 0.0) for value in values)
    scores = build_plain_scores(measure, plan.sample)
    return Effect(estimate, low, high, lambda: (scores.x, sign * scores.y))

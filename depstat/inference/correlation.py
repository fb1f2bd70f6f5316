"""Signed tests of a correlation: by the textbook distribution, or by the plan's resampling."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import scipy

from depstat.backend import Array, Backend, FloatArray
from depstat.conditioning.adjustment import Adjustment
from depstat.data.column import Levels
from depstat.data.design import MIN_CLUSTERS
from depstat.inference.budget import ResamplingBudget
from depstat.inference.conditional import run_residual_test
from depstat.inference.monte_carlo import run_exact_test, run_fixed_test, run_sequential_test
from depstat.inference.outcome import Outcome, build_trivial_outcome
from depstat.inference.samplers import IndexSampler
from depstat.inference.series import run_shift_test
from depstat.inference.tail import compute_corrected_pvalue
from depstat.measures.correlation import Correlation, CorrelationMoments, bind_squared_moment
from depstat.planning import AnalysisPlan
from depstat.planning.correlation import (
    ScorePair,
    build_adjusted_scores,
    build_plain_scores,
    fit_regressor_scores,
    list_adjustments,
)
from depstat.resampling import SCHEMES
from depstat.resampling.enumeration import enumerate_permutations
from depstat.validation import warn_caller

MAX_LOG_PVALUE_ERROR = 0.05  # relative; it turns a level of 5% into at most 5.5%


def run_correlation_test(
    measure: Correlation,
    plan: AnalysisPlan,
    null: str,
    budget: ResamplingBudget,
    rng: np.random.Generator,
    backend: Backend,
) -> Outcome:
    """Return an outcome whose statistic has the sign of the correlation."""
    if plan.route == "rows":
        return _test_rows(measure, plan, null, budget, rng, backend)
    if plan.route == "fixed_regressor":
        scores, z = fit_regressor_scores(measure, plan)
        if scores.is_degenerate:
            return _build_determined_outcome()
        return replace(_build_limit_outcome(z, None, measure.direction), procedure="regression")
    adjustment = next(a for a in list_adjustments(measure, plan) if a.is_tested)
    scores = build_adjusted_scores(measure, adjustment)
    if adjustment.is_degenerate or scores.is_degenerate:
        return _build_determined_outcome()
    if plan.route == "regression" and null != "sign_flip":
        ratio = 1.0
        if null == "auto":
            ratio = scores.estimate_variance_ratio(is_null=True) * plan.design_effect
        t = _convert_to_t(scores.correlation, scores.df - 1) / ratio**0.5
        outcome = _build_limit_outcome(t, scores.df - 1, measure.direction)
        return replace(outcome, qualifier="robust variance") if ratio > 1 else outcome
    if plan.sample.x.design.clusters is not None and plan.route == "clusters":
        _warn_if_clusters_dominate(scores)
    resample = partial(_resample_design, measure, plan, adjustment, null, budget, rng, backend)
    if plan.route != "strata":
        outcome = resample()
        return _restore_sign(outcome, measure.direction, scores.correlation, np.asarray)
    z, skewness, kurtosis = _compute_permutation_cumulants(scores, adjustment.projection.factor)
    errors = _estimate_errors(z, skewness, kurtosis - 6 / scores.df, measure, budget)
    is_accurate = plan.design_effect == 1 and max(map(abs, errors)) <= MAX_LOG_PVALUE_ERROR
    if null == "asymptotic" or (null == "auto" and is_accurate):
        return replace(_build_limit_outcome(z, None, measure.direction), df=1)
    outcome = resample()
    scale = partial(np.multiply, abs(z / outcome.statistic) if outcome.statistic else 1.0)
    return replace(_restore_sign(outcome, measure.direction, z, scale), df=1)


def _test_rows(
    measure: Correlation,
    plan: AnalysisPlan,
    null: str,
    budget: ResamplingBudget,
    rng: np.random.Generator,
    backend: Backend,
) -> Outcome:
    """Use Student's t, unless it understates the permutation p-value (Pitman 1937)."""
    sample, n = plan.sample, plan.sample.n
    scores = build_plain_scores(measure, sample)
    r, permutations = scores.correlation, None
    if null in ("auto", "permutation") and scores.freq_weights is None:
        permutations = enumerate_permutations(sample, budget.n_resamples)
    errors = _estimate_errors(*_compute_permutation_cumulants(scores, None), measure, budget)
    is_accurate = permutations is None and max(errors) <= MAX_LOG_PVALUE_ERROR
    if null == "asymptotic" or (null == "auto" and is_accurate):
        return _build_limit_outcome(_convert_to_t(r, n - 2), n - 2, measure.direction)
    statistic = measure.bind_pair(sample.x, sample.y, backend)
    sampler = IndexSampler(statistic, SCHEMES.get(null, SCHEMES["permutation"])(n))
    if permutations is not None:
        outcome = run_exact_test(statistic, permutations)
    elif null in SCHEMES:
        outcome = run_fixed_test(sampler, null, budget, rng)
    else:
        squared = bind_squared_moment(statistic.x, statistic.y, statistic.design)
        get_tail = cache(partial(compute_corrected_pvalue, squared))
        outcome = run_sequential_test(sampler, "permutation", budget, rng, lambda _: get_tail())
    outcome = _restore_sign(
        outcome, measure.direction, r, lambda z: _convert_to_t(z / (n - 1) ** 0.5, n - 2)
    )
    return replace(outcome, symbol="t", df=n - 2)


def _resample_design(
    measure: Correlation, plan: AnalysisPlan, adjustment: Adjustment, *arguments: Any
) -> Outcome:
    run = run_shift_test if plan.route == "series" else run_residual_test
    return run(CorrelationMoments(measure), plan, [adjustment], *arguments)


def _warn_if_clusters_dominate(scores: ScorePair) -> None:
    assert scores.blocks is not None
    x, y = (np.bincount(scores.blocks, values**2) for values in (scores.x, scores.y))
    shares = np.sqrt(x * y) / np.sqrt(x * y).sum()
    if (count := 1 / (shares @ shares)) < MIN_CLUSTERS / 2:
        warn_caller(
            f"The variation of `x` and `y` lies in the equivalent of {count:.1f} clusters, so the "
            'test has little power. Use `method="spearman"`, or take the logs of skewed values.'
        )


def _convert_to_t(correlation: Array, df: int) -> Array:
    return correlation * np.sqrt(df / np.maximum(1 - correlation**2, 1e-12))


def _compute_permutation_cumulants(
    scores: ScorePair, strata: Levels | None
) -> tuple[float, float, float]:
    """Return Z, and its skewness and kurtosis beyond those of normal rows, under permutations."""
    weights = 1 if scores.freq_weights is None else scores.freq_weights
    counts = np.array([scores.df + 1]) if strata is None else strata.counts

    def sum_powers(values: FloatArray) -> list[FloatArray]:
        squares = values * values
        powers = (squares * weights * factor for factor in (1, values, squares))
        if strata is None:
            return [power.sum(keepdims=True) for power in powers]
        return [np.bincount(strata.codes, power) for power in powers]

    (x2, x3, x4), (y2, y3, y4) = sum_powers(scores.x), sum_powers(scores.y)
    dfs = np.maximum(counts - 1.0, 1)
    variance = x2 * y2 @ (1 / dfs)
    if variance < 1e-20:  # x and y never vary in the same stratum
        return 0.0, 0.0, 0.0
    normal = 3 * dfs / counts / (counts + 1)
    third = x3 * y3 @ (counts / dfs / np.maximum(counts - 2, 1))
    fourth = (x4 - normal * x2**2) * (y4 - normal * y2**2) @ (1 / dfs)
    z = scores.sum_rows(scores.x * scores.y) / variance**0.5
    return float(z), float(third / variance**1.5), float(fourth / variance**2)


def _estimate_errors(
    z: float, skewness: float, kurtosis: float, measure: Correlation, budget: ResamplingBudget
) -> list[float]:
    """Return the relative errors of minus the log p-value, by Cramer's series.

    The first is at the observed `z` and the second at the 5% level, where both tails may count.
    """
    z = max(-budget.max_accurate_z, min(z, budget.max_accurate_z))
    is_far = abs(z) > 2
    return [
        is_far * (skewness * z / 3 + kurtosis * z * z / 12),
        2 * skewness * measure.direction / 3 + (kurtosis + 3 * skewness**2) / 3,
    ]


def _build_limit_outcome(statistic: float, df: int | None, direction: int) -> Outcome:
    """Refer `statistic` to Student's t or, without `df`, to the normal distribution."""
    limit = -direction * statistic if direction else -abs(statistic)
    tail = scipy.special.ndtr(limit) if df is None else scipy.special.stdtr(df, limit)
    return Outcome(
        statistic=float(statistic),
        pvalue=max(float(tail if direction else 2 * tail), 1e-300),
        null="asymptotic",
        procedure="asymptotic",
        get_null_statistics=partial(_simulate_limit, df),
        symbol="Z" if df is None else "t",
        df=df,
    )


def _simulate_limit(df: int | None) -> FloatArray:
    rng = np.random.default_rng(0)
    return rng.standard_normal(9999) if df is None else rng.standard_t(df, 9999)


def _build_determined_outcome() -> Outcome:
    return replace(build_trivial_outcome("determined"), symbol="Z")


def _restore_sign(
    outcome: Outcome, direction: int, sign: float, rescale: Callable[[Array], Array]
) -> Outcome:
    """Convert directed scores to signed statistics. Absolute values get alternating signs."""
    scores = outcome.get_null_statistics()
    statistics = rescale(scores * (direction or (-1.0) ** np.arange(len(scores))))
    statistic = float(rescale(outcome.statistic * (direction or np.sign(sign))))
    return replace(outcome, statistic=statistic, get_null_statistics=statistics.copy, symbol="Z")

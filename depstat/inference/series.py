"""Tests of time series: by circular shifts, or by a regression on a function of time."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from depstat.backend import Backend, iter_chunks
from depstat.conditioning.adjustment import Adjustment
from depstat.conditioning.moments import PRIOR_ROW_COUNT
from depstat.conditioning.residuals import ResidualFeatures
from depstat.inference import asymptotic
from depstat.inference.budget import ResamplingBudget
from depstat.inference.conditional import TAIL_RANK
from depstat.inference.monte_carlo import mark_exceedances
from depstat.inference.outcome import Outcome, build_trivial_outcome
from depstat.measures.protocols import SupportsMoments
from depstat.planning import AnalysisPlan
from depstat.resampling.shifts import MAX_SHIFTS, compute_shifted_sums

TAIL_STANDARD_ERROR = 1.2  # products of persistent series have heavier tails than normal ones


def run_shift_test(
    measure: SupportsMoments,
    plan: AnalysisPlan,
    adjustments: list[Adjustment],
    null: str,
    budget: ResamplingBudget,
    rng: np.random.Generator,
    backend: Backend,
) -> Outcome:
    """Compare the largest score of the adjustments with its value at every circular shift."""
    n, scores = plan.sample.n, []
    for adjustment in adjustments:
        features = ResidualFeatures(adjustment, measure.select_for_residuals().get_features)
        reduction = measure.get_reduction(*features.weights)
        dtype = np.float32 if n > MAX_SHIFTS else np.float64
        x, y = (np.empty((n, size), dtype) for size in features.sizes)
        for rows in iter_chunks(n, sum(features.sizes)):
            x[rows], y[rows] = features.take(rows)
        sums, squares = compute_shifted_sums(x, y), compute_shifted_sums(x * x, y * y)
        # A shift that aligns the periods of high variance has a larger variance of its own.
        sums /= np.sqrt((squares + PRIOR_ROW_COUNT) / (squares.mean(axis=0) + PRIOR_ROW_COUNT))
        # The variance over the shifts is Bartlett's, which allows for both autocorrelations.
        variances = np.maximum((sums**2).mean(axis=0), n / 2)
        # Both sides lack the same terms, which lowers the variance at every shift but 0. The
        # loss is larger for persistent series, whose power lies at the frequencies of the trends.
        # Many shifts preserve a season, so its effects count as half.
        season_count = min(len(features.projection.factor.counts), n / 8) / 2
        term_count = max(adjustment.stratum_count, season_count)
        term_count += features.projection.basis.shape[1]
        leverage = term_count / n * np.maximum(3 * variances / n - 2, 1)
        sums[0] *= np.sqrt(np.maximum(1 - leverage, 0.3))
        scores.append(reduction(sums / np.sqrt(variances)))
    count = min(map(len, scores))
    largest = np.max([values[:count] for values in scores], axis=0)
    distant = np.sort(largest[count // 8 : -count // 8])  # near shifts share the signal
    if count > budget.n_resamples + 1:
        largest = np.r_[largest[0], rng.choice(largest[1:], budget.n_resamples, replace=False)]
    pvalue, qualifier = float(mark_exceedances(largest, largest[0]).mean()), None
    if largest[0] > max(largest[1:].max(), distant[-1]):
        rank = min(TAIL_RANK, len(distant) // 3)
        anchor = distant[-rank], rank / (len(distant) + 1), TAIL_STANDARD_ERROR
        tail = float(asymptotic.extrapolate_tail(reduction, largest[0], *anchor))
        pvalue, qualifier = (tail, "approximate tail") if tail < pvalue else (pvalue, None)
    statistics = reduction.to_statistic(largest, n)
    return Outcome(
        statistic=float(statistics[0]),
        pvalue=pvalue,
        null="circular_shift",
        procedure="monte_carlo",
        get_null_statistics=statistics[1:].copy,
        qualifier=qualifier,  # type: ignore[arg-type]
        n_resamples=len(largest) - 1,
    )


def run_regressor_test(plan: AnalysisPlan) -> Outcome:
    if (fit := plan.regressor_fit) is None:
        return replace(build_trivial_outcome("determined"), title="Regression", symbol="F")
    draw = partial(scipy.stats.f.rvs, fit.test.df, fit.test.residual_df, size=9999, random_state=0)
    return Outcome(
        statistic=fit.test.statistic,
        pvalue=fit.pvalue,
        null="asymptotic",
        procedure="regression",
        get_null_statistics=draw,
        title="Regression",
        symbol="F",
    )

"""Tests of residual features: resampling within strata, and the wild bootstrap of products."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from depstat.backend import Backend, FloatArray
from depstat.conditioning.adjustment import Adjustment
from depstat.conditioning.moments import ResidualMoments, ResidualStatistic, count_blocks
from depstat.conditioning.residuals import ResidualFeatures
from depstat.conditioning.stratum_model import sort_rows_by_stratum
from depstat.data import Column, Sample
from depstat.data.column import Levels
from depstat.data.design import MIN_RELIABLE_CLUSTERS
from depstat.inference import asymptotic
from depstat.inference.auto import MIN_ACCURATE_ROWS
from depstat.inference.budget import ResamplingBudget
from depstat.inference.monte_carlo import run_fixed_test, run_sequential_test
from depstat.inference.outcome import Outcome
from depstat.inference.samplers import IndexSampler, MultiplierSampler
from depstat.measures.pair_statistic import PairStatistic
from depstat.measures.protocols import Measure, SupportsMoments
from depstat.planning import AnalysisPlan
from depstat.resampling.bootstrap import StratifiedBootstrap
from depstat.resampling.multipliers import GaussianMultipliers, SignFlip
from depstat.resampling.permutation import StratifiedPermutation
from depstat.validation import UntestableError, warn_caller

STRATIFIED_SCHEMES = {"permutation": StratifiedPermutation, "bootstrap": StratifiedBootstrap}
TAIL_RANK = 10  # the null statistic whose tail probability is known to within a third


def run_residual_test(
    measure: SupportsMoments,
    plan: AnalysisPlan,
    adjustments: list[Adjustment],
    null: str,
    budget: ResamplingBudget,
    rng: np.random.Generator,
    backend: Backend,
) -> Outcome:
    """Test the largest statistic of `adjustments`, by the null distribution of `plan`."""
    get_features, has_strata = measure.select_for_residuals().get_features, plan.route == "strata"
    features = [ResidualFeatures(a, get_features) for a in adjustments if a.is_tested]
    options: dict[str, Any] = {
        "is_studentized": not has_strata,
        "max_blocks": min(map(count_blocks, features)),
    }
    options["design_effect"] = plan.design_effect
    reductions = {side: measure.get_reduction(*side.weights) for side in features}
    components = [ResidualMoments(*entry, backend, **options) for entry in reductions.items()]
    moments = max(components, key=lambda component: component.observed)
    approximate_tail = partial(_extrapolate_tail, moments)
    if has_strata and (
        null in STRATIFIED_SCHEMES or (null == "auto" and moments.prefers_permutation)
    ):
        statistic, strata = ResidualStatistic(moments), features[0].projection.factor
        return _resample_strata(statistic, strata, null, budget, rng, approximate_tail)
    if features[0].adjustment.blocks is not None and moments.block_count < MIN_RELIABLE_CLUSTERS:
        warn_caller(
            f"{moments.block_count} clusters are too few for a reliable test, which requires "
            f"{MIN_RELIABLE_CLUSTERS}. To test within these clusters, use them as `given`."
        )
    if null == "asymptotic":
        if moments.n < MIN_ACCURATE_ROWS:
            warn_caller(
                f'{moments.n} rows are too few for an asymptotic p-value. Use `null="auto"`.'
            )
        sampler = MultiplierSampler(components, GaussianMultipliers())
        budget = replace(budget, max_exceedances=1000)
        outcome = run_sequential_test(sampler, null, budget, rng, approximate_tail)
        return replace(outcome, procedure="simulated_asymptotic", qualifier=None)
    sampler = MultiplierSampler(components, SignFlip())
    if null == "auto":
        return run_sequential_test(sampler, "sign_flip", budget, rng, approximate_tail)
    return run_fixed_test(sampler, null, budget, rng)


def run_stratified_test(
    measure: Measure,
    sample: Sample,
    null: str,
    budget: ResamplingBudget,
    rng: np.random.Generator,
    backend: Backend,
) -> Outcome:
    """Resample a measure without features within the distinct rows of `given`."""
    assert sample.given is not None
    if null not in ("auto", *STRATIFIED_SCHEMES):
        raise ValueError(
            f'`null="{null}"` needs a built-in `method` with features, which `{measure.name}` is '
            'not. Use `null="permutation"` or `null="bootstrap"`.'
        )
    strata = Column("", "nominal", sample.given.levels.codes)
    order = sort_rows_by_stratum(sample, strata)
    statistic = measure.bind_pair(sample.x.permute(order), sample.y.permute(order), backend)
    return _resample_strata(statistic, strata.permute(order).levels, null, budget, rng)


def _resample_strata(
    statistic: PairStatistic,
    strata: Levels,
    null: str,
    budget: ResamplingBudget,
    rng: np.random.Generator,
    approximate_tail: Callable[[FloatArray], float] | None = None,
) -> Outcome:
    if (strata.counts == 1).sum() > 0.9 * statistic.n:
        raise UntestableError(
            f"`given` splits {statistic.n:,} rows into {len(strata.counts):,} strata: too many for "
            "the rows to support, since most contain one row. Condition on fewer columns or levels."
        )
    name = "permutation" if null == "auto" else null
    sampler = IndexSampler(statistic, STRATIFIED_SCHEMES[name](strata))
    if null == "auto":
        outcome = run_sequential_test(sampler, name, budget, rng, approximate_tail)
    else:
        outcome = run_fixed_test(sampler, null, budget, rng)
    return replace(outcome, is_stratified=True)


def _extrapolate_tail(moments: ResidualMoments, null_statistics: FloatArray) -> float:
    """Extrapolate from the tenth largest null statistic, in units of the estimated error."""
    rank = min(TAIL_RANK, len(null_statistics))
    scale = moments.reduction.to_statistic(1.0, moments.n)
    return float(
        asymptotic.extrapolate_tail(
            moments.reduction,
            score=moments.observed / scale,
            anchor_score=np.sort(null_statistics)[-rank] / scale,
            anchor_pvalue=rank / (len(null_statistics) + 1),
            standard_error=max(moments.estimate_standard_error(), 1.0),
        )
    )

"""The entry point of every test."""

from dataclasses import replace

import numpy as np

from depstat.backend import NUMPY, Backend
from depstat.conditioning.moments import MAX_MOMENTS
from depstat.data import Sample
from depstat.data.design import INDEPENDENT_ROWS
from depstat.inference import fine_scale, wide
from depstat.inference.auto import run_asymptotic_test, run_auto_test, run_limit_test
from depstat.inference.budget import ResamplingBudget
from depstat.inference.conditional import run_residual_test, run_stratified_test
from depstat.inference.correlation import run_correlation_test
from depstat.inference.monte_carlo import run_exact_test, run_fixed_test
from depstat.inference.outcome import Outcome, build_trivial_outcome
from depstat.inference.samplers import IndexSampler
from depstat.inference.series import run_regressor_test, run_shift_test
from depstat.measures import MEASURES, Adaptive, Chi2
from depstat.measures.correlation import Correlation
from depstat.measures.moment_statistic import MomentStatistic
from depstat.measures.protocols import Measure, SupportsMoments
from depstat.planning import AnalysisPlan, plan_analysis
from depstat.resampling import SCHEMES
from depstat.resampling.enumeration import enumerate_permutations
from depstat.validation import UntestableError, warn_caller

NULLS = ("auto", *SCHEMES, "asymptotic", "sign_flip")
SUPPORTED_NULLS = {
    "rows": ("auto", *SCHEMES, "asymptotic"),
    "strata": NULLS,
    "regression": ("auto", "asymptotic", "sign_flip"),
    "clusters": ("auto", "sign_flip"),
    "series": ("auto",),
    "fixed_regressor": ("auto",),
}


def plan_test(measure: Measure, sample: Sample, null: str = "auto") -> AnalysisPlan:
    """Return the plan for `sample`, or raise an error if `measure` and `null` cannot follow it."""
    selected = measure.select_for_sample(sample.x, sample.y, True)
    has_moments = isinstance(selected, SupportsMoments | Correlation)
    plan = plan_analysis(sample, requires_strata=null in SCHEMES or not has_moments)
    nulls = SUPPORTED_NULLS[plan.route]
    if plan.route != "rows" and has_moments:
        _check_moment_count(sample)
    if sample.is_constant or (null in nulls and (has_moments or plan.route in ("rows", "strata"))):
        return plan
    if plan.route == "rows":
        raise ValueError(
            '`null="sign_flip"` requires `given`, `cluster` or `sample_weight`. '
            'Use `null="auto"` or `null="permutation"`.'
        )
    if plan.route == "regression":
        assert sample.given is not None
        raise UntestableError(
            f"`given` is continuous in `{sample.given.name}`, which leaves no strata to resample "
            'within. Use a built-in `method` with `null="auto"` or `null="sign_flip"`; binning it '
            "would inflate the false positive rate."
        )
    names = [name for name, m in MEASURES.items() if isinstance(m, SupportsMoments | Correlation)]
    remedy = f'Use a `method` among {", ".join(names)} with `null="auto"`'
    design = sample.x.design
    if design.time_source == "argument" or design.sample_weights is not None:
        raise UntestableError(
            f'`method="{measure.name}"` with `null="{null}"` requires independent, unweighted '
            f"rows. {remedy}, or omit `time`, `cluster` and `sample_weight`."
        )
    warn_caller(
        "The data have a time index and serial dependence, which this `method` and `null` ignore. "
        f"{remedy}, or pass `time=False`."
    )
    independent = plan_test(measure, sample.with_design(INDEPENDENT_ROWS), null)
    return replace(independent, design=f"{plan.design}, ignored")


def _check_moment_count(sample: Sample) -> None:
    """Refuse before the columns are adjusted, if two features of each already exceed the limit."""
    if 4 * len(sample.x.columns) * len(sample.y.columns) > MAX_MOMENTS:
        raise UntestableError(
            f"`x` and `y` have {len(sample.x.columns):,} and {len(sample.y.columns):,} columns. "
            f"With `given` or a design, the limit of that product is {MAX_MOMENTS // 4:,}. Use "
            "the principal components of one of them."
        )


def run_test(
    measure: Measure,
    plan: AnalysisPlan,
    null: str,
    budget: ResamplingBudget,
    rng: np.random.Generator,
    backend: Backend = NUMPY,
) -> Outcome:
    """Follow a plan from `plan_test`. A constant variable gives a p-value of 1."""
    sample, route, df = plan.sample, plan.route, None
    is_default = isinstance(measure, Adaptive)  # the other statistics keep their textbook values
    if sample.is_constant:
        outcome = build_trivial_outcome("constant")
    elif isinstance(measure, Correlation):
        outcome = run_correlation_test(measure, plan, null, budget, rng, backend)
        return replace(outcome, measure_name=measure.name, title=measure.title)
    elif route == "fixed_regressor":
        return replace(run_regressor_test(plan), measure_name=measure.name)
    else:
        needs_moments = null == "asymptotic" or route != "rows"
        measure = measure.select_for_sample(sample.x, sample.y, needs_moments)
        arguments = null, budget, rng, backend
        if route == "rows":
            # The limit of two single columns involves no random numbers.
            is_exact = null == "asymptotic" and len(sample.x.columns + sample.y.columns) == 2
            is_oriented = is_default and budget.orients_rows and not is_exact
            sample = plan.oriented.sample if is_oriented else sample
            design_effect = plan.design_effect if isinstance(measure, Adaptive) else 1.0
            outcome = _run_unconditional_test(measure, sample, design_effect, *arguments)
        elif not isinstance(measure, SupportsMoments):
            outcome = run_stratified_test(measure, sample, *arguments)
        elif any(adjustment.is_degenerate for adjustment in plan.adjustments):
            outcome = build_trivial_outcome("determined")
        else:
            run = run_shift_test if route == "series" else run_residual_test
            outcome = run(measure, plan, plan.adjustments, *arguments)
        df = measure.get_degrees_of_freedom(sample) if sample.x.design.is_exchangeable else None
    title = "Pearson's chi-squared" if df else measure.title
    # The statistic of adjusted features has the name, but not the value, of the plain one.
    symbol = "adjusted " * (route != "rows" and isinstance(measure, Chi2)) + measure.symbol
    return replace(outcome, measure_name=measure.name, title=title, symbol=symbol, df=df)


def _run_unconditional_test(
    measure: Measure,
    sample: Sample,
    design_effect: float,
    null: str,
    budget: ResamplingBudget,
    rng: np.random.Generator,
    backend: Backend,
) -> Outcome:
    if sample.x.design.freq_weights is not None and not measure.supports_weights(
        sample.x, sample.y
    ):
        sample = sample.expand_rows()
    if isinstance(measure, Adaptive) and null == "auto" and wide.is_applicable(sample):
        sample = sample.expand_rows()
        reduced = wide.reduce_sample(sample, wide.COMPONENT_COUNT)
        # Its share of the level is small, so its p-value needs less precision.
        arguments = design_effect, null, replace(budget, max_exceedances=20), rng, backend
        outcome = _run_unconditional_test(measure, reduced, *arguments)
        return wide.add_wide_tests(outcome, sample, design_effect, budget, rng)
    statistic = measure.bind_pair(sample.x, sample.y, backend)
    if design_effect > 1 and null == "auto" and isinstance(statistic, MomentStatistic):
        statistic.z = statistic.z / design_effect**0.5
    if null in ("auto", "permutation"):
        permutations = enumerate_permutations(sample, budget.n_resamples)
        if permutations is not None:
            return run_exact_test(statistic, permutations)
    if null in SCHEMES:
        return run_fixed_test(IndexSampler(statistic, SCHEMES[null](sample.n)), null, budget, rng)
    if not isinstance(measure, SupportsMoments):
        return run_limit_test(statistic, measure.name, null, budget, rng)
    if null == "asymptotic":
        return run_asymptotic_test(measure, sample, statistic)
    outcome = run_auto_test(measure, sample, statistic, budget, rng)
    if measure.has_fine_scale_test and fine_scale.is_applicable(sample):
        return fine_scale.add_fine_scale_test(outcome, sample, design_effect)
    return outcome

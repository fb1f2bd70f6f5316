"""The asymptotic test, and the choice between it and permutations."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from depstat.backend import Array
from depstat.data import Sample, Variable
from depstat.inference import asymptotic
from depstat.inference.budget import MAX_COARSE_CELLS, ResamplingBudget
from depstat.inference.monte_carlo import draw_null_statistics, run_sequential_test
from depstat.inference.outcome import Outcome, Qualifier
from depstat.inference.samplers import IndexSampler, NullSampler
from depstat.inference.shared_null import SharedSampler
from depstat.inference.tail import compute_corrected_pvalue
from depstat.measures.moment_statistic import MomentStatistic
from depstat.measures.pair_statistic import PairStatistic, SupportsLimit
from depstat.measures.protocols import SupportsMoments
from depstat.measures.reductions import BayesMixture
from depstat.resampling.permutation import Permutation
from depstat.validation import warn_caller

MIN_ASYMPTOTIC_ROWS = 50  # fewer get a warning under `null="asymptotic"`
MIN_ACCURATE_ROWS = 200  # below this, permutations take a few milliseconds
MIN_LIMIT_ROWS = 500  # for the limits of xi and Hoeffding's D, which have no tail correction
MAX_CORRECTED_PVALUE = 0.2  # larger asymptotic p-values get no tail correction
MAX_UNPOOLED_LEVELS = 24  # as many as a number has cosines
MAX_RARE_COUNT = 9  # below the expected count of 10 that the normal limit needs


def run_asymptotic_test(
    measure: SupportsMoments, sample: Sample, statistic: PairStatistic
) -> Outcome:
    moments = _bind_moments(measure, sample, statistic)
    expected_count = moments.n / (moments.x.basis.sparsity * moments.y.basis.sparsity)
    if moments.n < MIN_ASYMPTOTIC_ROWS or expected_count < 5:
        warn_caller(
            f"{moments.n:,} rows are too few for an asymptotic p-value on `{sample.x.name}` and "
            f"`{sample.y.name}`: a few rare or extreme values dominate the statistic. "
            'Use `null="auto"` or `null="permutation"`.'
        )
    is_pearson = asymptotic.get_degrees_of_freedom(moments.reduction) is not None
    score = moments.observed if is_pearson else moments.observed_score
    return _build_outcome(statistic, moments, asymptotic.compute_pvalue(moments.reduction, score))


def run_auto_test(
    measure: SupportsMoments,
    sample: Sample,
    statistic: PairStatistic,
    budget: ResamplingBudget,
    rng: np.random.Generator,
) -> Outcome:
    """Use the asymptotic distribution where it is accurate, otherwise sequential permutations."""
    moments = _bind_moments(measure, sample, statistic)
    reduction = moments.reduction
    is_affordable = asymptotic.is_affordable(reduction)
    # A large Bayes factor bounds its p-value without the simulated distribution.
    has_tail = is_affordable or isinstance(reduction, BayesMixture)
    get_corrected = cache(lambda: compute_corrected_pvalue(moments) if has_tail else 1.0)
    # The distribution for several columns is simulated per sample, which is slower than permuting.
    is_shared = len(sample.x.columns + sample.y.columns) == 2
    is_cheap = reduction.cost <= asymptotic.MAX_CHEAP_COST or not isinstance(
        reduction, BayesMixture
    )
    is_fast = (is_shared and is_cheap) or asymptotic.is_analytic(reduction)
    has_limit = is_affordable and statistic.has_moment_limit
    x, y = moments.x.basis, moments.y.basis
    table_size = x.cell_count * y.cell_count
    expected_count = moments.n / (x.sparsity * y.sparsity) if has_limit else 0
    is_accurate = is_asymptotic_accurate(moments.n, expected_count, table_size)
    if has_limit and moments.n >= MIN_ASYMPTOTIC_ROWS and (is_accurate or is_fast):
        uncorrected = asymptotic.compute_pvalue(reduction, moments.observed_score)
        is_corrected = requires_correction(uncorrected, expected_count)
        pvalue = get_corrected() if is_corrected else uncorrected
        if is_accurate or budget.accepts_approximation(uncorrected, pvalue, table_size):
            qualifier: Qualifier | None = "corrected tail" if is_corrected else None
            return _build_outcome(statistic, moments, pvalue, qualifier)
    is_too_costly = statistic.has_moment_limit and statistic.cost * 999 > budget.max_operations
    resampled = moments if is_too_costly else statistic
    get_tail = cache(lambda: _compute_pooled_tail(measure, sample, get_corrected()))
    sampler = create_permutation_sampler(resampled, budget)
    outcome = run_sequential_test(sampler, "permutation", budget, rng, lambda _: get_tail())
    shifted = outcome.get_null_statistics() + (statistic.observed - resampled.observed)
    return replace(outcome, statistic=statistic.observed, get_null_statistics=shifted.copy)


def create_permutation_sampler(statistic: PairStatistic, budget: ResamplingBudget) -> NullSampler:
    """Return a sampler that replays the draws of `budget.shared_nulls`, if they apply."""
    sampler = IndexSampler(statistic, Permutation(statistic.n))
    if (
        budget.shared_nulls
        and isinstance(statistic, MomentStatistic)
        and statistic.x.basis is statistic.y.basis
    ):
        return SharedSampler(sampler, budget.shared_nulls, statistic.x.basis)
    return sampler


def run_limit_test(
    statistic: PairStatistic,
    name: str,
    null: str,
    budget: ResamplingBudget,
    rng: np.random.Generator,
) -> Outcome:
    """Test a measure without moments: by its own limit if it has one, otherwise by permutations."""
    sampler = IndexSampler(statistic, Permutation(statistic.n))
    pvalue = statistic.compute_limit_pvalue() if isinstance(statistic, SupportsLimit) else None
    if pvalue is not None and (null == "asymptotic" or statistic.n >= MIN_LIMIT_ROWS):
        if statistic.n < MIN_ASYMPTOTIC_ROWS:
            warn_caller(
                f'{statistic.n} rows are too few for an asymptotic p-value. Use `null="auto"`.'
            )
        draw = partial(draw_null_statistics, sampler, 999, np.random.default_rng(0))
        return Outcome(
            statistic=statistic.observed,
            pvalue=pvalue,
            null="asymptotic",
            procedure="asymptotic",
            get_null_statistics=draw,
        )
    if null == "asymptotic":
        raise ValueError(
            f'`null="asymptotic"` needs a built-in `method` with a known limit, which `{name}` '
            'lacks for these data. Use `null="permutation"` or `null="bootstrap"`.'
        )
    return run_sequential_test(sampler, "permutation", budget, rng)


def is_asymptotic_accurate(n: Array, expected_count: Array, table_size: Array) -> Array:
    """`expected_count` is n over the product of two sparsities, as for a cell of a table."""
    # The statistic of a small table is coarsely discrete, so it converges slowly, and resampling
    # it is cheap.
    min_count = 10 + 990 * (table_size <= MAX_COARSE_CELLS)
    return (n >= MIN_ACCURATE_ROWS) & (expected_count >= min_count)


def requires_correction(pvalue: Array, expected_count: Array) -> Array:
    """Under Cochran's rule, the correction changes a p-value above 0.01 by a few percent."""
    return (pvalue <= 0.01) | ((pvalue <= MAX_CORRECTED_PVALUE) & (expected_count < 5))


def _bind_moments(
    measure: SupportsMoments, sample: Sample, statistic: PairStatistic
) -> MomentStatistic:
    if isinstance(statistic, MomentStatistic):
        return statistic
    return measure.bind_moments(sample.x, sample.y, statistic.backend)


def _compute_pooled_tail(measure: SupportsMoments, sample: Sample, corrected: float) -> float:
    """Bonferroni-combine `corrected` with the p-value after pooling rare levels.

    Many rare levels make the tail correction very conservative.
    """
    x, y = _pool_rare_levels(sample.x), _pool_rare_levels(sample.y)
    if (x is sample.x and y is sample.y) or x.is_constant or y.is_constant:
        return corrected
    moments = measure.bind_moments(x, y)
    if not asymptotic.is_affordable(moments.reduction):
        return corrected
    return 2 * min(corrected, compute_corrected_pvalue(moments))


def _pool_rare_levels(variable: Variable) -> Variable:
    column, *others = variable.columns
    if others or column.kind != "nominal":
        return variable
    codes, counts, _ = column.levels
    cutoff = np.sort(counts)[-MAX_UNPOOLED_LEVELS] if len(counts) > MAX_UNPOOLED_LEVELS else 0
    is_frequent = counts > max(cutoff, MAX_RARE_COUNT)
    if is_frequent.all():
        return variable
    pooled_code = -1 if counts[~is_frequent].sum() > MAX_RARE_COUNT else counts.argmax()
    data = np.where(is_frequent[codes], codes, pooled_code)
    return Variable((replace(column, data=data, labels=None),))


def _build_outcome(
    statistic: PairStatistic,
    moments: MomentStatistic,
    pvalue: float,
    qualifier: Qualifier | None = None,
) -> Outcome:
    shift = statistic.observed - moments.observed
    return Outcome(
        statistic=statistic.observed,
        pvalue=pvalue,
        null="asymptotic",
        procedure="asymptotic",
        get_null_statistics=partial(
            asymptotic.simulate_statistics, moments.reduction, moments.n, shift
        ),
        qualifier=qualifier,
    )

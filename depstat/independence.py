"""The test of independence, and the effect size to report with it."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal

from depstat.backend import Seed, create_backend
from depstat.data import read_sample
from depstat.data.design_arguments import DesignArguments
from depstat.data.formula import is_one_sided
from depstat.data.table import convert_numeric_labels
from depstat.effect import estimate_effect
from depstat.effect.deferred import DeferredEstimate
from depstat.features.ranks import get_rank_cells
from depstat.inference import NULLS, ResamplingBudget, plan_test, run_test
from depstat.inference.mutual import run_mutual_test
from depstat.measures import Method, apply_alternative, as_measure
from depstat.measures.correlation import Alternative, Correlation
from depstat.parallel import check_n_jobs, map_in_threads, show_steps
from depstat.planning import plan_analysis
from depstat.results.correlation import MaximalCorrelation
from depstat.results.htest import HTest
from depstat.row_order import warn_if_autocorrelated
from depstat.validation import as_generator, check_choice, check_count, check_fraction

MAX_RESAMPLES = 10**7
MIN_PROGRESS_ROWS = 2000  # a regression on fewer ends before a bar would appear


def independence_test(
    x: Any = None,
    y: Any = None,
    *,
    given: Any = None,
    data: Any = None,
    table: Any = None,
    time: Any = None,
    cluster: Any = None,
    freq_weights: Any = None,
    sample_weight: Any = None,
    detrend: bool = True,
    period: float | Sequence[float] | None = None,
    method: Method = "adaptive",
    alternative: Alternative = "two-sided",
    null: Literal["auto", "permutation", "bootstrap", "asymptotic", "sign_flip"] = "auto",
    n_resamples: int = 9999,
    rng: Seed = None,
    conf_level: float = 0.95,
    nan_policy: Literal["omit", "raise"] = "omit",
    n_jobs: int | None = None,
    progress: bool = True,
    device: Any = None,
) -> HTest:
    """Test whether two variables are related in any way.

    Parameters
    ----------
    x, y : array_like, series or frame
        One row per observation; several columns, up to 20,000, are one joint variable.
        Columns may be numbers,
        booleans, text, categories or dates.
        With `data`, they may be column names, or `x` alone may
        be a formula such as ``"wage ~ age + tenure | sector"``. A one-sided formula such as
        ``"~ a + b + c"`` tests mutual independence.
    given : array_like, series or frame, optional
        The variables to condition on, which a formula lists after the bar.
    data : frame or dict, optional
        The frame in which column names are looked up.
    table : array_like or frame, optional
        A two-way table of counts, instead of `x` and `y`.
    time : array_like, column name or bool, optional
        The time of each row of a time series. True takes the row order, and False declares the
        rows independent. The default uses a pandas DatetimeIndex or PeriodIndex if there is one.
    cluster : array_like or column name, optional
        Rows with the same label may depend on each other. With `time`, the rows are a panel.
    freq_weights : array_like or column name, optional
        Integer counts, which give the same result as repeating each row.
    sample_weight : array_like or column name, optional
        Survey weights, whose scale has no effect.
    detrend : bool
        Whether time series are compared beyond their trends. With False, a shared trend or drift
        counts as dependence.
    period : float or list of float, optional
        The lengths of cycles to remove from time series, in sampling steps, such as 12 for months.
        Clear seasons are removed without it.
    method : str, measure or callable
        The statistic: "adaptive", "hgr", "chi2", "dcov", "rdc", "hsic", "xi", "hoeffding", or the
        signed "spearman" or "pearson". A function ``f(x, y)`` gets numpy arrays and returns a
        number that is larger for more dependence.
    alternative : {"two-sided", "less", "greater"}
        The sign of the correlation under the alternative hypothesis, for a signed `method`.
    null : {"auto", "permutation", "bootstrap", "asymptotic", "sign_flip"}
        The null distribution. "auto" uses the asymptotic one where that is accurate, and otherwise
        resamples with early stopping. "sign_flip" requires `given`,
        `cluster` or `sample_weight`.
    n_resamples : int
        The number of resamples; for "auto", the maximum.
    rng : int, Generator or None
        Seeds the resampling.
    conf_level : float
        The confidence level of the interval of the estimate.
    nan_policy : {"omit", "raise"}
        Whether rows with missing values are dropped, and counted, or are an error.
    n_jobs : int, optional
        The number of threads that sort and resample, or -1 for every core. It does not affect
        the result.
    progress : bool
        Whether to show a progress bar after two seconds.
    device : str or torch.device, optional
        The device that evaluates the resamples, such as "cuda". It requires torch. The same `rng`
        gives the same resamples on every device.

    Returns
    -------
    HTest
        The statistic, p-value and effect size.

    Examples
    --------
    Of the 24 permutations of four rows, two are as extreme as a straight line.

    >>> result = independence_test([1, 2, 3, 4], [1, 2, 3, 4], method="dcov")
    >>> result.pvalue == 2 / 24
    True
    """
    measure = apply_alternative(as_measure(method), alternative)
    check_choice("null", null, NULLS)
    n_resamples = check_count("n_resamples", n_resamples, 1, MAX_RESAMPLES)
    conf_level = check_fraction("conf_level", conf_level, 0.95)
    check_n_jobs(n_jobs)
    generator, backend = as_generator(rng), create_backend(device)
    design = DesignArguments(time, cluster, freq_weights, sample_weight, detrend, period)
    is_mutual = is_one_sided(x)
    sample = None if design.is_specified or given is not None else measure.read_custom_sample(x, y)
    sample = sample or read_sample(
        x,
        y,
        given,
        data=data,
        table=table,
        nan_policy=nan_policy,
        design_arguments=design,
        is_mutual=is_mutual,
    )
    if table is not None and isinstance(measure, Correlation):
        sample = replace(
            sample, x=convert_numeric_labels(sample.x), y=convert_numeric_labels(sample.y)
        )
    sample.warn_if_constant()
    if n_jobs not in (None, 1) and sample.given is None:
        map_in_threads(get_rank_cells, sample.x.columns + sample.y.columns, n_jobs)
    budget = ResamplingBudget(n_resamples, n_jobs=n_jobs, progress=progress)
    if is_mutual and isinstance(measure, Correlation):
        raise ValueError(
            f'`method` is "{measure.name}", which compares two columns, and the formula is '
            "one-sided. Write it as 'y ~ x', or use `pairwise_test` for every pair."
        )
    if is_mutual:
        plan, outcome = run_mutual_test(measure, sample, null, budget, generator, backend)
    else:
        plan = plan_test(measure, sample, null)
        is_slow = progress and sample.given is not None and sample.n >= MIN_PROGRESS_ROWS
        with show_steps("blocks of terms fitted") if is_slow else nullcontext():
            outcome = run_test(measure, plan, null, budget, generator, backend)
    if time is not False and table is None:
        warn_if_autocorrelated(plan, outcome.pvalue)
    return HTest(plan, conf_level, outcome, DeferredEstimate(plan, conf_level, measure))


def maximal_correlation(
    x: Any = None,
    y: Any = None,
    *,
    given: Any = None,
    data: Any = None,
    table: Any = None,
    time: Any = None,
    cluster: Any = None,
    freq_weights: Any = None,
    sample_weight: Any = None,
    detrend: bool = True,
    period: float | Sequence[float] | None = None,
    conf_level: float = 0.95,
    interval: Literal["cross_fit", "conservative"] = "cross_fit",
    nan_policy: Literal["omit", "raise"] = "omit",
) -> MaximalCorrelation:
    """Estimate the largest correlation between any function of x and any function of y.

    It is 0 only under independence, 1 where a function of x equals a function of y, and the
    absolute value of the correlation for a Gaussian pair. It depends on no seed and no row order.

    Parameters
    ----------
    x, y : array_like, series or frame
        Paired observations or a formula, as for `independence_test`.
    given : array_like, series or frame, optional
        A categorical `given` yields the maximum over its strata of 30 rows or more. A continuous
        one, or strata that are mostly smaller, yields the root mean square over its range.
    data : frame or dict, optional
        The frame in which column names are looked up.
    table : array_like or frame, optional
        A two-way table of counts, instead of `x` and `y`.
    time, cluster, freq_weights, sample_weight : array_like or column name, optional
        The sampling design, as for `independence_test`.
    detrend, period : optional
        The adjustment of time series, as for `independence_test`.
    conf_level : float
        The confidence level of the interval.
    interval : {"cross_fit", "conservative"}
        "conservative" is Lemma 2.3 of Mary et al. (2019), for categories.
    nan_policy : {"omit", "raise"}
        As for `independence_test`.

    Returns
    -------
    MaximalCorrelation
        The estimate, its interval and the fitted transformations.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.arange(-10, 11).repeat(5)
    >>> maximal_correlation(x, x**2).estimate
    1.0
    """
    check_choice("interval", interval, ("cross_fit", "conservative"))
    conf_level = check_fraction("conf_level", conf_level, 0.95)
    design = DesignArguments(time, cluster, freq_weights, sample_weight, detrend, period)
    sample = read_sample(
        x, y, given, data=data, table=table, nan_policy=nan_policy, design_arguments=design
    )
    sample.warn_if_constant()
    conservative = interval == "conservative"
    plan = plan_analysis(sample)
    effect = estimate_effect(plan, conf_level, conservative=conservative)
    title = "Conditional maximal correlation" if sample.given else "Maximal correlation"
    if plan.route == "fixed_regressor":
        return MaximalCorrelation(plan, conf_level, f"{title} (by regression)", effect)
    title += " (cross-fitted, conservative interval)" if conservative else " (cross-fitted)"
    return MaximalCorrelation(plan, conf_level, title, effect)

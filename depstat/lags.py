"""A screen of the lags between two time series."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from depstat.backend import IntArray, Seed
from depstat.data import Sample
from depstat.data.containers import split_columns
from depstat.data.design import INDEPENDENT_ROWS, Design
from depstat.data.design_arguments import DesignArguments
from depstat.data.lagging import MAX_LAG, LagIndex
from depstat.data.sample import MaskedColumns, drop_incomplete_rows, read_sides
from depstat.data.selection import resolve_columns
from depstat.effect.deferred import DeferredEstimate, select_estimator
from depstat.inference import ResamplingBudget, plan_test, run_test
from depstat.measures import Method, apply_alternative, as_measure
from depstat.measures.correlation import Alternative
from depstat.multiple_testing import ADJUSTMENTS, adjust_pvalues
from depstat.parallel import run_tasks
from depstat.results.lags import LagResult
from depstat.validation import as_generator, check_choice, check_count, check_fraction

MIN_PAIRED_ROWS = 20
BUDGET = ResamplingBudget(max_exceedances=30, max_operations=2e9, max_tail_correction=2)


def screen_lags(
    x: Any,
    y: Any = None,
    *,
    max_lag: int = 12,
    given: Any = None,
    data: Any = None,
    time: Any = None,
    cluster: Any = None,
    detrend: bool = True,
    period: float | Sequence[float] | None = None,
    method: Method = "adaptive",
    alternative: Alternative = "two-sided",
    p_adjust: str = "holm",
    conf_level: float = 0.95,
    rng: Seed = None,
    progress: bool = True,
) -> LagResult:
    """Test x[t] against y[t + lag], for each lag from -`max_lag` to `max_lag`.

    A lag counts sampling steps, such as months or business days, including those that are absent
    or have missing values. If the times are irregular, it counts rows. A series against itself
    tests serial dependence, at the lags from 1.

    Parameters
    ----------
    x, y : array_like, series or column name
        The series. Without `y`, x is tested against itself.
    max_lag : int
        The largest lag, in sampling steps.
    given : array_like, series, frame or column names, optional
        Series to condition on, each at both times of a lag.
    data : frame or dict, optional
        The frame in which column names are looked up.
    time : array_like or column name, optional
        Distinct times. The default uses a pandas time index, the only date column of `data`, or
        else the row order.
    cluster : array_like or column name, optional
        The units of a panel. Lags count within each unit, whose times must be distinct.
    detrend, period : optional
        The adjustment of the two series, as for `independence_test`.
    method, alternative : optional
        As for `independence_test`.
    p_adjust : str
        The adjustment over the lags, as for `pairwise_test`.
    conf_level : float
        The confidence level of the intervals of the estimates.
    rng : int, Generator or None
        Seeds the resampling.
    progress : bool
        Whether to show a progress bar after two seconds.

    Returns
    -------
    LagResult
        The tests. A positive lag means that x leads y.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> tests = screen_lags(x, np.roll(x, 3) ** 2 + noise, max_lag=4, rng=0).tidy()
    >>> tests.lag[tests.pvalue_adjusted < 0.01].tolist()
    [3]
    """
    measure, generator = apply_alternative(as_measure(method), alternative), as_generator(rng)
    check_choice("p_adjust", p_adjust, ADJUSTMENTS)
    conf_level = check_fraction("conf_level", conf_level, 0.95)
    frame = None if data is None else split_columns(data, "data")
    arguments = DesignArguments(time, cluster, detrend=detrend, period=period)
    arguments = arguments.require_time(frame, resolve_columns(x, frame, "x"))
    xs, ys, *conditions = read_sides(x, x if y is None else y, given, frame, arguments)
    design, has_value = xs[0][0].design, ~np.logical_and.reduce([mask for _, mask in xs + ys])
    index, limit = LagIndex(design, has_value), int(has_value.sum()) - MIN_PAIRED_ROWS
    max_lag = check_count("max_lag", max_lag, 1, max(1, min(MAX_LAG, limit)))
    is_serial = len(xs) == len(ys) and all(
        np.array_equal(a.data, b.data, equal_nan=True)
        for (a, _), (b, _) in zip(xs, ys, strict=True)
    )
    lags = np.arange(1 if is_serial else -max_lag, max_lag + 1)
    # Under its null hypothesis a single series is independent rows, and needs no adjustment.
    if is_serial and design.clusters is None:
        design = INDEPENDENT_ROWS
    elif is_serial:
        design = Design(clusters=design.clusters)
    samples = [_pair_rows(xs, ys, conditions, index, lag, design) for lag in lags.tolist()]
    samples[0].warn_if_constant()
    plans = [plan_test(measure, sample) for sample in samples]
    tasks = [(measure, plan, "auto", BUDGET, generator) for plan in plans]
    outcomes = list(run_tasks(run_test, tasks, n_jobs=1, unit="lags", progress=progress))
    pvalues = np.array([outcome.pvalue for outcome in outcomes])
    columns = {
        "lag": lags,
        "statistic": [outcome.statistic for outcome in outcomes],
        "pvalue": pvalues,
        "pvalue_adjusted": adjust_pvalues(pvalues, p_adjust),
        "n_obs": [sample.n for sample in samples],
    }
    estimates = [
        DeferredEstimate(plan, conf_level, select_estimator(measure, is_plain=False))
        for plan in plans
    ]
    names: tuple[str, ...] = (
        samples[0].x.name,
        samples[0].x.name if is_serial else samples[0].y.name,
    )
    names += (" + ".join(column.name for side in conditions for column, _ in side),)
    return LagResult(p_adjust, conf_level, measure.title, names, columns, estimates)


def _pair_rows(
    xs: MaskedColumns,
    ys: MaskedColumns,
    conditions: list[MaskedColumns],
    index: LagIndex,
    lag: int,
    design: Design,
) -> Sample:
    earlier = index.find_earlier_rows(lag)
    y_rows = np.flatnonzero(earlier >= 0)
    x_rows = earlier[y_rows]
    design = design.take(x_rows)

    def take_rows(side: MaskedColumns, rows: IntArray) -> MaskedColumns:
        return [(replace(c, data=c.data[rows], design=design), mask[rows]) for c, mask in side]

    sides = [take_rows(xs, x_rows), take_rows(ys, y_rows)]
    for side in conditions:
        pairs = zip(take_rows(side, x_rows), take_rows(side, y_rows), strict=True)
        later = [b for a, b in pairs if not np.array_equal(a[0].data, b[0].data, equal_nan=True)]
        sides.append(take_rows(side, x_rows) + later)
    return drop_incomplete_rows(sides)

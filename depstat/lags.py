"""A screen of the lags between two time series."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from depstat.backend import IntArray, Seed
from depstat.data import Sample
from depstat.data.containers import split_columns
from depstat.data.design import INDEPENDENT_ROWS, Design
from depstat.data.design_arguments import DesignArguments, find_date_column
from depstat.data.reading import Mask
from depstat.data.sample import MaskedColumns, drop_incomplete_rows, read_sides
from depstat.data.timeline import build_timeline
from depstat.effect.deferred import DeferredEstimate
from depstat.inference import ResamplingBudget, plan_test, run_test
from depstat.measures import Method, as_measure
from depstat.multiple_testing import ADJUSTMENTS, adjust_pvalues
from depstat.results.lags import LagResult
from depstat.validation import as_generator, check_choice, check_count, check_fraction

MIN_PAIRED_ROWS = 20
BUDGET = ResamplingBudget(max_exceedances=30, max_operations=2e9, max_tail_correction=2)


def screen_lags(
    x: Any,
    y: Any = None,
    *,
    max_lag: int = 12,
    data: Any = None,
    time: Any = None,
    detrend: bool = True,
    period: float | Sequence[float] | None = None,
    method: Method = "adaptive",
    p_adjust: str = "holm",
    conf_level: float = 0.95,
    rng: Seed = None,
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
    data : frame or dict, optional
        The frame in which column names are looked up.
    time : array_like or column name, optional
        Distinct times. The default uses a pandas time index, the only date column of `data`, or
        else the row order.
    detrend, period : optional
        The adjustment of the two series, as for `independence_test`.
    method : str or measure
        As for `independence_test`.
    p_adjust : str
        The adjustment over the lags, as for `pairwise_test`.
    conf_level : float
        The confidence level of the intervals of the estimates.
    rng : int, Generator or None
        Seeds the resampling.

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
    measure, generator = as_measure(method), as_generator(rng)
    check_choice("p_adjust", p_adjust, ADJUSTMENTS)
    conf_level = check_fraction("conf_level", conf_level, 0.95)
    if time is False:
        raise ValueError("`time` is False, and lags require a time order. Omit it.")
    frame = None if data is None else split_columns(data, "data")
    read = partial(read_sides, x, x if y is None else y, None, frame)
    xs, ys = read(DesignArguments(time))
    if xs[0][0].design.times is None:
        time = True if (dates := find_date_column(frame)) is None else dates
    xs, ys = read(DesignArguments(time, detrend=detrend, period=period))
    design = xs[0][0].design
    order, steps = _order_rows(design, ~np.logical_and.reduce([mask for _, mask in xs + ys]))
    max_lag = check_count("max_lag", max_lag, 1, max(1, min(1000, len(order) - MIN_PAIRED_ROWS)))
    is_serial = len(xs) == len(ys) and all(
        np.array_equal(a.data, b.data, equal_nan=True)
        for (a, _), (b, _) in zip(xs, ys, strict=True)
    )
    lags = np.arange(1 if is_serial else -max_lag, max_lag + 1)
    # Under its null hypothesis a single series is independent rows, and needs no adjustment.
    design = INDEPENDENT_ROWS if is_serial else design
    samples = [_pair_rows(xs, ys, order, steps, lag, design) for lag in lags.tolist()]
    samples[0].warn_if_constant()
    plans = [plan_test(measure, sample) for sample in samples]
    outcomes = [run_test(measure, plan, "auto", BUDGET, generator) for plan in plans]
    pvalues = np.array([outcome.pvalue for outcome in outcomes])
    columns = {
        "lag": lags,
        "statistic": [outcome.statistic for outcome in outcomes],
        "pvalue": pvalues,
        "pvalue_adjusted": adjust_pvalues(pvalues, p_adjust),
        "n_obs": [sample.n for sample in samples],
    }
    estimates = [DeferredEstimate(plan, conf_level) for plan in plans]
    names = samples[0].x.name, samples[0].x.name if is_serial else samples[0].y.name
    return LagResult(p_adjust, conf_level, measure.title, names, columns, estimates)


def _order_rows(design: Design, has_value: Mask) -> tuple[IntArray, IntArray]:
    """Return the rows in time order and their sampling steps, or row numbers without a grid."""
    assert design.times is not None
    rows = np.flatnonzero(has_value)  # a row without a time has no value
    order = rows[np.argsort(design.times[rows], kind="stable")]
    if len(order) < 3 or (np.diff(design.times[order]) == 0).any():
        raise ValueError(
            "`time` repeats a value or has under 3, so the lags are undefined. Aggregate the rows "
            "of each time, or select one unit of a panel."
        )
    steps, is_grid, _ = build_timeline(design.take(order))
    return order, steps.astype(np.intp) if is_grid else np.arange(len(order))


def _pair_rows(
    xs: MaskedColumns,
    ys: MaskedColumns,
    order: IntArray,
    steps: IntArray,
    lag: int,
    design: Design,
) -> Sample:
    _, x_indices, y_indices = np.intersect1d(steps + lag, steps, return_indices=True)
    x_rows, y_rows = order[x_indices], order[y_indices]
    design = design.take(x_rows)
    sides = [
        [
            (replace(column, data=column.data[rows], design=design), mask[rows])
            for column, mask in side
        ]
        for side, rows in ((xs, x_rows), (ys, y_rows))
    ]
    return drop_incomplete_rows(sides)

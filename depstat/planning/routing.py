"""The one function that decides how a sample is analysed."""

from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from depstat.conditioning.adjustment import Adjustment, NuisanceModel, fit_intercept_model
from depstat.conditioning.clusters import fit_cluster_model
from depstat.conditioning.narrow_strata import select_narrow_strata
from depstat.conditioning.regression.model import fit_regression_model
from depstat.conditioning.series.autoregression import MIN_SERIAL_EVIDENCE
from depstat.conditioning.series.fixed_regressor import TimeTerms, find_periods
from depstat.conditioning.series.model import MIN_ROWS_PER_TIME, MIN_SERIES_ROWS, fit_series_model
from depstat.conditioning.stratum_model import fit_stratum_model
from depstat.data import Column, Sample, Variable
from depstat.data.column import Levels, find_levels
from depstat.data.design import MIN_CLUSTERS, MIN_RELIABLE_CLUSTERS, Design
from depstat.data.strata import MIN_MEAN_REPEAT_COUNT, select_strata
from depstat.data.timeline import assign_time_blocks
from depstat.features.orientation import orient_sample
from depstat.planning.plan import AnalysisPlan, Decision, Route
from depstat.planning.time_dependence import compute_change_ratio, is_trend, iter_serial_evidence
from depstat.validation import UntestableError, warn_caller

MAX_CHANGE_RATIO = 1 / 3  # the year of quarterly data changes a quarter as often as noise
MAX_ADJUSTED_COLUMNS = 1000
MIN_REGRESSOR_TIMES = 5  # leave two degrees of freedom after a mean, a trend and an effect


def plan_analysis(sample: Sample, *, requires_strata: bool = False) -> AnalysisPlan:
    """Decide what is adjusted for, and how the rows depend on each other. No row is dropped.

    `requires_strata` means that the test resamples rows, so any discrete `given` defines strata.
    """
    plan = AnalysisPlan(
        sample, design=describe_design(sample.x.design), declared_design=sample.x.design
    )
    if sample.is_constant:
        return plan
    if sample.given is not None or not sample.x.design.is_exchangeable:
        _check_adjusted_width(sample)
    if sample.given is not None:
        plan = replace(plan, adjusted_for=(sample.given.name,))
        if sample.given.is_constant:
            plan = replace(plan, sample=replace(sample, given=None))
    if sample.x.design.times is not None:
        plan = _plan_times(plan, find_levels(sample.x.design.times))
    if plan.route != "rows":
        return plan
    if not plan.sample.x.design.is_exchangeable:
        return _plan_clusters(plan)
    if (given := plan.sample.given) is None:
        return plan
    has_strata = select_strata(given, is_required=requires_strata) is not None
    result = "it defines strata" if has_strata else "it is regressed out"
    repeat_count = given.n / len(given.levels.counts)
    plan = _record(plan, "rows per value of `given`", repeat_count, MIN_MEAN_REPEAT_COUNT, result)
    model = partial(_fit_given_model, requires_strata=requires_strata)
    return _set_route(plan, "strata" if has_strata else "regression", model)


def _check_adjusted_width(sample: Sample) -> None:
    for variable in filter(None, (sample.x, sample.y, sample.given)):
        if len(variable.columns) > MAX_ADJUSTED_COLUMNS:
            raise UntestableError(
                f"`{variable.name}` has {len(variable.columns):,} columns, and the limit with "
                f"`given` or a design is {MAX_ADJUSTED_COLUMNS:,}. Use its principal components."
            )


def _fit_given_model(sample: Sample, requires_strata: bool = False) -> list[Adjustment]:
    if sample.given is None:
        return fit_intercept_model(sample)
    strata = select_strata(sample.given, is_required=requires_strata)
    strata = strata or select_narrow_strata(sample)
    return fit_regression_model(sample) if strata is None else fit_stratum_model(strata, sample)


def _record(plan: AnalysisPlan, *fields: Any) -> AnalysisPlan:
    return replace(plan, decisions=(*plan.decisions, Decision(*fields)))


def _set_route(plan: AnalysisPlan, route: Route, model: NuisanceModel, *terms: str) -> AnalysisPlan:
    return replace(plan, route=route, nuisance_model=model, adjusted_for=plan.adjusted_for + terms)


def _replace_design(plan: AnalysisPlan, **fields: Any) -> AnalysisPlan:
    return replace(plan, sample=plan.sample.with_design(replace(plan.sample.x.design, **fields)))


def _count_clusters(design: Design) -> int:
    return 0 if design.clusters is None else len(find_levels(design.clusters).counts)


def describe_design(design: Design) -> str:
    series = "time series from the index" if design.time_source == "index" else "time series"
    parts = {
        series: design.times is not None,
        f"{_count_clusters(design):,} clusters": design.clusters is not None,
        "survey weights": design.sample_weights is not None,
    }
    return ", ".join(text for text, applies in parts.items() if applies)


def _plan_clusters(plan: AnalysisPlan) -> AnalysisPlan:
    if 0 < (count := _count_clusters(plan.sample.x.design)) < MIN_CLUSTERS:
        raise UntestableError(
            f"`cluster` has too few clusters: {count}, while a p-value below 0.05 requires "
            f"{MIN_CLUSTERS}. To test within these clusters, use them as `given`."
        )
    return _set_route(plan, "clusters", partial(fit_cluster_model, _fit_given_model))


def _plan_times(plan: AnalysisPlan, times: Levels) -> AnalysisPlan:
    """Return a plan with a route, or with a design that has no more use for its times."""
    sample, design, time_count = plan.sample, plan.sample.x.design, len(times.counts)
    fixed = _plan_fixed_regressor(plan) if time_count > 1 else None
    is_short = fixed is not None and sample.n < MIN_SERIES_ROWS  # too short to show persistence
    if time_count == 1 or (design.clusters is None and not design.periods and not is_short):
        evidence = 0.0
        for evidence in accumulate(iter_serial_evidence(sample, times), max):
            if evidence > MIN_SERIAL_EVIDENCE:
                break
        result = "times are used" if evidence > MIN_SERIAL_EVIDENCE else "times are unused"
        plan = _record(plan, "evidence of serial dependence", evidence, MIN_SERIAL_EVIDENCE, result)
        if evidence <= MIN_SERIAL_EVIDENCE:
            plan = replace(plan, design=f"{plan.design}, without serial dependence")
            return _replace_design(plan, times=None)
    if fixed:
        return fixed
    is_panel, row_count = _count_clusters(design) >= MIN_RELIABLE_CLUSTERS, sample.n / time_count
    if design.clusters is not None and not is_panel:
        units = Column("", "nominal", design.clusters)
        sides = (Variable((units, *variable.columns)) for variable in (sample.x, sample.y))
        if any(len(side.levels.counts) == units.n_levels for side in sides):  # units are compared
            plan, is_panel = _plan_clusters(plan), True
        elif fixed := _plan_fixed_regressor(plan, is_by_unit=True):
            return fixed
    if design.clusters is None and row_count > MIN_ROWS_PER_TIME:
        plan = _record(plan, "rows per time", row_count, MIN_ROWS_PER_TIME, "periods are clusters")
        blocks = assign_time_blocks(times) if time_count >= MIN_RELIABLE_CLUSTERS else None
        plan = _replace_design(plan, clusters=blocks)
    if is_panel or (design.clusters is None and row_count > MIN_ROWS_PER_TIME):
        if not design.detrend:
            return _replace_design(plan, times=None)
        return _set_route(plan, "clusters", partial(_fit_given_time, is_panel), "the time")
    if sample.n < MIN_SERIES_ROWS:
        raise UntestableError(
            f"The series have {sample.n} rows, and serial dependence requires {MIN_SERIES_ROWS}. "
            "If the rows are independent, pass `time=False`."
        )
    model = partial(fit_series_model, _fit_given_model)
    if design.lagged_responses:
        return _set_route(plan, "regression", model, *["trends"] * design.detrend, "seasons")
    if not design.detrend:
        return _set_route(plan, "clusters", model, "seasons")
    return _set_route(plan, "series", model, "trends", "seasons", "their own past")


def _fit_given_time(is_panel: bool, sample: Sample) -> list[Adjustment]:
    """Condition on time too, which removes what the rows of one time share."""
    design, columns = sample.x.design, sample.given.columns if sample.given else ()
    assert design.times is not None
    sample = replace(sample, given=Variable((*columns, Column("time", "number", design.times))))
    sample = sample.with_design(design if is_panel else replace(design, times=None))
    return fit_cluster_model(_fit_given_model, sample)


def _plan_fixed_regressor(plan: AnalysisPlan, *, is_by_unit: bool = False) -> AnalysisPlan | None:
    """Plan a regression on the side that time determines: in all rows, or in each unit."""
    sample = orient_sample(plan.sample).sample
    design, times = sample.x.design, find_periods(sample.x.design, is_by_unit=is_by_unit)
    ratios = [min(compute_change_ratio(c, times) for c in v.columns) for v in (sample.x, sample.y)]
    index, time_count = int(np.argmin(ratios)), len(times.counts)
    regressor = (sample.x, sample.y)[index]
    # Rows that share a time and a value of the regressor are one observation of it.
    threshold = MAX_CHANGE_RATIO if sample.n <= MIN_ROWS_PER_TIME * time_count else np.inf
    if ratios[index] >= threshold:
        return None
    rule = f"changes of {regressor.name}, relative to noise"
    plan = _record(plan, rule, ratios[index], threshold, "time determines it")
    has_trend = any(is_trend(c, times) for c in regressor.columns if ratios[index] == 0)
    is_time = has_trend or len(regressor.levels.counts) == time_count == 2
    if is_time and not is_by_unit and _count_clusters(design) >= MIN_CLUSTERS:
        return _replace_design(plan, times=None)  # the units replicate the course over time
    if time_count < MIN_REGRESSOR_TIMES:
        if not is_time:
            warn_caller(
                f"`{regressor.name}` varies only between {time_count} times, so its effect cannot "
                "be told from anything else that differs between them. Add times, or pass "
                "`time=False` to compare them as groups without this warning."
            )
        plan = _record(plan, "distinct times", time_count, MIN_REGRESSOR_TIMES, "they are groups")
        return _replace_design(plan, times=None)
    detrend = design.detrend and not (is_by_unit or has_trend)
    terms = ["the units", "the time"] if is_by_unit else [*["the trend"] * detrend, "other cycles"]
    plan = replace(plan, regressor_index=index, time_terms=TimeTerms(detrend, is_by_unit))
    return _set_route(plan, "fixed_regressor", plan.nuisance_model, *terms)

"""The nuisance model of two time series: trends, seasons and autoregressions."""

from dataclasses import replace
from zlib import crc32

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.adjustment import Adjustment, NuisanceModel, apply_weights
from depstat.conditioning.projection import build_dummies
from depstat.conditioning.regression.joint_model import add_feature_terms, build_leading_features
from depstat.conditioning.regression.splines import Coordinate
from depstat.conditioning.series.autoregression import (
    compute_innovations,
    compute_persistence,
    filter_gaps,
)
from depstat.conditioning.series.deterministic_terms import (
    add_season,
    add_seasons,
    add_trends,
    build_break_terms,
    list_declared_seasons,
    select_season,
)
from depstat.conditioning.transformations import (
    build_transformations,
    has_few_ties,
    replace_columns,
)
from depstat.data import Column, Sample, Variable
from depstat.data.column import find_levels
from depstat.data.design import INDEPENDENT_ROWS, MIN_RELIABLE_CLUSTERS
from depstat.data.timeline import TIME_BLOCK_COUNT, build_timeline

MIN_SERIES_ROWS = 20  # fewer shifts cannot give a p-value of 0.05
MIN_ROWS_PER_TIME = 1.5  # from which the rows of one time can have a mean of their own
MIN_ROWS_PER_PERSISTENCE = 25  # effective rows, for testing the series beside their innovations
MIN_ESTIMATE_ROWS_PER_PERSISTENCE = 100  # effective rows, for an estimate from the series
MAX_PREDICTOR_PERSISTENCE = 2.0  # that of an autoregression with a coefficient of 0.7
MIN_LOG_GAP_SD = 1.0  # for a filter in continuous time; regular times with gaps have less
MAX_LOG_GAP_SD = 2.3  # times from a Poisson process have 1.85
MIN_BLOCK_ROWS = 12  # for more than ten blocks of a series that keeps its trend
MAX_MODELED_SERIES = 8  # each one takes a search for seasons and breaks
MAX_MODELED_LEVELS = 3  # of a nominal series, for the same reason


def fit_series_model(fit_base_model: NuisanceModel, sample: Sample) -> list[Adjustment]:
    """Return the innovations and, unless both are too persistent, the detrended series.

    The series of several clusters are concatenated.
    """
    base, starts = _sort_by_time(fit_base_model(sample.with_design(INDEPENDENT_ROWS))[0], sample)
    design, n, variables = sample.x.design.take(base.order), sample.n, base.variables
    timeline, projection = build_timeline(design), base.projection
    log_gaps, columns = timeline.compute_log_gaps(starts), [c for v in variables for c in v.columns]
    is_irregular = bool(log_gaps.std() > MIN_LOG_GAP_SD)
    values = {c: _transform_series(c, starts, is_irregular) for c in columns if is_numeric(c)}
    indicators = [v for c in columns if c not in values for v in encode_frequent_levels(c)]

    def whiten(series: FloatArray) -> FloatArray:
        return filter_gaps(series - series.mean(), 2**log_gaps) if is_irregular else series

    modeled, breaks = [*values.values(), *indicators][:MAX_MODELED_SERIES], np.empty(0)
    if design.detrend:
        phases = 2 * timeline.steps / timeline.steps.max() - 1
        projection = projection.add_terms(np.vander(phases, 3))
    for declared in list_declared_seasons(timeline, design.periods):
        projection = add_season(projection, declared)
    projection = add_seasons(projection, modeled, timeline, whiten)
    if design.detrend:  # last, because a gap in the spectrum makes its edge look like a peak
        projection, breaks = add_trends(projection, modeled, timeline.steps)
    values = {column: projection.compute_residuals(series) for column, series in values.items()}
    continuous = {column: series for column, series in values.items() if has_few_ties(column)}
    if design.lagged_responses:
        is_y_response = sample.y.columns[0].name in design.lagged_responses
        predictors = (sample.x if is_y_response else sample.y).permute(base.order).nonconstant
        sides = [
            _filter_predictors(predictors, variables[not is_y_response], starts),
            _filter_response(variables[is_y_response], values, starts),
        ]
        sides = sides if is_y_response else sides[::-1]
        base = replace(base, variables=sides, projection=projection, blocks=None)
        return apply_weights([base], design)
    if not design.detrend:  # innovations would lack the trend, and shifts cannot show one
        sides = [replace_columns(v, continuous) for v in variables]
        count = np.clip(n // MIN_BLOCK_ROWS, MIN_RELIABLE_CLUSTERS, TIME_BLOCK_COUNT)
        blocks = np.arange(n) * count // n
        base = replace(base, variables=sides, projection=projection, blocks=blocks)
        return apply_weights([base], design)
    innovations = {c: compute_innovations(whiten(series), starts) for c, series in values.items()}
    is_filtered = any((values[column] != innovations[column]).any() for column in values)
    for column, series in innovations.items():  # a shared break in scale would align the extremes
        if has_few_ties(column):
            scales = _fit_break_scales(series)
            innovations[column], values[column] = series / scales, values[column] / scales
        projection = add_season(projection, select_season(abs(series), timeline))
    sides = [replace_columns(variable, innovations) for variable in variables]
    if not any(side.is_constant for side in sides):  # the shape can drift too
        leading = np.hstack([build_leading_features(side, 3) for side in sides])
        projection = add_feature_terms(projection, leading, [Coordinate(timeline.steps)])
    gap_classes = find_levels(np.where(log_gaps < 0, log_gaps / 2, log_gaps).round())
    # The error of a fitted break becomes an innovation of both series in the same row.
    terms = np.hstack([build_dummies(gap_classes), np.arange(n)[:, None] == breaks])
    adjustments = [replace(base, variables=sides, projection=projection.add_terms(terms))]
    values |= {c: encode_frequent_levels(c)[0] for c in columns if c not in values}
    persistence = min(max(compute_persistence(values[c]) for c in v.columns) for v in variables)
    # Bursts of close times make both series persistent in the same rows, which shifts undo.
    is_testable = log_gaps.std() < MAX_LOG_GAP_SD and persistence < n / MIN_ROWS_PER_PERSISTENCE
    if is_filtered and is_testable:
        sides = [replace_columns(v, {c: values[c] for c in continuous}) for v in variables]
        is_estimable = persistence < n / MIN_ESTIMATE_ROWS_PER_PERSISTENCE
        levels = replace(base, variables=sides, projection=projection, has_own_past=True)
        adjustments.insert(0 if is_estimable else 1, levels)
    return apply_weights(adjustments, design)


def _filter_response(
    response: Variable, values: dict[Column, FloatArray], starts: IntArray
) -> Variable:
    """Remove the autocorrelation that the lags in `given` leave in the adjusted `values`."""
    series = {c: compute_innovations(values[c], starts) for c in response.columns if c in values}
    changed = {c: v for c, v in series.items() if has_few_ties(c) or (v != values[c]).any()}
    return replace_columns(response, changed)


def _filter_predictors(predictors: Variable, residuals: Variable, starts: IntArray) -> Variable:
    """Return `residuals` or, if `predictors` are persistent, their innovations.

    A persistent predictor would correlate with any slow error of the response's model.
    """
    series = {c: _transform_series(c, starts, False) for c in predictors.columns if is_numeric(c)}
    if max(map(compute_persistence, series.values()), default=0) <= MAX_PREDICTOR_PERSISTENCE:
        return residuals
    innovations = {c: compute_innovations(v - v.mean(), starts) for c, v in series.items()}
    return replace_columns(predictors, innovations)


def _sort_by_time(base: Adjustment, sample: Sample) -> tuple[Adjustment, IntArray]:
    """Return `base` in time order with the effects of the clusters, and each one's first row."""
    design, n = sample.x.design.take(base.order), sample.n
    assert design.times is not None
    clusters = np.zeros(n, dtype=np.intp) if design.clusters is None else design.clusters
    order = np.lexsort((design.times, clusters))
    starts = np.flatnonzero(np.diff(clusters[order], prepend=clusters.min() - 1))
    projection = add_season(base.projection.take(order), find_levels(clusters[order]))
    if design.detrend and len(starts) > 1:
        time_levels = find_levels(design.times[order])
        if len(time_levels.counts) <= n / MIN_ROWS_PER_TIME:  # the shocks that units share
            projection = add_season(projection, time_levels)
    adjustment = Adjustment(
        [variable.permute(order) for variable in base.variables],
        projection,
        base.order[order],
        np.zeros(n, np.intp),
        is_determined=base.is_determined,
        blocks=np.arange(n) * TIME_BLOCK_COUNT // n,
        stratum_count=len(base.projection.factor.counts),
    )
    return adjustment, starts


def _fit_break_scales(series: FloatArray) -> FloatArray:
    """Return each row's standard deviation, which is constant between the breaks in scale."""
    segments = build_break_terms(abs(series)).sum(axis=1).astype(np.intp)
    scales = np.sqrt(np.bincount(segments, series**2) / np.bincount(segments).clip(1))
    return (scales + 1e-3 * series.std())[segments] if len(scales) > 1 else np.ones(1)


def is_numeric(column: Column) -> bool:
    return column.kind != "nominal" or column.n_levels == 2


def encode_frequent_levels(column: Column, count: int = MAX_MODELED_LEVELS) -> FloatArray:
    """Return the (levels, n) indicators of the most frequent levels, the mode first."""
    codes, counts, _ = column.levels
    return 1.0 * (codes == np.argsort(-counts, kind="stable")[:count, None])


def select_transformation(targets: FloatArray, log_jacobians: FloatArray, starts: IntArray) -> int:
    """Return the index of the column of `targets` that an autoregression fits best."""
    scales = np.array([compute_innovations(v - v.mean(), starts).std() for v in targets.T])
    return int(np.argmax(log_jacobians - np.log(scales + 1e-300)))


def _transform_series(column: Column, starts: IntArray, is_irregular: bool) -> FloatArray:
    targets, log_jacobians = build_transformations(column)
    if is_irregular and len(log_jacobians) > 1:  # ranks would distort the changes over short gaps
        targets, log_jacobians = targets[:, :-1], log_jacobians[:-1]
    series = targets[:, select_transformation(targets, log_jacobians, starts)]
    codes, counts, _ = column.levels
    if len(counts) <= 2 or counts.max() <= max(2, len(codes) / 50):
        return series
    # The residuals of a frequent value would trace the trend, which both series may share.
    widths = np.gradient(series[column.levels.get_representative_indices()])[codes]
    jitter = np.random.default_rng(crc32(codes.tobytes())).uniform(-0.5, 0.5, len(codes))
    return series + widths * jitter

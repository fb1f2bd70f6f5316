"""The conditional mean and scale of one column."""

from dataclasses import dataclass, field

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.projection import Projection
from depstat.conditioning.regression.confounders import Confounders
from depstat.conditioning.regression.selection import Regression
from depstat.conditioning.regression.splines import Coordinate, compute_chernoff_exponent
from depstat.conditioning.transformations import (
    build_residual_column,
    build_transformations,
    compute_resolution,
    has_few_ties,
)
from depstat.data import Column

MAX_MODELED_LEVELS = 4  # of a nominal column; each level takes a whole search
MIN_SCALE_EVIDENCE = 2.5  # a p-value of about 0.01, since a fitted scale adds noise
MAX_UNRESOLVED_VARIANCE = 1e-3  # the error of a spline fit to a smooth function


@dataclass(frozen=True, eq=False)
class ColumnModel:
    """`column` is the standardized residual or, for discrete data, the original column.

    Either is a one-to-one function of the original at each value of `given`, which preserves
    conditional independence.
    """

    column: Column
    projection: Projection
    residuals: FloatArray | None = None
    """Of the mean, with unit variance. None if `given` determines the column."""
    coordinates: list[Coordinate] = field(default_factory=list)
    """The fitted mean and scale, along which the conditional distribution varies."""
    active_columns: frozenset[int] = frozenset()


def fit_column_model(column: Column, confounders: Confounders) -> ColumnModel:
    if any(_is_step_function(column, order) for order in confounders.orders):
        return ColumnModel(column, confounders.base)
    if column.kind == "nominal" and column.n_levels > 2:
        return _fit_nominal_model(column, confounders)
    targets, log_jacobians = build_transformations(column)
    if not has_few_ties(column):  # ties make the Jacobians unreliable, and scores have no outliers
        targets, log_jacobians = targets[:, -1:], log_jacobians[-1:]
    regression = Regression(confounders, confounders.base, targets, log_jacobians)
    regression.select_terms()
    projection, variance = regression.projection, regression.residual_variance
    # Terms that never stop improving a nearly exact fit approximate a deterministic function.
    if regression.is_exact or (variance < MAX_UNRESOLVED_VARIANCE and not regression.has_converged):
        return ColumnModel(column, projection)
    residuals, coordinates = regression.residuals / variance**0.5, [Coordinate(regression.fitted)]
    uses_scores = regression.target_index == targets.shape[1] - 1
    is_quantized = uses_scores or column.n_levels < confounders.n
    resolution = compute_resolution(column, targets[:, regression.target_index]) * is_quantized
    if has_few_ties(column) and variance**0.5 > resolution:
        studentized = residuals / np.sqrt(1.01 - projection.leverages)
        if (log_scales := _fit_log_scales(studentized, confounders)) is not None:
            studentized /= np.exp(log_scales)
            coordinates.append(Coordinate(log_scales))
        column = build_residual_column(column, studentized)
    active_columns = frozenset(regression.active_columns)
    return ColumnModel(column, projection, residuals, coordinates, active_columns)


def _is_step_function(column: Column, order: IntArray) -> bool:
    """Return whether each of a few levels is one interval of the coordinate that `order` sorts."""
    if not 2 < column.n_levels <= len(order) / 10:
        return False
    return bool(np.count_nonzero(np.diff(column.levels.codes[order])) < column.n_levels)


def _fit_nominal_model(column: Column, confounders: Confounders) -> ColumnModel:
    """Regress the indicators of the most frequent levels, one after the other."""
    codes, counts, _ = column.levels
    projection, regressions = confounders.base, []
    for level in np.argsort(-counts, kind="stable")[:MAX_MODELED_LEVELS]:
        indicator = 1.0 * (codes == level)
        targets = indicator[:, None] / indicator.std()
        regressions.append(Regression(confounders, projection, targets))
        regressions[-1].select_terms()
        projection = regressions[-1].projection
    residuals = regressions[0].residuals / (regressions[0].residual_variance ** 0.5 + 1e-5)
    active_columns = frozenset().union(*(r.active_columns for r in regressions))
    coordinates = [Coordinate(regression.fitted) for regression in regressions]
    return ColumnModel(column, projection, residuals, coordinates, active_columns)


def _fit_log_scales(residuals: FloatArray, confounders: Confounders) -> FloatArray | None:
    """Return the fitted log scale, or None if it does not vary significantly."""
    magnitudes = abs(residuals)
    target = np.log(magnitudes + 0.5 * magnitudes.mean())
    target, scale = target - target.mean(), target.std() + 1e-9
    targets = target[:, None] / scale
    regression = Regression(confounders, confounders.base, targets, min_evidence=3.5)
    regression.select_terms(max_rounds=3, adds_factors=False)  # a scale needs more rows than a mean
    df = confounders.n - regression.projection.residual_df
    statistic = regression.fitted @ regression.fitted / (regression.residual_variance + 1e-9)
    if compute_chernoff_exponent(statistic, df) < MIN_SCALE_EVIDENCE:
        return None
    # The offset in the log attenuates the slope, and the shrinkage allows for estimation error.
    return regression.fitted.clip(-2.5, 2.5) * scale * 1.5 * (1 - df / statistic)

"""Increasing transformations of one column, and columns of residuals."""

from math import isqrt

import numpy as np

from depstat.backend import FloatArray
from depstat.conditioning.projection import Projection
from depstat.data import Column, Variable
from depstat.features.ranks import compute_normal_scores

MAX_TIED_SHARE = 1 / 8  # the residuals of a more frequent value would be a function of `given`
IDENTITY_LOG_ODDS = 3.0  # for the values against a transformation, as in a test at the 1% level
RESIDUAL_PREFIX = "residual of "


def standardize_values(column: Column) -> FloatArray:
    """Return the values with mean 0 and variance 1. Infinity becomes the finite extreme."""
    values = column.levels.values
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    data = column.data.clip(finite[0], finite[-1]) - finite[len(finite) // 2]
    data = data / (abs(data).max() or 1.0)
    return (data - data.mean()) / (data.std() or 1.0)


def build_transformations(column: Column) -> tuple[FloatArray, FloatArray]:
    """Return the standardized values, their log and their normal scores, with mean log slopes."""
    targets = [values := standardize_values(column)]
    if column.n_levels <= 2:
        return values[:, None], np.zeros(1)
    order, step = column.levels.argsort_rows(), isqrt(len(values))
    low, median, high = values[order[[0, len(order) // 2, -1]]]
    median = (median + values[order[(len(order) - 1) // 2]]) / 2
    # The origin of the log makes the extremes symmetric about the median (Stedinger 1980), so it
    # moves with the origin and the sign of the column.
    skew = (low + high - 2 * median) / (high - low)
    if column.labels is None and 0.1 < abs(skew) < 1 - 1e-9:
        origin = (low * high - median**2) / (skew * (high - low))
        logs = np.sign(skew) * np.log(abs(values - origin))
        targets.append((logs - logs.mean()) / logs.std())
    scores = compute_scores(column)
    stacked = np.column_stack([*targets, scores / scores.std()])
    gaps = np.diff(stacked[order[np.linspace(0, len(order) - 1, step + 1).astype(np.intp)]], axis=0)
    log_jacobians = np.log(gaps[gaps[:, -1] > 0] + 1e-300).mean(axis=0)
    log_jacobians[-1] -= 1 / step  # the scores are fitted to these gaps
    log_jacobians[0] += IDENTITY_LOG_ODDS / len(values)
    return stacked, log_jacobians


def has_few_ties(column: Column) -> bool:
    max_count = max(2, MAX_TIED_SHARE * len(column.data))
    return not column.is_unordered and column.levels.counts.max() <= max_count


def compute_scores(column: Column) -> FloatArray:
    return compute_normal_scores(column.levels.counts)[column.levels.codes]


def compute_resolution(column: Column, transformed: FloatArray) -> float:
    """Return the mean difference between adjacent transformed values.

    Smaller residuals are mostly quantization error, a function of `given` that x and y can share.
    """
    counts = column.levels.counts
    differences = np.diff(transformed[column.levels.get_representative_indices()])
    return float(np.average(differences, weights=counts[1:] + counts[:-1]))


def build_residual_column(column: Column, residuals: FloatArray) -> Column:
    name = RESIDUAL_PREFIX + column.name.removeprefix(RESIDUAL_PREFIX)
    return Column(name, "number", np.round(residuals, 9))


def replace_columns(variable: Variable, residuals: dict[Column, FloatArray]) -> Variable:
    """Return `variable` with `residuals` instead of their columns."""
    new = {c: build_residual_column(c, values) for c, values in residuals.items()}
    return Variable(tuple(new.get(column, column) for column in variable.columns))


def subtract_stratum_means(variable: Variable, projection: Projection) -> Variable:
    deviations = {}
    for column in filter(has_few_ties, variable.columns):
        targets, log_jacobians = build_transformations(column)
        residuals = projection.compute_residuals(targets)
        best = np.argmax(log_jacobians - np.log(residuals.std(axis=0) + 1e-300))
        residuals = residuals[:, best] / np.sqrt(1.01 - projection.leverages)
        if residuals.std() > compute_resolution(column, targets[:, best]):
            deviations[column] = residuals
    return replace_columns(variable, deviations)

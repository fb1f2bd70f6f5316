"""A spline of a linear or quadratic index of the coordinates, fitted by Gauss-Newton steps."""

from typing import Any, NamedTuple

import numpy as np

from depstat.backend import FloatArray
from depstat.conditioning.projection import Projection
from depstat.conditioning.regression.splines import (
    compute_chernoff_exponent,
    create_spline,
    evaluate_splines,
)

MAX_STEPS = 12  # Gauss-Newton steps converge in about five
MAX_FIT_ROWS = 10_000  # the gradient terms correct the error of the index
MAX_QUADRATIC_COLUMNS = 4  # a quadratic index of more has too many terms


class _LinkFit(NamedTuple):
    values: FloatArray
    basis: FloatArray
    slopes: FloatArray
    squared_error: float
    link: Any


def fit_single_index(
    projection: Projection, residuals: FloatArray, inputs: FloatArray, index: FloatArray, size: int
) -> FloatArray:
    """Return `size` intervals of splines of the optimized `index`, and their gradient terms.

    The gradient terms absorb the first-order error of the index. The knots move to where the link
    is steep, so that it can approach a step.
    """
    size = int(np.clip(size + 2, 5, 30))
    if len(index) > 2 * MAX_FIT_ROWS:  # the first rows decide, and the terms have all rows
        projection = projection.take_head(MAX_FIT_ROWS)
        residuals = projection.compute_residuals(residuals[:MAX_FIT_ROWS])
    rows = slice(projection.n)
    fit = _fit_link(projection, residuals, index, None, size)
    can_extend = inputs.shape[1] <= MAX_QUADRATIC_COLUMNS
    for _ in range(MAX_STEPS):
        tolerance = 2 * fit.squared_error / projection.residual_df
        gradient = fit.slopes[:, None] * inputs[rows]
        coefficients, error = _solve_ridge(projection, residuals, np.hstack([fit.basis, gradient]))
        step = inputs @ coefficients[-inputs.shape[1] :]
        indices = (fit.values + length * step for length in (1, 0.3))
        fits = (_fit_link(projection, residuals, index, fit.slopes, size) for index in indices)
        previous = fit
        fit = next((f for f in fits if f.squared_error < fit.squared_error), fit)
        if previous.squared_error - fit.squared_error > tolerance:
            continue
        if not can_extend:
            break
        i, j = np.triu_indices(inputs.shape[1])
        extended, can_extend = np.hstack([inputs, inputs[:, i] * inputs[:, j]]), False
        terms = np.hstack([previous.basis, previous.slopes[:, None] * extended[rows]])
        gain = error - _solve_ridge(projection, residuals, terms)[1]
        statistic = gain / (tolerance / 2 + 1e-300)
        if compute_chernoff_exponent(statistic, len(i)) < 1:
            break
        inputs = extended
    if len(index) == projection.n:
        return np.hstack([fit.basis, fit.slopes[:, None] * inputs])
    values = fit.values.clip(*fit.link.t[[0, -1]])
    slopes = fit.link(values, nu=1)
    slopes -= np.median(slopes)
    return np.hstack([evaluate_splines(fit.link.t[3:-3], values), slopes[:, None] * inputs])


def _solve_ridge(
    projection: Projection, target: FloatArray, terms: FloatArray
) -> tuple[FloatArray, float]:
    """Return the slightly regularized coefficients of `terms`, and the squared error."""
    design = projection.compute_residuals(terms)
    gram = design.T @ design
    gram.flat[:: len(gram) + 1] += 1e-8 * np.einsum("ij,ij->j", terms, terms) + 1e-100
    coefficients = np.linalg.solve(gram, target @ design)
    errors = target - design @ coefficients
    return coefficients, float(errors @ errors)


def _fit_link(
    projection: Projection,
    residuals: FloatArray,
    index: FloatArray,
    slopes: FloatArray | None,
    size: int,
) -> _LinkFit:
    values, index = index, index[: projection.n]
    order = index.argsort()
    weights = np.ones(len(index))
    if slopes is not None:  # half of the knots follow the squared slope, apart from the extremes
        squares, margin = slopes[order] ** 2, len(index) // 25 + 1
        squares[:margin] = squares[-margin:] = 0
        weights += squares / (squares.mean() + 1e-300)
    cumulative = np.cumsum(weights)
    positions = np.searchsorted(cumulative, cumulative[-1] * np.arange(size) / size)
    knots = np.unique(np.append(index[order[positions]], index[order[-1]] + 1e-9))
    basis = evaluate_splines(knots, index)
    coefficients, error = _solve_ridge(projection, residuals, basis)
    # The model's linear terms make the link's linear part arbitrary, so the slopes are centred.
    slopes = (link := create_spline(knots, coefficients))(index, nu=1)
    slopes -= np.partition(slopes, len(slopes) // 2)[len(slopes) // 2]
    return _LinkFit(values, basis, slopes, error, link)

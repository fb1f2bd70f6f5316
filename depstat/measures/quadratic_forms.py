"""The distribution of a weighted sum of chi-squared variables."""

import numpy as np
import scipy

from depstat.backend import Array, FloatArray, iter_chunks


def compute_quadratic_form_tail(weights: FloatArray, values: Array) -> FloatArray:
    """Return the tail of a weighted sum of chi-squares, by Barndorff-Nielsen's saddlepoint."""
    weights, values = weights / (scale := weights.max()), values / scale
    if weights.min() > 1 - 1e-9:
        return scipy.special.chdtrc(len(weights), values)
    mean = weights.sum()
    # The formula is 0 / 0 at the mean, and gives 1 to rounding at the lower bound.
    values = np.maximum(values, 1e-9 * mean) + (abs(values / mean - 1) < 1e-4) * (2e-4 * mean)
    if not values.ndim:
        return _solve_saddlepoint(weights, values)
    for chunk in iter_chunks(len(values), len(weights)):
        values[chunk] = _solve_saddlepoint(weights, values[chunk])
    return values


def _solve_saddlepoint(weights: FloatArray, values: FloatArray) -> FloatArray:
    # 1 / K'(t) is concave, so Newton's method converges monotonically from the pole.
    t, poles, ones = 1 - 1 / np.maximum(values, 1), 1 / (weights + 1e-300), np.ones(len(weights))
    for _ in range(100):
        terms = 1 / (poles - t[..., None])
        slope, curvature = terms @ ones, np.vecdot(terms, terms)
        error = 1 - slope / values
        if np.vdot(error, error) < 1e-20:
            break
        t += slope * error / curvature
    w = np.sign(t) * np.sqrt(t * values + np.log1p(-t[..., None] * weights) @ ones)
    return scipy.special.ndtr(-w - np.log(t * np.sqrt(curvature / 2) / w) / w)

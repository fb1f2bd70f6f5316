"""A large-deviation correction of the normal limit, whose tail is too thin for sparse data."""

import numpy as np
import scipy

from depstat.backend import Array, FloatArray, IntArray, get_namespace
from depstat.data.column import find_levels
from depstat.inference import asymptotic
from depstat.measures.moment_statistic import MomentStatistic
from depstat.measures.reductions import MomentReduction, compute_squared_norm

MAX_NEWTON_STEPS = 8  # stopping early is conservative


def compute_corrected_pvalue(moments: MomentStatistic) -> float:
    """Return the asymptotic p-value of the moments after `compute_corrected_scores`."""
    z, reduction, n = moments.z, moments.reduction, moments.n
    direction = reduction.compute_gradient(z)
    if not direction.any():
        return 1.0
    x = moments.x.basis.build_quadrature(direction)
    y = moments.y.basis.build_quadrature(direction.T)
    score = compute_corrected_scores(reduction, z, direction, x, y, n)
    pvalue = asymptotic.compute_pvalue(reduction, score)
    if not has_table_bound(n, moments.x.basis.cell_count, moments.y.basis.cell_count):
        return pvalue
    is_bounded = pvalue > 1e-300 or n < 200
    return max(pvalue, _compute_table_probability(moments)) if is_bounded else pvalue


def has_table_bound(n: Array, x_cell_count: Array, y_cell_count: Array) -> Array:
    """Return whether the probability of the observed table can exceed the corrected p-value."""
    return (n < 200) | (x_cell_count <= 16) | (y_cell_count <= 16)


def compute_corrected_scores(
    reduction: MomentReduction,
    z: Array,
    direction: Array,
    x: tuple[Array, Array],
    y: tuple[Array, Array],
    n: Array,
) -> Array:
    """Return the scores of (..., p, q) moments `z`, shrunk to their large-deviation equivalent.

    The projection of z on the gradient `direction` is a sum over rows. Its Cramer rate gives the
    number of normal standard errors with the same tail probability. `x` and `y` hold the (k,)
    probabilities and (k, p) features of the cells, with optional leading axes.
    """
    xp, ((x_probabilities, x_features), (y_probabilities, y_features)) = get_namespace(z), (x, y)
    projection = (direction * z).sum((-2, -1)) / xp.sqrt(compute_squared_norm(direction))
    terms = x_features @ direction @ y_features.mT
    rate = _compute_rate(terms, x_probabilities, y_probabilities, projection / (n - 1) ** 0.5)
    shrinkage = (xp.sqrt(2 * (n - 1) * rate) / projection).clip(max=1)
    return reduction(z * shrinkage[..., None, None])


def _compute_rate(terms: Array, x: Array, y: Array, mean: Array) -> Array:
    """Return Cramer's rate of a standardized `mean` of (..., kx, ky) `terms`, weighted by x * y.

    Every exponential tilt bounds the rate from below, so stopping early is conservative.
    """
    xp, x = get_namespace(terms), x[..., None, :]

    def average(values: Array) -> Array:
        return xp.vecdot((x @ values)[..., 0, :], y)

    terms -= average(terms)[..., None, None]
    scale, maximum = xp.sqrt(average(terms * terms) + 1e-300), xp.max(terms, axis=(-2, -1))
    is_active = maximum > 0
    terms -= maximum[..., None, None]
    maximum = maximum * is_active + ~is_active
    target = mean * scale - maximum
    tilt = xp.log1p(mean * maximum / scale) / maximum  # Bennett's tilt never overshoots
    rate = 0 * mean
    for _ in range(MAX_NEWTON_STEPS):
        weighted = xp.exp(tilt[..., None, None] * terms)
        total = average(weighted)
        weighted *= terms
        tilted_mean = average(weighted) / total
        weighted *= terms
        variance = average(weighted) / total - tilted_mean**2
        rate = xp.maximum(rate, (tilt * target - xp.log(total)) * is_active)
        error = target - tilted_mean
        is_active &= (rate < mean**2 / 2) & (error**2 > 2e-3 * rate * variance) & (variance > 0)
        if not is_active.any():
            break
        step = error * is_active / (variance * is_active + ~is_active)
        tilt += xp.minimum(xp.maximum(step, -tilt / 2), tilt)
    return rate


def _compute_table_probability(moments: MomentStatistic) -> float:
    x, y = moments.x, moments.y
    cells = find_levels(x.codes * y.basis.cell_count + y.codes, moments.design.freq_weights)
    return float(compute_table_probabilities(x.basis.counts, y.basis.counts, cells.counts))


def compute_table_probabilities(rows: IntArray, columns: IntArray, cells: IntArray) -> FloatArray:
    """Return the probabilities of tables, which are lower bounds on their permutation p-values.

    The last axes hold the counts of the margins and of the cells.
    """
    counts = rows, columns, cells, rows.sum(axis=-1, keepdims=True)
    a, b, joint, total = (scipy.special.gammaln(k + 1.0).sum(axis=-1) for k in counts)
    return np.exp(a + b - joint - total)

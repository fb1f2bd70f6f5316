"""The sum of pairwise overlaps and its gradients, in one numba kernel."""

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.measures.dcov_numba import compile_kernel


@compile_kernel
def _apply_decay(distances: FloatArray, factors: FloatArray) -> None:
    """Multiply `factors` by exp(-distances / 2), as a series: numba's exp is not vectorized."""
    float_type = distances.dtype.type
    for j in range(len(distances)):
        t = min(distances[j], float_type(100)) * float_type(-1 / 256)
        series = float_type(1)
        for m in range(9, 0, -1):
            series = float_type(1) + series * t * float_type(1 / m)
        for _ in range(7):
            series *= series
        # Arithmetic on subnormal numbers is slow, so negligible terms are set to 0.
        is_large = (distances[j] < float_type(100)) & (factors[j] > float_type(1e-12))
        factors[j] = series * factors[j] if is_large else float_type(0)


@compile_kernel
def accumulate_overlaps(
    mean: FloatArray,
    variance: FloatArray,
    norms: FloatArray,
    groups: IntArray,
    within_weights: FloatArray,
    row_weights: FloatArray,
) -> tuple[float, FloatArray, FloatArray]:
    """Return the sum, and its gradients with respect to the (d, n) means and variances.

    `norms` are the L2 norms of the densities, so an overlap is `norms[i] * norms[j]` times a factor
    of at most 1.
    """
    (d, n), float_type = mean.shape, mean.dtype.type
    sd = np.sqrt(variance)
    mean_gradient, variance_gradient, precisions = (
        np.zeros_like(mean),
        np.zeros_like(mean),
        np.empty_like(mean),
    )
    distance_buffer, term_buffer = np.empty_like(norms), np.empty_like(norms)
    total = 0.0
    for i in range(1, n):
        distances, terms = distance_buffer[:i], term_buffer[:i]
        distances[:], terms[:] = 0, 1
        for k in range(d):
            m, v, s, precision = mean[k], variance[k], sd[k], precisions[k]
            m_i, v_i, s_i = m[i], v[i], float_type(2) * s[i]
            for j in range(i):
                precision[j] = float_type(1) / (v_i + v[j])
            for j in range(i):
                distances[j] += (m_i - m[j]) ** 2 * precision[j]
                terms[j] = max(terms[j], float_type(1e-28)) * (s_i * s[j] * precision[j])
        for j in range(i):
            terms[j] = np.sqrt(terms[j]) * norms[j] * norms[i]
        _apply_decay(distances, terms)
        row_sum, within_weight_i, row_weight_i, group = (
            float_type(0),
            within_weights[i],
            row_weights[i],
            groups[i],
        )
        for j in range(i):
            terms[j] *= (
                (within_weight_i if groups[j] == group else float_type(0))
                - row_weight_i
                - row_weights[j]
            )
            row_sum += terms[j]
        total += row_sum
        for k in range(d):
            m, precision, dm, dv = mean[k], precisions[k], mean_gradient[k], variance_gradient[k]
            m_i, mean_sum, variance_sum = m[i], float_type(0), float_type(0)
            for j in range(i):
                slope = (m_i - m[j]) * precision[j]
                mean_term, variance_term = (
                    terms[j] * slope,
                    terms[j] * (slope * slope - precision[j]),
                )
                dm[j] += mean_term
                dv[j] += variance_term
                mean_sum += mean_term
                variance_sum += variance_term
            dm[i], dv[i] = -mean_sum, variance_sum
    return total, mean_gradient, variance_gradient * float_type(0.5)

"""The growth of a sample at which an undecided comparison would be certified."""

import numpy as np
import scipy

PLANNED_POWER = 0.9  # the probability of certifying a comparison with the planned rows


def compute_null_bound(standard_error: float, conf_level: float) -> float:
    """Return the bound on an absolute difference that equal groups meet with `PLANNED_POWER`."""
    return standard_error * scipy.special.ndtri([conf_level, (1 + PLANNED_POWER) / 2]).sum()


def estimate_growth(
    *,
    estimate: float,
    bound: float,
    null_bound: float,
    limit: float,
    is_significant: bool,
    conf_level: float,
) -> float:
    """Return the factor by which all groups must grow, or infinity if none would certify.

    The values are distances from equal treatment, and `bound` is the upper confidence limit.
    Unless `estimate` is significant, the true distance is taken to be 0. NaN means unknown.
    """
    if not is_significant:
        return (np.fmax(null_bound, bound if np.isfinite(bound) else np.nan) / limit) ** 2
    if estimate >= limit:
        return np.inf
    z_limit, z_power = scipy.special.ndtri([conf_level, PLANNED_POWER])
    return ((bound - estimate) * (1 + z_power / z_limit) / (limit - estimate)) ** 2

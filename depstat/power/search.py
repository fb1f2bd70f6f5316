"""Stochastic root finding on a simulated power curve."""

from collections.abc import Callable
from math import exp, log, nan
from typing import NamedTuple

import numpy as np
import scipy

COARSE_REPS = 200


class Trial(NamedTuple):
    value: float
    power: float
    n_reps: int


class Solution(NamedTuple):
    """`value` is NaN if the target was not reached; `error` is the standard error of its log."""

    value: float
    error: float
    trials: list[Trial]


def solve_for_power(
    simulate_trial: Callable[[float, int], Trial],
    target: float,
    start: float,
    min_power_value: float,
    max_power_value: float,
    n_reps: int,
) -> Solution:
    """Search from `start`, between the values with the least and the most power.

    It brackets the target with coarse trials, then fits a local probit model to precise ones.
    """
    direction = 1 if max_power_value > min_power_value else -1
    low, high = direction * log(min_power_value), direction * log(max_power_value)
    trials: list[Trial] = []

    def reaches_target(t: float, reps: int) -> bool:
        trials.append(simulate_trial(exp(direction * min(max(t, low), high)), reps))
        return trials[-1].power >= target

    t = direction * log(start)
    step = -1.1 if reaches_target(t, COARSE_REPS) else 1.1
    while True:
        previous, t = t, min(max(t + step, low), high)
        if reaches_target(t, COARSE_REPS) == (step > 0):
            break
        if t in (low, high):
            is_close = abs(trials[-1].power - target) < 0.1
            if is_close and reaches_target(t, n_reps) == (step > 0):
                break
            return Solution(nan if step > 0 else min_power_value, 0.0, trials)
    below, above = sorted((previous, t))
    for _ in range(2):
        middle = (below + above) / 2
        below, above = (below, middle) if reaches_target(middle, COARSE_REPS) else (middle, above)
    t, error = (below + above) / 2, 0.2
    for offsets in ((-0.15, 0.15), (0.0,), (0.0,)):
        for offset in offsets:
            reaches_target(t + offset, max(COARSE_REPS, n_reps // 4))
        t, error = _fit_probit_root(trials, direction, t, target)
        t = min(max(t, low), high)
    return Solution(exp(direction * t), error, trials)


def _fit_probit_root(
    trials: list[Trial], direction: int, t: float, target: float
) -> tuple[float, float]:
    """Return the log value at which a probit model around `t` equals `target`, and its error."""
    from statsmodels.genmod.families import Binomial, links
    from statsmodels.genmod.generalized_linear_model import GLM

    values, powers, reps = np.array(trials).T
    offsets = direction * np.log(values) - t
    design = np.column_stack([np.ones(len(offsets)), offsets])
    weights = reps * np.exp(-((offsets / 0.5) ** 2))  # the probit is linear only locally
    smoothed_powers = (powers * reps + 0.5) / (reps + 1)  # prevents perfect separation
    fit = GLM(smoothed_powers, design, Binomial(links.Probit()), var_weights=weights + 1e-9).fit()
    (level, slope), covariance = fit.params, fit.cov_params()
    slope = max(slope, 0.2)
    shift = float(np.clip((scipy.special.ndtri(target) - level) / slope, -0.4, 0.4))
    point = np.array([1, shift])
    return t + shift, float(np.sqrt(point @ covariance @ point) / slope)

"""The correlation of a series with a fixed regressor, from the regression that tested it."""

from functools import partial

import numpy as np
import scipy

from depstat.backend import FloatArray
from depstat.effect.interval import Effect, build_zero_effect
from depstat.planning import AnalysisPlan


def estimate_regressor_effect(plan: AnalysisPlan, alpha: float, lower_alpha: float) -> Effect:
    """The lower limit is test-based (Miettinen 1976), so it is positive when the test rejects."""
    if (fit := plan.regressor_fit) is None:
        return build_zero_effect(plan.sample.n, high=1.0)
    test, weights = fit.test, plan.sample.x.design.sample_weights
    residuals = fit.response - fit.fitted
    signal, noise = (np.cov(v, aweights=weights) ** 0.5 for v in (fit.fitted, residuals))
    z, unadjusted_z = -scipy.special.ndtri(np.clip([fit.pvalue, test.pvalue], 1e-300, 1 - 1e-9) / 2)
    lower_z, upper_z = -scipy.special.ndtri([lower_alpha / 2, alpha / 2])
    shrinkage = np.sqrt(max(1 - 1 / max(test.statistic, 1e-300), 0))  # F has a mean of 1 by chance
    # Several terms have a larger standard error than the z of their joint test implies.
    error = 1 / max(unadjusted_z, np.sqrt(test.statistic) / 2, 1e-9)
    factors = [shrinkage, shrinkage * max(1 - lower_z / z, 0), 1 + upper_z * error]
    amplitudes = signal * np.array(factors)
    estimate, low, high = (amplitudes / np.hypot(amplitudes, noise + 1e-300)).tolist()
    high = max(high, min(1.0, estimate + (1 - estimate**2) * upper_z / plan.sample.n**0.5))
    sides = [fit.response, fit.fitted] if plan.regressor_index else [fit.fitted, fit.response]
    return Effect(estimate, low, high, partial(_standardize_pair, *sides))


def _standardize_pair(f: FloatArray, g: FloatArray) -> tuple[FloatArray, FloatArray]:
    return (f - f.mean()) / (f.std() or 1), (g - g.mean()) / (g.std() or 1)

"""A warning for rows that may be a time series or clusters, although no design was given."""

import numpy as np
import scipy

from depstat.backend import FloatArray
from depstat.conditioning.projection import Projection
from depstat.data import Column
from depstat.features.spectrum import get_response_features
from depstat.planning import AnalysisPlan
from depstat.validation import warn_caller

SIGNIFICANCE_LEVEL = 0.05  # the level at which a reader acts on a p-value
MIN_ROWS = 30  # fewer cannot show an autocorrelation
MAX_CHECKED_ROWS = 5000  # estimate an autocorrelation to within 0.03
MAX_PRODUCT = 0.5  # of two autocorrelations, which triples the variance; sorting gives less
MIN_AUTOCORRELATION_Z = 3.0  # standard errors, so that independent rows get no warning


def warn_if_autocorrelated(plan: AnalysisPlan, pvalue: float) -> bool:
    """Warn if lag-1 autocorrelation in row order could explain a significant `pvalue`.

    As in the Durbin-Watson test, it is that of the residuals of each variable on the other, so
    that rows which are grouped by a treatment get no warning.
    """
    sample, design = plan.sample, plan.sample.x.design
    is_undeclared = (
        design.is_exchangeable
        and design.freq_weights is None
        and not plan.design.endswith("ignored")
    )
    if (
        not is_undeclared
        or sample.n < MIN_ROWS
        or sample.is_constant
        or pvalue > SIGNIFICANCE_LEVEL
    ):
        return False
    x, y = (_get_features(variable.nonconstant.columns[0]) for variable in (sample.x, sample.y))
    given = sample.given.columns if sample.given else ()
    conditions = list(map(_get_features, given))
    correlations = []
    for target, other in ((x, y), (y, x)):
        model = Projection.for_intercept(len(x)).add_terms(np.hstack([other, *conditions]))
        residuals = model.compute_residuals(target[:, 0])
        correlations.append(residuals[1:] @ residuals[:-1] / (residuals @ residuals + 1e-9))
        if correlations[-1] * len(x) ** 0.5 < MIN_AUTOCORRELATION_Z:
            return False
    product = correlations[0] * correlations[1]  # Bartlett's (1935) variance of a correlation
    z = scipy.special.ndtri(max(pvalue, 1e-300) / 2) * np.sqrt((1 - product) / (1 + product))
    if product < MAX_PRODUCT and 2 * scipy.special.ndtr(z) <= SIGNIFICANCE_LEVEL:
        return False
    if any(map(_is_sorted, sample.x.columns + sample.y.columns + given)):  # it explains the order
        return False
    warn_caller(
        f"`{sample.x.name}` and `{sample.y.name}` are both autocorrelated in row order, enough to "
        "explain the p-value. Pass `time=True` for a time series, `cluster=` for grouped rows or "
        "the units of a panel, or `time=False` if the rows are independent."
    )
    return True


def _is_sorted(column: Column) -> bool:
    changes = np.diff(column.levels.codes)
    return bool(changes.any() and (changes.min() >= 0 or changes.max() <= 0))


def _get_features(column: Column) -> FloatArray:
    codes, features = get_response_features(column)
    return features.values.T[codes[:MAX_CHECKED_ROWS]]

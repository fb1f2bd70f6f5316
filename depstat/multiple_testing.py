"""Adjustment of p-values for multiple testing."""

__lazy_modules__ = ["statsmodels.stats.multitest"]

import numpy as np
from statsmodels.stats.multitest import multipletests

from depstat.backend import FloatArray

STATSMODELS_METHODS = (
    *("bonferroni", "holm", "hommel", "sidak", "holm-sidak", "simes-hochberg"),
    *("fdr_bh", "fdr_by", "fdr_tsbh", "fdr_tsbky"),
)
R_METHODS = {"BH": "fdr_bh", "fdr": "fdr_bh", "BY": "fdr_by", "hochberg": "simes-hochberg"}
ADJUSTMENTS = ("none", *R_METHODS, *STATSMODELS_METHODS)
# These need only the smallest p-values and the number of tests.
TRUNCATABLE_ADJUSTMENTS = ("none", "bonferroni", "holm", "BH", "fdr", "fdr_bh")


def adjust_pvalues(pvalues: FloatArray, method: str, omitted_count: int = 0) -> FloatArray:
    """Adjust by one of `ADJUSTMENTS`. NaN stays NaN, and does not count as a test.

    `omitted_count` further tests have larger p-values, which requires a truncatable method.
    """
    adjusted, method = pvalues.copy(), R_METHODS.get(method, method)
    tested = np.argsort(pvalues)[: np.count_nonzero(~np.isnan(pvalues))]
    if method == "none" or not len(tested):
        return adjusted
    test_count = len(tested) + omitted_count
    if method == "holm":  # statsmodels runs a garbage collection, which outlasts a small screen
        values = np.maximum.accumulate(pvalues[tested] * np.arange(test_count, omitted_count, -1))
    else:
        with np.errstate(divide="ignore"):  # Sidak's methods take the log of 1 - p
            values = multipletests(pvalues[tested], method=method, is_sorted=True)[1]
        values *= test_count / len(tested)
    adjusted[tested] = np.minimum(values, 1)
    return adjusted


def compute_raw_threshold(method: str, level: float, test_count: int, max_kept: int) -> float:
    """Bound the raw p-values that `method` adjusts to at most `level`, if `max_kept` or fewer."""
    if method in ("holm", "bonferroni"):
        return level / max(1, test_count - max_kept)
    return level if method in TRUNCATABLE_ADJUSTMENTS else 1.0

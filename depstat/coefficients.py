"""The coefficients of dependence, as plain functions."""

from typing import Any, Literal

import numpy as np

from depstat.backend import Seed
from depstat.data import Sample, read_sample
from depstat.local_coefficients import compute_local_coefficients
from depstat.measures import HGR, RDC, Chi2, DCov
from depstat.measures.dcov_statistics import DCovCoefficients
from depstat.measures.kde import KernelMeasure
from depstat.validation import check_choice

type Margins = Literal["rank", "standard"]
type Norm = Literal["mean", "max"]
type NanPolicy = Literal["omit", "raise"]


def hgr(
    x: Any = None,
    y: Any = None,
    *,
    given: Any = None,
    norm: Norm = "mean",
    margins: Margins = "rank",
    data: Any = None,
    table: Any = None,
    nan_policy: NanPolicy = "omit",
) -> float:
    """Measure dependence by the HGR coefficient of a kernel density estimate.

    It is above 0 under independence and below 1 for ``y = x``, so report `maximal_correlation`
    as the effect size.

    Parameters
    ----------
    x, y : array_like, series or frame
        Paired observations or a formula, as for `independence_test`.
    given : array_like, series or frame, optional
        Compute the coefficient at each stratum or grid point of this variable.
    norm : {"mean", "max"}
        How those coefficients are aggregated. The mean weights strata by their rows.
    margins : {"rank", "standard"}
        "standard" is the estimator of Mary et al. (2019); see `HGR`.
    data : frame or dict, optional
        The frame in which column names are looked up.
    table : array_like or frame, optional
        A two-way table of counts, instead of `x` and `y`.
    nan_policy : {"omit", "raise"}
        Whether rows with missing values are dropped or are an error.

    Returns
    -------
    float
        The coefficient, from 0 to 1.

    Examples
    --------
    >>> round(hgr(["a", "a", "b", "b"], [0, 0, 1, 1]), 6)
    1.0
    """
    sample = read_sample(x, y, given, data=data, table=table, nan_policy=nan_policy)
    return min(1.0, _compute_kernel_coefficient(HGR(margins=margins), sample, norm))


def chi2(
    x: Any = None,
    y: Any = None,
    *,
    given: Any = None,
    norm: Norm = "mean",
    margins: Margins = "rank",
    data: Any = None,
    table: Any = None,
    nan_policy: NanPolicy = "omit",
) -> float:
    """Measure dependence by the chi-squared divergence, an upper bound on `hgr` squared.

    Parameters
    ----------
    x, y : array_like, series or frame
        Paired observations or a formula, as for `independence_test`.
    given : array_like, series or frame, optional
        Compute the coefficient at each stratum or grid point of this variable.
    norm : {"mean", "max"}
        How those coefficients are aggregated. The mean weights strata by their rows.
    margins : {"rank", "standard"}
        "standard" is the estimator of Mary et al. (2019); see `HGR`.
    data : frame or dict, optional
        The frame in which column names are looked up.
    table : array_like or frame, optional
        A two-way table of counts, instead of `x` and `y`.
    nan_policy : {"omit", "raise"}
        Whether rows with missing values are dropped or are an error.

    Returns
    -------
    float
        The divergence. On a table it is Pearson's statistic divided by n.

    Examples
    --------
    >>> round(chi2(table=[[3, 1], [1, 3]]), 6)
    0.25
    """
    sample = read_sample(x, y, given, data=data, table=table, nan_policy=nan_policy)
    return _compute_kernel_coefficient(Chi2(margins=margins), sample, norm)


def dcov(
    x: Any = None,
    y: Any = None,
    *,
    unbiased: bool = False,
    data: Any = None,
    table: Any = None,
    nan_policy: NanPolicy = "omit",
) -> float:
    """Measure dependence by distance covariance, as R's `energy::dcov`.

    Parameters
    ----------
    x, y : array_like, series or frame
        Paired observations or a formula, as for `independence_test`.
    unbiased : bool
        Return the unbiased estimate of its *square*, which can be negative, as `energy::dcovU`.
    data : frame or dict, optional
        The frame in which column names are looked up.
    table : array_like or frame, optional
        A two-way table of counts, instead of `x` and `y`.
    nan_policy : {"omit", "raise"}
        Whether rows with missing values are dropped or are an error.

    Returns
    -------
    float
        The distance covariance.

    Examples
    --------
    >>> round(dcov([0, 0, 1, 1], [0, 0, 4, 4]), 6)
    1.0
    """
    sample = read_sample(x, y, data=data, table=table, nan_policy=nan_policy)
    coefficients = _bind_dcov("dcov", sample, unbiased)
    return coefficients.compute_covariance(unbiased=unbiased) if coefficients else 0.0


def dcor(
    x: Any = None,
    y: Any = None,
    *,
    unbiased: bool = False,
    data: Any = None,
    table: Any = None,
    nan_policy: NanPolicy = "omit",
) -> float:
    """Measure dependence by distance correlation, as R's `energy::dcor`.

    Parameters
    ----------
    x, y : array_like, series or frame
        Paired observations or a formula, as for `independence_test`.
    unbiased : bool
        Return the bias-corrected estimate of its *square*, as `energy::bcdcor`.
    data : frame or dict, optional
        The frame in which column names are looked up.
    table : array_like or frame, optional
        A two-way table of counts, instead of `x` and `y`.
    nan_policy : {"omit", "raise"}
        Whether rows with missing values are dropped or are an error.

    Returns
    -------
    float
        The distance correlation.

    Examples
    --------
    >>> round(dcor([1, 2, 4], [10, 20, 40]), 6)
    1.0
    """
    sample = read_sample(x, y, data=data, table=table, nan_policy=nan_policy)
    coefficients = _bind_dcov("dcor", sample, unbiased)
    return coefficients.compute_correlation(unbiased=unbiased) if coefficients else 0.0


def rdc(
    x: Any = None,
    y: Any = None,
    *,
    k: int = 20,
    s: float = 1 / 6,
    rng: Seed = 0,
    data: Any = None,
    table: Any = None,
    nan_policy: NanPolicy = "omit",
) -> float:
    """Measure dependence by the randomized dependence coefficient.

    Parameters
    ----------
    x, y : array_like, series or frame
        Paired observations or a formula, as for `independence_test`.
    k : int
        The number of sines.
    s : float
        The scale of their frequencies.
    rng : int, Generator or None
        Seeds the frequencies.
    data : frame or dict, optional
        The frame in which column names are looked up.
    table : array_like or frame, optional
        A two-way table of counts, instead of `x` and `y`.
    nan_policy : {"omit", "raise"}
        Whether rows with missing values are dropped or are an error.

    Returns
    -------
    float
        The coefficient, from 0 to 1.

    Examples
    --------
    >>> round(rdc(range(50), [value**3 for value in range(50)]), 6)
    1.0
    """
    measure = RDC(k=k, s=s, rng=rng)
    sample = read_sample(x, y, data=data, table=table, nan_policy=nan_policy)
    _check_unconditional("rdc", sample)
    if sample.warn_if_constant():
        return 0.0
    return min(1.0, measure.bind_pair(sample.x, sample.y).observed)


def _check_unconditional(function_name: str, sample: Sample) -> None:
    if sample.given:
        raise ValueError(
            f"`{function_name}` cannot condition on `{sample.given.name}`. Use "
            "`independence_test`, `maximal_correlation`, `hgr` or `chi2`."
        )


def _compute_kernel_coefficient(measure: KernelMeasure, sample: Sample, norm: str) -> float:
    check_choice("norm", norm, ("mean", "max"))
    if sample.warn_if_constant():
        return 0.0
    if sample.given is None:
        return measure.compute_coefficient(sample.x, sample.y)
    values, weights = compute_local_coefficients(measure, sample)
    return float(values.max() if norm == "max" else np.average(values, weights=weights))


def _bind_dcov(function_name: str, sample: Sample, unbiased: bool) -> DCovCoefficients | None:
    _check_unconditional(function_name, sample)
    if unbiased and sample.n < 4:
        raise ValueError(f"`unbiased=True` requires 4 rows, and there are {sample.n}. Add rows.")
    return None if sample.warn_if_constant() else DCov().bind_coefficients(sample.x, sample.y)

"""Serial dependence in one column: its detection, and its removal by autoregression."""

from itertools import product
from math import log

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.regression.splines import compute_chernoff_exponent
from depstat.data import Column
from depstat.data.column import Levels
from depstat.features.ranks import compute_normal_scores, get_rank_cells
from depstat.features.spectrum import compute_spectrum, get_response_features

MAX_ORDER = 30  # covers a day of hours or a month of days
MAX_FIT_ROWS = 20_000  # estimate a coefficient to within 0.01
MIN_SERIAL_EVIDENCE = 3.0  # a p-value of about 0.005 for each statistic


def compute_serial_evidence(column: Column, time_levels: Levels) -> float:
    """Return the evidence of a spectral peak or of excess low frequencies in `column`."""
    codes, features = get_response_features(column)
    length = len(time_levels.counts)
    if length < 4:
        return 0.0
    rows, counts = features.values, get_rank_cells(column).counts
    if not column.is_unordered:  # a short burst of variance shows in the tails
        squares = compute_normal_scores(counts) ** 2
        squares -= np.average(squares, weights=counts)
        rows = np.vstack([rows, squares / np.sqrt(np.average(squares**2, weights=counts))])
    sums = np.array([np.bincount(time_levels.codes, values[codes]) for values in rows])
    power = compute_spectrum(sums / np.sqrt(time_levels.counts))[:, 1:] ** 2
    sizes = np.r_[2 ** np.arange(int(np.log2(length)) - 1), length - 1]
    lag_one = power @ np.cos(np.pi * np.arange(1, length) / length)
    evidence = np.column_stack(
        [
            compute_chernoff_exponent(power.cumsum(axis=1)[:, sizes - 1], sizes)
            - 0.7 * (sizes > 1),
            compute_chernoff_exponent(lag_one**2 / length, 1),
            compute_chernoff_exponent(power.max(axis=1), 1) - log(length),
        ]
    )
    # The bends have less weight, since they can only bias the statistic's lesser components.
    return float((evidence.max(axis=1) - 2 * (np.arange(len(rows)) > 0)).max())


def solve_least_squares(design: FloatArray, target: FloatArray) -> FloatArray:
    return np.linalg.lstsq(design.T @ design, target @ design, rcond=1e-10)[0]


def fit_autoregression(values: FloatArray) -> FloatArray:
    """Return Burg's coefficients of the best order, with a penalty between AIC and BIC."""
    values = values[-MAX_FIT_ROWS:]
    if not (max_order := min(MAX_ORDER, len(values) // 8)) or not values.any():
        return np.empty(0)
    from statsmodels.tsa.stattools import levinson_durbin_pacf, pacf_burg  # slow to import

    with np.errstate(all="ignore"):  # an exact fit leaves no variance for the later lags
        correlations = np.nan_to_num(pacf_burg(values, max_order, demean=False)[0]).clip(-1, 1)
    gains = -len(values) * np.log1p(1e-12 - correlations[1:] ** 2)
    order = int(np.argmax(np.r_[0, np.cumsum(gains - max(2, log(len(values)) / 2))]))
    return levinson_durbin_pacf(correlations, order)[0] if order else np.empty(0)


def compute_innovations(values: FloatArray, starts: IntArray) -> FloatArray:
    """Return the autoregression residuals of a series that restarts at the indices `starts`."""
    coefficients = fit_autoregression(values)
    innovations = np.convolve(values, np.r_[1, -coefficients])[: len(values)]
    for start in starts.tolist():  # rows without a full history take the previous value's
        for row in range(start, min(start + len(coefficients), len(values))):
            history = np.maximum(row - 1 - np.arange(len(coefficients)), start)
            innovations[row] = values[row] - coefficients @ values[history]
    return innovations


def filter_gaps(values: FloatArray, gaps: FloatArray) -> FloatArray:
    """Return the innovations of an Ornstein-Uhlenbeck process that is observed after `gaps`.

    The decay rate and the variance of a measurement error maximize the likelihood on a grid.
    """

    def standardize(rate: float, error: float, rows: slice) -> tuple[FloatArray, FloatArray]:
        series, correlations = values[rows], np.exp(-rate * gaps[rows])
        scales = np.sqrt(1 - correlations**2 + error * min(rate, 1))
        return (series - correlations * np.r_[series[0], series[:-1]]) / scales, scales

    def compute_deviance(parameters: tuple[float, float]) -> float:
        innovations, scales = standardize(*parameters, slice(MAX_FIT_ROWS))
        return log(innovations @ innovations + 1e-300) + 2 * np.log(scales).mean()

    grid = product([1e9, *3.0 ** np.arange(-6, 2)], (1e-3, 0.03, 0.3, 3))
    return standardize(*min(grid, key=compute_deviance), slice(None))[0]


def compute_gls_statistics(
    values: FloatArray, terms: FloatArray
) -> tuple[FloatArray, float, float]:
    """Return the Wald statistics of each of `terms` and of all, and the AR(1) coefficient."""
    residuals = values - terms @ solve_least_squares(terms, values)
    correlation = residuals[1:] @ residuals[:-1] / (residuals @ residuals + 1e-300)
    # Removing slow terms biases the autocorrelation downward, the more so the larger it is.
    bias = (terms.shape[1] + 3) / len(values) * (1.2 + 6 * max(correlation, 0))
    stacked = np.vstack([values, terms.T])
    coefficient = float(np.clip(correlation + bias, 0, 1))
    filtered = stacked[:, 1:] - coefficient * stacked[:, :-1]
    values, design = filtered[0], filtered[1:]
    covariance = np.linalg.pinv(design @ design.T, 1e-10, hermitian=True)
    effects = covariance @ (design @ values)
    fitted = effects @ design
    variance = ((values - fitted) ** 2).sum() / max(len(values) - len(design), 1) + 1e-12
    statistics = effects**2 / (covariance.diagonal() * variance + 1e-300)
    return statistics, fitted @ fitted / variance, coefficient


def compute_persistence(values: FloatArray) -> float:
    """Return the sum of the squared autocorrelations, which is 1 for white noise."""
    n = len(values)
    size = scipy.fft.next_fast_len(2 * n, real=True)
    covariances = scipy.fft.irfft(abs(scipy.fft.rfft(values - values.mean(), size)) ** 2, size)
    squares = (covariances[1 : n // 4 + 1] / (covariances[0] + 1e-300)) ** 2
    return float(1 + 2 * squares.sum()) / 1.44  # sampling error adds 44%

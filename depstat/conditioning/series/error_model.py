"""Generalized least squares, with errors that are an AR(1) process plus a random walk.

The cosine transform makes such errors nearly independent, so each pair of parameters is a weighted
regression. Averaging over the parameters, by their restricted likelihood (Harville 1977), allows
for the uncertainty about the autocorrelation.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy

from depstat.backend import FloatArray, iter_chunks

BAND_COUNT = 64  # of geometrically spaced frequencies, each with one weight
AR_GRID_RATIO = 1.2  # between long-run variances, so that the nearest is within 10%
WALK_GRID_RATIO = 3.0  # the likelihood of a walk's variance is much flatter
MIN_EFFECTIVE_ROWS = 25  # with fewer, a stationary process cannot be told from a random walk
WALK_PRIOR = 0.5  # the probability that the errors contain a random walk


class GLSTest(NamedTuple):
    statistic: float
    """F, under the most probable parameters."""
    df: int
    residual_df: int
    pvalue: float
    coefficients: FloatArray


def run_gls_tests(
    nuisance: FloatArray, regressors: FloatArray, response: FloatArray, sizes: list[int]
) -> list[GLSTest]:
    """Test the first k `regressors`, for each k in `sizes`. The rows are in time order.

    The columns of `nuisance` and `regressors` must be orthonormal, with means of 0.
    """
    columns = np.column_stack([nuisance, regressors, response])
    spectrum = scipy.fft.dct(columns, axis=0, norm="ortho")
    spectrum, k, tests = spectrum[1:], nuisance.shape[1], []
    edges = np.unique(np.geomspace(1, len(response), BAND_COUNT).round().astype(np.intp)) - 1
    grams = np.array([spectrum[a:b].T @ spectrum[a:b] for a, b in pairwise(edges)])
    centers = (edges[1:] + edges[:-1] + 1) / 2
    variances, log_priors, is_simple = _build_spectra(centers, len(response))
    diagonals, effects = [], []
    for chunk in iter_chunks(len(variances), grams[0].size):
        matrices = np.tensordot(1 / variances[chunk], grams, 1)
        # The ridge keeps an exact fit positive definite.
        factors = np.linalg.cholesky(matrices * (1 + 1e-12 * np.eye(len(grams[0]))))
        diagonals.append(np.log(factors.diagonal(axis1=1, axis2=2)))
        effects.append(factors[:, -1] ** 2)
    log_pivots, squares = np.vstack(diagonals), np.vstack(effects)
    for size in sizes:
        residual_df, errors = len(spectrum) - k - size, squares[:, k + size :].sum(axis=1)
        log_posterior = log_priors - log_pivots[:, : k + size].sum(axis=1)
        log_posterior -= (np.log(variances) @ np.diff(edges) + residual_df * np.log(errors)) / 2
        posterior = scipy.special.softmax(log_posterior)
        if posterior @ is_simple > 0.5:  # Occam's window (Madigan and Raftery 1994)
            posterior = posterior * is_simple / (posterior @ is_simple)
        best = posterior.argmax()
        whitened = spectrum / np.sqrt(variances[best].repeat(np.diff(edges)))[:, None]
        basis, factor = np.linalg.qr(whitened[:, : k + size])
        projections = whitened[:, -1] @ basis
        inflation = _estimate_inflation(basis[:, k:], whitened[:, -1] - basis @ projections)
        statistics = squares[:, k : k + size].mean(axis=1) / (errors / residual_df) / inflation
        tails = scipy.special.fdtrc(size, residual_df / inflation, statistics)
        pvalue = min(1.0, float(posterior @ tails))
        coefficients = np.linalg.solve(factor[k:, k:], projections[k:])
        tests.append(GLSTest(float(statistics[best]), size, residual_df, pvalue, coefficients))
    return tests


def _build_spectra(frequencies: FloatArray, n: int) -> tuple[FloatArray, ...]:
    """Return the (parameters, frequencies) variances, log priors and a mask of short memory."""
    # The long-run variance of an AR(1) process is (1 + a) / (1 - a) times its variance.
    ratios = AR_GRID_RATIO ** np.arange(-6, np.log(n) / np.log(AR_GRID_RATIO))
    coefficients = ((ratios - 1) / (ratios + 1))[:, None, None]
    walks = np.r_[0, WALK_GRID_RATIO ** np.arange(1, np.log(30 * n**2) / np.log(WALK_GRID_RATIO))]
    squared_gains = 4 * np.sin(np.pi / 2 * frequencies / n) ** 2  # of a first difference
    stationary = 1 / ((1 - coefficients) ** 2 + coefficients * squared_gains)
    variances = stationary + (walks / n**2)[:, None] / squared_gains
    priors = np.r_[1 - WALK_PRIOR, np.full(len(walks) - 1, WALK_PRIOR / (len(walks) - 1))]
    is_simple = np.outer(ratios <= n / MIN_EFFECTIVE_ROWS, walks == 0).ravel()
    return variances.reshape(-1, len(frequencies)), np.tile(np.log(priors), len(ratios)), is_simple


def _estimate_inflation(basis: FloatArray, residuals: FloatArray) -> float:
    """Return the HC2 variance ratio (MacKinnon and White 1985) of whitened spectra, from 1."""
    # The sine transform turns the whitened spectrum of a random walk into its differences.
    squares = scipy.fft.dst(np.column_stack([basis, residuals]), 1, axis=0, norm="ortho") ** 2
    leverages, errors = squares[:, :-1].sum(axis=1), squares[:, -1] + 1e-300
    return max(1.0, np.average(errors / (1.01 - leverages), weights=leverages) / errors.mean())

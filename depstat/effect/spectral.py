"""The correlation of a function of y with a rough or periodic function of x."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from depstat.backend import FloatArray
from depstat.data import Column
from depstat.effect.interval import Effect
from depstat.features.spectrum import compute_spectrum, get_fine_cells, has_fine_levels
from depstat.inference.fine_scale import compute_fine_pvalue

OUTLIER_THRESHOLD = 10.0  # squared standard deviations, for a spectral line
TRUNCATED_MEAN = 0.983  # of a chi-squared variable below that threshold


def refine_effect(
    effect: Effect, x: Column, y: Column, alpha: float, lower_alpha: float, design_effect: float
) -> Effect:
    """Return a larger effect if either column is a fine-scale function of the other, plus noise."""
    for a, b, is_swapped in ((x, y, False), (y, x, True)):
        if not has_fine_levels(a) or a.design.freq_weights is not None:
            continue
        if _standardize_ranks not in b.cache:  # a screen estimates each column many times
            b.cache[_standardize_ranks] = _standardize_ranks(b)
        response = b.cache[_standardize_ranks]
        codes, counts = get_fine_cells(a)
        cell_sums = np.bincount(codes, response) / np.sqrt(counts)
        spectrum = compute_spectrum(cell_sums)
        noise, df = _estimate_noise(spectrum, len(codes))
        error = noise * np.sqrt(2 / df + 4 * max(1 - noise, 0) / len(codes)) + 1e-3
        smooth_noise = 1 - effect.estimate**2
        excess = (smooth_noise - noise) / (smooth_noise * np.sqrt(2 / df) + 1e-3)
        if (
            excess < 0
            or (excess < 3.5 and effect.low > 0)
            or compute_fine_pvalue(a, b, design_effect) > 1e-3
        ):
            continue
        upper_margin, lower_margin = -scipy.special.ndtri([alpha / 2, lower_alpha / 2]) * error
        squares = 1 - noise + np.array([0, -lower_margin, upper_margin])
        estimate, low, high = np.sqrt(squares.clip(0, 1)).tolist()
        high = min(1.0, 1.03 * high)  # ranks are not exactly the best transformation of y
        if excess > 3.5:
            arguments = spectrum, noise, codes, counts, response, is_swapped
            fit = partial(_fit_transformations, *arguments)
            effect = Effect(estimate, low, high, fit)
        else:  # the signal is detected, but too weak to measure
            effect = replace(effect, high=max(high, effect.high))
    return effect


def _standardize_ranks(column: Column) -> FloatArray:
    codes, counts, _ = column.levels
    is_mode = np.arange(len(counts)) == counts.argmax()
    scores = 1.0 * is_mode if column.is_unordered else np.cumsum(counts) - counts / 2
    scores = scores - scores @ counts / len(codes)
    return (scores / np.sqrt(scores**2 @ counts / len(codes)))[codes]


def _estimate_noise(spectrum: FloatArray, n: int) -> tuple[float, float]:
    """Return the noise variance and its degrees of freedom, from ties or from high frequencies."""
    if (df := n - len(spectrum)) >= len(spectrum) / 4:
        return max(n - spectrum @ spectrum, 0) / df, df
    squares = spectrum[len(spectrum) // 2 :] ** 2
    median = np.partition(squares, len(squares) // 2)[len(squares) // 2]
    squares = squares[squares <= OUTLIER_THRESHOLD * median / 0.455]
    return float(squares.mean() / TRUNCATED_MEAN), 0.9 * len(squares)


def _fit_transformations(
    spectrum: FloatArray,
    noise: float,
    codes: FloatArray,
    counts: FloatArray,
    response: FloatArray,
    is_swapped: bool,
) -> tuple[FloatArray, FloatArray]:
    """Denoise the spectrum by James-Stein shrinkage of a moving window of frequencies."""
    power = scipy.ndimage.uniform_filter1d(spectrum**2, 5) + 1e-12
    shrunk = spectrum * np.maximum(1 - 2.5 * noise / power, 1e-9)
    fitted = (scipy.fft.idct(shrunk, norm="ortho") / np.sqrt(counts))[codes]
    fitted = (fitted - fitted.mean()) / fitted.std()
    return (response, fitted) if is_swapped else (fitted, response)

"""The cosine spectrum of a function of y, along the levels of x."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy

from depstat.backend import Array, Constants, FloatArray, IntArray, get_namespace
from depstat.data import Column
from depstat.features.ranks import compute_cosines, compute_midranks, get_rank_cells

MIN_LEVELS = 26  # the smooth features of the ranks already express any function of fewer levels
MAX_LEVELS = 2**16
MAX_MERGED_LEVELS = 16
FIRST_FREQUENCY = 12


class Bands(NamedTuple):
    """Ranges of frequencies, followed by one entry for all the lines of three frequencies."""

    segment_lengths: IntArray
    """A partition of the frequencies."""
    membership: FloatArray
    """Marks the (segments, ranges) that belong together."""
    widths: FloatArray
    priors: FloatArray


def has_fine_levels(column: Column) -> bool:
    return column.kind != "nominal" and column.n_levels >= MIN_LEVELS


def get_fine_cells(column: Column) -> tuple[IntArray, IntArray]:
    """Return the cell of each row and the cell counts. Beyond `MAX_LEVELS`, levels are merged."""
    codes, counts, _ = column.levels
    step = min(-(-len(counts) // MAX_LEVELS), MAX_MERGED_LEVELS)
    if step == 1:
        return codes, counts
    if get_fine_cells not in column.cache:
        starts = np.arange(0, len(counts), step)
        column.cache[get_fine_cells] = codes // step, np.add.reduceat(counts, starts)
    return column.cache[get_fine_cells]


class ResponseFeatures(NamedTuple):
    values: FloatArray  # (2, cells), standardized
    skewness: FloatArray  # (2,), or the root of the excess kurtosis if that is larger


def get_response_features(column: Column) -> tuple[IntArray, ResponseFeatures]:
    """Return the cell of each row, and a trend and a bend or the two most frequent labels."""
    codes, counts, _ = get_rank_cells(column)
    return codes, _build_response_features(tuple(counts.tolist()), column.is_unordered)


@lru_cache(maxsize=256)
def _build_response_features(counts: tuple[int, ...], is_unordered: bool) -> ResponseFeatures:
    probabilities = np.array(counts) / sum(counts)
    if is_unordered:
        values = 1.0 * (
            np.argsort(-probabilities, kind="stable")[:2, None] == np.arange(len(counts))
        )
    else:
        values = np.array([compute_midranks(counts), compute_cosines(counts, 2)[:, 1]])
    values = values - (values @ probabilities)[:, None]
    values /= np.sqrt(values**2 @ probabilities + 1e-12)[:, None]
    skewness, kurtosis = values**3 @ probabilities, values**4 @ probabilities
    return ResponseFeatures(values, np.sqrt(np.maximum(skewness**2, kurtosis - 3)))


def compute_spectrum(values: Array, *, overwrite: bool = False) -> Array:
    """Return the orthonormal DCT-II along the last axis."""
    if isinstance(values, np.ndarray):
        return scipy.fft.dct(values, norm="ortho", overwrite_x=overwrite)
    xp, length = get_namespace(values), values.shape[-1]  # torch has no DCT
    # Makhoul's (1980) permutation gives it from a real Fourier transform of the same length.
    transform = xp.fft.rfft(xp.concat([values[..., ::2], values[..., 1::2].flip(-1)], axis=-1))
    transform *= _get_phase_factors(length).cast_like(transform)[0]
    return xp.concat(
        [transform.real, -transform.imag[..., 1 : (length + 1) // 2].flip(-1)], axis=-1
    )


@lru_cache(maxsize=8)
def _get_phase_factors(length: int) -> Constants:
    angles = np.pi * np.arange(length // 2 + 1) / (2 * length)
    scales = np.sqrt(np.where(angles > 0, 2, 1) / length)
    return Constants(scales * np.exp(-1j * angles))


@lru_cache(maxsize=1024)
def get_bands(length: int) -> Bands:
    """Return bands for three kinds of signal: rough, periodic at random x, and at regular x."""
    cutoffs = np.unique(np.r_[length, (length * 0.5 ** np.arange(1, 12, 1.5)).astype(int)])
    cutoffs = cutoffs[cutoffs > 2 * FIRST_FREQUENCY]
    # The random gaps between ranks broaden frequency k to a width of about k^2 / length.
    starts = [FIRST_FREQUENCY]
    while starts[-1] < length / 3:
        starts.append(starts[-1] + 2 + int(2 * starts[-1] ** 2 / length + starts[-1] / 30))
    edges = np.minimum([*starts, length], length)
    lows, highs = np.r_[np.ones_like(cutoffs), edges[:-2]], np.r_[cutoffs, edges[2:]]
    counts = np.array([len(cutoffs), len(edges) - 2, (length - FIRST_FREQUENCY - 1) // 2])
    priors = np.repeat(np.array([0.4, 0.45, 0.15]) / counts.clip(1), [*counts[:2], 1])
    bounds = np.unique(np.r_[0, lows, highs, length])
    membership = (bounds[:-1, None] >= lows) & (bounds[1:, None] <= highs)
    return Bands(np.diff(bounds), 1.0 * membership, np.r_[highs - lows, 3.0], priors)

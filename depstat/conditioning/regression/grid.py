"""A grid of cuts in two coordinates, for a function that is constant in each cell."""

from math import log

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.change_points import compute_split_gains
from depstat.conditioning.regression.confounders import Confounders
from depstat.conditioning.regression.splines import BIN_COUNT, compute_chernoff_exponent

MAX_CUTS = 7  # on each axis, for at most 64 dense terms
INITIAL_BAND_COUNT = 6  # narrow enough that opposite cells do not cancel
PASS_COUNT = 4  # two for each axis


def fit_grid(
    confounders: Confounders, residuals: FloatArray, columns: tuple[int, int]
) -> tuple[IntArray, IntArray]:
    """Return each row's band in both `columns`, by cutting each within the bands of the other."""
    bins = confounders.coordinates[columns[1]].bins
    bands = [bins, bins * INITIAL_BAND_COUNT // BIN_COUNT]
    for index in range(PASS_COUNT):
        axis, order = index % 2, confounders.orders[columns[index % 2]]
        is_split_point = confounders.is_split_point[columns[axis]]
        cuts = _find_cuts(residuals[order], bands[1 - axis][order], is_split_point)
        bands[axis] = np.empty_like(order)
        bands[axis][order] = np.searchsorted(cuts, np.arange(len(order)), "right")
    return bands[0], bands[1]


def _find_cuts(values: FloatArray, groups: IntArray, is_split_point: FloatArray) -> list[int]:
    """Return the indices before which the groups' means change, by binary segmentation."""
    n, indicators = len(values), groups == np.arange(groups.max() + 1)[:, None]
    cuts: list[int] = []
    segments = [(0, n)]
    while segments and len(cuts) < MAX_CUTS:
        start, stop = segments.pop(0)
        part = indicators[:, start:stop]
        sums, counts = (part * values[start:stop]).cumsum(axis=1), part.cumsum(axis=1)
        gains = compute_split_gains(sums, counts).sum(axis=0)
        gains *= is_split_point[start:stop]
        if compute_chernoff_exponent(gains.max(), len(indicators)) > log(n) / 4:
            cuts.append(cut := start + 1 + int(gains.argmax()))
            segments += [(start, cut), (cut, stop)]
    return sorted(cuts)

"""Features of a column that may jump at estimated positions."""

import numpy as np

from depstat.backend import FloatArray
from depstat.data import Column
from depstat.features.bands import build_band_weights
from depstat.features.basis import Basis, Features
from depstat.features.ranks import (
    bin_ranks,
    compute_cosines,
    compute_midranks,
    compute_normal_scores,
)
from depstat.features.whitening import orthonormalize_columns

MIN_ROWS = 200  # gives each scanning window eight rows
MAX_JUMPS = 3  # more are a rough relation, which the spectrum measures
MIN_JUMP_SD = 0.25  # smooth features lose about 0.05% of the variance on a jump of this height
MAX_SCANNED_CELLS = 2**14  # locates a jump to within 0.01% of the rows
COSINE_COUNT = 12  # for the curvature within the segments


def find_jumps(column: Column, response: FloatArray) -> list[int]:
    """Return the level indices before which the mean of the standardized `response` jumps."""
    codes, counts, _ = column.levels
    if column.kind == "nominal" or len(counts) < MIN_ROWS or column.design.freq_weights is not None:
        return []
    step = -(-len(counts) // MAX_SCANNED_CELLS)
    cells = codes if step == 1 else codes // step
    sums = np.concatenate([[0], np.bincount(cells, response).cumsum()])
    totals = np.r_[0, np.add.reduceat(counts, np.arange(0, len(counts), step)).cumsum()]
    width = (len(totals) - 1) // 25
    window_counts = totals[width:] - totals[:-width]
    means = (sums[width:] - sums[:-width]) / window_counts
    # A difference of adjacent windows, minus the trend of the two windows outside them.
    outer_left, left, right, outer_right = (
        means[k * width : len(means) - (3 - k) * width] for k in range(4)
    )
    contrast = right - left - (left - outer_left + outer_right - right) / 8
    sizes = window_counts[width : len(means) - 2 * width]
    z = np.where(abs(contrast) > MIN_JUMP_SD, abs(contrast) * np.sqrt(sizes / 2.6), 0)
    jumps: list[int] = []
    while len(jumps) < MAX_JUMPS and z.max() > 3.9:
        center = int(z.argmax()) + 2 * width
        z[max(0, center - 4 * width) : center] = 0
        low, high = center - width, center + width  # least squares locates the jump in the window
        share = (totals[low + 1 : high] - totals[low]) / (totals[high] - totals[low])
        bridge = sums[low + 1 : high] - sums[low] - share * (sums[high] - sums[low])
        jumps.append((low + 1 + int(np.argmax(bridge**2 / (share * (1 - share))))) * step)
    return sorted(set(jumps))


def build_piecewise_features(column: Column, jumps: list[int]) -> Features:
    """Return separate low-order features of each segment, followed by cosines of all ranks."""
    level_cells, cell_counts, offset = [], [], 0
    for counts in np.split(column.levels.counts, jumps):
        cells, totals = bin_ranks(counts)
        level_cells.append(cells + offset)
        cell_counts.append(totals)
        offset += len(totals)
    counts = np.concatenate(cell_counts)
    blocks, bands = [np.ones((len(counts), 1))], [0]
    for start, totals in zip(np.cumsum([0, *map(len, cell_counts)]), cell_counts, strict=False):
        u, scores = compute_midranks(totals), compute_normal_scores(totals)
        blocks.append(np.zeros((len(counts), 5)))
        blocks[-1][start : start + len(u)] = np.column_stack([u**0, u, scores, scores**2, u**2])
        bands += [0, 0, 1, 1, 2]
    raw = np.hstack([*blocks, compute_cosines(counts, COSINE_COUNT)])
    all_bands = np.r_[bands, np.full(COSINE_COUNT, 3)]
    order, root = np.argsort(all_bands, kind="stable"), np.sqrt(counts / counts.sum())[:, None]
    values, kept = orthonormalize_columns(root * raw[:, order])
    weights = build_band_weights(all_bands[order][kept[1:]])
    basis = Basis.from_values(counts, values[:, 1:] / root, weights)
    return Features(np.concatenate(level_cells)[column.levels.codes], basis)

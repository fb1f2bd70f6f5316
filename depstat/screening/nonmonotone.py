"""A cheap ranking of the pairs whose dependence a correlation may miss."""

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray, iter_chunks
from depstat.data import Variable
from depstat.data.column_store import ColumnStore
from depstat.features.ranks import compute_midranks

MAX_ROWS = 5000  # estimate a correlation to within 0.03


def compute_unexplained_strength(
    store: ColumnStore, pairs: IntArray, pvalues: FloatArray, log_factors: FloatArray
) -> FloatArray:
    """Return the squared correlation that each test implies, minus the square of Spearman's.

    `log_factors` are log Bayes factors, or 0. A pair without an order gets minus infinity.
    """
    indices, positions = np.unique(pairs, return_inverse=True)
    rows = np.arange(0, store.row_count, store.row_count // MAX_ROWS + 1)
    ranks, is_present = np.zeros((2, len(indices), len(rows)), np.float32)
    for k, (column, is_missing) in enumerate(map(store.get_column, indices.tolist())):
        codes, is_present[k] = column.levels.codes[rows], ~is_missing[rows]
        if Variable((column,)).has_order and is_present[k].any():
            ranks[k] = (
                compute_midranks(np.bincount(codes, is_present[k]))[codes] - 0.5
            ) * is_present[k]
    squares = []
    for chunk in iter_chunks(len(pairs), len(rows)):
        i, j = positions.reshape(-1, 2)[chunk].T
        x, y = ranks[i] * is_present[j], ranks[j] * is_present[i]
        norms = np.vecdot(x, x) * np.vecdot(y, y)
        squares.append(np.where(norms > 0, np.vecdot(x, y) ** 2 / norms.clip(1e-30), np.inf))
    # A normal pair has a chi-squared divergence of r^2 / (1 - r^2).
    statistics = np.maximum(scipy.special.ndtri(pvalues.clip(1e-300) / 2) ** 2, 2 * log_factors)
    return statistics / (statistics + store.row_count) - np.concatenate([[], *squares])

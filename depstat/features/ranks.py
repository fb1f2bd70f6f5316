"""Ranks binned into cells, and functions of the ranks averaged over each cell."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.features.basis import Counts

MAX_CELLS = 96


class RankCells(NamedTuple):
    codes: IntArray  # (n,) the cell index of each row
    counts: IntArray  # (k,)
    level_cells: IntArray  # the cell index of each distinct value


def get_rank_cells(column: Column) -> RankCells:
    """Give each distinct value a cell or, beyond `MAX_CELLS` values, bin adjacent ones."""
    if RankCells not in column.cache:
        codes, counts, _ = column.levels
        if len(counts) <= MAX_CELLS or column.is_unordered:
            cells = RankCells(codes, counts, np.arange(len(counts)))
        else:
            is_cacheable = len(counts) == len(codes) < 2**16 and column.design.freq_weights is None
            level_cells, totals = (
                get_untied_cells(len(codes)) if is_cacheable else bin_ranks(counts)
            )
            cells = RankCells(level_cells[codes], totals, level_cells)
        column.cache[RankCells] = cells
    return column.cache[RankCells]


@lru_cache(maxsize=32)
def get_untied_cells(n: int) -> tuple[IntArray, IntArray]:
    """Return the cell index of each of `n` distinct ranks, and the counts of the cells."""
    ones = np.ones(n, dtype=np.int64)
    return (np.arange(n), ones) if n <= MAX_CELLS else bin_ranks(ones)


def bin_ranks(counts: IntArray) -> tuple[IntArray, IntArray]:
    """Cut the ranks into equal cells, and subdivide the outermost two geometrically."""
    ends = np.cumsum(counts)
    n, half = int(ends[-1]), MAX_CELLS // 2
    # Twice the distance from the median rank is an integer, so x and -x get mirrored cells.
    centered = 2 * ends - counts - n
    tail = 1 - 3.0 ** -np.arange(1, 16) / half
    bounds = np.floor(n * np.r_[np.arange(1, half) / half, tail]).astype(np.int64)
    cuts = np.unique(np.searchsorted(centered, np.r_[-bounds, 0, 1, bounds + 1]))
    cuts = np.r_[0, cuts[(cuts > 0) & (cuts < len(counts))], len(counts)]
    return np.repeat(np.arange(len(cuts) - 1), np.diff(cuts)), np.add.reduceat(counts, cuts[:-1])


def _compute_edges(counts: Counts) -> FloatArray:
    """Return the k + 1 quantile levels that bound k cells."""
    ends = np.cumsum(counts)
    return np.r_[0, ends] / ends[-1]


def compute_midranks(counts: Counts) -> FloatArray:
    """Return the average rank of each cell, scaled to (0, 1)."""
    edges = _compute_edges(counts)
    return (edges[1:] + edges[:-1]) / 2


def compute_cosines(counts: Counts, cosine_count: int) -> FloatArray:
    """Return the (k, cosine_count) cell averages of sqrt(2) cos(pi j u), for j from 1."""
    j = np.arange(1, cosine_count + 1)
    cosines = np.cos(np.pi * np.outer(compute_midranks(counts), j))
    return np.sqrt(2) * cosines * np.sinc(np.outer(np.diff(_compute_edges(counts)), j) / 2)


def compute_normal_scores(counts: Counts) -> FloatArray:
    """Return the cell averages of the normal quantile function."""
    edges = _compute_edges(counts)
    density = np.exp(-(scipy.special.ndtri(edges) ** 2) / 2) / np.sqrt(2 * np.pi)
    return -np.diff(density) / np.diff(edges)


def compute_orthonormal_cosines(counts: Counts, cosine_count: int) -> FloatArray:
    """Return up to `cosine_count` cosines of the ranks, orthonormalized under ties.

    Each cosine is a polynomial in the first, so the Arnoldi iteration generates them. It remains
    stable where one cell contains most of the rows.
    """
    root = np.sqrt(np.diff(_compute_edges(counts)))
    first = np.cos(np.pi * compute_midranks(counts))
    basis = np.empty((min(cosine_count, len(root) - 1) + 1, len(root)))
    basis[0] = root
    for j in range(1, len(basis)):
        vector = first * basis[j - 1]
        for _ in range(2):
            vector -= (basis[:j] @ vector) @ basis[:j]
            vector /= np.sqrt(vector @ vector)
        basis[j] = vector
    return np.ascontiguousarray((basis[1:] / root).T)

"""Transformations that are fitted on training folds and correlated on the held-out fold."""

from functools import partial
from math import sqrt
from typing import NamedTuple
from zlib import crc32

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.data.column import Levels
from depstat.data.design import INDEPENDENT_ROWS, Design
from depstat.effect.ace import TrainingBasis, fit_ace
from depstat.effect.interval import CrossFit
from depstat.features.basis import Features
from depstat.features.cross_sums import compute_cross_sums

FOLD_COUNT = 5  # training on 80% of the rows keeps the held-out bias small
MAX_UNAGGREGATED_ROWS = 50_000  # beyond this, a table of counts is faster than the rows
MIN_DECISIVE_ROWS = 25  # fewer rows cannot produce a large estimate


class _Fold(NamedTuple):
    x_cells: IntArray
    y_cells: IntArray
    counts: IntArray | None


def cross_fit(
    x: Features,
    y: Features,
    design: Design = INDEPENDENT_ROWS,
    *,
    clusters: IntArray | None = None,
    copies: Levels | None = None,
) -> CrossFit:
    """Cross-fit ACE. The rows of a cluster, each of which must be its own cell, share a fold.

    So do `copies`. The folds follow the sorted joint cells, and not the row order.
    """
    weights, ky = design.freq_weights, y.basis.cell_count
    n = len(x.codes) if weights is None else int(weights.sum())
    if clusters is not None:
        folds = _split_clusters(clusters)
    elif copies is not None:
        rows = copies.get_representative_indices()
        order = np.lexsort((copies.counts, cells := x.codes[rows] * ky + y.codes[rows]))
        order = _create_generator(cells[order]).permutation(order)
        parts = (order[i::FOLD_COUNT] for i in range(FOLD_COUNT))
        arrays = x.codes[rows], y.codes[rows], copies.counts
        folds = [_Fold(*(values[k] for values in arrays)) for k in parts if len(k)]
    else:
        folds = _split_cells(*_sort_joint_cells(x.codes * ky + y.codes, weights, n), ky)
    tables = (compute_cross_sums(x.basis, y.basis, a[None], b[None], w) for a, b, w in folds)
    sums = np.concatenate(list(tables))
    total = sums.sum(axis=0)
    bases = [
        TrainingBasis(basis, [(cells[i], w) for *cells, w in folds])
        for i, basis in enumerate((x.basis, y.basis))
    ]
    moments = np.concatenate([total - sums, total[None]])
    moments /= np.maximum(bases[0].row_counts, 1)[:, :, None]
    u, v = fit_ace(moments, *bases)
    f, g = x.basis.expand(u), y.basis.expand(v)
    held_out, standard_error = _compute_correlation(
        np.concatenate([f[i][fold.x_cells] for i, fold in enumerate(folds)]),
        np.concatenate([g[i][fold.y_cells] for i, fold in enumerate(folds)]),
        None if folds[0].counts is None else np.concatenate([fold[2] for fold in folds]),
        n,
        None if clusters is None else clusters[np.concatenate([fold.x_cells for fold in folds])],
    )
    if copies is not None:  # Kish's design effect
        standard_error *= sqrt(copies.counts @ copies.counts / n)
    get_transformations = partial(_expand_to_rows, (f[-1], x.codes), (g[-1], y.codes))
    bound = get_influence_bound(n)
    u, v = (
        basis.project(values.clip(-bound, bound) * basis.counts / n)
        if abs(values).max() > bound
        else w
        for basis, values, w in ((x.basis, f[-1], u[-1]), (y.basis, g[-1], v[-1]))
    )
    in_sample = min(1.0, float(u @ moments[-1] @ v))
    a, b = (
        float(np.diff(values[-1]) ** 2 @ np.minimum(c[1:], c[:-1])) / (12 * n)
        for values, c in ((f, x.basis.counts), (g, y.basis.counts))
    )
    return CrossFit(held_out, in_sample, standard_error, n, get_transformations, (a, b))


def _expand_to_rows(
    x: tuple[FloatArray, IntArray], y: tuple[FloatArray, IntArray]
) -> tuple[FloatArray, FloatArray]:
    return x[0][x[1]], y[0][y[1]]


def _sort_joint_cells(
    cells: IntArray, weights: IntArray | None, n: int
) -> tuple[IntArray, IntArray | None]:
    """Return the sorted cell of each row or, if that is shorter, distinct cells and counts."""
    if weights is not None or (n > MAX_UNAGGREGATED_ROWS and cells.max() < n / FOLD_COUNT):
        counts = np.bincount(cells, weights).astype(np.int64)
        return np.flatnonzero(counts), counts[counts > 0]
    return np.sort(cells), None


def _split_cells(cells: IntArray, counts: IntArray | None, y_cell_count: int) -> list[_Fold]:
    if counts is None:
        x, y = np.divmod(_create_generator(cells).permutation(cells), y_cell_count)
        k = min(FOLD_COUNT, len(cells))
        return [_Fold(x[i::k], y[i::k], None) for i in range(k)]
    fold_counts = _create_generator(counts).multinomial(counts, np.full(FOLD_COUNT, 1 / FOLD_COUNT))
    return [_Fold(*np.divmod(cells, y_cell_count), part) for part in fold_counts.T]


def _split_clusters(clusters: IntArray) -> list[_Fold]:
    distinct, codes = np.unique(clusters, return_inverse=True)
    permutation = _create_generator(np.bincount(codes)).permutation(len(distinct))
    fold_indices = permutation[codes] % FOLD_COUNT
    fold_rows = (np.flatnonzero(fold_indices == i) for i in np.unique(fold_indices))
    return [_Fold(rows, rows, None) for rows in fold_rows]


def _create_generator(values: IntArray) -> np.random.Generator:
    """Seed from the data, since one fixed split would bias every table of one shape alike."""
    return np.random.default_rng(crc32(values.tobytes()))


def get_influence_bound(n: int) -> float:
    """Return the bound on f and g that prevents a few rows from setting the estimate."""
    return max(4.0, sqrt(n / MIN_DECISIVE_ROWS))


def _compute_correlation(
    f: FloatArray, g: FloatArray, weights: IntArray | None, n: int, clusters: IntArray | None
) -> tuple[float, float]:
    """Return the correlation of centred values, and the standard error of its Fisher's z."""

    def average_product(a: FloatArray, b: FloatArray) -> float:
        return float((a if weights is None else a * weights) @ b) / n

    ff, gg, min_error = average_product(f, f), average_product(g, g), 1 / sqrt(max(n - 3, 1))
    if min(ff, gg) < 1e-20:
        return 0.0, min_error
    # A function that is fitted to a few rows is small on the held-out ones, where it is a constant
    # or, for a residual, a function of `given`. Two such functions would seem correlated.
    min_variance = 0.25 if clusters is None else 0.8
    ff, gg = max(ff, min_variance), max(gg, min_variance)
    bound = get_influence_bound(n)
    f, g = f.clip(-bound * ff**0.5, bound * ff**0.5), g.clip(-bound * gg**0.5, bound * gg**0.5)
    r = min(1.0, max(-1.0, average_product(f, g) / sqrt(ff * gg)))
    influence = f * g / sqrt(ff * gg) - f * f * (r / 2 / ff) - g * g * (r / 2 / gg)
    error = sqrt(average_product(influence, influence) / n)
    if clusters is not None and (count := np.count_nonzero(np.bincount(clusters))) > 2:
        sums = np.bincount(clusters, influence - influence.mean())
        small_sample_factor = scipy.special.stdtrit(count - 2, 0.975) / 1.96
        small_sample_factor *= sqrt(count / (count - 2))
        error = max(error, sqrt(sums @ sums) / n * small_sample_factor)
    return r, max(error / max(1 - r * r, 1e-9), min_error)

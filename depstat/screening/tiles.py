"""Asymptotic tests of many pairs at once, from one matrix product for each tile of pairs."""

from collections.abc import Iterator
from functools import reduce
from itertools import combinations_with_replacement, product
from operator import iadd
from typing import NamedTuple

import numpy as np
import scipy

from depstat.backend import Array, FloatArray, IntArray, get_namespace, iter_chunks, to_numpy
from depstat.data.column_store import ColumnStore
from depstat.inference import ResamplingBudget, asymptotic
from depstat.inference.auto import is_asymptotic_accurate, requires_correction
from depstat.inference.fine_scale import LEVEL_SHARE, combine_pvalues
from depstat.inference.tail import (
    compute_corrected_scores,
    compute_table_probabilities,
    has_table_bound,
)
from depstat.measures.protocols import Measure, SupportsMoments
from depstat.measures.reductions import MomentReduction
from depstat.measures.sparse_table import has_rare_cell
from depstat.screening.blocks import ColumnBlock
from depstat.screening.fine_scale import compute_fine_pvalues, estimate_design_effects

MIN_SHARED_ROWS = 0.75  # of a column's rows, for its features to serve in those of a pair
MIN_SUBSET_PVALUE = 1e-4  # for the pair's rows being a random subset of each column's
# Between these, a pair with missing values is tested again with features of its own rows.
EXACT_PVALUE_RANGE = 1e-50, 1e-3


class Tile(NamedTuple):
    x: ColumnBlock
    y: ColumnBlock


class TileResult(NamedTuple):
    pairs: IntArray  # (m, 2)
    statistics: FloatArray
    pvalues: FloatArray
    row_counts: IntArray
    lower_bounds: FloatArray
    """What resampling could reduce each p-value to, or NaN if that is accurate already."""
    measure_name: str
    deferred_pairs: IntArray  # these need a test of their own
    omitted_count: int  # of pairs whose p-value exceeds the threshold


def iter_tiles(store: ColumnStore, blocks: list[ColumnBlock]) -> Iterator[Tile]:
    """Yield tiles that cover each pair of the blocks' columns once."""
    candidates = [block for block in blocks if block.indices[0] < store.candidate_count]
    targets = [block for block in blocks if block.indices[0] >= store.candidate_count]
    pairs = (
        product(candidates, targets)
        if store.has_targets
        else combinations_with_replacement(blocks, 2)
    )
    return (Tile(x, y) for x, y in pairs if x is not y or len(x.indices) > 1)


def compute_tile(
    tile: Tile, measure: Measure, budget: ResamplingBudget, max_pvalue: float
) -> TileResult:
    """Apply the rules of `run_auto_test` to every pair. Omit p-values above `max_pvalue`."""
    (x, y), to_device = tile, tile.x.backend.from_numpy
    selected = measure.select_for_sample(x.example, y.example, needs_moments=True)
    assert isinstance(selected, SupportsMoments)
    reduction = selected.get_reduction(x.weights, y.weights)
    z, row_counts, is_deferred = _compute_moments(tile)
    xp, fine = get_namespace(z), None
    if selected is not measure:  # the rare cells of a table need another statistic
        min_counts = np.outer(x.min_counts, y.min_counts) / x.n
        is_deferred |= to_device(has_rare_cell(min_counts, np.outer(x.cell_counts, y.cell_counts)))
    if selected.has_fine_scale_test:
        effects, fine = _test_fine_scale(tile, max_pvalue)
        z = z if effects is None else z / xp.sqrt(effects)[..., None, None]
    scores, is_kept = reduction(z), xp.ones_like(is_deferred)
    is_pair = xp.triu(is_kept, k=1) if x is y else is_kept
    if max_pvalue < 1:  # the margin covers pairs that their own test would move below the threshold
        margin = 2 if x.is_complete and y.is_complete else 100
        is_kept = scores >= asymptotic.compute_critical_score(
            reduction, min(0.5, margin * max_pvalue)
        )
        is_kept = is_kept if fine is None else is_kept | (fine <= LEVEL_SHARE * max_pvalue)
    selection = xp.nonzero((is_kept | is_deferred) & is_pair)
    i, j, scores, n, is_deferred = map(
        to_numpy, (*selection, *(values[selection] for values in (scores, row_counts, is_deferred)))
    )
    scores, n = scores.astype(np.float64), n.round().astype(np.int64)
    uncorrected = asymptotic.compute_pvalues(reduction, scores.copy())
    expected_counts = n / (x.sparsities[i] * y.sparsities[j])
    pvalues = uncorrected.copy()
    tail = np.flatnonzero(requires_correction(uncorrected, expected_counts) & ~is_deferred)
    pvalues[tail] = _correct_tails(tile, reduction, z, i[tail], j[tail], n[tail])
    table_sizes = x.cell_counts[i] * y.cell_counts[j]
    is_accurate = is_asymptotic_accurate(n, expected_counts, table_sizes)
    is_accurate |= budget.accepts_approximation(uncorrected, pvalues, table_sizes)
    floor = 1 / (budget.n_resamples + 1)
    lower_bounds = np.where(is_accurate, np.nan, np.maximum(uncorrected / 2, floor))
    if fine is not None:
        fine = to_numpy(fine[selection])
        pvalues = np.where(np.isinf(fine), pvalues, combine_pvalues(pvalues, fine))
    is_subset = n < np.maximum(x.row_counts[i], y.row_counts[j])
    is_deferred |= is_subset & (pvalues > EXACT_PVALUE_RANGE[0]) & (pvalues < EXACT_PVALUE_RANGE[1])
    first, second = x.indices[i], y.indices[j]
    pairs = np.column_stack([np.minimum(first, second), np.maximum(first, second)])
    is_returned = ~is_deferred & (np.fmin(pvalues, lower_bounds) <= max_pvalue)
    omitted_count = int(is_pair.sum()) - int(np.count_nonzero(is_returned | is_deferred))
    statistics = reduction.to_statistic(scores, np.maximum(n, 2))
    columns = (values[is_returned] for values in (pairs, statistics, pvalues, n, lower_bounds))
    return TileResult(*columns, selected.name, pairs[is_deferred], omitted_count)  # type: ignore[call-arg, arg-type]


def _compute_moments(tile: Tile) -> tuple[Array, Array, Array]:
    """Return for each pair its (p, q) moments, its row count, and whether it needs its own test.

    With missing values, the features of each column's rows are centred in the rows of the pair.
    """
    (x, y), is_complete = tile, tile.x.is_complete and tile.y.is_complete
    name, a, b = "features" if is_complete else "extended", x.get_cells(), y.get_cells()
    xp, row_size = get_namespace(a), max(len(v.indices) * v.weights.size for v in tile)

    def sum_products(rows: slice) -> Array:
        left, right = x.take_table(name, a[rows]), y.take_table(name, b[rows])
        return left.reshape(len(left), -1).T @ right.reshape(len(left), -1)

    sums = reduce(iadd, map(sum_products, iter_chunks(x.n, row_size, 4 * x.backend.chunk_size)))
    sums = sums.reshape(len(x.indices), -1, len(y.indices), sums.shape[1] // len(y.indices))
    sums = xp.moveaxis(sums, 1, 2)
    if is_complete:
        sums *= (x.n - 1) ** 0.5 / x.n
        counts = xp.full(sums.shape[:2], float(x.n), dtype=xp.float64, device=sums.device)
        return sums, counts, counts < 0
    counts, x_sums, y_sums = sums[..., -1, -1], sums[..., :-1, -1], sums[..., -1, :-1]
    is_deferred, n = counts < 0, counts.clip(2)
    sides = (x_sums, x.row_counts[:, None]), (y_sums, y.row_counts)
    for totals, own_counts in sides:
        shares = counts / x.backend.from_numpy(own_counts)
        limit = float(scipy.special.chdtri(totals.shape[-1], MIN_SUBSET_PVALUE))
        is_deferred |= xp.sum(totals * totals, axis=-1) > limit * (n * (1 - shares) + 1e-3)
        is_deferred |= shares < MIN_SHARED_ROWS
    z = sums[..., :-1, :-1] - (x_sums / n[..., None])[..., None] * y_sums[..., None, :]
    z *= (xp.sqrt(n - 1) / n)[..., None, None]
    return z, counts, is_deferred


def _test_fine_scale(tile: Tile, max_pvalue: float) -> tuple[Array | None, Array]:
    """Return any design effects, and the fine-scale p-values, which are infinite without a test."""
    (x, y), to_device = tile, tile.x.backend.from_numpy
    effects = np.ones((len(x.indices), len(y.indices)), np.float32)
    for view, first, second in ((effects, x, y), (effects.T, y, x)):
        if (values := estimate_design_effects(first, second)) is not None:
            np.maximum(view, values, out=view)
    device_effects = to_device(effects)
    forward = compute_fine_pvalues(x, y, device_effects, max_pvalue)
    backward = forward if x is y else compute_fine_pvalues(y, x, device_effects.T, max_pvalue)
    a, b = (
        to_device(np.array([1.0 * (c.fine_counts is not None) for c in v.columns])) for v in tile
    )
    xp, direction_counts = get_namespace(forward), a[:, None] + b
    pvalues = xp.where(
        direction_counts > 0, direction_counts * xp.minimum(forward, backward.T), np.inf
    )
    return device_effects if effects.max() > 1 else None, pvalues


def _correct_tails(
    tile: Tile, reduction: MomentReduction, z: Array, i: IntArray, j: IntArray, n: IntArray
) -> FloatArray:
    """Return what `compute_corrected_pvalue` does, for the pairs of the columns `i` and `j`."""
    (x, y), xp, to_device = tile, get_namespace(z), tile.x.backend.from_numpy
    size, scores = x.cell_count * y.cell_count, [np.empty(0)]
    for chunk in iter_chunks(len(i), size, x.backend.chunk_size // 4):
        a, b, counts = (to_device(values[chunk]) for values in (i, j, 1.0 * n))
        moments = xp.asarray(z[a, b], dtype=xp.float64)
        arguments = reduction.compute_gradient(moments), x.take_quadrature(a), y.take_quadrature(b)
        scores.append(to_numpy(compute_corrected_scores(reduction, moments, *arguments, counts)))
    pvalues = asymptotic.compute_pvalues(reduction, np.concatenate(scores))
    is_bounded = has_table_bound(n, x.cell_counts[i], y.cell_counts[j])
    if len(bounded := np.flatnonzero(is_bounded & ((pvalues > 1e-300) | (n < 200)))):
        rows, columns = (to_numpy(v.get_cells()).T % np.int32(v.cell_count) for v in tile)
        for chunk in iter_chunks(len(bounded), x.n + size):
            k = bounded[chunk]
            cells = rows[i[k]] * y.cell_count + columns[j[k]] + size * np.arange(len(k))[:, None]
            tables = np.bincount(cells.ravel(), minlength=len(k) * size)
            tables = tables.reshape(len(k), x.cell_count, -1)[:, :-1, :-1]
            margins = tables.sum(axis=2), tables.sum(axis=1), tables.reshape(len(k), -1)
            pvalues[k] = np.maximum(pvalues[k], compute_table_probabilities(*margins))
    return pvalues

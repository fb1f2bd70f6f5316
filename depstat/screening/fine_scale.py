"""The fine-scale test of every column of one block against every column of another."""

from typing import NamedTuple

import numpy as np

from depstat.backend import Array, FloatArray, IntArray, get_namespace, iter_chunks, take_rows
from depstat.data.column import Levels
from depstat.data.copies import compute_design_effect
from depstat.inference.fine_scale import (
    LEVEL_SHARE,
    BandTest,
    get_band_test,
    has_unequal_counts,
    sum_cells,
)
from depstat.screening.blocks import ColumnBlock


class _Batch(NamedTuple):
    """Columns that share the counts of their cells."""

    positions: Array
    orders: Array
    """The (rows, columns) indices that sort each column. The index n stands for a missing value."""
    counts: IntArray
    test: BandTest


def estimate_design_effects(x: ColumnBlock, y: ColumnBlock) -> FloatArray | None:
    """Return the design effect of copies for each pair, from any rare values of `x`."""
    tied = [(k, c.copies) for k, c in enumerate(x.columns) if c.copies and c.copies.pairs.size]
    if not tied:
        return None
    effects, levels = np.ones((len(x.columns), len(y.columns))), y.get_levels().T.copy()
    probabilities = np.array([c.copies.tie_probability for c in y.columns if c.copies])
    missing_codes = np.array([len(column.level_cells) for column in y.columns])
    for k, copies in tied:
        first, second = levels[copies.pairs]
        match_counts = ((first == second) & (first != missing_codes)).sum(axis=0)
        match_counts = match_counts * (y.n / y.row_counts)  # copies are missing together
        effects[k] = compute_design_effect(copies, match_counts, probabilities)
    return effects


def _list_batches(block: ColumnBlock, width: int) -> list[_Batch]:
    """Return batches whose sorted copies of `width` series each fit the cache."""
    if (key := (_Batch, width)) in block.cache:
        return block.cache[key]
    n, to_device, batches, untied = block.n, block.backend.from_numpy, [], {}
    fine = [(k, c) for k, c in enumerate(block.columns) if c.fine_counts is not None]
    for (k, column), codes in zip(fine, block.get_levels()[[k for k, _ in fine]], strict=True):
        counts, row_count = column.fine_counts, block.row_counts[k]
        assert counts is not None
        order = Levels(codes.astype(np.intp), np.bincount(codes), codes).argsort_rows()[:row_count]
        if len(column.level_cells) == row_count and (row_count == n or len(counts) == row_count):
            # Missing rows are spread evenly, so that all the transforms have one length.
            untied[k], untied_counts = np.full(n, n), counts if row_count == n else np.ones(n, int)
            untied[k][np.arange(row_count) * n // row_count] = order
        else:
            arrays = map(to_device, (np.array([k]), order[:, None]))
            batches.append(_Batch(*arrays, counts, get_band_test(counts)))  # type: ignore[call-arg]
    positions, orders = np.array(list(untied)), np.array(list(untied.values()))
    for chunk in iter_chunks(len(untied), n * width, block.backend.chunk_size):
        arrays = map(to_device, (positions[chunk], orders[chunk].T.copy()))
        batches.append(_Batch(*arrays, untied_counts, get_band_test(untied_counts)))  # type: ignore[call-arg]
    return block.cache.setdefault(key, batches) if block.is_stored else batches


def compute_fine_pvalues(
    x: ColumnBlock, y: ColumnBlock, design_effects: Array, max_pvalue: float
) -> Array:
    """Return the p-value for each column of `y` being a function of each column of `x`."""
    xp, shape = get_namespace(design_effects), (len(y.columns), 2)
    pvalues = xp.ones(design_effects.shape, dtype=xp.float64, device=design_effects.device)
    if all(column.fine_counts is None for column in x.columns):
        return pvalues
    responses = y.take_table("responses", y.get_cells()).reshape(y.n, -1)
    squares = None
    if not (x.is_complete and y.is_complete):
        squares = x.take_table("presence", x.get_cells())[..., 0].T @ (responses * responses)
        responses = xp.concat([responses, 0 * responses[:1]])
    skewness = np.array([column.response.skewness for column in y.columns if column.response])
    for positions, orders, counts, test in _list_batches(x, 2 << (shape[0] - 1).bit_length()):
        values = xp.moveaxis(take_rows(responses, orders).reshape(*orders.shape, *shape), 0, -1)
        diagonal = variances = xp.ones(1, dtype=values.dtype, device=values.device)
        if squares is not None:
            variances = squares[positions].reshape(-1, *shape) / len(orders) + 1e-9
        if has_unequal_counts(counts):
            weights = (1 / counts).repeat(counts).astype(np.float32) / len(counts)
            rows = xp.moveaxis(values, -1, 0).reshape(len(orders), -1)
            diagonal = (x.backend.from_numpy(weights) @ (rows * rows)).reshape(shape) / variances
        arguments = skewness, diagonal, variances * design_effects[positions, :, None]
        sums = sum_cells(values, counts)
        pvalues[positions] = test.compute_pvalues(sums, *arguments, LEVEL_SHARE * max_pvalue)
    return pvalues

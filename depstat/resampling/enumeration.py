"""All distinct permutations of a small sample."""

from itertools import combinations
from math import lgamma, log

import numpy as np

from depstat.backend import IntArray
from depstat.data import Sample

MAX_ELEMENTS = 2 * 10**6  # permutations times rows


def enumerate_permutations(sample: Sample, max_count: int) -> IntArray | None:
    """Return every distinct permutation of y, or None if there are more than `max_count`."""
    n = sample.n
    if n > 1000:
        return None
    x_log_count, y_log_count = (
        _compute_log_count(v.levels.counts, n) for v in (sample.x, sample.y)
    )
    if min(x_log_count, y_log_count) > log(min(max_count, MAX_ELEMENTS / n)) + 1e-9:
        return None
    permutes_x = x_log_count < y_log_count
    levels = (sample.x if permutes_x else sample.y).levels
    # Each row holds the destination indices of the rows sorted by level.
    destinations = np.argsort(_list_arrangements(levels.counts), axis=1, kind="stable")
    permutations = np.empty_like(destinations)
    np.put_along_axis(permutations, destinations, levels.argsort_rows()[None], axis=1)
    # Permuting x equals permuting y by the inverse.
    return np.argsort(permutations, axis=1) if permutes_x else permutations


def _compute_log_count(counts: IntArray, n: int) -> float:
    """Return the log of the multinomial coefficient, or infinity if it exceeds 12!."""
    if len(counts) > 12:
        return np.inf
    return lgamma(n + 1) - sum(lgamma(count + 1) for count in counts.tolist())


def _list_arrangements(counts: IntArray) -> IntArray:
    """Return every distinct sequence that contains level j `counts[j]` times."""
    by_count = np.argsort(counts)
    sequences = np.full((1, counts[by_count[-1]]), by_count[-1])
    for level in by_count[:-1]:
        length = sequences.shape[1] + counts[level]
        inserted = np.array(list(combinations(range(length), counts[level])))
        is_existing = np.ones((len(inserted), length), dtype=bool)
        np.put_along_axis(is_existing, inserted, False, axis=1)
        extended = np.full((len(sequences), *is_existing.shape), level)
        extended[:, is_existing] = np.tile(sequences, len(inserted))
        sequences = extended.reshape(-1, length)
    return sequences

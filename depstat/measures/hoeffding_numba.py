"""The compiled kernel of Hoeffding's D."""

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.measures.dcov_numba import compile_kernel


@compile_kernel
def _update_tree(tree: IntArray, index: int) -> None:
    index += 1
    while index < len(tree):
        tree[index] += 1
        index += index & -index


@compile_kernel
def _count_below_with_half_ties(tree: IntArray, level_counts: IntArray, index: int) -> float:
    total, position = 0, index
    while position > 0:
        total += tree[position]
        position &= position - 1
    return total + level_counts[index] / 2


@compile_kernel
def compute_hoeffding(x: IntArray, y: IntArray, level_count: int) -> FloatArray:
    """Return 30 D for (m, n) level codes `y`, in the order of (m or 1, n) sorted codes `x`."""
    m, n = y.shape
    results, bivariate = np.empty(m), np.empty(n)
    for k in range(m):
        xs, ys = x[k % len(x)], y[k]
        totals = np.bincount(ys, minlength=level_count)
        y_ranks = np.cumsum(totals) - (totals - 1) / 2
        tree, seen = np.zeros(level_count + 1, np.int32), np.zeros(level_count, np.int32)
        d1 = d2 = d3 = 0.0
        start = 0
        while start < n:
            stop = start + 1
            while stop < n and xs[stop] == xs[start]:
                stop += 1
            # Rows that tie in x count half, which is the mean of before and after their insertion.
            for i in range(start, stop):
                bivariate[i] = _count_below_with_half_ties(tree, seen, ys[i])
            for i in range(start, stop):
                _update_tree(tree, ys[i])
                seen[ys[i]] += 1
            r = (start + stop + 1) / 2
            for i in range(start, stop):
                q, s = bivariate[i] + 1, y_ranks[ys[i]]
                if stop - start > 1:
                    q = (bivariate[i] + _count_below_with_half_ties(tree, seen, ys[i])) / 2 + 0.75
                d1 += (q - 1) * (q - 2)
                d2 += (r - 1) * (r - 2) * (s - 1) * (s - 2)
                d3 += (r - 2) * (s - 2) * (q - 1)
            start = stop
        numerator = (n - 2.0) * (n - 3) * d1 + d2 - 2 * (n - 2) * d3
        results[k] = 30 * numerator / (n * (n - 1.0) * (n - 2) * (n - 3) * (n - 4))
    return results

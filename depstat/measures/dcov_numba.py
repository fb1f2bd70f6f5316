"""Compiled loops for the sums of `dcov_statistics`. Importing this module imports numba."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from depstat.backend import FloatArray, IntArray


def compile_kernel(function: Callable[..., Any]) -> Any:
    options = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no cache directory is writable, so each process recompiles
        return numba.njit(**options)(function)


@compile_kernel
def compute_row_totals(values: FloatArray, counts: FloatArray, is_nominal: bool) -> FloatArray:
    """Return each level's total distance to all rows, for sorted `values` or for categories."""
    n = counts.sum()
    if is_nominal:
        return n - counts
    totals = np.empty(len(values))
    grand_total = 0.0
    for j in range(len(values)):
        grand_total += counts[j] * values[j]
    count_below = sum_below = 0.0
    for j in range(len(values)):
        totals[j] = values[j] * (2 * count_below - n) + grand_total - 2 * sum_below
        count_below += counts[j]
        sum_below += counts[j] * values[j]
    return totals


@compile_kernel
def _sum_preceding_distances(
    codes: IntArray, values: FloatArray, tree: FloatArray, out: FloatArray
) -> None:
    """Write each row's total distance to the rows before it.

    `tree` is a Fenwick tree of counts and sums, laid out as a heap so that its loop has a fixed
    length and no branch to mispredict.
    """
    tree[:] = 0
    leaves = np.uint64(len(tree) // 2)
    one = np.uint64(1)
    prefix_sum = 0.0
    for j in range(len(codes)):
        value = values[codes[j]]
        node = np.uint64(codes[j]) + leaves
        count = total = 0.0
        while node > one:
            is_right = np.float64(node & one)
            node >>= one
            left_count, left_total = tree[node + node], tree[node + node + one]
            count += is_right * left_count
            total += is_right * left_total
            tree[node + node] = left_count + (1 - is_right)
            tree[node + node + one] = left_total + (1 - is_right) * value
        out[j] = (2 * count - j) * value - 2 * total + prefix_sum
        prefix_sum += value


@compile_kernel
def _count_preceding_mismatches(codes: IntArray, counts: FloatArray, out: FloatArray) -> None:
    counts[:] = 0
    for j in range(len(codes)):
        out[j] = j - counts[codes[j]]
        counts[codes[j]] += 1


@compile_kernel
def compute_univariate_sums(
    x: FloatArray, y_codes: IntArray, y_values: FloatArray, is_nominal: bool
) -> FloatArray:
    """Return the (m, 4) sums for sorted x and the paired levels of y, in O(n log n).

    `x` and `y_values` have m rows, or one that serves all m rows of `y_codes`.
    """
    m, n = y_codes.shape
    k = y_values.shape[1]
    size = 2
    while size < 2 * k:
        size *= 2
    tree, preceding, counts = np.empty(size), np.empty(n), np.empty(k)
    ones = np.ones(n)
    a = compute_row_totals(x[0], ones, False)
    sums = np.empty((m, 4))
    for r in range(m):
        xs, codes, values = x[r % len(x)], y_codes[r], y_values[r % len(y_values)]
        if r > 0 and len(x) > 1:
            a = compute_row_totals(xs, ones, False)
        counts[:] = 0
        for j in range(n):
            counts[codes[j]] += 1
        b = compute_row_totals(values, counts, is_nominal)
        if is_nominal:
            _count_preceding_mismatches(codes, tree, preceding)
        else:
            _sum_preceding_distances(codes, values, tree, preceding)
        # x[j] enters |x[j] - x[i]| with a plus for preceding rows and a minus for later ones.
        products = inner = total = 0.0
        for j in range(n):
            row_total = b[codes[j]]
            products += xs[j] * (2 * preceding[j] - row_total)
            inner += a[j] * row_total
            total += row_total
        sums[r, 0], sums[r, 1], sums[r, 2], sums[r, 3] = 2 * products, inner, a.sum(), total
    return sums


@compile_kernel
def _compute_preceding_distances(
    points: FloatArray, coordinate_count: int, i: int, out: FloatArray
) -> None:
    """Write row i's distances to preceding rows, for (d, n) coordinates and then categories."""
    out[:] = 0
    for d in range(len(points)):
        column, value = points[d], points[d, i]
        if d < coordinate_count:
            for j in range(len(out)):
                out[j] += (column[j] - value) ** 2
        else:
            for j in range(len(out)):
                out[j] += column[j] != value
    for j in range(len(out)):
        out[j] = np.sqrt(out[j])


@compile_kernel
def compute_multivariate_sums(
    x: FloatArray, x_coordinate_count: int, y: FloatArray, y_coordinate_count: int
) -> FloatArray:
    """Return the sums of x with y, x with x and y with y, in O(n^2) time and O(n) memory."""
    n = x.shape[1]
    a, b, a_totals, b_totals = np.empty(n), np.empty(n), np.zeros(n), np.zeros(n)
    ab = aa = bb = 0.0
    for i in range(1, n):
        _compute_preceding_distances(x, x_coordinate_count, i, a[:i])
        _compute_preceding_distances(y, y_coordinate_count, i, b[:i])
        a_row = b_row = ab_row = aa_row = bb_row = 0.0
        for j in range(i):
            ab_row += a[j] * b[j]
            aa_row += a[j] * a[j]
            bb_row += b[j] * b[j]
            a_row += a[j]
            b_row += b[j]
        for j in range(i):
            a_totals[j] += a[j]
        for j in range(i):
            b_totals[j] += b[j]
        a_totals[i], b_totals[i] = a_row, b_row
        ab, aa, bb = ab + ab_row, aa + aa_row, bb + bb_row
    a_sum, b_sum = a_totals.sum(), b_totals.sum()
    return np.array(
        [
            [2 * ab, (a_totals * b_totals).sum(), a_sum, b_sum],
            [2 * aa, (a_totals * a_totals).sum(), a_sum, a_sum],
            [2 * bb, (b_totals * b_totals).sum(), b_sum, b_sum],
        ]
    )


@compile_kernel
def sum_permuted_products(a: FloatArray, b: FloatArray, permutations: IntArray) -> FloatArray:
    """Return the sum over i > j of a[i, j] * b[p[i], p[j]], for each permutation p."""
    m, n = permutations.shape
    inverse = np.empty((m, n), dtype=np.uint32)
    for r in range(m):
        for i in range(n):
            inverse[r, permutations[r, i]] = i
    sums = np.zeros(m)
    # Each row of b stays in the L1 cache while every permutation gathers from it.
    for row in range(n):
        source = b[row]
        for r in range(m):
            i = inverse[r, row]
            weights, permutation = a[i], permutations[r]
            total = 0.0
            for j in range(i):
                total += weights[j] * source[permutation[j]]
            sums[r] += total
    return sums

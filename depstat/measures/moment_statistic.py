"""A statistic that reduces the cross-moments of two sets of features."""

from functools import cached_property
from typing import override

import numpy as np

from depstat.backend import (
    NUMPY,
    Array,
    Backend,
    FloatArray,
    IntArray,
    get_chunk_size,
    get_namespace,
    iter_chunks,
    take_rows,
)
from depstat.data.design import INDEPENDENT_ROWS, Design
from depstat.features.basis import Basis, Features
from depstat.features.cross_sums import (
    compute_cross_sums,
    estimate_row_cost,
    estimate_table_cost,
    project_tables,
)
from depstat.measures.pair_statistic import PairStatistic, SupportsTables
from depstat.measures.reductions import MomentReduction

SHUFFLE_COST = 200  # multiplications that take as long as shuffling one row
RANDOM_CELL_COST = 2000  # multiplications that take as long as drawing one cell of a table
MAX_DEVICE_ELEMENTS = 2**28  # of one basis; a larger one is evaluated on the CPU in chunks


def estimate_draw_cost(rows: IntArray, columns: IntArray) -> float:
    """Return the cost of a random table, which is lower if a margin has a dominant level."""
    n, size = int(rows.sum()), len(rows) * len(columns)
    rare_count = n - int(max(rows.max(), columns.max()))
    return RANDOM_CELL_COST * (min(size, rare_count / 3) if rare_count <= n / 8 else size)


class MomentStatistic(PairStatistic, SupportsTables):
    def __init__(
        self,
        x: Features,
        y: Features,
        reduction: MomentReduction,
        design: Design = INDEPENDENT_ROWS,
        backend: Backend = NUMPY,
    ) -> None:
        self.x, self.y, self.reduction, self.design = x, y, reduction, design
        a, b = x.basis, y.basis
        self.n = n = len(x.codes) if design.freq_weights is None else int(a.counts.sum())
        self._scale = (n - 1) ** 0.5 / n
        table_size = a.cell_count * b.cell_count
        table_cost, row_cost = estimate_table_cost(a, b, n), estimate_row_cost(a, b, n)
        shuffle_cost = SHUFFLE_COST * n + min(table_cost, row_cost)
        random_table_cost = estimate_draw_cost(a.counts, b.counts) + estimate_table_cost(a, b, 0)
        self._prefers_tables = design.freq_weights is not None or random_table_cost < shuffle_cost
        self.cost = reduction.cost + min(shuffle_cost, random_table_cost)
        row_elements = table_size + n if table_cost < row_cost else n * min(a.size, b.size)
        self.elements_per_resample = a.size * b.size + (
            table_size if self._prefers_tables else row_elements
        )
        if not (a.is_stored and b.is_stored):  # each batch recomputes the features
            self.min_batch_size = int(np.clip(2**24 / (n + 2 * a.size * b.size), 1, 200))
        if max(a.cell_count * a.size, b.cell_count * b.size) <= MAX_DEVICE_ELEMENTS:
            self.backend = backend

    @cached_property
    def z(self) -> FloatArray:
        """The observed moments, scaled to unit variance under permutation."""
        x, y, weights = self.x, self.y, self.design.freq_weights
        sums = compute_cross_sums(x.basis, y.basis, x.codes[None], y.codes[None], weights)
        return sums[0] * self._scale

    @cached_property
    def observed_score(self) -> float:
        return float(self.reduction(self.z))

    @cached_property
    @override
    def observed(self) -> float:
        return float(self.reduction.to_statistic(self.observed_score, self.n))

    @cached_property
    def _bases(self) -> tuple[Basis, Basis]:
        return self.x.basis.to_backend(self.backend), self.y.basis.to_backend(self.backend)

    @cached_property
    def _permutation_bases(self) -> tuple[Basis, Basis]:
        """float32 is twice as fast, and safe with so many cells that statistics do not tie."""
        x, y = self._bases
        is_tie_free = all(b.is_stored and 32 < b.size < b.cell_count / 4 for b in (x, y))
        return (x.float32_copy, y.float32_copy) if is_tie_free and self.backend == NUMPY else (x, y)

    @cached_property
    def _cells(self) -> list[Array]:
        return [self.backend.from_numpy(features.codes) for features in (self.x, self.y)]

    @cached_property
    def _sorted_cells(self) -> list[Array]:
        """Resampling these makes a seeded p-value independent of the order of the rows."""
        return [
            self.backend.from_numpy(np.repeat(np.arange(basis.cell_count), basis.counts))
            for basis in self._bases
        ]

    @override
    def evaluate_indices(self, y_indices: Array, x_indices: Array | None = None) -> Array:
        x, y = self._cells
        if x_indices is not None:
            return self._evaluate_cells(take_rows(x, x_indices), take_rows(y, y_indices))
        return self.reduce_sums(compute_cross_sums(*self._bases, x[None], take_rows(y, y_indices)))

    @override
    def evaluate_exchangeable(self, y_indices: Array, x_indices: Array | None = None) -> Array:
        x, y = self._sorted_cells
        if x_indices is not None:
            return self._evaluate_cells(take_rows(x, x_indices), take_rows(y, y_indices))
        a, b = self._permutation_bases
        if a.size >= b.size:  # permuting the side with fewer features moves less memory
            sums = compute_cross_sums(a, b, x[None], take_rows(y, y_indices))
        else:
            sums = compute_cross_sums(b, a, y[None], take_rows(x, y_indices)).mT
        return self.reduce_sums(sums)

    @override
    def get_table_margins(self) -> tuple[IntArray, IntArray] | None:
        return (self.x.basis.counts, self.y.basis.counts) if self._prefers_tables else None

    @override
    def evaluate_tables(self, tables: IntArray, *, has_fixed_margins: bool) -> FloatArray:
        x, y = self.x.basis, self.y.basis
        sums = project_tables(x, y, tables)
        if has_fixed_margins:
            return self.reduce_sums(sums)
        totals = x.project(tables.sum(axis=2) * 1.0), y.project(tables.sum(axis=1) * 1.0)
        return self._reduce_uncentered_sums(sums, *totals)

    def reduce_sums(self, sums: Array) -> Array:
        """Return the statistics of (m, p, q) sums of products of centred features."""
        xp = get_namespace(sums)
        scores = xp.asarray(self.reduction(sums * self._scale), dtype=xp.float64)
        return self.reduction.to_statistic(scores, self.n)

    def _evaluate_cells(self, x_cells: Array, y_cells: Array) -> Array:
        x, y = self._bases
        sums = compute_cross_sums(x, y, x_cells, y_cells)
        return self._reduce_uncentered_sums(
            sums, _sum_features(x, x_cells), _sum_features(y, y_cells)
        )

    def _reduce_uncentered_sums(self, sums: Array, x_totals: Array, y_totals: Array) -> Array:
        centered = sums - x_totals[:, :, None] * y_totals[:, None, :] / self.n
        return self.reduce_sums(centered * (self.n / (self.n - 1)))


def _sum_features(basis: Basis, cells: Array) -> Array:
    """Return the (m, p) sums of the features of (m, n) cell indices."""
    xp = get_namespace(cells)
    ones = xp.ones(cells.shape[1], dtype=xp.float64, device=cells.device)
    chunks = iter_chunks(len(ones), basis.size * len(cells), get_chunk_size(cells))
    return sum(ones[chunk] @ basis.take(cells[:, chunk]) for chunk in chunks)

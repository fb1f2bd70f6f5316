"""Blocks of columns whose features have equal weights, in a compact form on one backend."""

from collections import defaultdict
from functools import cached_property
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from depstat.backend import Array, Backend, FloatArray, IntArray, take_rows
from depstat.data import Variable
from depstat.data.column_store import ColumnStore
from depstat.data.copies import CopySummary, summarize_copies
from depstat.data.reading import Mask
from depstat.features.basis import Basis
from depstat.features.ranks import get_rank_cells
from depstat.features.spectrum import (
    ResponseFeatures,
    get_fine_cells,
    get_response_features,
    has_fine_levels,
)
from depstat.inference import asymptotic
from depstat.inference.auto import MIN_ASYMPTOTIC_ROWS
from depstat.measures.moment_statistic import MomentStatistic
from depstat.measures.protocols import Measure, SupportsMoments
from depstat.validation import UntestableError

MAX_CPU_ROWS = 50_000  # with more rows, a contingency table for each pair is faster
MAX_LABELS = 32  # the features of more are slower than a contingency table
MAX_DENSITY = 0.2  # of the rows off the mode, for storing only those
MIN_GROUP_SIZE = 4


class ColumnSummary(NamedTuple):
    """What a tile needs of a column, without an entry for every row if the column is sparse."""

    index: int  # type: ignore[assignment]
    rows: IntArray | slice
    codes: IntArray
    """The level index in `rows`, which is the number of levels where the value is missing."""
    mode: int
    level_cells: IntArray
    basis: Basis
    response: ResponseFeatures | None
    fine_counts: IntArray | None
    copies: CopySummary | None


class ColumnBlock:
    """Each column has the rows of the whole table, and its features are 0 where it is missing."""

    def __init__(
        self, columns: list[ColumnSummary], example: Variable, n: int, backend: Backend
    ) -> None:
        """`example` stands for the kind of all the columns."""
        self.columns, self.example, self.n, self.backend = columns, example, n, backend
        self.indices, self.weights = np.array([c.index for c in columns]), columns[0].basis.weights
        bases = [column.basis for column in columns]
        self.sparsities = np.array([basis.sparsity for basis in bases])
        self.cell_counts = np.array([basis.cell_count for basis in bases])
        self.min_counts = np.array([basis.counts.min() for basis in bases])
        self.row_counts = np.array([basis.counts.sum() for basis in bases])
        self.cell_count = int(self.cell_counts.max()) + 1  # the last cell is for missing values
        self.is_complete = bool(self.row_counts.min() == n)
        self.is_stored = all(isinstance(column.rows, slice) for column in columns)
        # Columns without ties share one basis.
        self._representatives = list({column.basis: column for column in columns}.values())
        positions = {column.basis: k for k, column in enumerate(self._representatives)}
        self._basis_indices = np.array([positions[basis] for basis in bases])
        self.cache: dict[Any, Any] = {}

    def get_levels(self) -> IntArray:
        """Return the (columns, n) level indices."""
        levels = np.empty((len(self.columns), self.n), np.int32)
        for row, column in zip(levels, self.columns, strict=True):
            row.fill(column.mode)
            row[column.rows] = column.codes
        return levels

    def get_cells(self) -> Array:
        """Return the (n, columns) indices into the stacked cells of all the bases."""
        if "cells" in self.cache:
            return self.cache["cells"]
        cells = self.get_levels()
        for row, column, k in zip(cells, self.columns, self._basis_indices, strict=True):
            row[:] = (np.append(column.level_cells, self.cell_count - 1) + k * self.cell_count)[row]
        result = self.backend.from_numpy(np.ascontiguousarray(cells.T))
        return self.cache.setdefault("cells", result) if self.is_stored else result

    def _stack_cells(self, tables: list[FloatArray]) -> FloatArray:
        stacked = np.zeros((len(tables), self.cell_count, *tables[0].shape[1:]))
        for padded, table in zip(stacked, tables, strict=True):
            padded[: len(table)] = table
        return stacked

    @cached_property
    def _tables(self) -> dict[str, Array]:
        bases = [column.basis for column in self._representatives]
        values = self._stack_cells([basis.values for basis in bases])
        probabilities = self._stack_cells([basis.counts / basis.counts.sum() for basis in bases])
        tables = {"features": values, "presence": 1.0 * (probabilities[..., None] > 0)}
        tables["extended"] = np.concatenate([values, tables["presence"]], axis=-1)
        if responses := [c.response.values.T for c in self._representatives if c.response]:
            tables["responses"] = self._stack_cells(responses)
        tables = {k: v.reshape(-1, v.shape[-1]).astype(np.float32) for k, v in tables.items()}
        tables |= {"values": values, "probabilities": probabilities, "bases": self._basis_indices}
        return {name: self.backend.from_numpy(table) for name, table in tables.items()}

    def take_table(self, name: str, cells: Array) -> Array:
        """Return the (rows, columns, k) float32 values in `cells`.

        `name` is "features", "presence", "extended" for both of them, or "responses".
        """
        return take_rows(self._tables[name], cells)

    def take_quadrature(self, columns: Array) -> tuple[Array, Array]:
        """Return the probabilities and features of the cells of `columns`."""
        selection = 0 if len(self._representatives) == 1 else self._tables["bases"][columns]
        return self._tables["probabilities"][selection], self._tables["values"][selection]


def build_blocks(store: ColumnStore, measure: Measure, backend: Backend) -> list[ColumnBlock]:
    """Return the blocks of the columns whose pairs `compute_tile` can test."""
    is_too_long = store.row_count > MAX_CPU_ROWS and not backend.is_accelerator
    is_adjusted = store.is_conditional or not store.is_exchangeable
    if is_adjusted or is_too_long or not isinstance(measure, SupportsMoments):
        return []
    groups: dict[tuple[Any, ...], list[ColumnSummary]] = defaultdict(list)
    examples = {}
    for index, variable, is_missing in store.iter_observed_variables():
        if basis := _get_basis(measure, variable):
            key = index >= store.candidate_count, variable.is_unordered, basis.weights
            groups[key].append(_summarize_column(index, variable, is_missing, basis, measure))
            examples[key] = variable
    are_groups_large = sum(map(len, groups.values())) >= MIN_GROUP_SIZE * len(groups)
    blocks = []
    for key, columns in groups.items():
        if key[0] or are_groups_large or len(columns) >= MIN_GROUP_SIZE:
            size = max(1, isqrt(3 * backend.chunk_size) // max(columns[0].basis.size, 12))
            for start in range(0, len(columns), size):
                arguments = examples[key], store.row_count, backend
                blocks.append(ColumnBlock(columns[start : start + size], *arguments))
    return blocks


def _get_basis(measure: Measure, variable: Variable) -> Basis | None:
    (column,) = variable.columns
    is_too_wide = column.is_unordered and column.n_levels > MAX_LABELS
    if variable.n < MIN_ASYMPTOTIC_ROWS or column.n_levels < 2 or is_too_wide:
        return None
    try:
        statistic = measure.bind_pair(variable, variable)
    except UntestableError:  # the pair's own test reports it
        return None
    if not isinstance(statistic, MomentStatistic) or not asymptotic.is_affordable(
        statistic.reduction
    ):
        return None
    is_binned = np.array_equal(statistic.x.codes, get_rank_cells(column).codes)
    return statistic.x.basis if is_binned else None


def _summarize_column(
    index: int, variable: Variable, is_missing: Mask | None, basis: Basis, measure: Measure
) -> ColumnSummary:
    (column,), rows = variable.columns, slice(None)
    (codes, counts, _), copies = column.levels, summarize_copies(variable)
    if is_missing is not None:
        codes, observed = np.full(len(is_missing), len(counts)), np.flatnonzero(~is_missing)
        codes[observed], copies = column.levels.codes, copies._replace(pairs=observed[copies.pairs])
    mode = int(counts.argmax())
    is_sparse = counts[mode] > (1 - MAX_DENSITY) * len(codes)
    stored = np.flatnonzero(codes != mode).astype(np.int32) if is_sparse else rows
    fields = index, stored, codes[stored], mode, get_rank_cells(column).level_cells, basis
    if not measure.has_fine_scale_test:
        return ColumnSummary(*fields, None, None, None)
    fine_counts = get_fine_cells(column)[1] if has_fine_levels(column) else None
    return ColumnSummary(*fields, get_response_features(column)[1], fine_counts, copies)

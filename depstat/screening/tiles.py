"""Asymptotic tests of many pairs at once, from one matrix product for each tile of pairs."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from math import isqrt
from typing import NamedTuple

import numpy as np

from depstat.backend import (
    Array,
    Backend,
    FloatArray,
    IntArray,
    get_namespace,
    iter_chunks,
    take_rows,
    to_numpy,
)
from depstat.data import Variable
from depstat.data.column_store import ColumnStore
from depstat.features.basis import FeatureWeights
from depstat.features.ranks import get_rank_cells
from depstat.inference import ResamplingBudget, asymptotic, fine_scale
from depstat.inference.auto import (
    MAX_CORRECTED_PVALUE,
    create_permutation_sampler,
    has_large_expected_counts,
)
from depstat.inference.monte_carlo import run_sequential_test
from depstat.inference.tail import compute_corrected_scores, has_table_bound
from depstat.measures.moment_statistic import MomentStatistic
from depstat.measures.protocols import Measure, SupportsMoments
from depstat.measures.reductions import MomentReduction
from depstat.screening.fine_scale import FineScaleColumns
from depstat.validation import UntestableError

MAX_CPU_ROWS = 8000  # with more rows, a contingency table for each pair is faster
MIN_GROUP_SIZE = 4


class TileResult(NamedTuple):
    pairs: IntArray  # (m, 2)
    statistics: FloatArray
    pvalues: FloatArray
    deferred_pairs: IntArray  # these need resampling
    omitted_count: int  # of pairs whose p-value exceeds the threshold


class FeatureGroup:
    """Columns whose features have equal weights, so that one reduction serves all of them."""

    def __init__(self, variables: dict[int, Variable], measure: Measure, backend: Backend) -> None:
        assert isinstance(measure, SupportsMoments)
        indices, features = list(variables), list(map(measure.get_features, variables.values()))
        self.fine = (
            FineScaleColumns(list(variables.values()), backend)
            if measure.has_fine_scale_test
            else None
        )
        self.indices, self.weights = np.array(indices), features[0].basis.weights
        self.features, self._backend = features, backend
        # Columns without ties share one basis.
        bases = {f.basis: None for f in features}
        self._bases, positions = list(bases), {basis: k for k, basis in enumerate(bases)}
        self._basis_indices = np.array([positions[f.basis] for f in features])
        self.cell_count = max(basis.cell_count for basis in bases)
        self.sparsities = np.array([f.basis.sparsity for f in features])

    @cached_property
    def _arrays(self) -> list[Array]:
        """The padded probabilities and features of each basis, and each column's cells in them."""
        probabilities = np.zeros((len(self._bases), self.cell_count))
        values = np.zeros((*probabilities.shape, self.weights.size))
        for k, basis in enumerate(self._bases):
            probabilities[k, : basis.cell_count] = basis.counts / basis.counts.sum()
            values[k, : basis.cell_count] = basis.values
        codes = np.array([f.codes for f in self.features], dtype=np.int32)
        codes += (self._basis_indices * self.cell_count)[:, None]
        arrays: list[Array] = [probabilities, values, codes, self._basis_indices]
        return list(map(self._backend.from_numpy, arrays))

    def take_features(self, rows: slice, columns: slice) -> Array:
        """Return the (rows, columns * p) features."""
        _, values, codes, _ = self._arrays
        features = take_rows(values.reshape(-1, self.weights.size), codes[columns, rows].T)
        return features.reshape(len(features), -1)

    def take_cells(self, columns: Array) -> tuple[Array, Array]:
        """Return the probabilities and features of the cells of `columns`."""
        probabilities, values, _, basis_indices = self._arrays
        selection = 0 if len(self._bases) == 1 else basis_indices[columns]
        return probabilities[selection], values[selection]


class Tile(NamedTuple):
    x: FeatureGroup
    x_columns: slice
    y: FeatureGroup
    y_columns: slice
    reduction: MomentReduction


def group_columns(store: ColumnStore, measure: Measure, backend: Backend) -> list[FeatureGroup]:
    """Return the groups of complete columns whose pairs `compute_tile` can test."""
    n = store.row_count
    is_too_long = n > MAX_CPU_ROWS and not backend.is_accelerator
    is_adjusted = store.is_conditional or not store.is_exchangeable
    if is_adjusted or is_too_long or not isinstance(measure, SupportsMoments):
        return []
    members: dict[tuple[bool, FeatureWeights], list[int]] = defaultdict(list)
    variables = store.get_complete_variables()
    for index, variable in variables.items():
        if _is_tileable(measure, variable):
            weights = measure.get_features(variable).basis.weights
            members[index >= store.candidate_count, weights].append(index)
    return [
        FeatureGroup({i: variables[i] for i in indices}, measure, backend)
        for (is_target, _), indices in members.items()
        if is_target or len(indices) >= MIN_GROUP_SIZE
    ]


def _is_tileable(measure: Measure, variable: Variable) -> bool:
    (column,) = variable.columns
    cell_count = len(get_rank_cells(column).counts)
    if column.is_unordered or has_table_bound(variable.n, cell_count, cell_count):
        return False
    try:
        statistic = measure.bind_pair(variable, variable)
    except UntestableError:  # the pair's own test reports it
        return False
    return isinstance(statistic, MomentStatistic) and asymptotic.is_affordable(statistic.reduction)


def iter_tiles(
    store: ColumnStore, groups: list[FeatureGroup], measure: SupportsMoments, backend: Backend
) -> Iterator[Tile]:
    """Yield tiles that cover each pair of grouped columns once."""
    candidates = [group for group in groups if group.indices[0] < store.candidate_count]
    targets = [g for g in groups if g not in candidates] if store.has_targets else candidates
    length = isqrt(backend.chunk_size)
    for x in candidates:
        for y in targets:
            reduction = measure.get_reduction(x.weights, y.weights)
            y_chunks = list(iter_chunks(len(y.indices), y.weights.size, length))
            for x_columns in iter_chunks(len(x.indices), x.weights.size, length):
                for y_columns in y_chunks:
                    if x.indices[x_columns.start] < y.indices[y_columns.stop - 1]:
                        yield Tile(x, x_columns, y, y_columns, reduction)


def _test_fine_scale(tile: Tile, max_pvalue: float) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return matrices: the fine-scale p-values, the pairs that have one, and the design effects."""
    x, x_columns, y, y_columns, _ = tile
    if not (x.fine and y.fine):
        shape = len(x.indices[x_columns]), len(y.indices[y_columns])
        return np.ones(shape), np.zeros(shape, dtype=bool), np.ones(shape)
    effects = np.maximum(
        x.fine.estimate_design_effects(x_columns, y.fine, y_columns),
        y.fine.estimate_design_effects(y_columns, x.fine, x_columns).T,
    )
    forward = x.fine.compute_pvalues(x_columns, y.fine, y_columns, effects, max_pvalue)
    backward = y.fine.compute_pvalues(y_columns, x.fine, x_columns, effects.T, max_pvalue)
    direction_counts = 1 * x.fine.is_fine[x_columns, None] + y.fine.is_fine[y_columns]
    return direction_counts.clip(1) * np.minimum(forward, backward.T), direction_counts > 0, effects


def _refine_pvalue(moments: MomentStatistic, tail_pvalue: float, budget: ResamplingBudget) -> float:
    sampler, rng = create_permutation_sampler(moments, budget), np.random.default_rng(0)
    return run_sequential_test(sampler, "permutation", budget, rng, lambda _: tail_pvalue).pvalue


def compute_tile(
    tile: Tile, n: int, budget: ResamplingBudget, max_pvalue: float, backend: Backend
) -> TileResult:
    """Apply the rules of `run_auto_test` to every pair. Omit p-values above `max_pvalue`."""
    x, x_columns, y, y_columns, reduction = tile
    row_size = (x_columns.stop - x_columns.start) * x.weights.size
    sums: Array = sum(
        x.take_features(rows, x_columns).T @ y.take_features(rows, y_columns)
        for rows in iter_chunks(n, row_size, 4 * backend.chunk_size)
    )
    xp, (p, q) = get_namespace(sums), reduction.shape
    x_indices, y_indices = (
        backend.from_numpy(group.indices[columns])
        for group, columns in ((x, x_columns), (y, y_columns))
    )
    i, j = xp.nonzero(x_indices[:, None] < y_indices)
    z = sums.reshape(len(x_indices), p, len(y_indices), q)[i, :, j] * ((n - 1) ** 0.5 / n)
    fine, is_combined, design_effects = (
        values[to_numpy(i), to_numpy(j)] for values in _test_fine_scale(tile, max_pvalue)
    )
    if design_effects.max(initial=1) > 1:
        z *= backend.from_numpy(design_effects[:, None, None] ** -0.5)
    scores, pair_count = reduction(z), len(z)
    i, j = i + x_columns.start, j + y_columns.start
    if max_pvalue < 1:  # the margin covers pairs that resampling would move below the threshold
        is_kept = scores >= asymptotic.compute_critical_score(reduction, min(0.5, 2 * max_pvalue))
        is_kept |= backend.from_numpy(fine <= fine_scale.LEVEL_SHARE * max_pvalue)
        i, j, z, scores = (values[is_kept] for values in (i, j, z, scores))
        fine, is_combined = fine[to_numpy(is_kept)], is_combined[to_numpy(is_kept)]
    scores = to_numpy(scores)
    uncorrected = asymptotic.compute_pvalues(reduction, scores)
    pvalues, tail = uncorrected.copy(), np.flatnonzero(uncorrected <= MAX_CORRECTED_PVALUE)
    for chunk in iter_chunks(len(tail), x.cell_count * y.cell_count, backend.chunk_size // 2):
        k = backend.from_numpy(tail[chunk])
        cells = x.take_cells(i[k]), y.take_cells(j[k])
        direction = reduction.compute_gradient(z[k])
        corrected = compute_corrected_scores(reduction, z[k], direction, *cells, n)
        pvalues[tail[chunk]] = asymptotic.compute_pvalues(reduction, to_numpy(corrected))
    i, j = to_numpy(i), to_numpy(j)
    is_accepted = has_large_expected_counts(n, x.sparsities[i] * y.sparsities[j])
    is_accepted |= budget.accepts_approximation(uncorrected, pvalues)
    statistics = reduction.to_statistic(scores, n)
    for k in np.flatnonzero(~is_accepted).tolist():
        a, b = x.features[i[k]], y.features[j[k]]
        if a.basis is b.basis:  # the pairs of columns without ties share their permutations
            moments = MomentStatistic(a, b, reduction)
            moments.observed = float(statistics[k])
            pvalues[k] = _refine_pvalue(moments, pvalues[k], budget)
            is_accepted[k] = True
    pvalues = np.where(is_combined, fine_scale.combine_pvalues(pvalues, fine), pvalues)
    pairs = np.column_stack([x.indices[i], y.indices[j]])
    is_returned = is_accepted & (pvalues <= max_pvalue)
    deferred_pairs = pairs[~is_accepted]
    omitted_count = pair_count - len(deferred_pairs) - int(is_returned.sum())
    pairs, statistics, pvalues = (values[is_returned] for values in (pairs, statistics, pvalues))
    return TileResult(pairs, statistics, pvalues, deferred_pairs, omitted_count)

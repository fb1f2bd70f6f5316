"""Maps of scores that are increasing for fixed attributes, and equalize their distributions.

Scores are first converted to normal scores. Each stage then divides the rows into cells, and
displaces the scores in a cell so that its quantiles equal the pooled ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.data.reading import Mask
from depstat.fairness.labels import get_level_keys, has_groups

GRID = np.linspace(-5, 5, 201)
GRID_STEP = GRID[1] - GRID[0]
OUTPUT_LEVELS = np.linspace(-3.5, 3.5, 58)
ROWS_PER_OUTPUT_VALUE, MIN_OUTPUT_VALUES, MAX_OUTPUT_VALUES = 200, 12, 200
MAX_KNOT_COUNT = 32
JOINT_KNOT_COUNT = 10
MIN_VALUE_ROWS = 20
MAX_CELLS = 20_000
# The mean of the Cramer-von Mises statistic under equality, and about its 95th percentile.
NULL_STATISTIC, CRITICAL_STATISTIC = 1 / 6, 0.5

type Attribute = tuple[Column, Mask]
"""A column, and the mask of its missing rows."""


@dataclass(frozen=True)
class Axis:
    """The cells of one attribute: `keys` of its values, or else `knots` to interpolate between."""

    attribute_index: int
    keys: list[str]
    knots: FloatArray

    @property
    def size(self) -> int:
        return len(self.keys) + len(self.knots)

    def locate_rows(self, attributes: list[Attribute]) -> list[tuple[IntArray, FloatArray]]:
        """Return cell indices with their weights. A row in no cell has a weight of 0."""
        column, missing = attributes[self.attribute_index]
        if self.keys:
            cells, observed = (
                np.full(len(missing), -1),
                column.take(~missing) if missing.any() else column,
            )
            cells[~missing] = pd.Index(self.keys).get_indexer(get_level_keys(observed))[
                observed.levels.codes
            ]
            return [(np.maximum(cells, 0), 1.0 * (cells >= 0))]
        values = np.where(missing, 0, column.data * column.days_per_tick)
        positions = np.interp(values, self.knots, np.arange(self.size))
        cells = np.minimum(positions.astype(np.intp), self.size - 1)
        weights = positions - cells
        return [
            (cells, (1 - weights) * ~missing),
            (np.minimum(cells + 1, self.size - 1), weights * ~missing),
        ]


def _create_axis(index: int, column: Column, knot_count: int) -> Axis:
    if has_groups(column):
        return Axis(index, get_level_keys(column), np.zeros(0))
    # The knots are denser in the tails, where a small subgroup can be treated differently.
    levels = (1 - np.cos(np.pi * (np.arange(knot_count) + 0.5) / knot_count)) / 2
    values = column.data[np.isfinite(column.data)] * column.days_per_tick
    return Axis(index, [], np.unique(np.quantile(values, levels, method="nearest")))


def plan_stages(
    columns: list[Column], subsets: list[tuple[int, ...]]
) -> list[tuple[list[Axis], float]]:
    """Return the axes of each stage, and the statistic below which a cell is left unchanged."""
    knot_count = int(np.clip(len(columns[0].data) ** 0.5 / 4, 3, MAX_KNOT_COUNT))
    marginal = [[_create_axis(i, column, knot_count)] for i, column in enumerate(columns)]
    value_axes = {}
    for index, column in enumerate(columns):
        _, counts, values = column.levels
        is_integer = column.kind == "number" and (values == np.round(values)).all()
        if is_integer and not has_groups(column) and counts.max() >= MIN_VALUE_ROWS:
            keys = np.array(get_level_keys(column))[counts >= MIN_VALUE_ROWS].tolist()
            value_axes[index] = [Axis(index, keys, np.zeros(0))]
    joint_knot_count, refinements = min(knot_count, JOINT_KNOT_COUNT), []
    for subset in subsets:
        choices = [
            [_create_axis(i, columns[i], joint_knot_count), *value_axes.get(i, [])] for i in subset
        ]
        # The first choice for a single attribute is a coarser version of its marginal stage.
        for axes in list(product(*choices))[len(subset) == 1 :]:
            if np.prod([axis.size for axis in axes], dtype=float) <= MAX_CELLS:
                refinements.append(list(axes))
    # A second pass corrects the bias of smoothing, and the effect of one stage on another.
    refinements += marginal
    stages = [(axes, NULL_STATISTIC) for axes in marginal]
    return stages + [(axes, CRITICAL_STATISTIC) for axes in refinements]


def iter_cells(
    axes: list[Axis], attributes: list[Attribute]
) -> Iterator[tuple[IntArray, FloatArray]]:
    for corners in product(*(axis.locate_rows(attributes) for axis in axes)):
        cells, weights = zip(*corners, strict=True)
        yield np.ravel_multi_index(cells, [axis.size for axis in axes]), np.prod(weights, axis=0)


def _locate_scores(scores: FloatArray) -> tuple[IntArray, FloatArray]:
    positions = np.clip((scores - GRID[0]) / GRID_STEP, 0, len(GRID) - 1.000001)
    return positions.astype(np.intp), positions % 1


@dataclass(frozen=True)
class TransportStage:
    axes: list[Axis]
    displacements: FloatArray  # (cells, grid points)

    @classmethod
    def fit_scores(
        cls,
        axes: list[Axis],
        attributes: list[Attribute],
        scores: FloatArray,
        strata: IntArray,
        threshold: float,
    ) -> Self:
        """Fit to the rows whose stratum is not -1.

        With several strata, a cell's mixture of them is matched to the same mixture of all rows.
        """
        shape = (
            int(np.prod([axis.size for axis in axes])),
            int(strata.max(initial=0)) + 1,
            len(GRID),
        )
        offsets = np.maximum(strata, 0) * len(GRID) + _locate_scores(scores)[0] + 1
        counts = sum(
            np.bincount(
                cells * shape[1] * shape[2] + offsets, weights * (strata >= 0), int(np.prod(shape))
            )
            for cells, weights in iter_cells(axes, attributes)
        )
        cumulative = np.reshape(counts, shape).cumsum(-1)
        sizes, pooled = cumulative[..., -1] + 1e-12, cumulative.sum(0)
        mixture = sizes / (sizes + 10)
        mixture /= mixture.sum(1, keepdims=True)
        own = np.einsum("cs,csg->cg", mixture / sizes, cumulative)
        reference = mixture @ (pooled / np.maximum(pooled[:, -1:], 1e-12))
        effective_sizes = 1 / (mixture**2 / sizes).sum(1)
        statistics = effective_sizes * ((own - reference)[:, 1:] ** 2 * np.diff(reference)).sum(1)
        statistics /= np.maximum(1 - sizes.sum(1) / sizes.sum(), 1e-3) if shape[0] > 1 else 1
        displacements, ramp = np.zeros((shape[0], len(GRID))), 1e-12 * np.arange(len(GRID))
        for cell in np.flatnonzero((statistics > threshold) & (effective_sizes >= 2)):
            margin = 1 / (
                effective_sizes[cell] + 1
            )  # beyond the extreme rows, the shift is constant
            # Many quantiles would fit the noise of a small cell.
            level_count = int(np.clip(effective_sizes[cell] ** 0.5 / 1.5, 11, 65))
            levels = scipy.special.ndtr(np.linspace(-3.2, 3.2, level_count)).clip(
                margin, 1 - margin
            )
            source, target = (np.interp(levels, f[cell] + ramp, GRID) for f in (own, reference))
            shrinkage = 1 - threshold / statistics[cell]
            displacements[cell] = shrinkage * np.interp(GRID, source, target - source)
        return cls(axes, displacements)

    def displace_scores(self, attributes: list[Attribute], scores: FloatArray) -> FloatArray:
        (points, fractions), table = _locate_scores(scores), self.displacements
        return scores + sum(
            weights
            * (table[cells, points] * (1 - fractions) + table[cells, points + 1] * fractions)
            for cells, weights in iter_cells(self.axes, attributes)
        )


@dataclass(frozen=True)
class ScoreTransport:
    """The transport of one column of scores."""

    values: FloatArray  # increasing scores
    rank_bounds: FloatArray  # (2, values), the interval of ranks that each one covers
    stages: list[TransportStage]
    output_map: FloatArray  # (2, points), from displaced normal scores to scores
    fraction: float

    def convert_to_normal(self, scores: FloatArray, noise: FloatArray) -> FloatArray:
        """Return normal scores. The uniform `noise` orders ties."""
        low, high = self.rank_bounds
        indices = np.searchsorted(self.values, scores).clip(max=len(self.values) - 1)
        tied_ranks = low[indices] + noise * (high - low)[indices]
        previous = np.maximum(indices - 1, 0)
        widths = np.maximum(self.values[indices] - self.values[previous], 1e-300)
        offsets = np.clip(scores - self.values[previous], 0, widths) / widths
        ranks = np.where(
            indices > 0, high[previous] + offsets * (low[indices] - high[previous]), low[0]
        )
        ranks = np.where(scores > self.values[-1], high[-1], ranks)
        return scipy.special.ndtri(np.where(self.values[indices] == scores, tied_ranks, ranks))

    def displace_scores(self, attributes: list[Attribute], normal_scores: FloatArray) -> FloatArray:
        for stage in self.stages:
            normal_scores = stage.displace_scores(attributes, normal_scores)
        return normal_scores

    def transform_scores(
        self, scores: FloatArray, attributes: list[Attribute], noise: FloatArray
    ) -> FloatArray:
        if not self.fraction:
            return scores
        start = self.convert_to_normal(scores, noise)
        moved = start + self.fraction * (self.displace_scores(attributes, start) - start)
        return np.interp(moved, *self.output_map)


class TransportPath:
    """The transports of training scores, for every fraction of the full displacement."""

    def __init__(
        self,
        scores: FloatArray,
        attributes: list[Attribute],
        strata: IntArray,
        noise: FloatArray,
        plan: list[tuple[list[Axis], float]],
        has_ties: bool,
    ) -> None:
        self._has_ties = has_ties
        values, counts = np.unique(scores, return_counts=True)
        ends = np.cumsum(counts)
        bounds = np.array([ends - counts + 1, ends]) / (len(scores) + 1)
        # Ties are frequent in new rows too, so they keep a share of the gap to each neighbor.
        bounds += np.array([[-0.45], [0.45]]) * (counts > 1) / (len(scores) + 1)
        if not has_ties:  # random spacings would leave clusters of scores that one group owns
            positions = scipy.special.ndtr(OUTPUT_LEVELS) * len(values)
            knots = np.unique(np.r_[0, positions.astype(np.intp), len(values) - 1])
            values, bounds = values[knots], bounds[:, knots]
        self._base, self._scores = ScoreTransport(values, bounds, [], np.zeros((2, 1)), 0.0), scores
        self._start = self._end = self._base.convert_to_normal(scores, noise)
        for axes, threshold in plan:
            stage = TransportStage.fit_scores(axes, attributes, self._end, strata, threshold)
            self._end = stage.displace_scores(attributes, self._end)
            self._base.stages.append(stage)

    def _move_normal_scores(self, fraction: float) -> FloatArray:
        return self._start + fraction * (self._end - self._start)

    def rank_outputs(self, fraction: float) -> FloatArray:
        """Return values in the same order as the outputs of `create_transport(fraction)`."""
        if not fraction:
            return self._scores
        moved = self._move_normal_scores(fraction)
        if not self._has_ties:
            return moved
        return np.searchsorted(np.sort(moved)[self._get_bin_starts()], moved, side="right")

    def _get_bin_starts(self) -> IntArray:
        n = len(self._scores)
        if self._has_ties:
            bin_count = np.clip(n // ROWS_PER_OUTPUT_VALUE, MIN_OUTPUT_VALUES, MAX_OUTPUT_VALUES)
            # Narrower bins in the tails keep the rare decisions that extreme scores give.
            return np.unique(
                (n * np.sin(np.pi / 2 * np.arange(bin_count) / bin_count) ** 2).astype(np.intp)
            )
        return np.unique(np.r_[0, (scipy.special.ndtr(OUTPUT_LEVELS) * n).astype(np.intp)])

    def create_transport(self, fraction: float) -> ScoreTransport:
        """Map back by an increasing regression of the original scores on the moved ones.

        That is the monotone output closest to the original in squared error: for parity, the
        Wasserstein barycenter. It keeps the mean score. If scores are tied, it is a step function,
        because each group would otherwise move a tied score to a value that only it has.
        """
        moved, starts = self._move_normal_scores(fraction), self._get_bin_starts()
        order = np.argsort(moved)
        sizes = np.diff(starts, append=len(order))
        inputs, means = (np.add.reduceat(v[order], starts) / sizes for v in (moved, self._scores))
        fitted = scipy.optimize.isotonic_regression(means, weights=sizes).x
        # A small part of the pooled quantiles keeps the outputs distinct.
        outputs = 0.99 * fitted + 0.01 * np.add.reduceat(np.sort(self._scores), starts) / sizes
        if self._has_ties:
            inputs, outputs = np.repeat(moved[order[starts]], 2)[1:], np.repeat(outputs, 2)[:-1]
        else:
            inputs = np.r_[inputs[0] - 5, inputs, inputs[-1] + 5]
            outputs = np.r_[self._base.values[0], outputs, self._base.values[-1]]
        return replace(self._base, output_map=np.array([inputs, outputs]), fraction=fraction)

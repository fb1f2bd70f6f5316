"""The nuisance model of any `given`: regressions of the means and scales, then of the features."""

from functools import partial

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.adjustment import Adjustment
from depstat.conditioning.projection import Rows
from depstat.conditioning.regression.column_model import ColumnModel, fit_column_model
from depstat.conditioning.regression.confounders import MAX_DUMMY_LEVELS, Confounders
from depstat.conditioning.regression.joint_model import (
    MAX_NEIGHBOR_COLUMNS,
    add_feature_terms,
    add_shared_terms,
    build_leading_features,
    estimate_bias_bound,
    merge_projections,
)
from depstat.conditioning.regression.splines import BIN_COUNT, compute_cosine_table
from depstat.conditioning.stratum_model import MAX_MODIFIERS
from depstat.data import Column, Sample, Variable
from depstat.data.column import Levels, compute_canonical_order
from depstat.data.copies import find_copies

MIN_GROUP_ROWS = 12  # estimate a variance to within 40%


class GivenModel:
    """The rows in canonical order, and the models of the columns that were fitted on them."""

    def __init__(self, given: Variable, order: IntArray, copies: Levels | None = None) -> None:
        self.order, self.distinct_rows = order, np.arange(given.n)
        if copies is not None:
            self.distinct_rows = np.sort(np.unique(copies.codes[order], return_index=True)[1])
        self.confounders = Confounders(given.permute(order), copies)
        self._models: dict[Column, ColumnModel] = {}

    @classmethod
    def for_sample(cls, sample: Sample) -> "GivenModel":
        """Return the model that `given` caches if its distinct rows alone define the order."""
        given = sample.given
        assert given is not None
        if len(given.levels.counts) < given.n:
            order = compute_canonical_order(given, sample.x, sample.y)
            return cls(given, order, find_copies(sample))
        if cls not in given.cache:
            given.cache[cls] = cls(given, compute_canonical_order(given))
        return given.cache[cls]

    def get_column_model(self, column: Column) -> ColumnModel:
        if column not in self._models:
            self._models[column] = fit_column_model(column.permute(self.order), self.confounders)
        return self._models[column]


def fit_regression_model(sample: Sample) -> list[Adjustment]:
    """Remove each column's mean and scale, so that its features vary little with `given`."""
    given_model, sides, is_determined = GivenModel.for_sample(sample), [], False
    for variable in (sample.x.nonconstant, sample.y.nonconstant):
        models = list(map(given_model.get_column_model, variable.columns))
        undetermined = [model for model in models if model.residuals is not None]
        is_determined |= not undetermined
        sides.append(undetermined or models)
    variables = [Variable(tuple(model.column for model in side)) for side in sides]
    confounders = given_model.confounders
    models = sides[0] + sides[1]
    (x, y) = (s[0] for s in sides)
    projection = merge_projections(models, confounders)
    if x.residuals is not None and y.residuals is not None:
        projection = add_shared_terms(projection, x.residuals, y.residuals, confounders)
    coordinates = [coordinate for model in models for coordinate in model.coordinates]
    if any(model.column.kind == "nominal" and model.column.n_levels > 2 for model in models):
        coordinates += confounders.coordinates[:MAX_NEIGHBOR_COLUMNS]  # most labels have no model
    leading = list(map(build_leading_features, variables))
    features, design_effect = np.hstack(leading), confounders.design_effect
    projection = add_feature_terms(projection, features, coordinates, design_effect)
    points = confounders.linear
    if points.shape[1] > MAX_NEIGHBOR_COLUMNS:
        points = points[:, sorted(x.active_columns & y.active_columns)]
    sizes = [None if model.column.is_unordered else 2 for model in (x, y)]
    leading = [values[:, :size] for values, size in zip(leading, sizes, strict=True)]
    bias_bound = estimate_bias_bound(projection, leading, points, given_model.distinct_rows)
    size = int(np.clip((sample.n / MIN_GROUP_ROWS) ** 0.5, 1, 4))
    bins = [c.bins * size // BIN_COUNT for model in (x, y) for c in model.coordinates[:1]]
    groups = sum((size**i * b for i, b in enumerate(bins)), np.zeros(sample.n, np.intp))
    fields = given_model.order, groups, partial(_build_modifiers, confounders), bias_bound
    return [Adjustment(variables, projection, *fields, is_determined)]


def _build_modifiers(confounders: Confounders, rows: Rows) -> FloatArray:
    """Return a trend and a bend of each coordinate, and the indicators of the large factors."""
    coordinates = confounders.coordinates[:MAX_MODIFIERS]
    table = compute_cosine_table()[:, : 2 if len(coordinates) <= MAX_MODIFIERS // 4 else 1]
    parts = [table[:, : len(c.levels.counts) - 1][c.bins[rows]] for c in coordinates]
    for codes, counts, _ in (f for f in confounders.nominal if len(f.counts) > MAX_DUMMY_LEVELS):
        count = min(MAX_MODIFIERS, len(counts))
        parts.append(codes[rows, None] % count == np.arange(count))
    return np.hstack(parts, dtype=np.float64)

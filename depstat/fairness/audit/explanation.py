"""The features that carry the dependence of predictions on an attribute.

The dependence is the covariance of the best transformations, f of the prediction and g of the
attribute. A set of features is worth the covariance that remains when the other features come from
a random row. A feature's contribution is its Shapley value, estimated by adding the features in a
random order for each row (Strumbelj and Kononenko 2014).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.backend import FloatArray, IntArray, Seed
from depstat.data import Column
from depstat.data.containers import check_aligned, split_columns
from depstat.fairness.audit.cases import build_case
from depstat.fairness.audit.inputs import AuditData
from depstat.fairness.audit.subjects import iter_subjects
from depstat.fairness.audit.surrogates import encode_features, fit_surrogate, match_model
from depstat.fairness.comparisons.hypotheses import FairnessHypothesis
from depstat.fairness.comparisons.matching import subtract_bin_means
from depstat.fairness.criteria import Criterion, TrainingCriterion
from depstat.fairness.labels import has_groups
from depstat.fairness.limits import FairnessLimits
from depstat.validation import as_generator, check_choice

MAX_FEATURES = 1000
MAX_PREDICTIONS = 200_000  # for one attribute; about 2 s for boosted trees
MIN_PATHS, MAX_PATHS = 2000, 20_000  # give a contribution a standard error of 0.02 to 0.005
MAX_FITTED_ROWS = 50_000
KNOT_QUANTILES = np.array([0, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98, 1])
MAX_LEVELS = 32
UNEXPLAINED = "(not in X)"

type Predictor = Callable[[IntArray], FloatArray]
"""Maps the (rows, features) indices of the rows that supply each value to f of the prediction."""


def explain_dependence(
    data: AuditData,
    criteria: list[Criterion],
    is_significant: dict[tuple[str, str], bool],
    X: Any,
    model: Any,
    criterion: str | None,
    rng: Seed,
) -> pd.DataFrame:
    """Return the contribution of each column of `X`, for each attribute."""
    choices = {c.name: c for c in criteria if isinstance(c, TrainingCriterion)}
    if not choices:
        raise ValueError("`explain` does not apply to calibration. Audit another `criterion`.")
    check_choice("criterion", criterion := criterion or next(iter(choices)), choices)
    raw_columns, generator = split_columns(X, "X"), as_generator(rng)
    if not 1 <= len(raw_columns) <= MAX_FEATURES:
        raise ValueError(f"`X` has {len(raw_columns):,} columns. Give from 1 to {MAX_FEATURES:,}.")
    check_aligned(data.reference + raw_columns)
    sources = np.arange(len(raw_columns[0][1])) if data.row_indices is None else data.row_indices
    features = encode_features(raw_columns) if model is None else None
    if model is not None:
        rows = sources[data.predictions.is_present]
        compute_outputs = match_model(model, X, rows, data.predictions.present)
    limits, frames = FairnessLimits(max_dependence=None, intersections=1), []
    for subject in iter_subjects(data, limits, []):
        case = build_case(subject, choices[criterion], data, limits)
        rows = sources[case.is_complete]
        if data.target and case.hypothesis.sample.n < len(rows):
            rows = rows[
                choices[criterion].select_rows(data.target.select_rows(case.is_complete).columns[0])
            ]
        pair = _TransformationPair.fit_hypothesis(case.hypothesis)
        if features is None:
            predict = lambda indices, f=pair.transform: f(compute_outputs(indices))  # noqa: E731
            contributions = _estimate_shapley_values(
                predict,
                pair,
                rows,
                np.arange(len(rows)),
                len(raw_columns),
                MAX_PREDICTIONS,
                generator,
            )
        else:
            contributions = _explain_by_surrogates(features, pair, rows, generator)
        frame = pd.DataFrame(
            {
                "attribute": subject.name,
                "feature": [name for name, _ in raw_columns],
                "contribution": contributions[:-1],
            }
        )
        frame = frame.sort_values("contribution", ascending=False, kind="stable", ignore_index=True)
        if features is not None:
            frame.loc[len(frame)] = subject.name, UNEXPLAINED, contributions[-1]
        total = frame["contribution"].sum() if is_significant[subject.name, criterion] else np.nan
        frames.append(frame.assign(share=frame["contribution"] / total))
    return pd.concat(frames, ignore_index=True)


def _build_basis(column: Column) -> Callable[[FloatArray], FloatArray]:
    """Return a map from `Column.data` to indicators of levels, or to a linear spline basis."""
    _, counts, values = column.levels
    if has_groups(column) and (column.labels is not None or (values == np.round(values)).all()):
        levels = values[np.argsort(-counts, kind="stable")[:MAX_LEVELS]]
        return lambda data: 1.0 * (data[:, None] == levels)
    finite = column.data[np.isfinite(column.data)]
    knots = np.unique(np.quantile(finite, KNOT_QUANTILES, method="nearest"))
    return lambda data: np.column_stack(
        [np.interp(data, knots, unit) for unit in np.eye(len(knots))]
    )


@dataclass(frozen=True, eq=False)
class _TransformationPair:
    """The first canonical pair, after removing the means in each bin of the criterion's `given`."""

    transform: Callable[[list[FloatArray]], FloatArray]  # f, of columns of predictions
    f: FloatArray
    g: FloatArray
    weights: FloatArray

    @classmethod
    def fit_hypothesis(cls, hypothesis: FairnessHypothesis) -> "_TransformationPair":
        sample, bins = hypothesis.sample, np.zeros(hypothesis.sample.n, np.intp)
        for index, stratum in enumerate(
            hypothesis.strata[:1] if hypothesis.strata[0].bins else hypothesis.strata
        ):
            bins[stratum.indices] = stratum.bins[0] if stratum.bins else index
        weights = sample.x.design.sample_weights
        weights = np.full(sample.n, 1 / sample.n) if weights is None else weights / weights.sum()
        bases = [_build_basis(column) for column in sample.x.columns]

        def expand(columns: list[FloatArray]) -> FloatArray:
            return np.hstack([basis(values) for basis, values in zip(bases, columns, strict=True)])

        predictions, (attribute,) = [c.data for c in sample.x.columns], sample.y.columns
        sides = expand(predictions), _build_basis(attribute)(attribute.data)
        x, y = (subtract_bin_means(side, bins, weights) for side in sides)
        a, b = (_compute_whitening(side, weights) for side in (x, y))
        left, _, right = np.linalg.svd(a.T @ (x.T * weights) @ y @ b)
        return cls(
            lambda columns: expand(columns) @ a @ left[:, 0],
            sides[0] @ a @ left[:, 0],
            y @ b @ right[0],
            weights,
        )


def _compute_whitening(residuals: FloatArray, weights: FloatArray) -> FloatArray:
    variances, axes = np.linalg.eigh((residuals.T * weights) @ residuals)
    return axes * np.where(variances > 1e-10, variances, np.inf) ** -0.5


def _explain_by_surrogates(
    features: Any, pair: _TransformationPair, rows: IntArray, rng: np.random.Generator
) -> FloatArray:
    """Explain each half of the rows by a model of f that is fitted on the other half."""
    folds, results = rng.permutation(rows.max() + 1)[rows] % 2, []
    for fold in range(2):
        fitted = rng.permutation(np.flatnonzero(folds != fold))[:MAX_FITTED_ROWS]
        predict = fit_surrogate(features, rows[fitted], pair.f[fitted], rng)
        arguments = (
            rows,
            np.flatnonzero(folds == fold),
            len(features.is_categorical),
            MAX_PREDICTIONS // 2,
        )
        results.append(_estimate_shapley_values(predict, pair, *arguments, rng))
    return np.mean(results, axis=0)


def _estimate_shapley_values(
    predict: Predictor,
    pair: _TransformationPair,
    rows: IntArray,
    explained: IntArray,
    feature_count: int,
    prediction_count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Return the contribution of each feature, and then the part that `predict` misses."""
    path_count = int(np.clip(prediction_count // feature_count, MIN_PATHS, MAX_PATHS))
    cumulative = np.cumsum(pair.weights[explained])
    # A systematic sample repeats each row about equally often, which adds less noise.
    own = explained[
        np.searchsorted(
            cumulative, (np.arange(path_count) + rng.random()) / path_count * cumulative[-1]
        )
    ]
    orders = rng.permuted(np.tile(np.arange(feature_count), (path_count, 1)), axis=1)
    indices = rng.permutation(rows[own])[:, None].repeat(feature_count, axis=1)
    g, previous = pair.g[own] - pair.g[own].mean(), predict(indices)
    totals = np.zeros(feature_count)
    for added in orders.T:
        indices[np.arange(path_count), added] = rows[own]
        current = predict(indices)
        totals += np.bincount(added, g * (current - previous), feature_count)
        previous = current
    return np.r_[totals, g @ (pair.f[own] - previous)] / path_count

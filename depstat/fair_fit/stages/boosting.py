"""The inputs of a repair network: a base model's scores, and the attributes predicted from X.

The network combines the two with the features so that the result does not depend on the attributes,
and no attribute is needed to predict.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.fair_fit.stages.trees import TreeEnsemble
from depstat.fairness.fitting.estimator_support import fit_weighted
from depstat.fairness.labels import has_groups
from depstat.fairness.responses import compute_response

FOLD_COUNT = 3
COSINE_COUNT = 5
MAX_PREDICTED_GROUPS = 8
MAX_ATTRIBUTE_ROWS = 100_000
MIN_PROBABILITY = 1e-4
BOOSTING_OPTIONS = {"early_stopping": True, "n_iter_no_change": 5, "l2_regularization": 1.0}


@dataclass(frozen=True)
class BoostedInputs:
    """Maps encoded features to the network's inputs. A user's model has no `base_trees`."""

    base_trees: TreeEnsemble | None
    attribute_trees: list[TreeEnsemble]
    mean: FloatArray
    scale: FloatArray

    def compute_inputs(self, features: FloatArray, estimator: Any, X: Any) -> FloatArray:
        features = np.ascontiguousarray(features, np.float32)
        if self.base_trees is None:
            scores = _compute_base_scores(estimator, X if is_pipeline(estimator) else features)
        else:
            scores = self.base_trees.compute_scores(features)
        columns = [scores, *(trees.compute_scores(features) for trees in self.attribute_trees)]
        return np.hstack([(np.hstack(columns) - self.mean) / self.scale, features])


def is_pipeline(estimator: Any) -> bool:
    """Whether `estimator` does its own preprocessing, and so takes X instead of its encoding."""
    return isinstance(estimator, Pipeline)


def _compute_base_scores(estimator: Any, X: Any) -> FloatArray:
    """Return (n, k) logits, margins or predicted values."""
    scores = np.asarray(compute_response(estimator, X), np.float64)
    scores = scores.reshape(len(scores), -1)
    if not hasattr(estimator, "predict_proba"):
        return scores
    logits = np.log(scores.clip(MIN_PROBABILITY))
    return np.diff(logits) if logits.shape[1] == 2 else logits


def _iter_attribute_targets(attribute: Column) -> Any:
    codes, counts, _ = attribute.levels
    if has_groups(attribute):
        largest = np.argsort(-counts, kind="stable")[: min(len(counts) - 1, MAX_PREDICTED_GROUPS)]
        return ((codes == level).astype(np.float64) for level in largest)
    ranks = ((np.cumsum(counts) - counts / 2) / len(codes))[codes]
    return (np.cos(np.pi * order * ranks) for order in range(1, COSINE_COUNT + 1))


def fit_boosted_inputs(
    model: Any,
    features: FloatArray,
    X: Any,
    target: Column,
    attributes: list[Column],
    weights: FloatArray | None,
    indices: IntArray,
    seed: int,
) -> tuple[BoostedInputs, Any, FloatArray]:
    """Fit on the shuffled rows `indices`, and return the map, the base model and all rows' inputs.

    The base scores of the rows `indices` are cross-fitted, so the network sees no overfitted score.
    """
    features, is_builtin = np.ascontiguousarray(features, np.float32), isinstance(model, str)
    y = target.data if target.labels is None else target.labels[target.data]

    def create_booster(values: FloatArray, is_classifier: bool = False) -> Any:
        booster_type = (
            HistGradientBoostingClassifier if is_classifier else HistGradientBoostingRegressor
        )
        # Early stopping holds out rows of every class.
        can_stop = len(values) >= 200 and (
            not is_classifier or np.unique(values, return_counts=True)[1].min() >= 20
        )
        return booster_type(
            **BOOSTING_OPTIONS | {"early_stopping": can_stop},
            max_iter=300 if can_stop else 30,
            random_state=seed,
        )

    def select_rows(rows: IntArray) -> Any:
        return _safe_indexing(X, rows) if is_pipeline(model) else features[rows]

    def fit_base_model(rows: IntArray) -> Any:
        estimator = (
            create_booster(y[rows], target.kind == "nominal") if is_builtin else clone(model)
        )
        unseeded = [
            k for k, v in estimator.get_params().items() if k.endswith("random_state") and v is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, seed))
        return fit_weighted(
            estimator, select_rows(rows), y[rows], None if weights is None else weights[rows]
        )

    def compute_scores(estimator: Any, rows: IntArray) -> FloatArray:
        if is_builtin:
            return TreeEnsemble.from_estimator(estimator, features[:8]).compute_scores(
                features[rows]
            )
        return _compute_base_scores(estimator, select_rows(rows))

    estimator = fit_base_model(indices)
    scores = compute_scores(estimator, np.arange(len(features)))
    # Sorting by the target stratifies the folds.
    ordered = indices[np.argsort(target.data[indices], kind="stable")]
    if target.kind != "nominal" or np.bincount(target.data[indices]).min() >= FOLD_COUNT <= len(
        indices
    ):
        for fold in range(min(FOLD_COUNT, len(indices) - 1)):
            held_out = ordered[fold::FOLD_COUNT]
            scores[held_out] = compute_scores(
                fit_base_model(np.setdiff1d(indices, held_out)), held_out
            )
    rows, attribute_trees = indices[:MAX_ATTRIBUTE_ROWS], []
    for values in (v for attribute in attributes for v in _iter_attribute_targets(attribute)):
        booster = create_booster(values[rows]).fit(features[rows], values[rows])
        attribute_trees.append(TreeEnsemble.from_estimator(booster, features[:8]))
    columns = np.hstack([scores, *(trees.compute_scores(features) for trees in attribute_trees)])
    mean, scale = columns.mean(0), np.where(np.ptp(columns, axis=0) > 0, columns.std(0), 1)
    base_trees = TreeEnsemble.from_estimator(estimator, features[:8]) if is_builtin else None
    inputs = BoostedInputs(base_trees, attribute_trees, mean, scale)
    return (
        inputs,
        None if is_builtin else estimator,
        np.hstack([(columns - mean) / scale, features], dtype=np.float32),
    )

"""The scores of a base model, as further inputs of a network."""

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
from depstat.fairness.responses import compute_response

MIN_PROBABILITY = 1e-4
BOOSTING_OPTIONS = {"n_iter_no_change": 5, "l2_regularization": 1.0}


@dataclass(frozen=True)
class BoostedInputs:
    """Maps encoded features to the network's inputs. A user's model has no `base_trees`."""

    base_trees: TreeEnsemble | None
    attribute_trees: list[TreeEnsemble]  # only in a model of format 2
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

    def recover_scores(self, inputs: FloatArray) -> FloatArray:
        """Return the logits or values that the first columns of `inputs` standardize."""
        return inputs[:, : len(self.mean)] * self.scale + self.mean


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


def _create_booster(y: FloatArray, is_classifier: bool) -> Any:
    booster_type = (
        HistGradientBoostingClassifier if is_classifier else HistGradientBoostingRegressor
    )
    # Early stopping holds out rows of every class.
    can_stop = len(y) >= 200 and (
        not is_classifier or np.unique(y, return_counts=True)[1].min() >= 20
    )
    return booster_type(
        **BOOSTING_OPTIONS, early_stopping=can_stop, max_iter=300 if can_stop else 30
    )


def fit_boosted_inputs(
    model: Any,
    features: FloatArray,
    X: Any,
    target: Column,
    weights: FloatArray | None,
    indices: IntArray,
    seed: int,
) -> tuple[BoostedInputs, Any, FloatArray]:
    """Fit on the rows `indices`, and return the map, a user's fitted model and all rows' inputs."""
    features, is_builtin = np.ascontiguousarray(features, np.float32), isinstance(model, str)
    y = target.data if target.labels is None else target.labels[target.data]

    estimator = (
        _create_booster(y[indices], target.kind == "nominal") if is_builtin else clone(model)
    )
    unseeded = [
        k for k, v in estimator.get_params().items() if k.endswith("random_state") and v is None
    ]
    estimator.set_params(**dict.fromkeys(unseeded, seed))
    X = X if is_pipeline(model) else features
    fit_weighted(
        estimator,
        _safe_indexing(X, indices),
        y[indices],
        None if weights is None else weights[indices],
    )
    base_trees = TreeEnsemble.from_estimator(estimator, features[:8]) if is_builtin else None
    scores = (
        base_trees.compute_scores(features) if base_trees else _compute_base_scores(estimator, X)
    )
    mean, scale = scores.mean(0), np.where(np.ptp(scores, axis=0) > 0, scores.std(0), 1)
    inputs = BoostedInputs(base_trees, [], mean, scale)
    return (
        inputs,
        None if is_builtin else estimator,
        np.hstack([(scores - mean) / scale, features], dtype=np.float32),
    )

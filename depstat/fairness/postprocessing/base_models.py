"""The scores and decisions of the model that is repaired, and stand-ins for stored scores."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier

from depstat.backend import FloatArray
from depstat.fairness.responses import compute_response

MIN_AGREEMENT = 0.9  # of the largest score with the predicted class; Platt scaling has a few misses


class StoredValues(RegressorMixin, BaseEstimator):
    def fit(self, X: Any, y: Any) -> Self:
        self.is_fitted_ = True
        return self

    def predict(self, X: Any) -> FloatArray:
        return read_stored_scores(X)


class _StoredClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X: Any, y: Any) -> Self:
        self.classes_ = np.unique(y)
        return self


class StoredMargins(_StoredClassifier):
    def decision_function(self, X: Any) -> FloatArray:
        return read_stored_scores(X)


class StoredProbabilities(_StoredClassifier):
    def predict_proba(self, X: Any) -> FloatArray:
        return read_stored_scores(X)


STORED_MODELS = {t.__name__: t for t in (StoredValues, StoredMargins, StoredProbabilities)}


def read_stored_scores(X: Any) -> FloatArray:
    try:
        scores = np.asarray(X, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            '`X` is not numeric. With "precomputed", pass the scores as `X`.'
        ) from error
    return scores.reshape(len(scores), -1)


def create_stored_model(X: Any, labels: Any) -> Any:
    """Return a classifier for two classes or for a column for each class, and else a regressor."""
    scores, class_count = read_stored_scores(X), len(np.unique(labels))
    is_classification = class_count in (2, scores.shape[1])
    if scores.shape[1] not in (1, class_count) or not (
        is_classification or labels.dtype.kind in "iuf"
    ):
        raise ValueError(
            f"`X` has {scores.shape[1]} columns of scores, and `y` has {class_count:,} values. "
            "Give one column for a number or two classes, and otherwise one for each sorted class."
        )
    if not is_classification:
        return StoredValues().fit(X, labels)
    is_probability = scores.min() >= 0 and scores.max() <= 1
    return (StoredProbabilities if is_probability else StoredMargins)().fit(X, labels)


def has_margins(estimator: Any) -> bool:
    return hasattr(estimator, "decision_function") and not hasattr(estimator, "predict_proba")


def compute_base_scores(estimator: Any, X: Any, *, uses_labels: bool) -> FloatArray:
    """Return (n, k) scores, with one column for two classes."""
    if uses_labels:
        scores = np.asarray(estimator.predict(X))[:, None] == estimator.classes_
    else:
        scores = compute_response(estimator, X)
    scores = np.asarray(scores, np.float64).reshape(len(scores), -1)
    if not np.isfinite(scores).all():
        raise ValueError("`estimator` returned NaN or infinity. Check its input and its fit.")
    return scores[:, 1:] if scores.shape[1] == 2 else scores


def requires_labels(estimator: Any, X: Any) -> bool:
    """Whether a classifier has no score for each class whose largest is its prediction."""
    if not is_classifier(estimator) or type(estimator) in STORED_MODELS.values():
        return False
    if not (hasattr(estimator, "predict_proba") or has_margins(estimator)):
        return True
    if len(estimator.classes_) == 2:
        return False
    scores = compute_response(estimator, X)
    return scores.shape[1] != len(estimator.classes_) or bool(
        np.mean(estimator.classes_[scores.argmax(1)] == estimator.predict(X)) < MIN_AGREEMENT
    )


def infer_threshold(estimator: Any, X: Any, scores: FloatArray) -> float:
    """Return the score above which a classifier of two classes predicts the second."""
    default = 0.0 if has_margins(estimator) else 0.5
    if scores.shape[1] > 1 or not (is_classifier(estimator) and hasattr(estimator, "predict")):
        return default
    is_second = np.asarray(estimator.predict(X)) == estimator.classes_[-1]
    if (is_second == (scores[:, 0] > default)).all():
        return default
    # Decisions that are no function of the score keep their rate.
    ordered, count = (
        np.r_[scores.min() - 1e-9, np.sort(scores[:, 0]), scores.max()],
        (~is_second).sum(),
    )
    return float(ordered[count : count + 2].mean())

"""The favorable decisions that predictions stand for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from depstat.data import Column, Variable
from depstat.data.reading import Mask
from depstat.fairness.audit.inputs import AuditData
from depstat.fairness.labels import (
    find_default_positive_label,
    get_level_labels,
    get_sort_key,
    has_groups,
    has_labels,
    mark_positive_rows,
)
from depstat.validation import warn_caller

MAX_INVERTED_AUC = 0.45
DEFAULT_PROBABILITY_THRESHOLD = 0.5


@dataclass(frozen=True)
class DecisionRule:
    """How an audit reads the predictions when it shows rates."""

    is_selected: Mask | None  # of the rows with a prediction
    metric_threshold: float | None  # the user's threshold, or 0.5 for probabilities
    threshold: float | None  # `metric_threshold`, or else the median of one column of scores
    favorable_level: float | None  # of `Column.data`, only if the user gave `pos_label`


def read_decision_rule(data: AuditData, pos_label: Any, threshold: float | None) -> DecisionRule:
    predictions, target = data.predictions.present, data.present_target
    column, *other_columns = predictions.columns
    is_score = column.kind == "number" and not (other_columns or has_labels(column))
    is_classification = target is None or target.n_levels <= 2
    if threshold is None and is_score and is_classification:
        is_probability = column.data.min() >= 0 and column.data.max() <= 1
        threshold = DEFAULT_PROBABILITY_THRESHOLD if is_probability else None
    is_selected = mark_favorable_decisions(predictions, target, pos_label, threshold)
    if is_score and data.target and target and target.n_levels == 2 and pos_label is not None:
        has_prediction, has_target = data.predictions.is_present, data.target.is_present
        scores = column.take(has_target[has_prediction])
        warn_if_inverted(scores, target.take(has_prediction[has_target]), pos_label)
    cut, level = threshold, None
    if cut is None and column.kind == "number" and column.n_levels > 2 and not other_columns:
        cut = max(float(np.quantile(column.data, 0.5, method="higher")), column.levels.values[1])
    if pos_label is not None and not other_columns:
        has_selected = is_selected is not None and is_selected.any()
        level = float(column.data[is_selected if has_selected else slice(None)].max())
    return DecisionRule(is_selected, threshold, cut, level)


def mark_favorable_decisions(
    predictions: Variable, target: Column | None, pos_label: Any, threshold: float | None
) -> Mask | None:
    """Return the rows with the favorable decision, or None for scores without a `threshold`."""
    column, *other_columns = predictions.columns
    if threshold is not None:
        if other_columns or column.kind != "number":
            raise ValueError(
                f"`threshold` is {threshold:g}, and `y_pred` is not one column of numbers. Pass "
                "the score of the favorable class, or omit `threshold`."
            )
        return column.data >= threshold
    if other_columns or not has_labels(column):
        return None
    labels = get_level_labels(column)
    classes = get_level_labels(target) if target and has_groups(target) else labels
    label = find_default_positive_label(labels) if pos_label is None else pos_label
    is_same_coding = set(labels) <= set(classes) and (label in classes or len(classes) == 1)
    if (
        pos_label is not None
        and not is_same_coding
        and not _is_prediction(pos_label, labels, classes)
    ):
        label = _translate_positive_label(column, labels, classes, pos_label)
    if label is None:
        if len(labels) == 2 and column.kind == "nominal":
            raise ValueError(
                f"`{column.name}` has the decisions {labels[0]!r} and {labels[1]!r}. Pass the "
                "favorable one as `pos_label`."
            )
        return None
    return np.array([value == label for value in labels])[column.levels.codes]


def warn_if_inverted(scores: Column, target: Column, pos_label: Any) -> None:
    """Warn if `scores` are significantly and substantially lower in the class `pos_label`."""
    is_positive = mark_positive_rows(target, pos_label)
    if is_positive is None or is_positive.all() or not is_positive.any():
        return
    codes, counts, _ = scores.levels
    midranks = (np.cumsum(counts) - counts / 2)[codes] / len(codes)
    auc = 0.5 + midranks[is_positive].mean() - midranks[~is_positive].mean()
    standard_error = (12 * is_positive.sum() * (1 - is_positive.mean())) ** -0.5
    if auc < min(MAX_INVERTED_AUC, 0.5 - 3 * standard_error):
        warn_caller(
            f"`pos_label` is {pos_label!r}, and `y_pred` predicts that class with an AUC of "
            f"{auc:.2f}, so it appears to score the other class and the rates are inverted. Pass "
            "the score of `pos_label`, such as `1 - y_pred`, or both columns of `predict_proba`."
        )


def _is_prediction(pos_label: Any, labels: list[Any], classes: list[Any]) -> bool:
    """Whether `pos_label` names a predicted class, although `y_true` does not contain them all."""
    return pos_label in labels and (set(classes) <= set(labels) or isinstance(pos_label, str))


def _translate_positive_label(
    column: Column, labels: list[Any], classes: list[Any], pos_label: Any
) -> Any:
    """Return the prediction for `pos_label` if `y_true` is coded differently; None for scores."""
    if column.kind == "number" and len(labels) > 2:
        return None
    label = find_default_positive_label(labels)
    # scikit-learn encodes the second of two sorted classes as 1.
    if label is None or len(classes) > 2 or pos_label != sorted(classes, key=get_sort_key)[-1]:
        raise ValueError(
            f"`pos_label` is {pos_label!r}, and `{column.name}` contains "
            f"{', '.join(map(repr, labels[:6]))}. Code the predictions with the labels of `y_true`."
        )
    return label

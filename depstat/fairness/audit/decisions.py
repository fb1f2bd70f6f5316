"""The favorable decisions that predictions stand for."""

from typing import Any

import numpy as np

from depstat.data import Column, Variable
from depstat.data.reading import Mask
from depstat.fairness.labels import (
    find_default_positive_label,
    get_level_labels,
    has_groups,
    mark_positive_rows,
)
from depstat.validation import warn_caller

MAX_INVERTED_AUC = 0.45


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


def has_labels(column: Column) -> bool:
    """Whether predictions are classes, as opposed to scores."""
    return (
        has_groups(column)
        and column.kind != "date"
        and bool((column.levels.values == np.round(column.levels.values)).all())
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
    if label is None or len(classes) > 2 or pos_label != sorted(classes, key=_get_sort_key)[-1]:
        raise ValueError(
            f"`pos_label` is {pos_label!r}, and `{column.name}` contains "
            f"{', '.join(map(repr, labels[:6]))}. Code the predictions with the labels of `y_true`."
        )
    return label


def _get_sort_key(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label

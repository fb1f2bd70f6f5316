"""The group labels and class labels of sensitive attributes and targets."""

from typing import Any

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.data.reading import Mask
from depstat.data.strata import GROUP_POLICY


def has_groups(column: Column) -> bool:
    """Whether the values of `column` identify groups, as opposed to measuring a quantity."""
    return GROUP_POLICY.is_discrete(column)


def has_labels(column: Column) -> bool:
    """Whether predictions are classes, as opposed to scores."""
    return (
        has_groups(column)
        and column.kind != "date"
        and bool((column.levels.values == np.round(column.levels.values)).all())
    )


def decide_classes(scores: FloatArray, threshold: float) -> IntArray:
    """Return the class indices of (n, classes) scores, or of (n, 1) scores of the second class."""
    return 1 * (scores[:, 0] > threshold) if scores.shape[1] == 1 else scores.argmax(1)


def select_compared_groups(counts: IntArray) -> list[int]:
    """Return the levels to compare with the rest: all of them, or the smaller of two."""
    return list(range(len(counts))) if len(counts) > 2 else [int(counts.argmin())]


def get_level_labels(column: Column) -> list[Any]:
    """Return the user's value for each level, with integral floats converted to integers."""
    values = column.decode_values(column.levels.values).tolist()
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]


def sum_level_weights(column: Column) -> FloatArray:
    """Return the count of each level or, under survey weights, the sum of its weights."""
    weights = column.design.sample_weights
    return column.levels.counts if weights is None else np.bincount(column.levels.codes, weights)


def get_sort_key(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label


def get_level_keys(column: Column) -> list[str]:
    """Return a text key for each level, such that 1, 1.0 and True are equal."""
    return [str(int(v) if isinstance(v, bool) else v) for v in get_level_labels(column)]


def find_default_positive_label(labels: list[Any]) -> Any:
    """Return the positive label of 0/1, -1/1, boolean, yes/no or true/false labels, or None."""
    if set(labels) <= {0, 1} or set(labels) <= {-1, 1}:
        return 1
    words = {str(label).casefold(): label for label in labels}
    for positive, negative in (("yes", "no"), ("true", "false")):
        if len(words) == len(labels) and words.keys() <= {positive, negative}:
            return words.get(positive, positive)
    return None


def mark_positive_rows(column: Column, pos_label: Any) -> Mask | None:
    """Mark the rows equal to `pos_label` or its default. Return None if there is neither."""
    if not has_groups(column):
        return None
    labels = get_level_labels(column)
    positive_label = find_default_positive_label(labels) if pos_label is None else pos_label
    if positive_label is None:
        return None
    return np.array([label == positive_label for label in labels])[column.levels.codes]


def require_positive_rows(target: Column, pos_label: Any) -> Mask:
    is_positive = mark_positive_rows(target, pos_label)
    if is_positive is None or not is_positive.any():
        labels = ", ".join(map(repr, get_level_labels(target)[:6]))
        raise ValueError(
            f"`pos_label` is {pos_label!r}, and `{target.name}` contains "
            f"{labels}{', ...' if target.n_levels > 6 else ''}. Equal opportunity requires the "
            "favorable class: pass it as `pos_label`."
        )
    return is_positive


def encode_quantity(column: Column) -> FloatArray:
    """Return (n, 1) finite numbers in the order of the values of `column`."""
    if column.labels is not None or np.isinf(column.data).any():
        return column.levels.codes[:, None]
    return column.get_scaled_values("a penalty", of_rows=True)[0][:, None]


def encode_attribute(attribute: Column) -> FloatArray:
    """Return an indicator column for each group (one for two groups), or else the quantity."""
    if not has_groups(attribute):
        return encode_quantity(attribute)
    level_count = attribute.n_levels
    return attribute.levels.codes[:, None] == np.arange(level_count if level_count > 2 else 1)

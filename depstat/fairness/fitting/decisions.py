"""The options `threshold` and `max_gap`, with which a fit limits decisions instead of scores."""

from typing import Any

import numpy as np

from depstat.backend import FloatArray
from depstat.fairness.labels import decide_classes
from depstat.fairness.limits import FairnessLimits
from depstat.results.printing import format_limit
from depstat.validation import check_choice

REPAIRABLE_RATES = ("selection_rate", "tpr", "fpr")  # the others are not linear in the decisions


def create_fit_limits(model: Any) -> FairnessLimits:
    """Return the limits of an estimator's parameters. `max_gap` replaces the other limits."""
    if model.max_gap is None:
        if model.max_dependence is None:
            raise ValueError("`max_dependence` is None. Give a limit, such as 0.1.")
        options = {"max_dependence": model.max_dependence, "min_ratio": model.min_ratio}
        return FairnessLimits(**options, intersections=model.intersections)
    limits = FairnessLimits(
        max_dependence=None,
        min_ratio=None,
        max_gap=model.max_gap,
        intersections=model.intersections,
    )
    for name in model.max_gap or [None]:
        check_choice("max_gap", name, REPAIRABLE_RATES)
    return limits


def describe_fit_limits(model: Any) -> str:
    limits = f"{model.criterion}, max_dependence = {format_limit(model.max_dependence or 1)}"
    if model.max_gap:
        limits = f"max_gap = {format_limit(model.max_gap)}"
    if model.threshold is not None or model.max_gap:
        limits += ", for decisions only"
    return f"Criterion: {limits}"


def read_threshold(model: Any, classes: Any, default: float, middle: float = 0.5) -> float | None:
    """Return the cut on the score of the second class, or None if the fit limits the scores.

    `threshold` applies to the score of `pos_label`. The two classes' scores average `middle`.
    """
    if model.threshold is None and model.max_gap is None:
        return None
    if classes is None or len(classes) != 2:
        raise ValueError(
            "`threshold` and `max_gap` apply to a classifier of two classes. Omit them, and limit "
            "the predictions with `max_dependence`."
        )
    if model.threshold is None:
        return default
    FairnessLimits(max_dependence=None, threshold=model.threshold)  # validates it
    if middle and not 0 < model.threshold < 1:
        raise ValueError(f"`threshold` is {model.threshold!r}. Give a probability, such as 0.5.")
    if model.pos_label is not None and model.pos_label == classes[0]:
        return 2 * middle - float(model.threshold)
    return float(np.nextafter(model.threshold, -np.inf))  # an equal score reaches it


def select_limited_outputs(scores: FloatArray, threshold: float | None) -> Any:
    """Return what the limits apply to: the scores or, with a threshold, the decisions."""
    return scores if threshold is None else decide_classes(scores, threshold)[:, None]

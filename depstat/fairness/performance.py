"""The predictive performance of (n, k) scores."""

import numpy as np

from depstat.backend import FloatArray
from depstat.data import Column
from depstat.data.reading import Mask
from depstat.fairness.labels import decide_classes
from depstat.validation import warn_caller

MIN_USEFUL_GAIN = 0.1
MIN_RETAINED_GAIN = 0.25


def compute_auc(scores: FloatArray, is_positive: Mask, weights: FloatArray | None = None) -> float:
    codes = Column("", "number", scores).levels.codes
    weights = np.ones(len(codes)) if weights is None else weights
    positives, negatives = (np.bincount(codes, weights * m) for m in (is_positive, ~is_positive))
    pair_count = positives.sum() * negatives.sum()
    return (
        float(positives @ (np.cumsum(negatives) - negatives / 2) / pair_count)
        if pair_count
        else np.nan
    )


def measure_classification(
    scores: FloatArray, target: Column, threshold: float = 0.5
) -> dict[str, float]:
    """Return the mean one-versus-rest AUC and the accuracy. Two classes have one score."""
    is_binary = scores.shape[1] == 1
    levels = target.levels.values[is_binary:].tolist() if target.n_levels > 1 else []
    aucs = [compute_auc(scores[:, 0 if is_binary else k], target.data == k) for k in levels]
    accuracy = np.mean(decide_classes(scores, threshold) == target.data)
    return {"auc": float(np.mean(aucs or np.nan)), "accuracy": float(accuracy)}


def measure_regression(scores: FloatArray, target: Column) -> dict[str, float]:
    mse, variance = float(np.mean((scores[:, 0] - target.data) ** 2)), float(target.data.var())
    return {"r2": 1 - mse / variance if variance else np.nan, "mse": mse}


def warn_if_uninformative(
    metrics: dict[str, float], baselines: dict[str, dict[str, float]]
) -> None:
    """Warn if the limits took most of a useful model's advantage over a constant, in AUC or R^2."""
    name = next(iter(metrics))
    unconstrained, constant = (baselines[key][name] for key in ("unconstrained", "constant"))
    gain = unconstrained - constant
    if gain > MIN_USEFUL_GAIN and metrics[name] - constant < MIN_RETAINED_GAIN * gain:
        warn_caller(
            f"Under these limits the model's {name} is {metrics[name]:.3f}, against {constant:.3f} "
            f"for a constant and {unconstrained:.3f} without limits. Relax them, or add features "
            "that do not depend on the attributes."
        )

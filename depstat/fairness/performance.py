"""The predictive performance of (n, k) scores."""

import numpy as np

from depstat.backend import FloatArray
from depstat.data import Column


def measure_classification(
    scores: FloatArray, target: Column, threshold: float = 0.5
) -> dict[str, float]:
    """Return the mean one-versus-rest AUC and the accuracy. Two classes have one score."""
    is_binary = scores.shape[1] == 1
    predicted = scores[:, 0] > threshold if is_binary else scores.argmax(axis=1)
    aucs = []
    for level in target.levels.values[is_binary:] if target.n_levels > 1 else []:
        codes, counts, _ = Column("", "number", scores[:, 0 if is_binary else level]).levels
        ranks = (np.cumsum(counts) - counts / 2)[codes[target.data == level]]
        aucs.append((ranks.mean() - len(ranks) / 2) / (len(scores) - len(ranks)))
    accuracy = np.mean(predicted == target.data)
    return {"auc": float(np.mean(aucs or np.nan)), "accuracy": float(accuracy)}


def measure_regression(scores: FloatArray, target: Column) -> dict[str, float]:
    mse, variance = float(np.mean((scores[:, 0] - target.data) ** 2)), float(target.data.var())
    return {"r2": 1 - mse / variance if variance else np.nan, "mse": mse}

"""Synthetic rows, whose scores identify an estimator without revealing a row of the data."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from depstat.backend import FloatArray
from depstat.fairness.responses import compute_response

PROBE_ROW_COUNT = 32
MIN_LABEL_COUNT = 20  # a rarer label could identify a person


def describe_probe_columns(X: Any) -> list[dict[str, Any]] | None:
    """Return the frequent labels or the inner deciles of each column of a frame."""
    if not isinstance(X, pd.DataFrame):
        return None
    columns = []
    for name, column in X.items():
        if pd.api.types.is_numeric_dtype(column) or column.dtype.kind == "M":
            values = column.astype(float if column.dtype.kind == "b" else column.dtype).quantile(
                np.arange(1, 10) / 10, interpolation="nearest"
            )
            values = values.astype(str) if column.dtype.kind == "M" else values.astype(float)
        else:
            counts = column.value_counts()
            values = counts.index[counts >= MIN_LABEL_COUNT][:PROBE_ROW_COUNT]
        labels = [v if isinstance(v, str | int | float) else str(v) for v in values.tolist()]
        columns.append({"name": name, "dtype": str(column.dtype), "values": labels or [""]})
    return columns


def compute_probe_scores(estimator: Any, columns: list[dict[str, Any]] | None) -> FloatArray | None:
    """Return the scores of the synthetic rows, or None if `estimator` rejects them."""
    # The stream of RandomState is the same in every version of numpy.
    rng = np.random.RandomState(0)
    try:
        with warnings.catch_warnings(action="ignore"):
            if columns:
                rows = pd.DataFrame(
                    {
                        c["name"]: pd.Series(c["values"])
                        .sample(PROBE_ROW_COUNT, replace=True, random_state=rng, ignore_index=True)
                        .astype(c["dtype"])
                        for c in columns
                    }
                )
            else:
                rows = rng.uniform(-0.5, 1, (PROBE_ROW_COUNT, estimator.n_features_in_))
                rows *= np.geomspace(0.1, 1000, PROBE_ROW_COUNT)[:, None]
                if hasattr(estimator, "feature_names_in_"):
                    rows = pd.DataFrame(rows, columns=estimator.feature_names_in_)
            return np.ascontiguousarray(compute_response(estimator, rows), np.float64)
    except Exception:  # an estimator that requires other input may raise any error
        return None


def matches_probe_scores(
    estimator: Any, columns: list[dict[str, Any]] | None, expected: FloatArray
) -> bool:
    actual = compute_probe_scores(estimator, columns)
    if actual is None or actual.shape != expected.shape:
        return False
    return np.allclose(actual, expected, rtol=1e-3, atol=1e-6, equal_nan=True)

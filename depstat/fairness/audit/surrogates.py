"""Predictions for rows that mix the values of two rows: by the user's model, or by a surrogate."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

__lazy_modules__ = ["narwhals", "pandas"]

import narwhals as nw
import numpy as np
import pandas as pd

from depstat.backend import FloatArray, IntArray
from depstat.data import Column, Variable
from depstat.data.containers import NamedColumns, split_columns
from depstat.data.reading import read_column_unchecked
from depstat.fairness.responses import RESPONSE_METHODS

MAX_CATEGORIES = 250  # scikit-learn's boosting takes 255; the rarest share one code
CHECKED_ROW_COUNT = 500
MAX_MISMATCH = 0.01  # of the rows, which rounding can move across a threshold


class FeatureCodes(NamedTuple):
    values: FloatArray  # (n, features) ranks or category codes, with NaN for a missing value
    is_categorical: list[bool]


def encode_features(raw_columns: NamedColumns) -> FeatureCodes:
    values = np.empty((len(raw_columns[0][1]), len(raw_columns)))
    is_categorical = []
    for j, entry in enumerate(raw_columns):
        column, is_missing = read_column_unchecked(*entry)
        codes, counts, _ = column.levels
        is_categorical.append(column.kind == "nominal")
        if is_categorical[-1]:
            codes = np.argsort(np.argsort(-counts, kind="stable"))[codes].clip(max=MAX_CATEGORIES)
        values[:, j] = np.where(is_missing, np.nan, codes)
    return FeatureCodes(values, is_categorical)


def fit_surrogate(
    features: FeatureCodes, rows: IntArray, targets: FloatArray, rng: np.random.Generator
) -> Callable[[IntArray], FloatArray]:
    if not find_spec("sklearn"):
        raise ImportError(
            "`explain` requires scikit-learn unless `model` is given. "
            "Install depstat's `repair` extra."
        )
    from sklearn.ensemble import HistGradientBoostingRegressor

    model = HistGradientBoostingRegressor(
        learning_rate=0.2,
        max_iter=60,
        early_stopping=False,
        random_state=int(rng.integers(2**31)),
        categorical_features=features.is_categorical,
        min_samples_leaf=int(np.clip(len(rows) // 50, 2, 20)),
    ).fit(features.values[rows], targets)
    return lambda indices: model.predict(np.take_along_axis(features.values, indices, axis=0))


def match_model(
    model: Any, X: Any, rows: IntArray, predictions: Variable
) -> Callable[[IntArray], list[FloatArray]]:
    """Return the output of `model` that reproduces `predictions`, in the coding of their data."""
    checked = np.unique(np.linspace(0, len(rows) - 1, CHECKED_ROW_COUNT).astype(np.intp))
    methods = [getattr(model, name) for name in RESPONSE_METHODS if hasattr(model, name)]
    if not methods and not callable(model):
        raise TypeError(f"`model` is {model!r}. Give a fitted estimator, or a function of X.")

    def compute_outputs(method: Any, columns: list[int], indices: IntArray) -> list[FloatArray]:
        outputs = np.asarray(method(_mix_rows(X, indices))).reshape(len(indices), -1)
        return [
            _encode_output(outputs[:, j], c)
            for j, c in zip(columns, predictions.columns, strict=True)
        ]

    indices = rows[checked, None].repeat(len(split_columns(X, "X")), axis=1)
    for method in methods or [model]:
        width = np.asarray(method(_mix_rows(X, indices[:2]))).size // 2
        for columns in _iter_output_columns(width, len(predictions.columns)):
            outputs, expected = (
                compute_outputs(method, columns, indices),
                [c.data[checked] for c in predictions.columns],
            )
            if (
                np.isclose(
                    outputs, expected, rtol=1e-3, atol=1e-3 * np.abs(np.median(expected))
                ).mean()
                >= 1 - MAX_MISMATCH
            ):
                return partial(compute_outputs, method, columns)
    raise ValueError(
        "No output of `model` on `X` equals the audit's `y_pred`. Pass the audited rows with a "
        "function of X that returns `y_pred`, or omit `model`."
    )


def _iter_output_columns(width: int, count: int) -> Iterator[list[int]]:
    if count == 1:
        yield from ([j] for j in range(width))
    elif count == width:
        yield list(range(width))


def _encode_output(values: Any, column: Column) -> FloatArray:
    if column.labels is not None:
        return pd.Index(column.labels, object).get_indexer(values.astype(object)).astype(np.float64)
    return pd.to_numeric(values, errors="coerce").astype(np.float64)


def _mix_rows(X: Any, indices: IntArray) -> Any:
    """Return a container like `X`, whose column j has the rows `indices[:, j]`."""
    if isinstance(X, dict):
        return {
            name: np.asarray(v)[rows] for (name, v), rows in zip(X.items(), indices.T, strict=True)
        }
    if isinstance(X, pd.DataFrame):
        columns = [X.iloc[rows, j].reset_index(drop=True) for j, rows in enumerate(indices.T)]
        return pd.concat(columns, axis=1)
    if isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        return (
            frame[indices[:, 0]]
            .with_columns(
                frame[name][rows] for name, rows in zip(frame.columns, indices.T, strict=True)
            )
            .to_native()
        )
    values = np.asarray(X)
    return (
        values[indices[:, 0]] if values.ndim == 1 else np.take_along_axis(values, indices, axis=0)
    )

"""Hashes of the rows of an estimator's input, which do not depend on its dtypes or on the batch."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy

from depstat.backend import FloatArray, IntArray


def hash_feature_rows(X: Any, row_count: int) -> IntArray:
    """Return a 64-bit hash of each row. Numbers are compared in float32."""
    if scipy.sparse.issparse(X):
        X = X @ np.random.default_rng(0).random((X.shape[1], 1))
    if not isinstance(X, pd.DataFrame):
        X = pd.DataFrame(np.reshape(np.asarray(X), (row_count, -1)))
    hashes = np.zeros(row_count, np.uint64)
    for _, column in X.items():
        hashes = pd.util.hash_array(hashes) ^ _hash_column(column)
    return hashes.view(np.int64)


def convert_to_uniform(hashes: IntArray, seed: int) -> FloatArray:
    return pd.util.hash_array(hashes ^ seed) / 2.0**64


def _hash_column(column: pd.Series) -> Any:
    if column.dtype.kind in "biuf":
        return _hash_numbers(column.to_numpy(np.float64, na_value=np.nan))
    codes, uniques = pd.factorize(column)
    values = [*uniques, np.nan]  # the code of a missing value is -1
    is_number = [isinstance(value, Real | np.bool_) for value in values]
    numbers = [value if flag else 0 for value, flag in zip(values, is_number, strict=True)]
    text_hashes = pd.util.hash_array(np.array(list(map(str, values)), object))
    return np.where(is_number, _hash_numbers(np.array(numbers, np.float64)), text_hashes)[codes]


@np.errstate(over="ignore")
def _hash_numbers(values: FloatArray) -> Any:
    # Zero and NaN have several bit patterns each.
    return pd.util.hash_array(np.where(np.isnan(values), np.nan, values + 0.0).astype(np.float32))

"""Feature matrices from frames and arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy
import torch
from sklearn.utils import check_array

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.data.containers import NamedColumns, split_columns
from depstat.data.reading import Mask, read_column, read_column_unchecked
from depstat.data.selection import select_columns
from depstat.fair_fit.preprocessing.encoders import Encoder, fit_encoder
from depstat.parallel import map_in_threads
from depstat.validation import warn_caller

MAX_ENTRIES = 2 * 10**9
MIN_THREADED_ROWS = 100_000


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns") or (isinstance(X, dict) and not scipy.sparse.issparse(X))


def read_features(X: Any) -> NamedColumns:
    """Return the columns of a frame under their names, or of a matrix under x0, x1, ..."""
    if isinstance(X, pd.Series) or (type(X) is dict and any(map(np.isscalar, X.values()))):
        raise ValueError(
            "`X` is a single row or column. Reshape your data into a frame: `df.iloc[[0]]` or "
            "`pd.DataFrame([record])` for one row, and `df[[name]]` for one column."
        )
    if is_frame(X):
        return split_columns(X, "X")
    if isinstance(X, list | tuple):  # numpy would convert a mix of numbers and text to text
        X = np.array(X, dtype=object)
    if not isinstance(X, np.ma.MaskedArray):
        X = X.detach().cpu() if isinstance(X, torch.Tensor) else X
        if scipy.sparse.issparse(X):  # standardizing makes the features dense in any case
            _check_matrix_size(X.shape[0], X.shape[-1])
            X = X.toarray(order="F")
        X = check_array(np.asarray(X), dtype=None, ensure_all_finite=False, input_name="X")
    return [(f"x{j}", raw_column) for j, (_, raw_column) in enumerate(split_columns(X, "X"))]


def fit_features(
    raw_columns: NamedColumns, *, is_invertible: bool = False
) -> tuple[list[Encoder], FloatArray]:
    """Fit an encoder to each column, and return the encoders and the float32 feature matrix."""

    def fit_column(index: int) -> tuple[Encoder, tuple[Column, Mask]]:
        column, missing = read_column(*raw_columns[index])
        return fit_encoder(column, missing, is_invertible=is_invertible), (column, missing)

    row_count = len(raw_columns[0][1])
    results = _map_columns(fit_column, len(raw_columns), row_count)
    encoders = [encoder for encoder, _ in results]
    return encoders, build_matrix(encoders, lambda index: results[index][1], row_count, np.float32)


def encode_features(encoders: list[Encoder], raw_columns: NamedColumns) -> FloatArray:
    """Return the float64 feature matrix of new data, whose columns are matched by name."""
    selected = select_columns(raw_columns, [encoder.name for encoder in encoders], "X")
    row_count = len(raw_columns[0][1])
    return build_matrix(
        encoders, lambda index: read_column_unchecked(*selected[index]), row_count, np.float64
    )


def build_matrix(
    encoders: Sequence[Encoder],
    get_column: Callable[[int], tuple[Column, Mask]],
    row_count: int,
    dtype: Any,
) -> FloatArray:
    """Return a column-major matrix with `width` columns for each encoder."""
    offsets = np.cumsum([0] + [encoder.width for encoder in encoders])
    _check_matrix_size(row_count, offsets[-1])
    matrix = np.zeros((row_count, offsets[-1]), dtype, order="F")

    def encode_column(index: int) -> None:
        encoder, (column, missing) = encoders[index], get_column(index)
        if missing.any() and not encoder.has_missing:
            warn_caller(
                f"`{encoder.name}` is missing in {missing.sum():,} rows, and was complete in "
                "training. They are encoded as its mean, or as no category. Impute the column, "
                "or fit the model on data with missing values."
            )
        encoder.encode_column(column, missing, matrix[:, offsets[index] : offsets[index + 1]])

    _map_columns(encode_column, len(encoders), row_count)
    return matrix


def _check_matrix_size(row_count: int, width: int) -> None:
    if row_count * width > MAX_ENTRIES:
        raise ValueError(
            f"`X` encodes to {row_count:,} rows of {width:,} features; the limit is "
            f"{MAX_ENTRIES:,} values. Pass fewer rows, or use `Penalty` with a DataLoader."
        )


def hash_rows(values: FloatArray) -> IntArray:
    """Return a 64-bit multiply-add hash of each row, in float32. It is not secret."""
    words = np.ascontiguousarray(values.reshape(len(values), -1), np.float32).view(np.uint32)
    multipliers = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.einsum("ij,j->i", words, multipliers)


def _map_columns[Result](
    function: Callable[[int], Result], column_count: int, row_count: int
) -> list[Result]:
    """Map over column indices, on torch's number of threads if the columns are long."""
    thread_count = torch.get_num_threads() if row_count >= MIN_THREADED_ROWS else 1
    return map_in_threads(function, range(column_count), thread_count)

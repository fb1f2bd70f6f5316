"""Lists, arrays, tensors and frames, split into named one-dimensional columns."""

from collections.abc import Mapping, Sequence
from typing import Any

__lazy_modules__ = ["narwhals", "pandas"]

import narwhals as nw
import numpy as np
import pandas as pd
import scipy
from array_api_compat import is_torch_array

type RawColumn = Any
"""A one-dimensional numpy array, a `SparseColumn`, or a pandas Series or Index."""
type NamedColumns = list[tuple[str, RawColumn]]


class SparseColumn:
    """One column of a scipy sparse array, which is made dense only while it is read."""

    def __init__(self, matrix: Any, index: int) -> None:
        self._matrix, self._index, self.dtype = matrix, index, matrix.dtype

    def __len__(self) -> int:
        return self._matrix.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        matrix, values = self._matrix, np.zeros(len(self), dtype or self.dtype)
        entries = slice(*matrix.indptr[self._index : self._index + 2])
        values[matrix.indices[entries]] = matrix.data[entries]
        return values


def split_columns(values: Any, name: str) -> NamedColumns:
    """Return the columns of `values`, which the user passed as the argument `name`."""
    if isinstance(values, np.ndarray):
        return _split_array(values, name)
    if isinstance(values, pd.MultiIndex):
        return [(label, pd.Index(level)) for label, level in split_columns(values.to_frame(), name)]
    if isinstance(values, pd.DataFrame):
        return [(str(label), series) for label, series in values.items()]
    if isinstance(values, pd.Series | pd.Index):
        return [(name if values.name is None else str(values.name), values)]
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return [(name, pd.Index(values))]
    if isinstance(values, Mapping):
        return [(str(key), _get_single_column(entry, str(key))) for key, entry in values.items()]
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        if len(values) and all(map(_is_series, values)):
            return [split_columns(series, f"{name}[{j}]")[0] for j, series in enumerate(values)]
        return _split_array(_convert_sequence(values, name), name)
    if scipy.sparse.issparse(values):
        matrix = scipy.sparse.csc_array(values.reshape(values.shape[0], -1), copy=True)
        matrix.sum_duplicates()
        count = matrix.shape[1]
        return [
            (f"{name}[{j}]" if count > 1 else name, SparseColumn(matrix, j)) for j in range(count)
        ]
    if is_torch_array(values):
        tensor = values.detach().cpu()
        is_bfloat = tensor.is_floating_point() and tensor.element_size() < 4  # numpy has none
        return _split_array((tensor.float() if is_bfloat else tensor).numpy(), name)
    return _split_foreign_container(values, name)


def _is_series(values: Any) -> bool:
    return hasattr(values, "name") and hasattr(values, "to_numpy")


def _get_single_column(values: Any, key: str) -> RawColumn:
    if isinstance(values, SparseColumn):
        return values
    columns = split_columns(values, key)
    if len(columns) != 1:
        raise ValueError(f"The entry `{key}` has {len(columns)} columns. Give each its own key.")
    return columns[0][1]


def _convert_sequence(values: Sequence[Any], name: str) -> Any:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(
            f"The rows of `{name}` differ in length. Give every row the same number of values."
        ) from error
    # numpy converts NaN and numbers to text in a list that also contains text.
    return np.array(values, dtype=object) if array.dtype.kind in "US" else array


def _split_array(array: Any, name: str) -> NamedColumns:
    if array.dtype.names:
        return [(field, array[field]) for field in array.dtype.names]
    if isinstance(array, np.matrix):
        array = np.asarray(array)
    if array.ndim == 1:
        return [(name, array)]
    if array.ndim != 2:
        raise ValueError(
            f"`{name}` has shape {array.shape}. Give one row per observation: (n,) or (n, d)."
        )
    if array.shape[1] == 1:
        return [(name, array[:, 0])]
    return [(f"{name}[{j}]", array[:, j]) for j in range(array.shape[1])]


def _split_foreign_container(values: Any, name: str) -> NamedColumns:
    wrapped = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(f"`{name}` is a lazy frame. Call its `collect()` first.")
    if isinstance(wrapped, nw.DataFrame):
        return [(series.name, _convert_narwhals(series)) for series in wrapped.iter_columns()]
    if isinstance(wrapped, nw.Series):
        return [(wrapped.name or name, _convert_narwhals(wrapped))]
    if hasattr(values, "__array__"):
        return _split_array(np.asarray(values), name)
    raise TypeError(
        f"`{name}` is of type {type(values).__name__}, which is not a column of data. "
        "Give a list, an array, a series or a data frame."
    )


def _convert_narwhals(series: Any) -> RawColumn:
    dtype = series.dtype
    if series.implementation.is_pyarrow() and dtype in (nw.Categorical, nw.Unknown, nw.String):
        return pd.Index(series.to_native().to_pandas())  # keeps a dictionary's nulls and order
    if dtype == nw.Datetime and dtype.time_zone:
        return pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(dtype.time_zone)
    if dtype == nw.Enum:
        return pd.CategoricalIndex(series.to_numpy(), categories=dtype.categories, ordered=True)
    if dtype.is_nested() or dtype in (nw.Int128, nw.UInt128, nw.Unknown):  # numpy has no such dtype
        return np.fromiter(series.to_list(), dtype=object, count=len(series))
    if dtype.is_integer() and series.null_count():
        # A conversion to floats would merge large integers.
        return np.ma.array(series.fill_null(0).to_numpy(), mask=series.is_null().to_numpy())
    return series.to_numpy()


def check_aligned(columns: NamedColumns) -> None:
    """Raise ValueError if the columns differ in length or in their pandas index."""
    first_name, row_count = columns[0][0], len(columns[0][1])
    for name, values in columns:
        if len(values) != row_count:
            raise ValueError(
                f"`{first_name}` has {row_count:,} rows and `{name}` has {len(values):,}. "
                "Give equal lengths, with one row per observation."
            )
    indexes = list_indexes(columns)
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]):
            raise ValueError(
                f"`{indexes[0][0]}` and `{name}` have different indexes, so their rows may not "
                "match. Join them in one frame, or pass `.to_numpy()` to pair them by position."
            )


def list_indexes(columns: NamedColumns) -> list[tuple[str, Any]]:
    """Return the name and index of each column that is a pandas Series."""
    return [
        (name, values.index)
        for name, values in columns
        if not isinstance(values, np.ndarray) and isinstance(values, pd.Series)
    ]

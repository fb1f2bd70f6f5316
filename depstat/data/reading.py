"""Conversion of a raw column to a `Column` and a mask of its missing rows."""

from dataclasses import replace
from typing import Any

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from depstat.data.column import Column, Kind
from depstat.data.containers import RawColumn
from depstat.data.labels import check_labels, is_missing_label
from depstat.data.numbers import check_total_row, merge_rounding_errors

type Mask = NDArray[np.bool_]
NUMERIC_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


def read_column(name: str, values: RawColumn) -> tuple[Column, Mask]:
    """Read and validate a column. Its data are arbitrary in the rows that the mask marks."""
    column, is_missing = read_column_unchecked(name, values)
    if column.labels is None and column.kind == "number":
        check_total_row(name, column.data)
        data = merge_rounding_errors(
            column.data, is_float32=getattr(values.dtype, "itemsize", 0) == 4
        )
        return (column if data is column.data else replace(column, data=data)), is_missing
    if column.kind == "nominal" and column.labels is not None:
        counts = np.bincount(column.data[~is_missing], minlength=len(column.labels))
        is_declared = isinstance(values.dtype, pd.CategoricalDtype)
        check_labels(name, column.labels[counts > 0], counts[counts > 0], is_declared=is_declared)
    return column, is_missing


def read_column_unchecked(name: str, values: RawColumn) -> tuple[Column, Mask]:
    """Read a column without the checks that need many rows, as a model's new rows require."""
    if isinstance(values, np.ma.MaskedArray):
        is_missing = np.ma.getmaskarray(values)
        return _read_present_values(name, values.data[~is_missing], is_missing)
    if isinstance(values, np.ndarray):
        return _read_array(name, values)
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        kind: Kind = "ordered" if dtype.ordered else "nominal"
        return _read_categories(name, kind, values.array.codes, dtype.categories)
    if isinstance(dtype, pd.PeriodDtype):
        values = values.array.to_timestamp()
    elif isinstance(dtype, pd.StringDtype):
        return _read_text(name, *pd.factorize(values, sort=True))
    elif dtype.kind == "M" and not isinstance(dtype, np.dtype):
        dates = pd.DatetimeIndex(values.array)
        column, is_missing = _read_array(
            name, (dates.tz_convert(None) if dates.tz else dates).values
        )
        return replace(column, timezone=dates.tz), is_missing
    elif not isinstance(dtype, np.dtype):
        is_missing = np.asarray(pd.isna(values))
        return _read_present_values(name, np.asarray(values[~is_missing]), is_missing)
    return _read_array(name, np.asarray(values))


def _read_present_values(name: str, present: NDArray[Any], is_missing: Mask) -> tuple[Column, Mask]:
    """Read the values of the rows that are not missing, and scatter them over all rows."""
    column, is_also_missing = _read_array(name, present)
    data, mask = np.zeros(len(is_missing), dtype=column.data.dtype), is_missing.copy()
    data[~is_missing], mask[~is_missing] = column.data, is_also_missing
    return replace(column, data=data), mask


def _read_array(name: str, array: NDArray[Any]) -> tuple[Column, Mask]:
    kind = array.dtype.kind
    if kind == "f" or (kind == "u" and array.max(initial=0) >= 2**63):
        data = array.astype(np.float64)
        return Column(name, "number", data), np.isnan(data)
    if kind in "iub":
        labels = np.array([False, True]) if kind == "b" else None
        return Column(name, "number", array.astype(np.int64), labels), np.zeros(len(array), bool)
    if kind in "mM":
        if np.datetime_data(array.dtype)[0] in "YM":
            array = array.astype(f"{kind}8[D]")
        return Column(name, "date", array.astype(np.int64), unit=array.dtype), np.isnat(array)
    if kind in "OUST":
        return _read_objects(name, array.astype(object, copy=False))
    raise TypeError(
        f"`{name}` has dtype {array.dtype}, which has no order and no categories. "
        "Split it into real-valued columns."
    )


def _read_objects(name: str, array: NDArray[Any]) -> tuple[Column, Mask]:
    try:
        codes, labels = pd.factorize(array)
    except TypeError as error:
        raise TypeError(
            f"`{name}` contains lists or other containers. Give each value a column of its own."
        ) from error
    content = pd.api.types.infer_dtype(labels)
    if content in ("integer", "boolean") and np.array(labels.tolist()).dtype.kind in "ib":
        values = np.array(labels.tolist())
    elif content in NUMERIC_TYPES:
        values = labels.astype(np.float64)
    elif content in ("date", "datetime", "datetime64"):
        values = pd.to_datetime(labels, utc=True).tz_localize(None).to_numpy()
        column, is_missing = _read_present_values(name, values[codes[codes >= 0]], codes < 0)
        return replace(column, timezone=getattr(labels[0], "tzinfo", None)), is_missing
    elif content in ("timedelta", "timedelta64", "time"):
        values = pd.to_timedelta(
            [f"{t:%H:%M:%S.%f}" for t in labels] if content == "time" else labels
        ).to_numpy()
    else:
        is_blank = np.append([is_missing_label(label) for label in labels], False)
        if content != "string" and is_blank.any():  # numbers or dates from a spreadsheet's cells
            return _read_present_values(name, array[~is_blank[codes]], is_blank[codes])
        texts = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in labels]
        distinct, text_codes = np.unique(texts, return_inverse=True)
        return _read_text(name, np.append(text_codes, -1)[codes], distinct)
    return _read_present_values(name, values[codes[codes >= 0]], codes < 0)


def _read_text(name: str, codes: NDArray[Any], labels: Any) -> tuple[Column, Mask]:
    """Read categories or, if spaces or spreadsheet errors made a numeric column text, numbers."""
    column, is_missing = _read_categories(name, "nominal", codes, labels)
    assert column.labels is not None
    if any(label and is_missing_label(label) for label in column.labels):
        numbers = pd.to_numeric(column.labels, errors="coerce").astype(np.float64)
        has_leading_zero = any(label[:2].isdigit() and label[0] == "0" for label in column.labels)
        if not has_leading_zero and not np.isnan(numbers[codes[~is_missing]]).any():
            return Column(name, "number", numbers[codes]), is_missing
    return column, is_missing


def _read_categories(
    name: str, kind: Kind, codes: NDArray[Any], labels: Any
) -> tuple[Column, Mask]:
    labels = np.asarray(labels, dtype=object)
    is_missing = np.array([*map(is_missing_label, labels), True])[codes]
    return Column(name, kind, codes.astype(np.int64), labels), is_missing

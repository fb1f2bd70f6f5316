"""Contingency tables, read as two categorical columns."""

from dataclasses import replace
from numbers import Real
from typing import Any

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.backend import FloatArray, IntArray
from depstat.data.column import Column, Variable
from depstat.data.containers import NamedColumns, check_aligned, split_columns
from depstat.data.design import Design
from depstat.data.labels import TOTAL, is_missing_label, normalize_label
from depstat.data.reading import Mask, read_column_unchecked
from depstat.validation import warn_caller

MAX_TOTAL = 999_999_999  # the limit of numpy's hypergeometric sampler
MAX_EXPANDED_ROWS = 100_000


def read_table(table: Any) -> list[tuple[Column, Mask]]:
    """Return the row and column variables. A large table has one weighted row for each cell."""
    named_columns = split_columns(table, "table")
    if named_columns:
        check_aligned(named_columns)
    try:
        counts = np.column_stack(
            [np.ma.filled(np.asanyarray(v).astype(float), np.nan) for _, v in named_columns]
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            "`table` contains something other than numbers. Give only the counts, with any labels "
            "in the index, or pass raw observations as `x` and `y`."
        ) from error
    _check_counts(counts)
    axes: list[Any] = [np.arange(size) for size in counts.shape]
    if hasattr(table, "columns") or hasattr(table, "keys"):
        names = pd.Index([name for name, _ in named_columns])
        axes = table.axes if isinstance(table, pd.DataFrame) else [axes[0], names]
        if isinstance(axes[0], np.ndarray | pd.RangeIndex):
            _check_label_columns(named_columns, counts)
    _check_totals(counts, axes)
    cells = np.nonzero(counts)
    weights = counts[cells].astype(np.int64)
    design = Design(weights)
    if weights.sum() <= MAX_EXPANDED_ROWS:
        cells, design = tuple(np.repeat(indices, weights) for indices in cells), Design()
    return [
        _read_axis(axis, indices, default_name, design)
        for axis, indices, default_name in zip(axes, cells, ("rows", "columns"), strict=True)
    ]


def _read_axis(
    axis: Any, indices: IntArray, default_name: str, design: Design
) -> tuple[Column, Mask]:
    if isinstance(axis, np.ndarray):
        column = Column(default_name, "nominal", indices, axis.astype(object), design=design)
        return column, np.zeros(len(indices), dtype=bool)
    name = default_name if axis.name is None else str(axis.name)
    if isinstance(axis, pd.CategoricalIndex) and axis.ordered:
        column, is_missing = read_column_unchecked(name, axis)
        return replace(column, data=column.data[indices], design=design), is_missing[indices]
    labels = axis.to_numpy(dtype=object)
    is_missing = pd.isna(labels) | np.array(list(map(is_missing_label, labels)))
    return Column(name, "nominal", indices, labels, design=design), is_missing[indices]


def _check_counts(counts: FloatArray) -> None:
    if counts.shape[1] == 1:
        raise ValueError("`table` has one column. Give a two-way table of counts.")
    is_invalid = ~np.isfinite(counts) | (counts < 0) | (counts != np.round(counts))
    if is_invalid.any():
        i, j = np.argwhere(is_invalid)[0]
        raise ValueError(
            f"`table` has {counts[i, j]} in row {i}, column {j}. Counts cannot be negative, "
            "fractional or missing: give the number of observations in each cell."
        )
    if counts.sum() > MAX_TOTAL:
        raise ValueError(
            f"`table` counts {counts.sum():.3g} observations; the limit is {MAX_TOTAL:,}. "
            "Check that it contains counts, or use `scipy.stats.chi2_contingency`."
        )


def _check_label_columns(named_columns: NamedColumns, counts: FloatArray) -> None:
    """Warn if a frame without row labels seems to have them in a column."""
    first, last = (named_columns[index][0] for index in (0, -1))
    is_long = counts.shape[1] == 3 and last.casefold() in ("freq", "frequency", "count", "n", "len")
    steps = np.diff(counts[:, 0])
    if is_long or (len(steps) > 1 and (steps == 1).all() and not first.isdigit()):
        warn_caller(
            f"`table` counts its column {first!r}, which looks like labels. Move labels to the "
            "index, and pivot a long table so that each cell is one count."
        )


def _check_totals(counts: FloatArray, axes: list[Any]) -> None:
    """Reject a row or column of totals, or warn of one if its label is not conclusive."""
    totals = {}  # the label of each row or column that is the sum of the others
    for noun, lines, axis in zip(("row", "column"), (counts, counts.T), axes, strict=True):
        errors = abs(2 * lines - lines.sum(axis=0)).sum(axis=1)
        index = int(errors.argmin())
        label = axis[index][0] if isinstance(axis[index], tuple) else axis[index]
        # Totals that were rounded, or that include omitted rows, are only nearly the sums.
        is_named = isinstance(label, str) and TOTAL.fullmatch(normalize_label(label))
        if len(lines) > 2 and errors[index] <= (0.05 * lines[index].sum() if is_named else 0):
            totals[noun] = label
    texts = {noun: label for noun, label in totals.items() if isinstance(label, str)}
    names = " and ".join(f"{noun} {str(label)!r}" for noun, label in totals.items())
    remedy = "Drop the totals, or call `pd.crosstab` without `margins=True`."
    if len(texts) == 2 or any(TOTAL.fullmatch(normalize_label(text)) for text in texts.values()):
        raise ValueError(
            f"`table` has totals in {names}, which would count every observation again. {remedy}"
        )
    if len(totals) == 2 or texts:
        warn_caller(
            f"`table` has the sums of its other counts in {names}. If those are totals, they "
            f"count every observation again. {remedy}"
        )


def convert_numeric_labels(variable: Variable) -> Variable:
    """Return the axis of a table as numbers, if its labels are numbers or positions."""
    (column,) = variable.columns
    labels = column.labels
    if column.kind != "nominal" or labels is None or not all(isinstance(v, Real) for v in labels):
        return variable
    data = labels.astype(np.float64)[column.data]
    return Variable((replace(column, kind="number", data=data, labels=None),))

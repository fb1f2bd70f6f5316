"""The arguments `time`, `cluster`, `freq_weights` and `sample_weight`, read as a `Design`."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.backend import IntArray
from depstat.data.column import Column, Variable
from depstat.data.containers import NamedColumns, check_aligned, list_indexes
from depstat.data.design import INDEPENDENT_ROWS, Design
from depstat.data.reading import Mask, read_column_unchecked
from depstat.data.selection import resolve_columns
from depstat.data.table import MAX_TOTAL
from depstat.validation import warn_caller

TIME_TYPES = ("datetime64", "datetime", "date", "period")  # as pandas infers them
ROW_ARGUMENTS = ("time", "cluster", "freq_weights", "sample_weight")


@dataclass(frozen=True, eq=False)
class DesignArguments:
    """Each value is None, an array, or the name of a column. `time` may also be a boolean."""

    time: Any = False
    cluster: Any = None
    freq_weights: Any = None
    sample_weight: Any = None
    detrend: bool = True
    period: Any = None

    def __post_init__(self) -> None:
        for argument in ROW_ARGUMENTS[1:]:
            if isinstance(value := getattr(self, argument), bool):
                raise TypeError(f"`{argument}` is {value}. Give an array, a column name or None.")
        if not isinstance(self.detrend, bool | np.bool_):
            raise TypeError(f"`detrend` is {self.detrend!r}. Give True or False.")

    def _get_given_arguments(self) -> dict[str, Any]:
        items = ((name, getattr(self, name)) for name in ROW_ARGUMENTS)
        return {
            name: v for name, v in items if v is not None and not isinstance(v, bool | np.bool_)
        }

    @property
    def is_specified(self) -> bool:
        return self.time is True or bool(self._get_given_arguments())

    def list_column_names(self) -> set[str]:
        return {str(v) for v in self._get_given_arguments().values() if isinstance(v, str | int)}

    def require_time(self, frame: NamedColumns | None, reference: NamedColumns) -> Self:
        """Default `time` to a time index, the only column of dates, or else the row order."""
        if self.time is False:
            raise ValueError("`time` is False, and lags require a time order. Omit it.")
        if self.time is not None:
            return self
        levels = [v for v in list_index_levels(reference) if v.inferred_type in TIME_TYPES]
        if len(levels) == 1 and self.cluster is None:
            return self
        dates = levels or [values for _, values in frame or [] if values.dtype.kind == "M"]
        return replace(self, time=dates[0] if len(dates) == 1 else True)

    def read_design(
        self, frame: NamedColumns | None, reference: NamedColumns
    ) -> tuple[Design, Mask | None]:
        """Return the design of the rows of `reference`, and a mask of the rows that it lacks."""
        columns, masks = {}, []
        for argument, values in self._get_given_arguments().items():
            named_columns = resolve_columns(values, _append_index_levels(frame), argument)
            if len(named_columns) != 1:
                raise ValueError(f"`{argument}` has {len(named_columns)} columns. Give one.")
            check_aligned(reference + named_columns)
            columns[argument], mask = read_column_unchecked(*named_columns[0])
            masks.append(mask)
        time, levels = columns.get("time"), list_index_levels(reference)
        if self.time is True:
            time = Column("time", "number", np.arange(len(reference[0][1])))
        elif self.time is None and self.cluster is None:
            dates = [level for level in levels if level.inferred_type in TIME_TYPES]
            if len(dates) == 1:
                time, mask = read_column_unchecked("index", dates[0])
                masks.append(mask)
            elif not columns:
                _warn_if_panel(levels)
        if time is None and self.period is not None:
            raise ValueError(
                "`period` requires times. Pass `time=`, or `time=True` for the row order."
            )
        if time is None and not columns:
            return INDEPENDENT_ROWS, None
        is_missing = np.logical_or.reduce([np.zeros(len(reference[0][1]), bool), *masks])
        counts, weights = (
            _read_weights(name, columns[name], is_missing) if name in columns else None
            for name in ("freq_weights", "sample_weight")
        )
        clusters = columns["cluster"].data if "cluster" in columns else None
        if time is None:
            return Design(counts, weights, clusters), is_missing
        if time.kind == "nominal":
            raise ValueError(
                f"`time` is the unordered text `{time.name}`. Convert it with "
                "`pd.to_datetime`, or pass `time=True` if the rows are in time order."
            )
        clusters = _infer_units(levels, time) if clusters is None else clusters
        source: Any = "index" if self.time is None else "argument"
        options = time.unit, source, time.timezone, bool(self.detrend), _read_periods(self.period)
        return Design(counts, weights, clusters, time.data, *options), is_missing


def _append_index_levels(frame: NamedColumns | None) -> NamedColumns | None:
    """Return `frame` with the named levels of its index as further columns."""
    for _, index in list_indexes(frame or [])[:1]:
        assert frame is not None
        names = [name for name in index.names if name is not None and str(name) not in dict(frame)]
        return frame + [(str(name), index.get_level_values(name)) for name in names]
    return frame


def list_index_levels(reference: NamedColumns) -> list[Any]:
    """Return the levels of the pandas index of `reference`, if it has one."""
    indexes = [index for _, index in list_indexes(reference)[:1]]
    return [index.get_level_values(k) for index in indexes for k in range(index.nlevels)]


def _warn_if_panel(levels: list[Any]) -> None:
    if len(levels) > 1 and all(v.name and 1 < v.nunique() <= len(v) / 2 for v in levels):
        warn_caller(
            f"The index has the repeated levels {[level.name for level in levels]}, and the rows "
            "are treated as independent. If they are a panel, name its levels as `cluster=` and "
            "`time=`; otherwise pass `time=False`."
        )


def _infer_units(levels: list[Any], time: Column) -> IntArray | None:
    """Return the units of a panel: the levels of a MultiIndex other than `time`, combined."""
    if len(levels) < 2:
        return None
    codes = (Column("", "nominal", pd.factorize(level, sort=True)[0]) for level in levels)
    # A level that is constant at each time is the time, or a coarser form of it.
    units = [c for c in codes if len(Variable((time, c)).levels.counts) > time.n_levels]
    return Variable(tuple(units)).levels.codes if units else None


def _read_periods(period: Any) -> tuple[float, ...]:
    periods = [] if period is None else np.atleast_1d(np.array(period, dtype=object)).tolist()
    if not all(isinstance(value, Real) and 2 <= float(value) < np.inf for value in periods):
        raise ValueError(
            f"`period` is {period!r}. Give the length of a cycle in sampling steps, from 2, such "
            "as 12 for months, or a list of lengths."
        )
    return tuple(map(float, periods))


def _read_weights(argument: str, column: Column, is_missing: Mask) -> Any:
    is_count = argument == "freq_weights"
    weights = np.where(is_missing, 0, column.data)
    is_invalid = ~np.isfinite(weights) | (weights < 0)
    if column.kind != "number" or is_invalid.any() or (is_count and (weights % 1).any()):
        expected = (
            "whole numbers; use `sample_weight` for survey weights" if is_count else "numbers"
        )
        raise ValueError(
            f"`{argument}` has an invalid value. Give finite, non-negative {expected}."
        )
    if not weights.any():
        raise ValueError(f"`{argument}` is 0 or missing in every row. Give positive weights.")
    if is_count and weights.sum(dtype=np.float64) > MAX_TOTAL:
        raise ValueError(f"`{argument}` sums to over {MAX_TOTAL:,}. Check that it contains counts.")
    return weights.astype(np.int64 if is_count else np.float64)

"""Columns without missing values, and variables that consist of one or several of them."""

import re
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from depstat.backend import FloatArray, IntArray
from depstat.data.design import INDEPENDENT_ROWS, Design
from depstat.validation import UntestableError

MIN_PROBED_ROWS = 4096
MAX_ROWS = 50_000_000
LAG_PAIR = r"(lag\(.+, )(\d+)(?::(\d+))?\)\n\1(\d+)\)"
type Kind = Literal["number", "date", "ordered", "nominal"]


class Levels(NamedTuple):
    """The distinct values of a column, in increasing order."""

    codes: IntArray  # (n,) the level index of each row
    counts: IntArray  # (k,)
    values: NDArray[Any]  # (k,)

    def get_representative_indices(self) -> IntArray:
        """Return the index of one row of each level."""
        indices = np.empty(len(self.counts), dtype=np.intp)
        indices[self.codes] = np.arange(len(self.codes))
        return indices

    def argsort_rows(self) -> IntArray:
        """Return the row indices, sorted stably by level."""
        if len(self.counts) == len(self.codes):
            return self.get_representative_indices()
        if len(self.counts) <= 2**16:  # numpy's stable sort of 16-bit integers is a radix sort
            return np.argsort(self.codes.astype(np.uint16), kind="stable")
        # A vectorized sort of keys that end in the row index is faster than a stable argsort.
        return np.sort(self.codes << 32 | np.arange(len(self.codes))) & (2**32 - 1)


def _has_many_ties(data: NDArray[Any]) -> bool:
    probe = np.sort(data[:: len(data) // 256])
    return data.dtype.kind in "if" and bool(np.mean(probe[1:] == probe[:-1]) > 1 / 4)


def find_levels(data: NDArray[Any], freq_weights: IntArray | None = None) -> Levels:
    if data.dtype.kind == "i" and len(data) and int(data.max()) - int(data.min()) <= len(data):
        minimum = data.min()
        shifted = data - minimum
        counts = np.bincount(shifted, freq_weights).astype(np.int64)
        is_used = counts > 0
        codes = shifted if is_used.all() else (np.cumsum(is_used) - 1)[shifted]
        return Levels(codes, counts[is_used], np.flatnonzero(is_used) + minimum)
    if len(data) >= MIN_PROBED_ROWS and _has_many_ties(data):
        ordered = np.sort(data)  # an indirect sort is slow on long runs of equal values
        values = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
        codes = values.searchsorted(data)
        return Levels(codes, np.bincount(codes, freq_weights).astype(np.int64), values)
    order = data.argsort()
    ordered = data[order]
    is_tied, codes = ordered[1:] == ordered[:-1], np.empty(len(data), dtype=np.intp)
    if freq_weights is None and not np.count_nonzero(is_tied):
        codes[order], counts = np.arange(len(data)), np.empty(len(data), dtype=np.int64)
        counts.fill(1)
        return Levels(codes, counts, ordered)
    is_first = np.concatenate([[True], ~is_tied])[: len(data)]
    codes[order] = np.cumsum(is_first) - 1
    return Levels(codes, np.bincount(codes, freq_weights).astype(np.int64), ordered[is_first])


@dataclass(frozen=True, eq=False)
class Column:
    """One column, which owns its data.

    `data` is float64 or int64. For categories it indexes `labels`; for dates it counts ticks of
    `unit`. The columns of a sample share its `design`, on which their level counts depend.
    """

    name: str
    kind: Kind
    data: NDArray[Any]
    labels: NDArray[Any] | None = None
    unit: np.dtype[Any] | None = None
    design: Design = INDEPENDENT_ROWS
    timezone: Any = None
    """The time zone of dates, whose `data` are in UTC."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Column, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """Values derived from `data`, such as rank cells. They are not pickled."""
        return {}

    @cached_property
    def levels(self) -> Levels:
        return find_levels(self.data, self.design.freq_weights)

    @property
    def n_levels(self) -> int:
        return len(self.levels.counts)

    @property
    def is_unordered(self) -> bool:
        """Whether the order of the levels carries no information: nominal or binary data."""
        return self.kind == "nominal" or self.n_levels <= 2

    @property
    def days_per_tick(self) -> float:
        """The factor that converts `data` to days, for dates; 1 for other kinds."""
        if self.unit is None:
            return 1.0
        return float(np.ones((), self.unit.str.replace("M8", "m8")) / np.timedelta64(1, "D"))

    def take(self, rows: NDArray[Any]) -> Self:
        return replace(self, data=self.data[rows], design=self.design.take(rows))

    def permute(self, order: IntArray) -> Self:
        """Reorder all rows. Unlike `take`, this keeps the levels, which would require a sort."""
        column = self.take(order)
        vars(column)["levels"] = self.levels._replace(codes=self.levels.codes[order])
        return column

    def decode_values(self, data: NDArray[Any]) -> NDArray[Any]:
        """Convert entries of `data` back to the user's labels, dates or numbers."""
        if self.labels is not None:
            return self.labels[data]
        return data.astype(self.unit or np.float64)

    def decode_local_dates(self) -> NDArray[Any] | None:
        """Return the dates on the clock of their time zone, or None for other values."""
        if self.unit is None or self.unit.kind != "M":
            return None
        dates = self.decode_values(self.data)
        if self.timezone is None:
            return dates
        local = pd.DatetimeIndex(dates, tz="UTC").tz_convert(self.timezone).tz_localize(None)
        return local.to_numpy(self.unit)

    def get_scaled_values(self, method: str, *, of_rows: bool = False) -> tuple[FloatArray, float]:
        """Return the levels (or rows, if `of_rows`), centred and scaled to [-1, 1], and the scale.

        The scale of dates is in days. `method` names the caller in the error about infinity.
        """
        values = self.data if of_rows else self.levels.values
        low, high = (values.min(), values.max()) if of_rows else (values[0], values[-1])
        if low == -np.inf or high == np.inf:
            raise UntestableError(
                f"`{self.name}` contains infinity, and {method} requires finite values. "
                "Drop those rows, or use the default method, which works on ranks."
            )
        if values.dtype.kind == "i" and int(high) - int(low) >= 2**63:
            values = values.astype(np.float64)
        # Integers are centred before the conversion to floats, which would round large ones.
        center = values[len(values) // 2].item()
        scale = float(max(high.item() - center, center - low.item())) or 1.0
        return (values - center) / scale, scale * self.days_per_tick


@dataclass(frozen=True, eq=False)
class Variable:
    """One or several columns, taken jointly."""

    columns: tuple[Column, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable, (self.columns,)

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """Features by feature map, so that a screen builds them once. They are not pickled."""
        return {}

    @property
    def name(self) -> str:
        names = merge_lag_names([column.name for column in self.columns])
        return " + ".join(names if len(names) <= 6 else [*names[:3], "...", names[-1]])

    @property
    def design(self) -> Design:
        return self.columns[0].design

    @property
    def n(self) -> int:
        """The number of observations, which counts frequency weights."""
        weights = self.design.freq_weights
        return len(self.columns[0].data) if weights is None else int(weights.sum())

    @cached_property
    def is_constant(self) -> bool:
        return all(c.data[0] == c.data[-1] and (c.data == c.data[0]).all() for c in self.columns)

    @property
    def is_unordered(self) -> bool:
        return len(self.columns) == 1 and self.columns[0].is_unordered

    @property
    def has_order(self) -> bool:
        """Whether it is one column whose levels have an order, as any two levels do."""
        column, *others = self.columns
        return not others and (column.kind != "nominal" or column.n_levels <= 2)

    @cached_property
    def levels(self) -> Levels:
        """The distinct rows, in lexicographic order."""
        levels = self.columns[0].levels
        for column in self.columns[1:]:
            if len(levels.counts) < len(levels.codes):
                joint_codes = levels.codes * column.n_levels + column.levels.codes
                levels = find_levels(joint_codes, self.design.freq_weights)
        return levels

    @cached_property
    def nonconstant(self) -> Self:
        """The variable without its constant columns."""
        return type(self)(tuple(c for c in self.columns if c.n_levels > 1) or self.columns[:1])

    def take(self, rows: NDArray[Any]) -> Self:
        return type(self)(tuple(column.take(rows) for column in self.columns))

    def permute(self, order: IntArray) -> Self:
        return type(self)(tuple(column.permute(order) for column in self.columns))

    def expand_rows(self) -> Self:
        """Return the variable with each row repeated by its frequency weight."""
        weights = self.design.freq_weights
        if weights is None:
            return self
        if self.n > MAX_ROWS:
            raise UntestableError(
                f"`{self.name}` has {self.n:,} observations, and this `method` needs one row for "
                f"each, with a limit of {MAX_ROWS:,}. Use the default `method`."
            )
        unweighted = self.with_design(replace(self.design, freq_weights=None))
        return unweighted.take(np.arange(len(weights)).repeat(weights))

    def with_design(self, design: Design) -> Self:
        return type(self)(tuple(replace(column, design=design) for column in self.columns))

    def as_categories(self) -> Column:
        """Return one nominal column whose levels are the distinct rows."""
        indices = self.levels.get_representative_indices()
        parts = [column.decode_values(column.data[indices]) for column in self.columns]
        labels = np.array([", ".join(map(str, row)) for row in zip(*parts, strict=True)], object)
        return Column(self.name, "nominal", self.levels.codes, labels, design=self.design)

    def to_numpy(self) -> NDArray[Any]:
        """Return the user's values, of shape (n,) for one column and (n, d) for several."""
        parts = [column.decode_values(column.data) for column in self.columns]
        if len({part.dtype for part in parts}) > 1:
            parts = [part.astype(object) for part in parts]
        return parts[0] if len(parts) == 1 else np.column_stack(parts)


def merge_lag_names(names: list[str]) -> list[str]:
    """Write lag(x, 1) and lag(x, 2) as lag(x, 1:2)."""
    merged = names[:1]
    for name in names[1:]:
        match = name.startswith("lag(") and re.fullmatch(LAG_PAIR, f"{merged[-1]}\n{name}")
        if match and int(match[4]) == int(match[3] or match[2]) + 1:
            merged[-1] = f"{match[1]}{match[2]}:{match[4]})"
        else:
            merged.append(name)
    return merged


def compute_canonical_order(*variables: Variable) -> IntArray:
    """Return a pseudo-random row order that depends on the values and not on the input order."""
    joint = Variable(tuple(column for variable in variables for column in variable.columns))
    return np.random.default_rng(0).permutation(joint.levels.argsort_rows())


def get_ordered_column(variable: Variable, method: str) -> Column:
    """Return the only column of `variable`, or raise UntestableError if `method` cannot rank it."""
    column, *others = variable.columns
    if not variable.has_order:
        cause = "has several columns" if others else "has unordered categories"
        remedy = "" if others else ", or order them with `pd.Categorical(..., ordered=True)`"
        raise UntestableError(
            f'`{variable.name}` {cause}, and `method="{method}"` requires one ordered column. '
            f"Use the default `method`{remedy}."
        )
    return column

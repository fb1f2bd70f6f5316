"""The arguments of a test, read as aligned variables without missing rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from depstat.backend import IntArray
from depstat.data.column import MAX_ROWS, Column, Variable
from depstat.data.containers import NamedColumns, check_aligned, split_columns
from depstat.data.design import INDEPENDENT_ROWS, Design
from depstat.data.design_arguments import DesignArguments
from depstat.data.formula import has_lags, read_formula
from depstat.data.labels import check_shared_labels
from depstat.data.lagging import LagIndex
from depstat.data.reading import Mask, read_column
from depstat.data.selection import resolve_columns
from depstat.data.table import read_table
from depstat.validation import UntestableError, check_choice, warn_caller

MAX_COLUMNS = 20_000
MAX_VALUES = 3 * 10**8  # of one argument; each takes about 40 bytes
MAX_REPEATED_ROWS = 2_000_000
NO_DESIGN = DesignArguments()
type MaskedColumns = list[tuple[Column, Mask]]


@dataclass(frozen=True, eq=False)
class Sample:
    x: Variable
    y: Variable
    given: Variable | None = None
    n_dropped: int = 0

    @property
    def n(self) -> int:
        return self.x.n

    @property
    def name(self) -> str:
        given = f" given {self.given.name}" if self.given else ""
        return f"{self.x.name} and {self.y.name}{given}"

    @property
    def is_constant(self) -> bool:
        return self.x.is_constant or self.y.is_constant

    def take(self, rows: IntArray) -> "Sample":
        given = self.given.take(rows) if self.given else None
        return Sample(self.x.take(rows), self.y.take(rows), given, self.n_dropped)

    def expand_rows(self) -> "Sample":
        """Return the sample with each row repeated by its frequency weight."""
        given = self.given.expand_rows() if self.given else None
        return Sample(self.x.expand_rows(), self.y.expand_rows(), given, self.n_dropped)

    def with_design(self, design: Design) -> "Sample":
        given = self.given.with_design(design) if self.given else None
        return Sample(self.x.with_design(design), self.y.with_design(design), given, self.n_dropped)

    def warn_if_constant(self) -> bool:
        if self.is_constant:
            name = (self.x if self.x.is_constant else self.y).name
            warn_caller(
                f"`{name}` is constant, so it depends on nothing. Check the column and any filter.",
                scipy.stats.ConstantInputWarning,
            )
        return self.is_constant


def read_sample(
    x: Any = None,
    y: Any = None,
    given: Any = None,
    *,
    data: Any = None,
    table: Any = None,
    nan_policy: str = "omit",
    design_arguments: DesignArguments = NO_DESIGN,
    is_mutual: bool = False,
) -> Sample:
    """Read two variables, a formula or a table, and drop incomplete rows."""
    check_choice("nan_policy", nan_policy, ("omit", "raise"))
    if table is not None:
        if (
            any(argument is not None for argument in (x, y, given, data))
            or design_arguments.is_specified
        ):
            raise TypeError(
                "`table` replaces `x`, `y`, `given`, `data` and the design. Leave those out."
            )
        return drop_incomplete_rows([[axis] for axis in read_table(table)], nan_policy)
    frame = None if data is None else split_columns(data, "data")
    sides = read_sides(x, y, given, frame, design_arguments, is_mutual)
    return apply_weights(drop_incomplete_rows(sides, nan_policy))


def read_sides(
    x: Any,
    y: Any,
    given: Any,
    frame: NamedColumns | None,
    design_arguments: DesignArguments,
    is_mutual: bool = False,
) -> list[MaskedColumns]:
    """Read the columns of x, y and optionally `given`. A row without its design is missing."""
    lag_index = None
    if isinstance(x, str) and y is None and frame and has_lags(x):
        design_arguments = design_arguments.require_time(frame, frame)
        design, is_missing = design_arguments.read_design(frame, frame)
        assert is_missing is not None
        lag_index = LagIndex(design, ~is_missing)
    arguments = _resolve_arguments(x, y, given, frame, design_arguments, is_mutual, lag_index)
    check_sides(arguments)
    sides = [[read_column(*entry) for entry in side] for side in arguments.values()]
    check_shared_labels(entry for side in sides for entry in side)
    reference = [entry for side in arguments.values() for entry in side]
    design, is_missing = design_arguments.read_design(frame, reference)
    if design is INDEPENDENT_ROWS:
        return sides
    if lag_index and any(lag_index.contains_past(sides[0], y) for y in sides[1]):
        # Under its null hypothesis y is serially independent, and a filter would remove the effect.
        design = replace(design, times=None, periods=())
    elif lag_index and sides[2:] and all(lag_index.contains_past(sides[2], y) for y in sides[1]):
        design = replace(design, lagged_responses=frozenset(y.name for y, _ in sides[1]))
    return [[attach_design(*entry, design, is_missing) for entry in side] for side in sides]


def attach_design(
    column: Column, mask: Mask, design: Design, is_design_missing: Mask | None
) -> tuple[Column, Mask]:
    return replace(
        column, design=design
    ), mask if is_design_missing is None else mask | is_design_missing


def apply_weights(sample: Sample) -> Sample:
    """Drop the rows of weight 0, and repeat the others unless they form a large two-way table."""
    for weights in (sample.x.design.freq_weights, sample.x.design.sample_weights):
        if weights is not None and not weights.all():
            return apply_weights(check_size(sample.take(np.flatnonzero(weights))))
    design = sample.x.design
    if design.freq_weights is None:
        return sample
    is_table = not sample.given and len(sample.x.columns + sample.y.columns) == 2
    is_kept = is_table and design.is_exchangeable and sample.n > MAX_REPEATED_ROWS
    return sample if is_kept else sample.expand_rows()


def check_sides(sides: dict[str, NamedColumns]) -> None:
    """Raise ValueError if an argument is empty, too large or not aligned with the others."""
    for argument, side in sides.items():
        if not 1 <= len(side) <= MAX_COLUMNS:
            raise ValueError(
                f"`{argument}` has {len(side):,} columns. Give from 1 to {MAX_COLUMNS:,}, "
                "with one row per observation; transpose it if its rows are variables."
            )
        if len(side) * len(side[0][1]) > MAX_VALUES:
            raise ValueError(
                f"`{argument}` has {len(side):,} columns of {len(side[0][1]):,} rows; the limit is "
                f"{MAX_VALUES:,} values. Test a random sample of the rows."
            )
    raw_columns = [entry for side in sides.values() for entry in side]
    check_aligned(raw_columns)
    if len(raw_columns[0][1]) > MAX_ROWS:
        raise ValueError(
            f"`{raw_columns[0][0]}` has {len(raw_columns[0][1]):,} rows; the limit is "
            f"{MAX_ROWS:,}. Test a random sample of them, or pass counts as `table=`."
        )


def _resolve_arguments(
    x: Any,
    y: Any,
    given: Any,
    frame: NamedColumns | None,
    design_arguments: DesignArguments,
    is_mutual: bool,
    lag_index: LagIndex | None,
) -> dict[str, NamedColumns]:
    if frame == []:
        raise ValueError("`data` has no columns. Give a frame with one row per observation.")
    conditions: NamedColumns = []
    if isinstance(x, str) and y is None and frame is not None:
        response, predictors, conditions = read_formula(
            x,
            frame,
            not_in_dot=design_arguments.list_column_names(),
            is_mutual=is_mutual,
            lag_index=lag_index,
        )
        sides = {"x": predictors, "y": response}
    elif isinstance(x, str) and frame is None:
        raise TypeError(f"`x` is the text {x!r}. Pass the frame that it refers to as `data=`.")
    elif x is None or y is None:
        raise TypeError(
            "Give both `x` and `y`, a formula with `data=`, or counts by keyword as `table=`."
        )
    else:
        sides = {"x": resolve_columns(x, frame, "x"), "y": resolve_columns(y, frame, "y")}
    if given is not None:
        conditions += resolve_columns(given, frame, "given")
    return {**sides, "given": conditions} if conditions else sides


def drop_incomplete_rows(sides: list[MaskedColumns], nan_policy: str = "omit") -> Sample:
    """Build a sample of x, y and optionally `given`, from the rows without missing values."""
    incomplete = [
        (column, mask) for side in sides for column, mask in side if np.count_nonzero(mask)
    ]
    variables = [Variable(tuple(column for column, _ in side)) for side in sides]
    row_count = variables[0].n
    if incomplete:
        if nan_policy == "raise":
            column, mask = incomplete[0]
            design = "" if column.design is INDEPENDENT_ROWS else " or the design"
            raise ValueError(
                f"`{column.name}`{design} is missing in "
                f"{mask.sum():,} of {len(mask):,} rows, first at "
                f'position {mask.argmax()}. Fill them, or drop them with `nan_policy="omit"`.'
            )
        is_missing = np.logical_or.reduce([mask for _, mask in incomplete])
        variables = [variable.take(~is_missing) for variable in variables]
    x, y, *given = variables
    return check_size(Sample(x, y, given[0] if given else None, row_count - x.n))


def check_size(sample: Sample) -> Sample:
    if sample.n < 3:
        dropped = f" after dropping {sample.n_dropped:,} with missing values"
        raise UntestableError(
            f"`{sample.x.name}` and `{sample.y.name}` have {sample.n} rows"
            f"{dropped if sample.n_dropped else ''}. Give at least 3 complete rows."
        )
    return sample

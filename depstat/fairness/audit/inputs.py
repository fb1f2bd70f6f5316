"""The columns of an audit, which keep their own missing rows until a hypothesis combines them."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np

from depstat.backend import IntArray
from depstat.data import Column, Variable
from depstat.data.containers import NamedColumns, split_columns
from depstat.data.design_arguments import DesignArguments
from depstat.data.reading import Mask, read_column
from depstat.data.sample import NO_DESIGN, check_sides
from depstat.data.selection import resolve_columns
from depstat.fairness.comparisons.sampling import AuditDesign, read_row_design, resolve_design
from depstat.fairness.labels import get_level_labels, has_groups, has_labels


@dataclass(frozen=True, eq=False)
class PartialVariable:
    """Columns with a row for every observation, whose values are defined where `is_present`."""

    columns: tuple[Column, ...]
    is_present: Mask

    @classmethod
    def read_columns(cls, raw_columns: NamedColumns) -> Self:
        columns, masks = zip(*(read_column(*entry) for entry in raw_columns), strict=True)
        return cls(columns, ~np.logical_or.reduce(masks))

    @cached_property
    def present(self) -> Variable:
        return self.select_rows(self.is_present)

    def select_rows(self, mask: Mask) -> Variable:
        variable = Variable(self.columns)
        return variable if mask.all() else variable.take(mask)


@dataclass(frozen=True)
class AuditData:
    """A row without its design counts as a row without a prediction, except in `missing_rows`."""

    predictions: PartialVariable
    attributes: list[PartialVariable]
    target: PartialVariable | None
    factors: PartialVariable | None
    design: AuditDesign
    missing_rows: dict[str, Mask]  # for each argument, and for the design if any row lacks it
    reference: NamedColumns  # the user's columns, for checking the alignment of further ones
    row_indices: IntArray | None  # the user's row of each observation, if weights change them

    def convert_threshold(self, threshold: float | None) -> float | None:
        """Return `threshold` at the precision of the scores, so that an equal score reaches it."""
        if not isinstance(threshold, Real):
            return threshold
        dtype = np.asarray(self.reference[0][1][:0]).dtype
        written = float(str(threshold)) if isinstance(threshold, np.floating) else float(threshold)
        with np.errstate(over="ignore"):
            return min(
                float(threshold), float(dtype.type(written)) if dtype.kind == "f" else written
            )

    @property
    def present_target(self) -> Column | None:
        return self.target.present.columns[0] if self.target else None


def read_audit_data(
    y_true: Any,
    y_pred: Any,
    sensitive_features: Any,
    given: Any,
    pos_label: Any,
    design_arguments: DesignArguments = NO_DESIGN,
    data: Any = None,
    detects_classes: bool = True,
) -> AuditData:
    arguments = {"y_pred": y_pred, "sensitive_features": sensitive_features}
    arguments |= {k: v for k, v in {"y_true": y_true, "given": given}.items() if v is not None}
    frame = None if data is None else split_columns(data, "data")
    sides = {name: resolve_columns(values, frame, name) for name, values in arguments.items()}
    if y_true is not None and len(sides["y_true"]) != 1:
        raise ValueError("`y_true` has several columns. Give one label or value for each row.")
    check_sides(sides)
    reference = [entry for side in sides.values() for entry in side]
    row_design, lacks_design, indices = read_row_design(design_arguments, frame, reference)
    if indices is not None:
        sides = {name: [(k, v.take(indices)) for k, v in side] for name, side in sides.items()}
    target, factors = (
        PartialVariable.read_columns(sides[name]) if name in sides else None
        for name in ("y_true", "given")
    )
    predictions = PartialVariable.read_columns(
        _reduce_probabilities(sides["y_pred"], target, pos_label)
    )
    predictions = _convert_to_classes(predictions, target) if detects_classes else predictions
    attributes = [PartialVariable.read_columns([entry]) for entry in sides["sensitive_features"]]
    variables = {"y_pred": predictions, "y_true": target, "given": factors}
    missing_rows = {name: ~v.is_present for name, v in variables.items() if v}
    if lacks_design.any():
        missing_rows["design"] = lacks_design
        predictions = replace(predictions, is_present=predictions.is_present & ~lacks_design)
        if (count := predictions.is_present.sum()) < 3:
            raise ValueError(
                f"{count} rows have both `y_pred` and a value of `time`, `cluster` or the weights. "
                "Give at least 3."
            )
    for variable in filter(None, [predictions, target, factors, *attributes]):
        if (count := variable.is_present.sum()) < 3:
            raise ValueError(
                f"`{variable.columns[0].name}` has {count} rows with a value. Give at least 3."
            )
    for attribute in attributes:
        if attribute.present.is_constant:
            raise ValueError(
                f"`{attribute.present.name}` has a single value, so there are no groups to "
                "compare. Audit rows that cover its range."
            )
    outputs, sensitive = (
        [(column, v.is_present) for v in side if v for column in v.columns]
        for side in ([predictions, target], attributes)
    )
    design = resolve_design(row_design, ~lacks_design, outputs, sensitive)
    attributes = [
        PartialVariable((replace(column, design=design.comparisons),), is_present)
        for column, is_present in sensitive
    ]
    return AuditData(
        predictions, attributes, target, factors, design, missing_rows, reference, indices
    )


def _convert_to_classes(
    predictions: PartialVariable, target: PartialVariable | None
) -> PartialVariable:
    """Read integers as classes if they are more than two of the target's labels."""
    column, *other_columns = predictions.present.columns
    if not target or other_columns or column.kind != "number" or column.n_levels <= 2:
        return predictions
    classes = target.present.columns[0]
    if not (has_labels(column) and has_groups(classes)):
        return predictions
    if not set(labels := get_level_labels(column)) <= set(get_level_labels(classes)):
        return predictions
    codes = np.zeros(len(predictions.is_present), np.intp)
    codes[predictions.is_present] = column.levels.codes
    return replace(
        predictions, columns=(Column(column.name, "nominal", codes, np.array(labels, object)),)
    )


def _reduce_probabilities(
    raw_columns: NamedColumns, target: PartialVariable | None, pos_label: Any
) -> NamedColumns:
    """Reduce the probabilities of two sorted classes to that of the favorable one."""
    if len(raw_columns) != 2 or any(values.dtype.kind != "f" for _, values in raw_columns):
        return raw_columns
    totals = np.add(*(np.asarray(values, np.float64) for _, values in raw_columns))
    if not np.allclose(totals[~np.isnan(totals)], 1):
        return raw_columns
    classes = get_level_labels(target.present.columns[0]) if target else [0, 1]
    is_first = len(classes) == 2 and pos_label == min(classes)
    return raw_columns[:1] if is_first else raw_columns[1:]

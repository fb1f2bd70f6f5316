"""The columns of a frame, each read once, for a screen of their pairs."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache, reduce
from typing import Any

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.backend import IntArray
from depstat.data.column import MAX_ROWS, Column, Variable
from depstat.data.containers import (
    NamedColumns,
    RawColumn,
    SparseColumn,
    check_aligned,
    split_columns,
)
from depstat.data.design import INDEPENDENT_ROWS
from depstat.data.design_arguments import DesignArguments
from depstat.data.labels import check_shared_labels
from depstat.data.reading import Mask, read_column
from depstat.data.sample import Sample, apply_weights, attach_design, check_size
from depstat.data.selection import resolve_columns
from depstat.validation import UntestableError

MAX_CACHED_ROWS = 3 * 10**6  # about 100 MB
GIVEN_INDEX = -1


class ColumnStore:
    """Candidate columns, followed by the `against` columns. Rows are deleted pairwise.

    `errors` maps the index of each unreadable column to its message.
    """

    def __init__(
        self, data: Any, against: Any, given: Any, design_arguments: DesignArguments
    ) -> None:
        frame = split_columns(data, "data")
        self.is_given_rest = isinstance(given, str) and given == "rest" and given not in dict(frame)
        candidates, targets, conditions = _split_arguments(
            frame, against, None if self.is_given_rest else given
        )
        design_names = design_arguments.list_column_names()
        self._design = design_arguments.read_design(frame, frame)
        candidates = [column for column in candidates if column[0] not in design_names]
        self.is_exchangeable = self._design[0] is INDEPENDENT_ROWS
        self.design = self._design[0]
        self.names = [name for name, _ in candidates + targets]
        self.candidate_count = count = len(candidates)
        self.has_targets, self.is_conditional = (
            bool(targets),
            bool(conditions) or self.is_given_rest,
        )
        self.is_plain = self.design.is_exchangeable and not self.is_conditional
        self.pair_count = self.count_pairs(np.ones(len(self.names), dtype=bool))
        if not self.pair_count:
            raise ValueError(
                f"`data` has {count} column{'' if count == 1 else 's'} to test, which gives no "
                "pair. Add columns; if `data` came from a file, check the separator."
            )
        self.row_count = len(candidates[0][1])
        if self.row_count > MAX_ROWS:
            raise ValueError(
                f"`data` has {self.row_count:,} rows; the limit is {MAX_ROWS:,}. Test a random "
                "sample of them."
            )
        self.errors: dict[int, str] = {}
        self._variables: dict[int, Variable] = {}
        self._sparse_columns: dict[int, tuple[str, RawColumn]] = {}
        self._masks: list[Mask] = []
        self._mask_keys: dict[bytes, int] = {}
        self._mask_indices: dict[int, frozenset[int]] = {}
        for index, named_column in enumerate(candidates + targets):
            try:
                self._add_variable(index, [named_column])
            except (TypeError, UntestableError) as error:
                self.errors[index] = str(error)
        check_shared_labels(
            (variable.columns[0], self._get_missing_mask(self._mask_indices[index]))
            for index, variable in self._variables.items()
        )
        if conditions:
            self._add_variable(GIVEN_INDEX, conditions)

    def _add_variable(self, index: int, raw_columns: NamedColumns) -> None:
        entries = (attach_design(*read_column(*raw), *self._design) for raw in raw_columns)
        columns, masks = zip(*entries, strict=True)
        variable, is_missing = Variable(columns), np.logical_or.reduce(masks)
        if is_missing.all():
            raise UntestableError(f"`{variable.name}` is missing in every row. Drop it.")
        self._mask_indices[index], (_, values) = frozenset(), raw_columns[0]
        if index != GIVEN_INDEX and (
            isinstance(values, SparseColumn) or isinstance(values.dtype, pd.SparseDtype)
        ):
            self._sparse_columns[index] = raw_columns[0]
        else:
            self._variables[index] = variable
        if is_missing.any():  # columns with equal masks share their subsets
            key = np.packbits(is_missing).tobytes()
            self._mask_indices[index] = frozenset(
                [self._mask_keys.setdefault(key, len(self._masks))]
            )
            self._masks += [is_missing] * (len(self._mask_keys) - len(self._masks))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_get_subset"}

    @cached_property
    def _get_subset(self) -> Any:
        return lru_cache(max(4, MAX_CACHED_ROWS // max(self.row_count, 2000)))(self._take_subset)

    def _take_subset(self, index: int, mask_indices: frozenset[int]) -> Variable:
        if mask_indices:
            return self._get_variable(index).take(~self._get_missing_mask(mask_indices))
        column, _ = attach_design(*read_column(*self._sparse_columns[index]), *self._design)
        return Variable((column,))

    def _get_variable(self, index: int, mask_indices: frozenset[int] = frozenset()) -> Variable:
        """Return a variable without the rows of the masks. A sparse column is read again."""
        if mask_indices or index in self._sparse_columns:
            return self._get_subset(index, mask_indices)
        return self._variables[index]

    def _get_missing_mask(self, mask_indices: frozenset[int]) -> Mask:
        masks = (self._masks[k] for k in mask_indices)
        return reduce(np.logical_or, masks, np.zeros(self.row_count, dtype=bool))

    def iter_observed_variables(self) -> Iterator[tuple[int, Variable, Mask | None]]:
        """Yield each column's index, its observed rows, and the mask of any missing ones."""
        for index, masks in self._mask_indices.items():
            if index != GIVEN_INDEX:
                is_missing = self._get_missing_mask(masks) if masks else None
                yield index, self._get_variable(index, masks), is_missing

    def get_complete_variables(self) -> list[Variable]:
        """Return the dense variables without missing values."""
        return [v for index, v in self._variables.items() if not self._mask_indices[index]]

    def get_column(self, index: int) -> tuple[Column, Mask]:
        """Return a readable column, and the mask of its missing rows."""
        return self._get_variable(index).columns[0], self._get_missing_mask(
            self._mask_indices[index]
        )

    def count_pairs(self, is_selected: Mask) -> int:
        """Return the number of pairs of which both columns are selected."""
        count, target_count = (
            int(part.sum()) for part in np.split(is_selected, [self.candidate_count])
        )
        return count * target_count if self.has_targets else count * (count - 1) // 2

    def list_pairs(self, is_selected: Mask) -> IntArray:
        """Return the (m, 2) column indices of the pairs of which either column is selected."""
        parts, selected = [np.empty((0, 2), dtype=np.intp)], np.flatnonzero(is_selected)
        for i in range(self.candidate_count if len(selected) else 0):
            start = self.candidate_count if self.has_targets else i + 1
            j = np.arange(start, len(self.names)) if is_selected[i] else selected[selected >= start]
            parts.append(np.column_stack([np.full(len(j), i), j]))
        return np.concatenate(parts)

    def build_sample(self, i: int, j: int, *conditions: int) -> Sample:
        """Return the complete rows of a pair, or raise UntestableError if it cannot be tested.

        The columns `conditions` follow those of the screen's `given`.
        """
        for index in self.errors.keys() & (i, j, *conditions):
            raise UntestableError(self.errors[index])
        indices = [i, j, GIVEN_INDEX] if GIVEN_INDEX in self._variables else [i, j]
        indices += [k for k in self._mask_indices if k not in (i, j)] if self.is_given_rest else []
        indices += conditions
        masks = frozenset().union(*(self._mask_indices[k] for k in indices))
        x, y, *others = (self._get_variable(k, masks) for k in indices)
        given = others[0] if others else None  # one variable, whose cache all pairs share
        if len(others) > 1:
            given = Variable(tuple(column for variable in others for column in variable.columns))
        sample = apply_weights(check_size(Sample(x, y, given)))
        for variable in (sample.x, sample.y):
            if variable.is_constant:
                raise UntestableError(f"`{variable.name}` is constant in the rows of this pair.")
        return sample


def _split_arguments(
    frame: NamedColumns, against: Any, given: Any
) -> tuple[NamedColumns, NamedColumns, NamedColumns]:
    if repeated := [name for name, k in Counter(name for name, _ in frame).items() if k > 1]:
        raise ValueError(f"`data` has several columns named {repeated[0]!r}. Rename them.")
    if not frame:
        raise ValueError("`data` has no columns. Give a frame with one row per observation.")
    targets = [] if against is None else resolve_columns(against, frame, "against")
    conditions = [] if given is None else resolve_columns(given, frame, "given")
    if against is not None and (not targets or not len(targets[0][1])):
        raise ValueError("`against` is empty. Name a column, or omit it to test every pair.")
    targets = list({id(values): (name, values) for name, values in targets}.values())
    check_aligned(frame + targets + conditions)
    by_name = dict(frame)

    def disambiguate_name(name: str, values: RawColumn) -> tuple[str, RawColumn]:
        # A series that is computed from a column inherits its name.
        is_derived = name in by_name and not _are_equal(values, by_name[name])
        return f"{name} (derived)" if is_derived else name, values

    targets, conditions = ([disambiguate_name(*c) for c in side] for side in (targets, conditions))
    excluded = {name for name, _ in targets + conditions}
    return [column for column in frame if column[0] not in excluded], targets, conditions


def _are_equal(first: RawColumn, second: RawColumn) -> bool:
    return first is second or pd.Series(np.asarray(first)).equals(pd.Series(np.asarray(second)))

"""The sets of rows that a limit applies to: groups, ranges, tails, values and intersections."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from math import comb
from typing import Any, Literal, Self

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.data import Column, Variable
from depstat.data.reading import Mask
from depstat.fairness.labels import (
    get_level_labels,
    has_groups,
    select_compared_groups,
    sum_level_weights,
)

MAX_GROUPS = 300
MAX_FREQUENT_VALUES = 1000
MAX_INTERSECTIONS = 200
RANGE_COUNT = 4
TAIL_FRACTIONS = (1 / 10, 1 / 40, 1 / 160, 1 / 640, 1 / 2560)
PRIMARY_KINDS = ("group", "range")  # an attribute's own groups, as opposed to derived subgroups

type PartitionKind = Literal["group", "range", "tail", "value", "intersection"]


@dataclass(frozen=True, eq=False)
class Partition:
    """Disjoint subgroups. A row whose code is `len(labels)` belongs to none of them."""

    kind: PartitionKind
    labels: list[str]
    codes: IntArray

    @cached_property
    def counts(self) -> IntArray:
        return self.sum_rows(None)

    def select_compared_codes(self) -> list[int]:
        """Return the subgroups to compare with the rest. Two groups share one comparison."""
        if self.kind == "group":
            return select_compared_groups(self.counts)
        return list(range(len(self.labels)))

    def sum_rows(self, values: Any) -> Any:
        return np.bincount(self.codes, values, len(self.labels) + 1)[:-1]

    def tabulate(
        self, cells: IntArray, cell_count: int, weights: FloatArray | None = None
    ) -> IntArray:
        """Return the (subgroups, cells) counts of the rows, or the sums of their `weights`."""
        size = (len(self.labels) + 1) * cell_count
        counts = np.bincount(self.codes * cell_count + cells, weights, size)
        return counts.reshape(-1, cell_count)[:-1]

    def take(self, indices: IntArray | slice) -> Self:
        return replace(self, codes=self.codes[indices])


@dataclass(frozen=True, eq=False)
class SensitiveVariable:
    """An attribute or an intersection, with its subgroups. The first partition covers all rows.

    The design of `column` is that of every comparison.
    """

    column: Column
    attribute_names: tuple[str, ...]
    partitions: list[Partition]

    @property
    def is_intersection(self) -> bool:
        return len(self.attribute_names) > 1

    def take(self, indices: IntArray) -> Self:
        partitions = [partition.take(indices) for partition in self.partitions]
        return replace(self, column=self.column.take(indices), partitions=partitions)


def get_second_largest_size(sizes: IntArray) -> int:
    """Return the size from which no group is exempt, since a verdict needs a pair of groups."""
    return int(np.sort(sizes)[-2:][0])


def mark_required_groups(sizes: IntArray, min_size: int) -> Mask:
    """Mark the groups that must be certified. The two largest always are."""
    return sizes >= min(min_size, get_second_largest_size(sizes))


def select_attribute_sets(attribute_count: int, max_order: int) -> list[tuple[int, ...]]:
    """Return the indices of each attribute, and then of each intersection."""
    orders = range(1, min(max_order, attribute_count) + 1)
    if (count := sum(comb(attribute_count, order) for order in orders[1:])) > MAX_INTERSECTIONS:
        raise ValueError(
            f"`intersections={max_order}` gives {count:,} intersections of {attribute_count} "
            f"attributes; the limit is {MAX_INTERSECTIONS}. Lower it, or pass fewer attributes."
        )
    return [subset for order in orders for subset in combinations(range(attribute_count), order)]


def build_sensitive_variable(attributes: list[Column], min_size: int) -> SensitiveVariable:
    """Return one attribute, or the intersection of several. Tails and values need `min_size`."""
    names = tuple(attribute.name for attribute in attributes)
    partitions = [_partition_attribute(attribute, min_size) for attribute in attributes]
    if len(attributes) == 1:
        return SensitiveVariable(attributes[0], names, partitions[0])
    first, *others = product(*([p for p in parts if p.kind != "tail"] for parts in partitions))
    cells = _intersect_partitions(first, 1)
    labels, design = np.array(cells.labels, object), attributes[0].design
    column = Column(" & ".join(names), "nominal", cells.codes, labels, design=design)
    finer = (_intersect_partitions(parts, min_size) for parts in others)
    return SensitiveVariable(column, names, [cells, *(p for p in finer if p.labels)])


def _partition_attribute(attribute: Column, min_size: int) -> list[Partition]:
    codes, counts, values = attribute.levels
    if has_groups(attribute):
        if attribute.n_levels > MAX_GROUPS:
            raise ValueError(
                f"`{attribute.name}` has {attribute.n_levels:,} groups; the limit is {MAX_GROUPS}. "
                "Merge the rare groups, or convert the column to numbers if it is a quantity."
            )
        return [Partition("group", list(map(str, get_level_labels(attribute))), codes)]
    weights, level_count = sum_level_weights(attribute), len(counts)
    ends, row_ends = np.cumsum(weights), np.cumsum(counts)

    def format_range(start: int, stop: int) -> str:
        low, high = (format_level(attribute, level) for level in (start, stop - 1))
        return low if stop - start == 1 else f"{low} to {high}"

    midranks = ((ends - weights / 2) / ends[-1]).clip(max=1 - 1e-12)
    _, starts, ranges = np.unique(
        (RANGE_COUNT * midranks).astype(np.intp), return_index=True, return_inverse=True
    )
    labels = list(map(format_range, starts, [*starts[1:], level_count]))
    partitions = [Partition("range", labels, ranges[codes])]
    is_integer = attribute.kind == "number" and bool((values == np.round(values)).all())
    if is_integer and len(frequent := _select_frequent_levels(counts, min_size)):
        labels = [format_level(attribute, level) for level in frequent]
        partitions.append(Partition("value", labels, _recode_levels(frequent, level_count)[codes]))
    seen = {label for partition in partitions for label in partition.labels}
    for size in (ends[-1] * fraction for fraction in TAIL_FRACTIONS):
        stop = int(max(np.searchsorted(ends, size), np.searchsorted(row_ends, min_size))) + 1
        start = min(
            int(np.searchsorted(ends, ends[-1] - size, side="right")),
            int(np.searchsorted(row_ends, row_ends[-1] - min_size, side="right")),
        )
        if stop > start:
            continue
        tails = {format_range(0, stop): codes < stop}
        tails[format_range(start, level_count)] = codes >= start
        if labels := [label for label in tails if label not in seen]:
            masks = [tails[label] for label in labels]
            tail_codes = np.select(masks, list(range(len(labels))), len(labels))
            partitions.append(Partition("tail", labels, tail_codes))
            seen.update(labels)
    return partitions


def format_level(column: Column, level: Any) -> str:
    (value,) = column.decode_values(column.levels.values[[level]])
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.4g}"
    return str(np.datetime_as_string(value, "auto") if isinstance(value, np.datetime64) else value)


def _select_frequent_levels(counts: IntArray, min_size: int) -> IntArray:
    levels = np.flatnonzero(counts >= min_size)
    return np.sort(levels[np.argsort(-counts[levels], kind="stable")[:MAX_FREQUENT_VALUES]])


def _recode_levels(selected: IntArray, level_count: int) -> IntArray:
    codes = np.full(level_count, len(selected))
    codes[selected] = np.arange(len(selected))
    return codes


def _intersect_partitions(partitions: tuple[Partition, ...], min_size: int) -> Partition:
    joint = Variable(tuple(Column("", "nominal", p.codes) for p in partitions)).levels
    indices = joint.get_representative_indices()
    is_member = np.all([p.codes[indices] < len(p.labels) for p in partitions], axis=0)
    counts = joint.counts * is_member
    cells = np.flatnonzero(counts) if min_size == 1 else _select_frequent_levels(counts, min_size)
    labels = [" & ".join(p.labels[p.codes[i]] for p in partitions) for i in indices[cells]]
    return Partition("intersection", labels, _recode_levels(cells, len(counts))[joint.codes])

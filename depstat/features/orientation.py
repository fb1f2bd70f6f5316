"""One canonical form for all samples that differ only in signs, labels or the order of arguments.

Folds, landmarks and resamples are pseudo-random functions of the sorted rows. Computing them from
this form makes a result independent of those choices.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.data import Column, Sample, Variable
from depstat.data.column import Levels, find_levels
from depstat.features.ranks import get_rank_cells

HASH_MULTIPLIER = -7046029254386353131  # 2^64 over the golden ratio, as an int64


@dataclass(frozen=True, eq=False)
class OrientedSample:
    sample: Sample
    is_swapped: bool
    sources: dict[Column, Column]
    """The user's column for each oriented one."""


def orient_sample(sample: Sample) -> OrientedSample:
    """Order the levels of each column, the columns and the two sides by hashes of the rows."""
    design, conditions = sample.x.design, sample.given.columns if sample.given else ()
    context = sum(map(_hash_cells, conditions))
    if design.times is not None:
        context = context + _hash_integers(find_levels(design.times).codes)
    hashes = [sum(map(_hash_cells, sample.x.columns + sample.y.columns), context)]
    if conditions:  # this hash decides first, so that many tests share the fits on one `given`
        hashes.insert(0, context)
    counts = 1 if design.freq_weights is None else design.freq_weights
    weights, sources = [1.0 * counts * _hash_integers(values) for values in hashes], {}

    def orient_variable(variable: Variable) -> tuple[list[Any], Variable]:
        entries = [(*_orient_column(column, weights), column) for column in variable.columns]
        entries.sort(key=lambda entry: entry[0])
        sources.update({oriented: column for _, oriented, column in entries})
        columns = tuple(oriented for _, oriented, _ in entries)
        if (
            columns != variable.columns
            and variable.cache.get("oriented", variable).columns != columns
        ):
            variable.cache["oriented"] = Variable(columns)
        keys = [key for key, *_ in entries]
        return keys, variable if columns == variable.columns else variable.cache["oriented"]

    (x_keys, x), (y_keys, y) = map(orient_variable, (sample.x, sample.y))
    given = sample.given and orient_variable(sample.given)[1]
    oriented = Sample(y, x, given) if (is_swapped := y_keys < x_keys) else Sample(x, y, given)
    if design.clusters is not None:
        clusters = _number_clusters(oriented, find_levels(design.clusters))
        relabelled = oriented.with_design(replace(design, clusters=clusters))
        columns = (s.x.columns + s.y.columns for s in (relabelled, oriented))
        sources, oriented = {a: sources[b] for a, b in zip(*columns, strict=True)}, relabelled
    return OrientedSample(oriented, is_swapped, sources)


def _hash_integers(values: Any) -> IntArray:
    """Return 24-bit hashes, whose sums are exact in floating point."""
    mixed = values * HASH_MULTIPLIER
    mixed ^= mixed >> 32
    mixed *= HASH_MULTIPLIER
    mixed >>= 40
    return mixed


def _center_cells(counts: IntArray) -> IntArray:
    return 2 * np.cumsum(counts) - counts - counts.sum()


def _hash_cells(column: Column) -> IntArray:
    """Return a hash of each row's value that no reversal or relabelling changes."""
    codes, counts, _ = get_rank_cells(column)
    return _hash_integers(counts if column.is_unordered else abs(_center_cells(counts))).take(codes)


def _orient_column(column: Column, weights: list[FloatArray]) -> tuple[Any, Column]:
    """Return a sort key for the column, and the column with its levels in canonical order."""
    codes, counts, _ = get_rank_cells(column)
    sums = np.array([np.bincount(codes, values) for values in weights])
    if column.kind == "nominal" and column.labels is not None and len(counts) > 2:
        order = np.lexsort((counts, *(sums / counts)[::-1]))
        if not np.array_equal(column.cache.get("order", ()), order):
            labels = column.labels[column.levels.values[order]]
            relabelled = replace(column, data=np.argsort(order)[codes], labels=labels)
            column.cache.update(order=order, relabelled=relabelled)
        return (2, sums[:, order[-1]].tolist()), column.cache["relabelled"]
    # Python's integers keep the sums exact, so that a symmetric column gives exactly 0.
    moments = (sums.astype(np.int64).astype(object) @ _center_cells(counts).astype(object)).tolist()
    key = (int(len(counts) > 2), list(map(abs, moments)))
    if moments >= [0] * len(moments) or column.unit is not None:  # dates keep their calendar
        return key, column
    if "reversed" not in column.cache:
        column.cache["reversed"] = _reverse_column(column)
    return key, column.cache["reversed"]


def _reverse_column(column: Column) -> Column:
    codes, counts, values = column.levels
    labels = None if column.labels is None else column.labels[::-1]
    last = 0 if labels is None else len(labels) - 1
    result = replace(column, data=last - column.data, labels=labels)
    vars(result)["levels"] = Levels(len(counts) - 1 - codes, counts[::-1], last - values[::-1])
    return result


def _number_clusters(sample: Sample, clusters: Levels) -> IntArray:
    hashes = np.zeros(len(clusters.codes), np.int64)
    for variable in filter(None, (sample.x, sample.y, sample.given)):
        hashes = _hash_integers(hashes + variable.levels.codes)
    return np.argsort(np.argsort(np.bincount(clusters.codes, hashes), kind="stable"))[
        clusters.codes
    ]

"""The split into training, validation and test rows, and the weights of the rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.data.containers import NamedColumns, check_aligned, split_columns
from depstat.fairness.labels import has_groups

MAX_VALIDATION_ROWS = 30_000


def split_rows(
    row_count: int, stratify: Column | None, fraction: float, rng: np.random.Generator
) -> tuple[IntArray, IntArray]:
    """Return shuffled training indices and sorted validation indices.

    If `stratify` has groups, each is split in proportion.
    """
    sort_keys = rng.random(row_count)
    if stratify is not None and has_groups(stratify):
        sort_keys += stratify.levels.codes
    size = min(math.ceil(row_count * fraction), MAX_VALIDATION_ROWS, row_count - 1)
    positions = (2 * np.arange(size) + 1) * row_count // max(2 * size, 1)
    is_validation = np.zeros(row_count, dtype=bool)
    is_validation[np.argsort(sort_keys)[positions]] = True
    return rng.permutation(np.flatnonzero(~is_validation)), np.flatnonzero(is_validation)


class RowSplit(NamedTuple):
    """Indices of the rows that fit a model, choose its settings, and do neither."""

    training: IntArray
    validation: IntArray
    test: IntArray = np.zeros(0, dtype=np.intp)


def split_clusters(
    clusters: IntArray, stratify: Column | None, fraction: float, rng: np.random.Generator
) -> tuple[IntArray, IntArray]:
    """Like `split_rows`, but rows with the same value of `clusters` stay together."""
    labels, codes = np.unique(clusters, return_inverse=True)
    if len(labels) == len(clusters):
        return split_rows(len(clusters), stratify, fraction, rng)
    is_held_out = np.isin(codes, split_rows(len(labels), None, fraction, rng)[1])
    return rng.permutation(np.flatnonzero(~is_held_out)), np.flatnonzero(is_held_out)


def read_sample_weights(sample_weight: Any, reference: NamedColumns) -> FloatArray | None:
    """Return weights with a mean of 1, or None if all are equal. They must match `reference`."""
    if sample_weight is None:
        return None
    raw_columns = split_columns(sample_weight, "sample_weight")
    check_aligned(reference + raw_columns)
    weights = np.asarray(raw_columns[0][1], dtype=np.float64)
    if (
        len(raw_columns) != 1
        or not (np.isfinite(weights) & (weights >= 0)).all()
        or not weights.any()
    ):
        raise ValueError(
            "`sample_weight` has several columns, a negative or missing weight, or only weights of "
            "zero. Give one finite, nonnegative weight for each row."
        )
    return weights / weights[weights > 0].mean() if np.ptp(weights) else None

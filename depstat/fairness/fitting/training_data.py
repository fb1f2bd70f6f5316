"""The complete rows that an estimator or a post-processor is fitted on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.data import Column, Variable
from depstat.data.containers import NamedColumns, check_aligned, split_columns
from depstat.data.design import Design
from depstat.data.reading import read_column, read_column_unchecked
from depstat.fairness.comparisons.sampling import thin_by_weight
from depstat.fairness.fitting.splitting import (
    read_sample_weights,
    split_clusters,
    split_rows,
)


@dataclass(frozen=True)
class TrainingData:
    """The rows that have a target and every attribute, and their `indices` in X.

    The attributes have the clusters as their design, which a constraint on them respects. They have
    no weights, because held-out rows are thinned by weight.
    """

    indices: IntArray
    attributes: list[Column]
    target: Column | None
    weights: FloatArray | None
    clusters: IntArray | None
    dropped_count: int

    def hold_out_rows(
        self,
        indices: IntArray | None,
        stratify: Column | None,
        fraction: float,
        rng: np.random.Generator,
    ) -> tuple[IntArray, IntArray]:
        """Split `indices`, or all rows, by cluster. The held-out rows are thinned by weight."""
        if indices is None:
            indices = np.arange(len(self.indices))
        else:
            stratify = stratify and stratify.take(indices)
        if self.clusters is None:
            kept, held_out = split_rows(len(indices), stratify, fraction, rng)
        else:
            kept, held_out = split_clusters(self.clusters[indices], stratify, fraction, rng)
        return indices[kept], thin_by_weight(indices[held_out], self.weights, rng)


def read_training_data(
    reference: NamedColumns,
    raw_targets: NamedColumns,
    raw_attributes: NamedColumns,
    sample_weight: Any,
    groups: Any,
) -> TrainingData:
    """Read at most one target and the attributes. `reference` is one column with the rows of X."""
    raw_groups = [] if groups is None else split_columns(groups, "groups")
    raw_columns = reference + raw_targets + raw_attributes + raw_groups
    check_aligned(raw_columns)
    weights = read_sample_weights(sample_weight, raw_columns)
    parsed = [read_column(*entry) for entry in raw_attributes]
    parsed += [read_column_unchecked(*entry) for entry in raw_targets]
    is_complete = np.ones(len(reference[0][1]), dtype=bool)
    for _, missing in parsed:
        is_complete &= ~missing
    indices = np.flatnonzero(is_complete if weights is None else is_complete & (weights > 0))
    if len(indices) < 2:
        raise ValueError(
            f"`X` has {len(indices)} sample with a value of `y` and of each sensitive "
            "attribute; the others are NaN or missing. Give at least 2 complete rows."
        )
    columns = [
        column.take(indices) if len(indices) < len(is_complete) else column for column, _ in parsed
    ]
    attributes = columns[: len(raw_attributes)]
    for attribute in attributes:
        if attribute.n_levels == 1:
            raise ValueError(
                f"The sensitive attribute `{attribute.name}` has a single value, so no model "
                "can depend on it. Check the column and any row filter."
            )
    clusters = None
    if raw_groups:
        labels = Variable(tuple(read_column_unchecked(*entry)[0] for entry in raw_groups))
        clusters = labels.take(indices).levels.codes
        attributes = [replace(a, design=Design(clusters=clusters)) for a in attributes]
    return TrainingData(
        indices,
        attributes,
        columns[-1] if raw_targets else None,
        weights if weights is None else weights[indices],
        clusters,
        int((~is_complete).sum()),
    )

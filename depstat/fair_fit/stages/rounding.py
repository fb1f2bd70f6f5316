"""Rounding of scores, for features whose exact combinations identify an attribute.

If rows with equal features tend to share a group, then so do rows with equal scores, however well
the distributions of the scores agree. Pooling neighboring scores removes that channel.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from depstat.backend import FloatArray
from depstat.data import Column
from depstat.fair_fit.preprocessing.features import hash_rows
from depstat.fairness.comparisons.fine_structure import estimate_fine_dependence
from depstat.fairness.fitting.constraints import DependenceConstraint

LEVEL_COUNT = 12


@dataclass(frozen=True)
class ScoreRounding:
    """Maps a score to the mean of its quantile bin."""

    edges: FloatArray
    values: FloatArray

    @classmethod
    def fit_scores(cls, scores: FloatArray) -> Self:
        distinct, counts = np.unique(scores, return_counts=True)
        bins = (np.cumsum(counts) - counts // 2 - 1) * LEVEL_COUNT // counts.sum()
        starts = np.flatnonzero(np.diff(bins, prepend=-1))
        means = np.add.reduceat(distinct * counts, starts) / np.add.reduceat(counts, starts)
        return cls((distinct[starts[1:]] + distinct[starts[1:] - 1]) / 2, means)

    def round_scores(self, scores: FloatArray) -> FloatArray:
        return self.values[np.searchsorted(self.edges, scores)]


def requires_rounding(features: FloatArray, constraint: DependenceConstraint) -> bool:
    """Whether the repeated rows of `features` are shown to reveal an attribute beyond its limit."""
    identities = Column("", "number", hash_rows(features).view(np.int64))
    return identities.n_levels < len(features) and any(
        estimate_fine_dependence(identities, variable.partitions[0], 0.01)[1] > limit
        for variable in constraint.variables
        if (limit := constraint.limits.get_limit(variable.attribute_names))
    )

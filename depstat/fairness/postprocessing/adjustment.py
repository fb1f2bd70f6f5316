"""A fitted adjustment of scores: transports, or else the solver's levels."""

from dataclasses import dataclass, field

import numpy as np

from depstat.backend import FloatArray, IntArray, iter_chunks
from depstat.fairness.fitting.row_hashes import convert_to_uniform
from depstat.fairness.frontier.levels import LevelMap
from depstat.fairness.postprocessing.transport import Attribute, Axis, ScoreTransport, iter_cells


@dataclass(frozen=True)
class CellFeatures:
    """The weight of a row in each cell of the attributes, times functions of its score."""

    stages: list[list[Axis]]
    knots: FloatArray  # of a linear spline in one score; without any, the scores themselves

    def count_cells(self) -> list[int]:
        return [int(np.prod([axis.size for axis in axes])) for axes in self.stages]

    def compute_features(self, scores: FloatArray, attributes: list[Attribute]) -> FloatArray:
        sizes, rows = self.count_cells(), np.arange(len(scores))
        membership = np.zeros((len(scores), sum(sizes)))
        for axes, end, size in zip(self.stages, np.cumsum(sizes), sizes, strict=True):
            for cells, weights in iter_cells(axes, attributes):
                membership[rows, end - size + cells] += weights
        if len(self.knots):
            scores = np.column_stack(
                [np.interp(scores[:, 0], self.knots, u) for u in np.eye(len(self.knots))]
            )
        return (membership[:, :, None] * scores[:, None]).reshape(len(rows), -1)


@dataclass(frozen=True, kw_only=True)
class ScoreAdjustment:
    """Without `transports` and `level_map`, the scores are unchanged."""

    transports: list[ScoreTransport] = field(default_factory=list)  # one for each column
    has_ties: bool = False
    level_map: LevelMap | None = None
    features: CellFeatures | None = None

    @property
    def fraction(self) -> float:
        return self.transports[0].fraction if self.transports else float(bool(self.level_map))

    @property
    def uses_hashes(self) -> bool:
        return self.has_ties or bool(self.level_map and self.level_map.temperature)

    def transform_scores(
        self, scores: FloatArray, attributes: list[Attribute], hashes: IntArray, seed: int
    ) -> FloatArray:
        if self.level_map and self.features:
            parts = []
            for chunk in iter_chunks(len(scores), len(self.level_map.coefficients), 2**23):
                rows = np.arange(chunk.start, chunk.stop)
                subset = [
                    (column.take(rows), is_missing[rows]) for column, is_missing in attributes
                ]
                inputs = np.hstack(
                    [scores[rows], self.features.compute_features(scores[rows], subset)]
                )
                parts.append(self.level_map.transform_scores(inputs, hashes[rows] ^ seed))
            return np.vstack(parts)
        if not self.transports:
            return scores
        noise = compute_tie_noise(hashes, seed, has_ties=self.has_ties)
        pairs = zip(self.transports, scores.T, strict=True)
        return np.column_stack([t.transform_scores(s, attributes, noise) for t, s in pairs])


def compute_tie_noise(hashes: IntArray, seed: int, *, has_ties: bool) -> FloatArray:
    return convert_to_uniform(hashes, seed) if has_ties else np.full(len(hashes), 0.5)

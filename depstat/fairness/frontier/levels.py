"""The last stage of a fair model, which maps each row to one of a few outputs."""

from dataclasses import dataclass

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.fairness.fitting.row_hashes import convert_to_uniform


@dataclass(frozen=True)
class LevelMap:
    """A row gets the values of the level with the lowest cost, which is linear in its inputs.

    The inputs are the unconstrained scores, followed by the predictors of the attributes' basis.
    """

    coefficients: FloatArray  # (inputs, levels)
    offsets: FloatArray  # (levels,)
    values: FloatArray  # (levels, scores)
    temperature: float = 0.0  # the scale of Gumbel noise on the costs

    def assign_levels(self, inputs: FloatArray, hashes: IntArray | None = None) -> IntArray:
        """Return each row's level. With a temperature, the `hashes` of the rows fix their noise."""
        costs = inputs @ self.coefficients + self.offsets
        for level in range(len(self.offsets) if self.temperature else 0):
            assert hashes is not None
            uniform = convert_to_uniform(hashes, level << 32).clip(1e-15, 1 - 1e-15)
            costs[:, level] += self.temperature * np.log(-np.log(uniform))
        return costs.argmin(1)

    def transform_scores(self, inputs: FloatArray, hashes: IntArray | None = None) -> FloatArray:
        return self.values[self.assign_levels(inputs, hashes)]


def apply_level_map(level_map: LevelMap | None, inputs: FloatArray, score_count: int) -> FloatArray:
    """Return the values of the rows' levels or, without a map, the unconstrained scores."""
    return level_map.transform_scores(inputs) if level_map else inputs[:, :score_count]

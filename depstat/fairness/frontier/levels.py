"""The last stage of a fair model, which maps each row to one of a few outputs."""

from dataclasses import dataclass

import numpy as np

from depstat.backend import Array, FloatArray, IntArray, cast_like, get_namespace, to_numpy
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

    def assign_levels(self, inputs: Array, hashes: IntArray | None = None) -> IntArray:
        """Return each row's level. With a temperature, the `hashes` of the rows fix their noise."""
        costs = inputs @ cast_like(self.coefficients, inputs) + cast_like(self.offsets, inputs)
        for level in range(len(self.offsets) if self.temperature else 0):
            assert hashes is not None
            uniform = convert_to_uniform(hashes, level << 32).clip(1e-15, 1 - 1e-15)
            costs[:, level] += cast_like(self.temperature * np.log(-np.log(uniform)), costs)
        return to_numpy(get_namespace(costs).argmin(costs, axis=1))

    def transform_scores(self, inputs: Array, hashes: IntArray | None = None) -> FloatArray:
        return self.values[self.assign_levels(inputs, hashes)]


def apply_level_map(level_map: LevelMap | None, inputs: Array, score_count: int) -> FloatArray:
    """Return the values of the rows' levels or, without a map, the unconstrained scores."""
    return level_map.transform_scores(inputs) if level_map else to_numpy(inputs[:, :score_count])

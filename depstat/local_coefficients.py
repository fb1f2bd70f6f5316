"""The conditional HGR and chi-squared of Mary et al.: one value at each point of `given`."""

from collections.abc import Callable

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray, iter_chunks
from depstat.data import Sample, Variable
from depstat.data.strata import REGRESSION_POLICY, STANDARD_MARGINS_POLICY
from depstat.features.kde_grid import (
    GridAxis,
    compute_silverman_bandwidth,
    get_grid_size,
    scale_density,
)
from depstat.features.landmarks import LandmarkKernel
from depstat.features.ranks import compute_midranks, get_rank_cells
from depstat.measures.kde import KernelMeasure

LANDMARK_COUNT = 32


def compute_local_coefficients(
    measure: KernelMeasure, sample: Sample
) -> tuple[FloatArray, FloatArray]:
    """Return the coefficient at each stratum or grid point, and the weights for their mean."""
    assert sample.given is not None
    policy = REGRESSION_POLICY if measure.uses_ranks else STANDARD_MARGINS_POLICY
    conditioning = policy.build_conditioning(sample.given)
    coefficients, weights = [], []
    for rows in conditioning.split_indices():
        if len(rows) < 3:
            continue
        x, y = sample.x.take(rows), sample.y.take(rows)
        if x.is_constant or y.is_constant:
            local = np.zeros(1)
        elif conditioning.continuous is None:
            local = np.array([measure.compute_coefficient(x, y)])
        else:
            local = _compute_on_grid(measure, x, y, conditioning.continuous.take(rows))
        coefficients.append(local)
        weights.append(np.full(len(local), len(rows) / len(local)))
    if not coefficients:
        raise ValueError(
            f"No level of `{sample.given.name}` has 3 rows. Merge levels, or condition on fewer "
            "columns."
        )
    return np.concatenate(coefficients), np.concatenate(weights)


def _compute_on_grid(measure: KernelMeasure, *variables: Variable) -> FloatArray:
    n = variables[0].n
    bandwidth = compute_silverman_bandwidth(n, 3)
    build_axis = _build_rank_axis if measure.uses_ranks else GridAxis
    x, y, z = (build_axis(variable, bandwidth) for variable in variables)
    rows = np.arange(n)
    x_size, y_size, z_size = (len(axis(rows[:1])) for axis in (x, y, z))
    sums = np.zeros((z_size, x_size, y_size))
    for chunk in iter_chunks(n, z_size * x_size):
        sums += (z(rows[chunk])[:, None] * x(rows[chunk])) @ y(rows[chunk]).T
    return measure.reduce_density(scale_density(sums, n, bandwidth))


def _build_rank_axis(variable: Variable, bandwidth: float) -> Callable[[IntArray], FloatArray]:
    """Return a function from row indices to kernel weights on a rank grid or on landmarks."""
    if len(variable.columns) > 1:
        scale = np.sqrt(len(variable.columns) / 2)
        kernel = LandmarkKernel(variable, LANDMARK_COUNT, bandwidth * scale)

        def compute_weights(rows: IntArray) -> FloatArray:
            weights = kernel.evaluate_kernel(variable.levels.codes[rows]).T + 1e-300
            return weights / weights.sum(axis=0)

        return compute_weights
    (column,) = variable.columns
    codes, counts, _ = get_rank_cells(column)
    if column.is_unordered:
        masses = np.eye(len(counts))
    else:  # the mass of a kernel, reflected at 0 and 1, between adjacent grid edges
        edges = np.linspace(0, 1, get_grid_size(bandwidth) + 1)[:, None]
        u = compute_midranks(counts)
        cdf = sum(scipy.special.ndtr((edges - v) * np.sqrt(12) / bandwidth) for v in (u, -u, 2 - u))
        masses = np.diff(cdf, axis=0)
    return lambda rows: masses[:, codes[rows]]

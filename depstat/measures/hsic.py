"""The Hilbert-Schmidt independence criterion (Gretton et al. 2008), with Gaussian kernels."""

from dataclasses import dataclass
from typing import override

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.data import Column, Variable
from depstat.data.batch import SampleBatch
from depstat.features.basis import Basis, Features
from depstat.features.landmarks import Points
from depstat.features.whitening import fit_pca
from depstat.measures.moment_measure import MomentMeasure

MAX_BANDWIDTH_ROWS = 1000
MAX_RANK = 300
MAX_FACTOR_ELEMENTS = 2 * 10**8
TOLERANCE = 1e-7  # of the mean error on the kernel's diagonal


@dataclass(frozen=True, kw_only=True)
class HSIC(MomentMeasure):
    """n times the biased HSIC. Each bandwidth is the median distance between distinct rows.

    Different categories are at distance 1. The kernel matrices are factorized to a relative error
    of about 1e-7 or to rank 300, whichever comes first, so the time is linear in the rows.

    Examples
    --------
    >>> from depstat import independence_test
    >>> round(independence_test([0, 0, 1, 1], [0, 0, 5, 5], method=HSIC()).statistic, 6)
    0.154818
    """

    name = "hsic"
    title = "HSIC"
    symbol = "nHSIC"

    @override
    def bind_untied_ranks(self, n: int) -> None:
        return None

    @override
    def evaluate_batch(self, batch: SampleBatch, backend: object) -> None:
        return None

    @override
    def supports_weights(self, x: Variable, y: Variable) -> bool:
        return False

    @override
    def build_features(self, variable: Variable) -> Features:
        return Features(variable.levels.codes, self.build_joint_basis(variable))

    @override
    def build_column_features(self, column: Column) -> Features:
        return self.build_features(Variable((column,)))

    @override
    def build_joint_basis(self, variable: Variable) -> Basis:
        counts = variable.levels.counts
        points = Points.from_values(variable, variable.levels.get_representative_indices(), "HSIC")
        factor = _factorize_kernel(points, counts, _compute_median_distance(points, counts))
        return fit_pca(counts, factor.__getitem__).build_basis(counts)


def _compute_median_distance(points: Points, counts: IntArray) -> float:
    """Return the median nonzero distance, among up to `MAX_BANDWIDTH_ROWS` evenly spaced rows."""
    ends = np.cumsum(counts)
    positions = np.linspace(0, ends[-1] - 1, min(ends[-1], MAX_BANDWIDTH_ROWS)).round()
    rows = np.searchsorted(ends, positions, side="right")
    squared = points.compute_squared_distances(rows, rows)[rows[:, None] < rows]
    return float(np.median(np.sqrt(squared))) if len(squared) else 1.0


def _factorize_kernel(points: Points, counts: IntArray, bandwidth: float) -> FloatArray:
    """Return F with F @ F.T close to the kernel matrix, by a pivoted Cholesky factorization."""
    size, rows = len(counts), np.arange(len(counts))
    factor = np.empty((min(size, MAX_RANK, max(20, MAX_FACTOR_ELEMENTS // size)), size))
    errors = np.ones(size)
    for rank in range(len(factor)):
        pivot = (errors * counts).argmax()
        squared = points.compute_squared_distances(rows[pivot : pivot + 1], rows)[0]
        column = np.exp(squared / (-2 * bandwidth**2)) - factor[:rank, pivot] @ factor[:rank]
        factor[rank] = column / np.sqrt(column[pivot])
        errors -= factor[rank] ** 2
        if errors @ counts <= TOLERANCE * counts.sum():
            break
    return factor[: rank + 1].T

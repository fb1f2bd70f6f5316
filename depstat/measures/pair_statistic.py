"""The interface of a measure that is bound to two variables."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np

from depstat.backend import NUMPY, Array, Backend, FloatArray, IntArray, to_numpy


class PairStatistic(ABC):
    """A measure bound to two variables. Larger values mean more dependence.

    It evaluates the row indices that a resampling scheme draws, and draws nothing itself.
    """

    n: int
    """The number of observations."""
    cost: float
    """The approximate number of multiplications for one resample."""
    elements_per_resample: int
    """The size of the temporary arrays for one resample, which determines the batch size."""
    min_batch_size = 1
    has_moment_limit = True
    """Whether the moments of its measure, if there are any, approximate its distribution."""
    backend: Backend = NUMPY
    """The backend of the indices that `evaluate_indices` accepts."""

    @abstractmethod
    def evaluate_indices(self, y_indices: Array, x_indices: Array | None = None) -> Array:
        """Return the (m,) statistics of rows `x[x_indices]` paired with rows `y[y_indices]`.

        Both have shape (m, n). If `x_indices` is None, x keeps its order, and each row of
        `y_indices` is a permutation.
        """

    def evaluate_exchangeable(self, y_indices: Array, x_indices: Array | None = None) -> Array:
        """Like `evaluate_indices`, but free to renumber the rows of x and of y separately."""
        return self.evaluate_indices(y_indices, x_indices)

    @cached_property
    def observed(self) -> float:
        identity = self.backend.from_numpy(np.arange(self.n)[None])
        return float(to_numpy(self.evaluate_indices(identity))[0])


@runtime_checkable
class SupportsTables(Protocol):
    """A `PairStatistic` that depends on the rows only through their contingency table."""

    def get_table_margins(self) -> tuple[IntArray, IntArray] | None:
        """Return the margins, or None if resampling rows is cheaper than drawing tables."""

    def evaluate_tables(self, tables: IntArray, *, has_fixed_margins: bool) -> FloatArray:
        """Return the statistics of (m, rows, columns) tables of counts."""


@runtime_checkable
class SupportsLimit(Protocol):
    """A `PairStatistic` with a known asymptotic distribution of its own."""

    def compute_limit_pvalue(self) -> float | None:
        """Return the asymptotic p-value, or None if the distribution does not hold for the data."""

"""The interfaces of resampling schemes."""

from typing import ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np

from depstat.backend import NUMPY, Array, Backend, IntArray


class ResampleIndices(NamedTuple):
    """(resample_count, n) row indices. If `x` is None, each row of `y` is a permutation."""

    y: Array
    x: Array | None = None


class ResamplingScheme(Protocol):
    """Draws pairings of the rows under which x and y are independent.

    The random numbers come from `rng` in resample order, so one seed gives the same resamples on
    every backend and for every batch size.
    """

    def draw_indices(
        self, rng: np.random.Generator, resample_count: int, backend: Backend = NUMPY
    ) -> ResampleIndices: ...


@runtime_checkable
class ExchangeableScheme(ResamplingScheme, Protocol):
    """A scheme whose distribution is unchanged by renumbering the rows of x or of y.

    A statistic may then sort each side separately, or evaluate contingency tables.
    """

    has_fixed_margins: ClassVar[bool]

    def draw_tables(
        self, rng: np.random.Generator, resample_count: int, rows: IntArray, columns: IntArray
    ) -> IntArray:
        """Return the contingency tables of resamples, for observed margins `rows` and `columns`."""


class MultiplierScheme(Protocol):
    """Draws independent multipliers with mean 0 and variance 1, for sums over blocks of rows."""

    def draw_multipliers(
        self, rng: np.random.Generator, resample_count: int, block_count: int
    ) -> Array: ...

"""The sampling design: how the stored rows relate to the observations."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from numpy.typing import NDArray

from depstat.backend import FloatArray, IntArray

MIN_CLUSTERS = 6  # the sign flips of fewer cannot give a p-value below 0.05
MIN_RELIABLE_CLUSTERS = 10  # fewer get a warning, and a panel of fewer is one long series
ROW_FIELDS = ("freq_weights", "sample_weights", "clusters", "times")


@dataclass(frozen=True, eq=False)
class Design:
    """Per-row information that resampling schemes and folds must respect."""

    freq_weights: IntArray | None = None
    """The number of observations that each row stands for."""
    sample_weights: FloatArray | None = None
    clusters: IntArray | None = None
    """Rows with equal codes may depend on each other."""
    times: NDArray[Any] | None = None
    time_unit: Any = None
    """The numpy dtype that `times` counts in, if they are dates."""
    time_source: Literal["argument", "index"] = "argument"
    timezone: Any = None
    detrend: bool = True
    periods: tuple[float, ...] = ()
    """The lengths of the declared cycles, in sampling steps."""
    lagged_responses: frozenset[str] = frozenset()
    """The names of the columns of y, if `given` contains an earlier value of each."""

    @property
    def is_exchangeable(self) -> bool:
        return self.sample_weights is None and self.clusters is None and self.times is None

    def take(self, rows: NDArray[Any]) -> Self:
        """Return the design of a subset of the rows, given as indices or as a mask."""
        arrays = {name: getattr(self, name) for name in ROW_FIELDS}
        subsets = {name: array[rows] for name, array in arrays.items() if array is not None}
        return replace(self, **subsets) if subsets else self


INDEPENDENT_ROWS = Design()

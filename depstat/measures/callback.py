"""A statistic that the user supplies as a function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from depstat.backend import NUMPY, Backend, FloatArray, IntArray
from depstat.data import Variable
from depstat.measures.pair_statistic import PairStatistic
from depstat.measures.protocols import Measure
from depstat.validation import UntestableError


@dataclass(frozen=True, eq=False)
class CallbackMeasure(Measure):
    """`function(x, y)` accepts numpy arrays, and its larger values mean more dependence."""

    function: Callable[[Any, Any], Any]
    symbol = "statistic"
    holds_gil = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return getattr(self.function, "__name__", type(self.function).__name__)

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"User-defined ({self.name})"

    def call_function(self, x: Any, y: Any) -> float:
        try:
            result = self.function(x, y)
        except Exception as error:
            raise ValueError(
                f"The `method` function `{self.name}` raised {error!r}. It must accept two numpy "
                f"arrays, here of shapes {x.shape} and {y.shape}, and return one number."
            ) from error
        try:
            value = float(np.asarray(getattr(result, "statistic", result)).item())
        except (TypeError, ValueError):
            value = np.nan
        if not np.isfinite(value):
            raise UntestableError(
                f"The `method` function `{self.name}` returned {str(result)[:80]}. It must return "
                "one finite number, not NaN, for the data and for every resample of them."
            )
        return value

    @override
    def bind_pair(self, x: Variable, y: Variable, backend: Backend = NUMPY) -> PairStatistic:
        return _CallbackStatistic(self, x.to_numpy(), y.to_numpy())


class _CallbackStatistic(PairStatistic):
    def __init__(self, measure: CallbackMeasure, x: Any, y: Any) -> None:
        self._measure, self._x, self._y = measure, x, y
        self.n = len(x)
        self.cost = 1e6 + 1000 * self.n
        self.elements_per_resample = max(self.n, 2**14)  # small batches let a test stop early

    @override
    def evaluate_indices(
        self, y_indices: IntArray, x_indices: IntArray | None = None
    ) -> FloatArray:
        x_indices = (
            np.broadcast_to(np.arange(self.n), y_indices.shape) if x_indices is None else x_indices
        )
        # Indexing copies, so the function may modify its arguments.
        pairs = zip(x_indices, y_indices, strict=True)
        return np.array([self._measure.call_function(self._x[i], self._y[j]) for i, j in pairs])

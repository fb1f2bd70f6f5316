"""The result of `maximal_correlation`."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

__lazy_modules__ = ["pandas"]

import pandas as pd

from depstat.backend import FloatArray
from depstat.data import Sample
from depstat.effect import Effect
from depstat.planning import AnalysisPlan
from depstat.results import printing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ConfidenceInterval(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True, eq=False, repr=False)
class SampleResult:
    """The base class of the results for one sample."""

    plan: AnalysisPlan
    conf_level: float

    @property
    def _sample(self) -> Sample:
        return self.plan.sample

    @property
    def n_obs(self) -> int:
        return self._sample.n

    @property
    def n_dropped(self) -> int:
        return self._sample.n_dropped

    @property
    def data_name(self) -> str:
        return self._sample.name

    @property
    def _data_text(self) -> str:
        count = self.n_dropped
        dropped = f" ({count} row{('s' if count > 1 else '')} with missing values dropped)"
        return self.data_name + dropped * (count > 0)

    def _format_estimate_rows(self, name: str, estimate: float, low: float, high: float) -> Any:
        rows = [(name, printing.format_number(estimate, 4))]
        if low <= high:
            rows.append((f"{100 * self.conf_level:g}% interval", f"{low:.4f} to {high:.4f}"))
        return [*rows, ("rows", f"{self.n_obs:,}")]


@dataclass(frozen=True, eq=False, repr=False)
class MaximalCorrelation(SampleResult):
    """An estimate of the maximal correlation.

    Attributes
    ----------
    estimate : float
        The estimate, from 0 to 1.
    conf_int : tuple of (low, high)
        Its confidence interval.
    x_transformed, y_transformed : ndarray of shape (n_obs,)
        The fitted f(x) and g(y) of each complete row, with mean 0 and variance 1. With a
        categorical `given` they are those of the stratum with the largest estimate,
        and NaN elsewhere.
    n_obs, n_dropped : int
        The numbers of rows used, and of rows dropped for missing values.
    plan : AnalysisPlan
        What was adjusted for, and how the rows depend on each other.
    """

    method: str
    _effect: Effect

    @property
    def estimate(self) -> float:
        return self._effect.estimate

    @property
    def conf_int(self) -> ConfidenceInterval:
        return ConfidenceInterval(self._effect.low, self._effect.high)

    @cached_property
    def _transformed(self) -> tuple[FloatArray, FloatArray]:
        return self._effect.get_transformations()

    @property
    def x_transformed(self) -> FloatArray:
        return self._transformed[0].copy()

    @property
    def y_transformed(self) -> FloatArray:
        return self._transformed[1].copy()

    def tidy(self) -> pd.DataFrame:
        """Return the result as a frame.

        Returns
        -------
        DataFrame
            One row, with the attributes as columns and `conf_int` as `conf_low` and `conf_high`.

        Examples
        --------
        >>> import depstat as ds
        >>> ds.maximal_correlation(range(50), range(50)).tidy().estimate.item()
        1.0
        """
        low, high = self.conf_int
        row = {"estimate": self.estimate, "conf_low": low, "conf_high": high, "n_obs": self.n_obs}
        return pd.DataFrame([{**row, "n_dropped": self.n_dropped, "method": self.method}])

    def plot(self) -> "Figure":
        """Draw the data and the two transformations that correlate best.

        Returns
        -------
        matplotlib.figure.Figure
            A figure with three panels, and for series two more with a time axis.

        Examples
        --------
        >>> import depstat as ds
        >>> len(ds.maximal_correlation(*ds.simulate("sine", 200, rng=0)).plot().axes)
        3
        """
        from depstat.results.plots import plot_relation

        text = f"maximal correlation {self.estimate:.2f}"
        return plot_relation(self.plan, self._effect, self.method, text)

    def __repr__(self) -> str:
        numbers = printing.format_estimate_lines(
            "maximal cor", self.estimate, self.conf_int, self.conf_level
        )
        return "\n".join(
            [*printing.format_heading(self.method), f"data:  {self._data_text}", *numbers]
        )

    def _repr_html_(self) -> str:
        numbers = self._format_estimate_rows("maximal correlation", self.estimate, *self.conf_int)
        return printing.format_html_table(self.method, [("data", self._data_text), *numbers])

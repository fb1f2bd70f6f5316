"""The result of `power_test`."""

import textwrap
from dataclasses import dataclass
from math import isfinite, isnan, nan
from typing import TYPE_CHECKING

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.results import printing

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False)
class PowerTest:
    """A plan for a study.

    Attributes
    ----------
    n, noise, power : float
        The one named by `solved_for` is the answer: NaN if it was not `reached`.
    conf_int : tuple of (low, high)
        An interval for the answer.
    note : str
        What was reached in place of the target, or what a pilot showed.
    """

    n: float
    noise: float
    power: float
    sig_level: float
    conf_level: float
    solved_for: str
    method: str
    pattern: str = ""
    conf_int: tuple[float, float] = (nan, nan)
    note: str = ""
    _trials: tuple[tuple[float, float, int], ...] = ()

    @property
    def reached(self) -> bool:
        return not isnan(getattr(self, self.solved_for))

    def tidy(self) -> pd.DataFrame:
        """Return the plan as a frame.

        Returns
        -------
        DataFrame
            One row, with the attributes as columns and `conf_int` as `conf_low` and `conf_high`.

        Examples
        --------
        >>> import depstat as ds
        >>> plan = ds.power_test("linear", n=50, noise=0.1, n_reps=20, rng=0)
        >>> plan.tidy().power.item()
        1.0
        """
        names = ("pattern", "method", "n", "noise", "sig_level", "power", "solved_for")
        row = {name: getattr(self, name) for name in names}
        low, high = self.conf_int
        return pd.DataFrame([{**row, "conf_low": low, "conf_high": high, "note": self.note}])

    def _format_rows(self) -> list[tuple[str, str]]:
        def format_value(value: float) -> str:
            return (
                "not reached"
                if isnan(value)
                else f"{value:.{7 if value >= 1000 else 4}g}".replace("inf", "Inf")
            )

        rows = [("pattern", self.pattern), ("n", format_value(self.n))]
        if self.solved_for == "noise" or not isnan(self.noise):
            rows.append(("noise", format_value(self.noise)))
        rows += [("sig.level", format_value(self.sig_level)), ("power", format_value(self.power))]
        if not isnan(self.conf_int[0]):
            label = f"{100 * self.conf_level:g}% CI of {self.solved_for}"
            rows.append((label, ", ".join(map(format_value, self.conf_int))))
        return rows

    @property
    def _title(self) -> str:
        return f"{self.method} test of independence power calculation"

    def __repr__(self) -> str:
        rows = [f"{label:>15} = {value}" for label, value in self._format_rows()]
        note = self.note or "n is the number of pairs; the interval is the error of simulation"
        return "\n".join(
            ["", f"     {self._title} ", "", *rows, "", *textwrap.wrap(f"NOTE: {note}", 79), ""]
        )

    def _repr_html_(self) -> str:
        return printing.format_html_table(
            self._title, self._format_rows() + ([("note", self.note)] if self.note else [])
        )

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the simulated powers of the search, and its solution.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default creates a figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes of the plot.

        Examples
        --------
        >>> import depstat as ds
        >>> plan = ds.power_test("linear", n=50, noise=0.1, n_reps=20, rng=0)
        >>> plan.plot().get_ylabel()
        'power'
        """
        from depstat.results.plots import (
            BLUE,
            GREY,
            RED,
            escape_label,
            get_or_create_axes,
            hide_spines,
            set_log_axis,
        )

        ax = get_or_create_axes(ax)
        values, powers, replicate_counts = np.array(self._trials).reshape(-1, 3).T
        errors = 1.96 * np.sqrt(powers * (1 - powers) / replicate_counts)
        ax.errorbar(values, powers, errors, fmt="o", color=BLUE, markersize=4, label="simulated")
        if self.solved_for != "power":
            ax.axhline(self.power, color=GREY, linestyle="--", label="target")
            if self.reached:
                ax.axvline(getattr(self, self.solved_for), color=RED, label="answer")
            low, high = self.conf_int
            if isfinite(low):
                end = high if isfinite(high) else 10 * values.max(initial=low)
                ax.axvspan(low, end, color=RED, alpha=0.1, label="its interval")
            set_log_axis(ax)
        xlabel = "noise" if self.solved_for == "noise" else "n"
        ax.set(xlabel=xlabel, ylabel="power", ylim=(0, 1.03))
        ax.set_title(escape_label(f"{self.method} test: {self.pattern}"), fontsize=10)
        ax.legend(frameon=False)
        hide_spines(ax)
        return ax

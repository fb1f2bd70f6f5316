"""The result of `screen_lags`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, override

__lazy_modules__ = ["pandas"]

import pandas as pd

from depstat.effect.deferred import DeferredEstimate
from depstat.results import printing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PRINTED_ROWS = 25


@dataclass(frozen=True, eq=False, repr=False)
class LagResult(printing.TableResult):
    """Tests of the lags between two series. The estimates are computed when they are first read."""

    p_adjust: str
    conf_level: float
    _title: str
    _names: tuple[str, ...]  # of x, y and the conditions
    _columns: dict[str, Any]
    _estimates: list[DeferredEstimate]

    def _add_estimates(self, tests: pd.DataFrame) -> pd.DataFrame:
        values = [self._estimates[index].values for index in tests.index]
        estimates = pd.DataFrame(values, tests.index, ["estimate", "conf_low", "conf_high"])
        return tests[["lag"]].join(estimates).join(tests.drop(columns="lag"))

    def tidy(self) -> pd.DataFrame:
        """Return the tests as a frame.

        Returns
        -------
        DataFrame
            One row for each lag, with its maximal correlation, interval and p-values.

        Examples
        --------
        >>> import depstat as ds
        >>> ds.screen_lags(range(50), max_lag=2).tidy().lag.tolist()
        [1, 2]
        """
        return self._add_estimates(pd.DataFrame(self._columns))

    @override
    def _summary(self) -> printing.Summary:
        tests = pd.DataFrame(self._columns)
        lines = [
            f"data:  {self._names[0]}[t] and {self._names[1]}[t + lag]"
            + f" given {self._names[2]}" * bool(self._names[2]),
            f"{len(tests)} lags tested, {(tests['pvalue_adjusted'] < 0.05).sum()} with an adjusted "
            "p-value below 0.05",
            f"P value adjustment method: {self.p_adjust}",
        ]
        smallest = tests.sort_values(["pvalue", "statistic"], ascending=[True, False])
        table = self._add_estimates(smallest.head(MAX_PRINTED_ROWS).sort_index()).drop(
            columns="statistic"
        )
        for name in ("pvalue", "pvalue_adjusted"):
            table[name] = printing.format_pvalue_column(table[name])
        notes = [f"The {len(table)} smallest p-values are shown; tidy() has every lag."]
        notes *= len(table) < len(tests)
        return printing.Summary(f"Screen of lags ({self._title})", lines, table.round(3), notes)

    def plot(self, *, ax: "Axes | None" = None, sig_level: float = 0.05) -> "Axes":
        """Draw the estimate and the interval of each lag.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default creates a figure.
        sig_level : float
            Lags with a larger adjusted p-value are grey.

        Returns
        -------
        matplotlib.axes.Axes
            The axes of the plot.

        Examples
        --------
        >>> import depstat as ds
        >>> ds.screen_lags(range(50), max_lag=2).plot().get_ylabel()
        'maximal correlation'
        """
        from depstat.results.plots import BLUE, GREY, escape_label, get_or_create_axes, hide_spines

        frame, ax = self.tidy(), get_or_create_axes(ax)
        is_significant = frame["pvalue_adjusted"] <= sig_level
        label = f"adjusted p-value at most {sig_level:g}"
        for rows, color, name in (
            (frame[is_significant], BLUE, label),
            (frame[~is_significant], GREY, "larger"),
        ):
            ax.vlines(rows["lag"], rows["conf_low"], rows["conf_high"], color=color)
            ax.plot(
                rows["lag"], rows["estimate"], "o", color=color, label=name, clip_on=not len(rows)
            )
        x, y = (escape_label(name, 30) for name in self._names[:2])
        name = self._estimates[0].name
        ax.set(xlabel=f"lag, in {x}[t] and {y}[t + lag]", ylabel=f"{name} correlation")
        ax.set_ylim(bottom=0 if name == "maximal" else None)
        ax.locator_params(axis="x", integer=True)
        ax.legend(frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
        hide_spines(ax)
        return ax

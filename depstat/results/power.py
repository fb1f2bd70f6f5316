"""The result of `power_simulation`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

__lazy_modules__ = ["pandas"]

import pandas as pd

from depstat.results import printing
from depstat.results.palette import COLORS

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

MARKERS = "osD^vP*X"
LINES = ("-", "--", ":", "-.")


@dataclass(frozen=True, eq=False, repr=False)
class PowerStudy(printing.TableResult):
    """Power curves. `complete` is False if the study was interrupted."""

    _frame: "DataFrame"
    _previews: dict[str, tuple[Any, Any] | None]
    n_reps: int
    sig_level: float
    critical: str
    complete: bool

    def tidy(self) -> pd.DataFrame:
        """Return the powers and their confidence limits as a frame.

        Returns
        -------
        DataFrame
            One row for each pattern, size, noise level and method.

        Examples
        --------
        >>> import depstat as ds
        >>> study = ds.power_simulation("linear", "hgr", n=50, noise=[0.1, 9], n_reps=20, rng=0)
        >>> len(study.tidy())
        2
        """
        return self._frame.copy()

    def _summary(self) -> printing.Summary:
        frame = self._frame
        source = "real p-values" if self.critical == "test" else "simulated critical values"
        lines = [f"{self.n_reps} samples in each cell, sig.level = {self.sig_level:g}, {source}"]
        if not self.complete:
            lines.append("The study was interrupted; only its finished cells are here.")
        levels = frame["noise"].unique()
        if len(levels) == 1:
            lines.append(f"power at noise = {levels[0]:g}:")
        elif len(levels):
            lines.append(
                f"mean power over {len(levels)} noise levels, {levels.min():g} to {levels.max():g}:"
            )
        table = frame.pivot_table("power", ["pattern", "n"], "method", sort=False).round(3)
        table = table.rename_axis(columns=None).reset_index(allow_duplicates=True)
        return printing.Summary("Power simulation", lines, table, [])

    def plot(self) -> "Figure":
        """Draw power against noise, or against n if it has more values.

        Returns
        -------
        matplotlib.figure.Figure
            A panel for each pattern, and one for the legend.

        Examples
        --------
        >>> import depstat as ds
        >>> study = ds.power_simulation("linear", "hgr", n=50, noise=[0.1, 9], n_reps=20, rng=0)
        >>> study.plot().axes[0].get_xlabel()
        'noise'
        """
        import matplotlib.pyplot as plt

        from depstat.results.plots import GREY, escape_label, hide_spines, set_log_axis

        frame = self._frame
        if frame.empty:
            raise ValueError("No cell of this study finished, so there is nothing to draw.")
        by_size = frame["n"].nunique() > frame["noise"].nunique()
        x_column, series_column = ("n", "noise") if by_size else ("noise", "n")
        methods, series_values = list(frame["method"].unique()), list(frame[series_column].unique())
        k = len(self._previews)
        columns = min(k + 1, 4)
        rows = -(-(k + 1) // columns)  # one more panel holds the legend
        size = (3.1 * columns, 3 * rows)
        figure, grid = plt.subplots(
            rows, columns, figsize=size, layout="constrained", squeeze=False
        )
        handles = {}
        for index, (ax, (pattern, preview)) in enumerate(
            zip(grid.flat, self._previews.items(), strict=False)
        ):
            ax.axhline(self.sig_level, color=GREY, linewidth=0.8, linestyle=":")
            for (method, series_value), curve in frame[frame["pattern"] == pattern].groupby(
                ["method", series_column], sort=False
            ):
                curve, m = curve.sort_values(x_column), methods.index(method)
                color = "black" if method == "oracle" else COLORS[m % len(COLORS)]
                style = {
                    "marker": MARKERS[m % len(MARKERS)],
                    "linestyle": LINES[series_values.index(series_value) % len(LINES)],
                }
                label = escape_label(method, 32) + (
                    f", {series_column} = {series_value:g}" if len(series_values) > 1 else ""
                )
                (handles[label],) = ax.plot(
                    curve[x_column],
                    curve["power"],
                    color=color,
                    markersize=3,
                    linewidth=1.2,
                    **style,
                )
                band = curve[x_column], curve["conf_low"], curve["conf_high"]
                ax.fill_between(*band, color=color, alpha=0.12, linewidth=0)
            ax.set(
                xlabel=x_column, ylabel=("power" if index % columns == 0 else ""), ylim=(0, 1.03)
            )
            ax.set_title(escape_label(pattern, 24), fontsize=11, loc="left", pad=12)
            if by_size:
                set_log_axis(ax)
            hide_spines(ax)
            if preview is not None:  # above the panel, where it hides no curve
                inset = ax.inset_axes((0.76, 1.02, 0.24, 0.2), xticks=[], yticks=[])
                inset.scatter(*preview, s=1, color="0.25", linewidths=0)
                inset.spines[:].set_color(GREY)
        for ax in grid.flat[k:]:
            ax.axis("off")
        title = f"{series_column} = {series_values[0]:g}" if len(series_values) == 1 else None
        grid.flat[k].legend(
            handles.values(), handles.keys(), loc="center", frameon=False, title=title
        )
        return figure

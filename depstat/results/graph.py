"""The result of `graph_test`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, override

__lazy_modules__ = ["pandas"]

import pandas as pd

from depstat.results import printing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PRINTED_ROWS = 10
MAX_PLOTTED_ROWS = 30


@dataclass(frozen=True, eq=False, repr=False)
class GraphResult(printing.TableResult):
    """The tests of the independences that a graph implies."""

    COLUMNS: ClassVar = [
        "x", "y", "given", "estimate", "conf_low", "conf_high", "pvalue", "pvalue_adjusted",
        "n_obs", "note",
    ]  # fmt: skip

    p_adjust: str
    conf_level: float
    _table: Any

    def tidy(self) -> pd.DataFrame:
        """Return the tests as a frame.

        Returns
        -------
        DataFrame
            One row for each statement that `x` is independent of `y`, `given` a tuple of names,
            with the partial maximal correlation, its interval and the p-values. A statement that
            the rows cannot test has a `note` instead.

        Examples
        --------
        >>> import numpy as np
        >>> import depstat as ds
        >>> a, b, c = np.random.default_rng(0).normal(size=(3, 200)).cumsum(axis=0)
        >>> result = ds.graph_test([("a", "b"), ("b", "c")], data={"a": a, "b": b, "c": c})
        >>> result.tidy().given.tolist()
        [('b',)]
        """
        return self._table.copy()

    def _rank_statements(self, sig_level: float) -> pd.DataFrame:
        """Return the tested statements: the violated ones first, and then by their estimates."""
        table = self._table.dropna(subset="pvalue")
        statements = [
            f"{row.x} _||_ {row.y}" + (f" | {', '.join(row.given)}" if row.given else "")
            for row in table.itertuples()
        ]
        table = table.assign(
            statement=statements, is_violated=table["pvalue_adjusted"] <= sig_level
        )
        return table.sort_values(["is_violated", "estimate"], ascending=False)

    @override
    def _summary(self) -> printing.Summary:
        ranked = self._rank_statements(0.05)
        lines = [
            f"Implied independences: {len(ranked)} tested, {ranked['is_violated'].sum()} violated "
            "at an adjusted p-value of 0.05",
            f"P value adjustment method: {self.p_adjust}",
        ]
        table = ranked.head(MAX_PRINTED_ROWS)[
            ["statement", "estimate", "conf_low", "conf_high", "pvalue_adjusted"]
        ]
        table["pvalue_adjusted"] = printing.format_pvalue_column(table["pvalue_adjusted"])
        untested_count = len(self._table) - len(ranked)
        notes = (
            [f"{untested_count} could not be tested; see `tidy().note`."] if untested_count else []
        )
        return printing.Summary("Tests of a causal diagram", lines, table.round(3), notes)

    def plot(self, *, ax: "Axes | None" = None, sig_level: float = 0.05) -> "Axes":
        """Draw the estimates of up to 30 statements, the violated ones first.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default creates a figure.
        sig_level : float
            A statement is violated if its adjusted p-value is at most this.

        Returns
        -------
        matplotlib.axes.Axes
            The axes of the plot.

        Examples
        --------
        >>> import numpy as np
        >>> import depstat as ds
        >>> a, b, c = np.random.default_rng(0).normal(size=(3, 200)).cumsum(axis=0)
        >>> result = ds.graph_test([("a", "b"), ("b", "c")], data={"a": a, "b": b, "c": c})
        >>> result.plot().get_xlabel()
        'partial maximal correlation'
        """
        from depstat.results.plots import GREY, RED, escape_label, get_or_create_axes, hide_spines

        frame = self._rank_statements(sig_level).head(MAX_PLOTTED_ROWS).reset_index(drop=True)
        ax = get_or_create_axes(ax, 7, 1.4 + 0.28 * len(frame))
        for is_violated, rows in frame.groupby("is_violated", sort=False):
            color, marker, label = (
                (RED, "X", "violated") if is_violated else (GREY, "o", "not contradicted")
            )
            ax.hlines(rows.index, rows["conf_low"], rows["conf_high"], color)
            ax.plot(rows["estimate"], rows.index, marker, color=color, label=label, clip_on=False)
        labels = [escape_label(s.replace("_||_", "\N{UP TACK}"), 50) for s in frame["statement"]]
        ax.set_yticks(frame.index, labels)
        ax.set(xlabel="partial maximal correlation", xlim=(0, None), ylim=(len(frame) - 0.4, -0.6))
        if len(frame):
            ax.legend(frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
        hide_spines(ax)
        return ax

"""The result of `pairwise_test`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import TYPE_CHECKING, override

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.results import printing
from depstat.screening.screen import ScreenTests

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PRINTED_ROWS = 10
MAX_LABELS = 130


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PairwiseResult(printing.TableResult):
    """Tests of many pairs of columns. The estimates are computed when they are first read."""

    method: str
    p_adjust: str
    max_pvalue: float | None
    conf_level: float
    _title: str
    _names: list[str]
    _has_targets: bool
    _screen: ScreenTests
    _estimate_name: str
    _design: str
    _compute_estimates: Callable[[IntArray], FloatArray]

    def _add_names(self, tests: pd.DataFrame) -> pd.DataFrame:
        x, y = map(pd.Index(self._names).take, self._screen.pairs[tests.index].T)
        return pd.DataFrame({"x": x, "y": y}, tests.index).join(tests)

    def _add_estimates(self, tests: pd.DataFrame) -> pd.DataFrame:
        tested = tests.index[tests["pvalue"].notna()]
        values = self._compute_estimates(self._screen.pairs[tested])
        estimates = pd.DataFrame(values, tested, ["estimate", "conf_low", "conf_high"])
        return self._add_names(tests.iloc[:, :3]).join(estimates).join(tests.iloc[:, 3:])

    @cached_property
    def _frame(self) -> pd.DataFrame:
        return self._add_estimates(self._screen.tests)

    def tidy(self, *, estimates: bool = True) -> pd.DataFrame:
        """Return the tests as a frame.

        Parameters
        ----------
        estimates : bool
            Whether to compute the effect sizes, which take longer than the tests.

        Returns
        -------
        DataFrame
            One row for each pair. `note` is empty, or says why the pair has no p-value.

        Examples
        --------
        >>> import depstat as ds
        >>> screen = ds.pairwise_test({"a": range(50), "b": range(50), "c": [1] * 50})
        >>> screen.tidy().estimate.tolist()
        [1.0, nan, nan]
        """
        return self._frame.copy() if estimates else self._add_names(self._screen.tests)

    @override
    def _summary(self) -> printing.Summary:
        tests = self._screen.tests
        tested = tests.dropna(subset="pvalue")
        level = min(0.05, self.max_pvalue or 1)
        significant_count = int((tested["pvalue_adjusted"] < level).sum())
        lines = [
            f"{self._screen.tested_count} pairs tested, {significant_count} with an adjusted "
            f"p-value below {level:g}",
            f"P value adjustment method: {self.p_adjust}",
        ]
        if self._design:
            lines.append(f"design: {self._design}")
        smallest = tested.nsmallest(MAX_PRINTED_ROWS, "pvalue", keep="all")
        smallest = smallest.sort_values(["pvalue", "statistic"], ascending=[True, False])
        smallest = smallest.head(MAX_PRINTED_ROWS)
        smallest = self._add_estimates(smallest).drop(columns=["statistic", "method", "note"])
        for name in ("pvalue", "pvalue_adjusted"):
            smallest[name] = printing.format_pvalue_column(smallest[name])
        counts = self._screen.note_counts
        notes = [
            f"Not tested ({k} pair{('s' if k > 1 else '')}): {note}"
            for note, k in list(counts.items())[:MAX_PRINTED_ROWS]
        ]
        if len(counts) > MAX_PRINTED_ROWS:
            notes.append(
                f"tidy() has {len(counts) - MAX_PRINTED_ROWS} more reasons for untested pairs."
            )
        if len(tested) > MAX_PRINTED_ROWS:
            rest = "every pair" if self.max_pvalue is None else f"the {len(tested)} kept pairs"
            notes.insert(0, f"The {len(smallest)} smallest p-values are shown; tidy() has {rest}.")
        title = f"Pairwise tests of independence ({self._title})"
        return printing.Summary(title, lines, smallest.round(3), notes)

    def plot(self, *, ax: "Axes | None" = None, sig_level: float = 0.05) -> "Axes":
        """Draw a heat map of the estimates of the significant pairs.

        Related columns are adjacent, and columns without a tested pair are omitted.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default creates a figure.
        sig_level : float
            Pairs with a larger adjusted p-value are white.

        Returns
        -------
        matplotlib.axes.Axes
            The axes of the heat map.

        Examples
        --------
        >>> import depstat as ds
        >>> screen = ds.pairwise_test({"a": range(50), "b": range(50), "c": [1] * 50})
        >>> len(screen.plot().images)
        1
        """
        import matplotlib

        from depstat.results.plots import escape_label, get_or_create_axes

        names, frame = self._names, self._frame
        indices, positions = np.unique(self._screen.pairs, return_inverse=True)
        names, (i, j) = [names[index] for index in indices], positions.reshape(-1, 2).T
        cells = np.full((len(names), len(names)), nan)
        cells[i, j] = cells[j, i] = frame["estimate"].mask(frame["pvalue_adjusted"] > sig_level, -1)
        is_tested = frame["pvalue"].notna().to_numpy()
        if not is_tested.any():
            raise ValueError("The screen has no tested pair to draw. Print it for the reasons.")
        i, j = i[is_tested], j[is_tested]
        if not self._has_targets:
            rows = np.union1d(i, j)
            rows = columns = rows[_order_by_clustering(cells[np.ix_(rows, rows)])]
        else:
            rows, columns = np.unique(i), np.unique(j)
            rows = rows[np.argsort(-np.nan_to_num(cells[rows, columns[0]], nan=-2), kind="stable")]
        width, height = (float(np.clip(0.2 * len(k), 2.5, 15)) for k in (columns, rows))
        ax = get_or_create_axes(ax, width + 3, height + 1.8)
        colormap = matplotlib.colormaps["viridis_r"].with_extremes(under="white", bad="0.8")
        image = ax.imshow(cells[np.ix_(rows, columns)], colormap, vmin=0, vmax=1, aspect="auto")
        font_size = float(np.clip(900 / len(rows), 5, 9))
        for axis, shown, rotation in (
            (ax.xaxis, columns, 90 * (len(columns) > 1)),
            (ax.yaxis, rows, 0),
        ):
            ticks = range(0, len(shown), -(-len(shown) // MAX_LABELS))
            axis.set_ticks(
                ticks,
                [escape_label(names[shown[k]], 28) for k in ticks],
                fontsize=font_size,
                rotation=rotation,
            )
        ax.figure.colorbar(image, ax=ax, label=f"{self._estimate_name} correlation", aspect=35)
        grey = "not tested" if self.max_pvalue is None else "not kept"
        ax.set_title(f"White: adjusted p-value above {sig_level:g}. Grey: {grey}.", fontsize=10)
        return ax


def _order_by_clustering(estimates: FloatArray) -> IntArray:
    """Return the leaf order of an average-linkage tree of the columns."""
    distances = scipy.spatial.distance.squareform(
        1 - np.nan_to_num(estimates).clip(0), checks=False
    )
    return scipy.cluster.hierarchy.leaves_list(
        scipy.cluster.hierarchy.linkage(distances, "average")
    )

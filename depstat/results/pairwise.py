"""The result of `pairwise_test`."""

from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import TYPE_CHECKING, Any, override

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.data.column_store import ColumnStore
from depstat.data.selection import select_columns
from depstat.effect.deferred import get_estimate_name, select_estimator
from depstat.measures import Adaptive, Measure
from depstat.measures.correlation import Correlation
from depstat.measures.protocols import SupportsMoments
from depstat.planning.routing import describe_design
from depstat.results import printing
from depstat.screening.confounders import rank_confounders
from depstat.screening.nonmonotone import compute_unexplained_strength
from depstat.screening.per_pair import DESCRIPTIONS, PairScheduler
from depstat.screening.screen import ScreenTests

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PRINTED_ROWS = 10
MAX_LABELS = 130
MAX_RANKED_PAIRS = 20_000  # take half a second
MAX_CANDIDATES = 20  # each takes an estimate
MIN_STRENGTH = 0.005  # a squared correlation


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PairwiseResult(printing.TableResult):
    """Tests of many pairs of columns. The estimates are computed when they are first read."""

    method: str
    p_adjust: str
    max_pvalue: float | None
    conf_level: float
    _scheduler: PairScheduler
    _measure: Measure
    _screen: ScreenTests

    @property
    def _store(self) -> ColumnStore:
        return self._scheduler.store

    @property
    def _estimator(self) -> Measure | None:
        """One kind of estimate keeps the pairs comparable."""
        return select_estimator(self._measure, self._store.is_plain)

    def _add_names(self, tests: pd.DataFrame) -> pd.DataFrame:
        x, y = map(pd.Index(self._store.names).take, self._screen.pairs[tests.index].T)
        texts = dict.fromkeys(tests.columns.intersection(["method", "note"]), "str")
        return pd.DataFrame({"x": x, "y": y}, tests.index).join(tests.astype(texts))

    def _describe(self, index: pd.Index, *names: str) -> pd.DataFrame:
        """Return the `names` of `DESCRIPTIONS`, for the rows `index` of the tests."""
        pairs = self._screen.pairs[index]
        frame = self._scheduler.describe_pairs(self._estimator, self.conf_level, pairs, names)
        return frame.set_axis(index)

    def _is_significant(self, tests: pd.DataFrame) -> pd.Series:
        return tests["pvalue_adjusted"] <= 1 - self.conf_level

    @cached_property
    def _frame(self) -> pd.DataFrame:
        tests = self._screen.tests
        is_significant = self._is_significant(tests)
        related = self._describe(tests.index[is_significant], *DESCRIPTIONS)
        others = tests.index[tests["pvalue"].notna() & ~is_significant]
        descriptions = pd.concat([related, self._describe(others, "estimate", "spearman")])
        dtypes = dict.fromkeys(descriptions, float) | {"shape": "str"}
        descriptions = descriptions.reindex(tests.index).astype(dtypes)
        parts = (
            tests.iloc[:, :3],
            descriptions.iloc[:, :3],
            tests.iloc[:, 3:],
            descriptions.iloc[:, 3:],
        )
        return self._add_names(pd.concat(parts, axis=1))

    def tidy(self, *, estimates: bool = True) -> pd.DataFrame:
        """Return the tests as a frame.

        Parameters
        ----------
        estimates : bool
            Whether to compute the effect sizes and shapes, which take longer than the tests.

        Returns
        -------
        DataFrame
            One row for each pair. `note` is empty, or says why the pair has no p-value.
            `spearman` is the rank correlation. A pair whose adjusted p-value is at most
            1 - `conf_level` also has the `shape` of y along x, and `nonmonotone` with its limits:
            the part of the maximal correlation that no monotone transformations reach.

        Examples
        --------
        >>> import depstat as ds
        >>> screen = ds.pairwise_test({"a": range(50), "b": range(50), "c": [1] * 50})
        >>> screen.tidy().estimate.tolist()
        [1.0, nan, nan]
        """
        return self._frame.copy() if estimates else self._add_names(self._screen.tests)

    def get_confounders(self, x: Any, y: Any) -> pd.DataFrame:
        """Condition a pair on each other column in turn, to find those that explain it.

        The data cannot tell a common cause from a mediator or a close proxy of `x` or `y`.

        Parameters
        ----------
        x, y : column name
            Two columns of the screen.

        Returns
        -------
        DataFrame
            One row for each other `column`, with the largest `share_removed` first. That is the
            share of `baseline`, the pair's correlation in the same rows, that conditioning removes.
            A signed `method` gives its own coefficient, and a reversal gives a share above 1.
            `estimate`, its limits and the unadjusted `pvalue` describe what remains. `note` says
            why a column has no result.

        Examples
        --------
        >>> import depstat as ds
        >>> age, a, b, other = np.random.default_rng(0).normal(size=(4, 500))
        >>> screen = ds.pairwise_test({"a": age + a, "b": age + b, "other": other, "age": age})
        >>> screen.get_confounders("a", "b").column.tolist()
        ['age', 'other']
        """
        indices = [(name, index) for index, name in enumerate(self._store.names)]
        (_, i), *_ = select_columns(indices, [x], "x")
        (_, j), *_ = select_columns(indices, [y], "y")
        if i == j:
            raise ValueError(f"`x` and `y` are both {x!r}. Give two different columns.")
        if self._store.is_given_rest:
            raise ValueError(
                'The screen has `given="rest"`, so no column is left to condition on. Screen the '
                "data without it."
            )
        is_conditional = isinstance(self._measure, SupportsMoments | Correlation)
        measure = self._measure if is_conditional else Adaptive()
        arguments = measure, self.conf_level, self._scheduler.progress
        return rank_confounders(self._store, min(i, j), max(i, j), *arguments)

    @cached_property
    def _nonmonotone_table(self) -> pd.DataFrame:
        """The clearly nonmonotone pairs, among the candidates of a cheap ranking."""
        tests = self._screen.tests
        tests = tests[self._is_significant(tests)].nsmallest(MAX_RANKED_PAIRS, "pvalue")
        log_factors = tests["statistic"].to_numpy() * (tests["method"] == "adaptive").to_numpy()
        pairs, pvalues = self._screen.pairs[tests.index], tests["pvalue"].to_numpy()
        strength = compute_unexplained_strength(self._store, pairs, pvalues, log_factors)
        order = np.argsort(-strength)[: min(np.sum(strength > MIN_STRENGTH), MAX_CANDIDATES)]
        table = self._describe(tests.index[order], *DESCRIPTIONS)
        table = table[table["nonmonotone_low"] > 0].sort_values("nonmonotone", ascending=False)
        columns = ["estimate", "spearman", "nonmonotone", "shape"]
        return self._add_names(table.head(MAX_PRINTED_ROWS // 2)[columns]).round(3)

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
        if design := describe_design(self._store.design):
            lines.append(f"design: {design}")
        smallest = tested.nsmallest(MAX_PRINTED_ROWS, "pvalue", keep="all")
        smallest = smallest.sort_values(["pvalue", "statistic"], ascending=[True, False])
        smallest = smallest.head(MAX_PRINTED_ROWS)
        estimates = self._describe(smallest.index, "estimate", "shape")
        shapes = estimates.pop("shape").where(self._is_significant(smallest))
        parts = smallest[["pvalue", "pvalue_adjusted"]], estimates, smallest["n_obs"], shapes
        smallest = self._add_names(pd.concat(parts, axis=1))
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
        title = f"Pairwise tests of independence ({self._measure.title})"
        return printing.Summary(title, lines, smallest.round(3), notes, self._list_sections())

    def _list_sections(self) -> tuple[tuple[str, pd.DataFrame], ...]:
        if isinstance(self._measure, Correlation) or self._nonmonotone_table.empty:
            return ()
        return (("Relations that a correlation matrix would miss:", self._nonmonotone_table),)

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

        names, frame = self._store.names, self._screen.tests
        is_significant = frame["pvalue_adjusted"] <= sig_level
        estimates = self._describe(frame.index[is_significant], "estimate")["estimate"].abs()
        indices, positions = np.unique(self._screen.pairs, return_inverse=True)
        names, (i, j) = [names[index] for index in indices], positions.reshape(-1, 2).T
        cells = np.full((len(names), len(names)), nan)
        cells[i, j] = cells[j, i] = estimates.reindex(frame.index).mask(
            frame["pvalue_adjusted"] > sig_level, -1
        )
        is_tested = frame["pvalue"].notna().to_numpy()
        if not is_tested.any():
            raise ValueError("The screen has no tested pair to draw. Print it for the reasons.")
        i, j = i[is_tested], j[is_tested]
        if not self._store.has_targets:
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
        label = f"{get_estimate_name(self._estimator)} correlation"
        label = f"absolute {label}" if isinstance(self._measure, Correlation) else label
        ax.figure.colorbar(image, ax=ax, label=label, aspect=35)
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

"""Plots of a relation. Importing this module imports matplotlib."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import scipy
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.transformations import RESIDUAL_PREFIX, standardize_values
from depstat.data import Column, Sample, Variable
from depstat.data.column import find_levels
from depstat.data.design import Design
from depstat.data.strata import GROUP_POLICY
from depstat.effect import Effect
from depstat.effect.adjusted_pair import AdjustedPair, build_adjusted_pair
from depstat.features.ranks import compute_midranks
from depstat.localization import partition_column
from depstat.planning import AnalysisPlan

BLUE, RED, GREY = "#2b6cb0", "#c53030", "#a0aec0"
MAX_POINTS = 4000
MAX_SERIES_POINTS = 20_000
MAX_LINES = 100
MAX_TICKS = 20
MIN_MONOTONE_SHARE = 0.9  # the rest is mostly the ripple of a finite cosine series


def escape_label(text: object, width: int = 60) -> str:
    """Truncate user text to `width`, and escape it so that matplotlib does not parse it."""
    text = " ".join(str(text).split())
    return (text if len(text) <= width else text[: width - 1] + "…").replace("$", r"\$")


def get_or_create_axes(ax: Axes | None, width: float = 6.5, height: float = 4.0) -> Axes:
    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def set_log_axis(ax: Axes) -> None:
    """Put x on a log scale, with plain numbers at its ticks."""
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(
        LogLocator(
            subs=(1, 1.5, 2, 3, 5, 7)
            if high < 10 * low
            else (1, 2, 5)
            if high < 300 * low
            else (1,)
        )
    )
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")


def hide_spines(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)


def plot_relation(
    plan: AnalysisPlan, effect: Effect, title: str, estimate_text: str, has_null_panel: bool = False
) -> Figure:
    """Draw the data and both transformations, with an empty fourth panel if `has_null_panel`.

    Series get a further panel for each variable, against the time.
    """
    sample, (row_count, column_count) = plan.sample, (2, 2) if has_null_panel else (1, 3)
    series = [v for v in (sample.x, sample.y) if plan.declared_design.times is not None]
    size = (9.5, 7.5 + 1.5 * len(series)) if has_null_panel else (12.5, 4 + 1.5 * len(series))
    figure = plt.figure(figsize=size, layout="constrained")
    ratios = [1] * len(series) + [2.4] * row_count
    grid = figure.add_gridspec(len(ratios), column_count, height_ratios=ratios)
    data, left, right, *_ = (
        figure.add_subplot(grid[len(series) + row, column])
        for row, column in np.ndindex(row_count, column_count)
    )
    for index, variable in enumerate(series):
        _draw_series(figure.add_subplot(grid[index, :]), variable.columns[0], plan.declared_design)
    f, g = effect.get_transformations()
    if plan.adjusted_for and (pair := build_adjusted_pair(plan)):
        _draw_adjusted_data(data, pair, plan)
    else:
        _draw_data(data, sample, f, g, _select_rows(sample.x, f))
    x, y = sample.x, sample.y
    if adjustment := effect.adjustment:
        (x, y), f, g = adjustment.variables, f[adjustment.order], g[adjustment.order]
    _draw_transformation(left, x, f, _select_rows(x, f), "f")
    _draw_transformation(right, y, g, _select_rows(y, g), "g")
    for ax in figure.axes:
        hide_spines(ax)
    subtitle = f"{escape_label(sample.name, 70)}: {estimate_text}"
    figure.suptitle(f"{escape_label(title, 110)}\n{subtitle}", fontsize=11)
    return figure


def _select_rows(variable: Variable, scores: FloatArray) -> IntArray:
    """Return the indices of up to `MAX_POINTS` rows that have `scores`."""
    rows = np.flatnonzero(~np.isnan(scores))
    if len(rows) > MAX_POINTS and variable.design.freq_weights is None:
        return np.sort(np.random.default_rng(0).choice(rows, MAX_POINTS, replace=False))
    return rows


def _map_to_axis(axis: Any, column: Column, rows: IntArray, jitter: int | None = None) -> Any:
    """Label `axis` for the column, and return the coordinates of `rows` on it."""
    axis.set_label_text(escape_label(column.name))
    if not GROUP_POLICY.is_discrete(column):
        if column.unit is not None and column.unit.kind == "M":
            axis.set_major_locator(locator := AutoDateLocator())
            axis.set_major_formatter(ConciseDateFormatter(locator))
        return column.decode_values(column.data[rows])
    codes, counts, values = column.levels
    shown = np.arange(0, len(counts), -(-len(counts) // MAX_TICKS))
    labels = [
        escape_label(f"{v:g}" if isinstance(v, float) else v, 18)
        for v in column.decode_values(values[shown])
    ]
    needs_rotation = axis.axis_name == "x" and len(labels) * max(map(len, labels)) > 40
    rotation = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if needs_rotation else {}
    axis.set_ticks(shown, labels, fontsize=8, **rotation)
    if jitter is None:
        return codes[rows]
    return codes[rows] + np.random.default_rng(jitter).uniform(-0.3, 0.3, len(rows))


def _draw_scatter(ax: Axes, x: Any, y: Any) -> None:
    alpha = float(np.clip(12 / np.sqrt(len(x)), 0.15, 0.8))
    ax.scatter(x, y, s=10, color=BLUE, alpha=alpha, linewidths=0, rasterized=True)


def _draw_data(ax: Axes, sample: Sample, f: FloatArray, g: FloatArray, rows: IntArray) -> None:
    x, y = sample.x.columns, sample.y.columns
    if len(x) == len(y) == 1 and GROUP_POLICY.is_discrete(x[0]) and GROUP_POLICY.is_discrete(y[0]):
        _draw_table(ax, x[0], y[0], np.flatnonzero(~np.isnan(f)))
        return
    positions = []
    for seed, (axis, variable, scores) in enumerate(
        [(ax.xaxis, sample.x, f), (ax.yaxis, sample.y, g)]
    ):
        if len(variable.columns) == 1:
            positions.append(_map_to_axis(axis, variable.columns[0], rows, jitter=seed))
        else:
            axis.set_label_text(f"{'fg'[seed]}({escape_label(variable.name, 45)})")
            positions.append(scores[rows])
    _draw_scatter(ax, *positions)
    part = f" ({len(rows):,} of {sample.n:,} rows)" if len(rows) < sample.n else ""
    ax.set_title(f"Data{part}", fontsize=10)


def _draw_adjusted_data(ax: Axes, pair: AdjustedPair, plan: AnalysisPlan) -> None:
    """Draw the residuals of y along x or its residuals, with their local means."""
    y = pair.compute_residuals(standardize_values(pair.y))
    y /= y.std() or 1
    rows = _select_rows(Variable((pair.x,)), y)
    _draw_scatter(ax, _map_to_axis(ax.xaxis, pair.x, rows, jitter=0), y[rows])
    (codes, counts, _), weights = (
        pair.x.levels,
        np.ones(len(y)) if pair.weights is None else pair.weights,
    )
    sums, totals = (np.bincount(codes, values) for values in (y * weights, weights))
    if GROUP_POLICY.is_discrete(pair.x):
        ax.plot(sums / totals, "o-", color=RED)
    else:
        # A Gaussian kernel on the ranks, with the rate of Silverman's bandwidth.
        ranks = compute_midranks(counts)
        levels = np.unique(
            np.searchsorted(ranks, np.linspace(0.02, 0.98, 60)).clip(max=len(ranks) - 1)
        )
        kernels = (
            np.exp(-(((ranks - u) / (0.2 * len(y) ** -0.2)) ** 2) / 2) for u in ranks[levels]
        )
        curve = [kernel @ sums / (kernel @ totals) for kernel in kernels]
        ax.plot(pair.x.decode_values(pair.x.levels.values[levels]), curve, color=RED, linewidth=2)
    name = RESIDUAL_PREFIX + pair.y.name.removeprefix(RESIDUAL_PREFIX)
    ax.set_ylabel(f"{escape_label(name, 40)} (standard deviations)")
    ax.set_title(f"Data, {escape_label(plan.conditions.removeprefix(', '), 55)}", fontsize=10)


def _draw_series(ax: Axes, column: Column, design: Design) -> None:
    """Draw a line for each cluster, or points where a line would mislead."""
    assert design.times is not None
    kind: Any = "number" if design.time_unit is None else "date"
    time = Column("time", kind, design.times, unit=design.time_unit)
    clusters = np.zeros(len(time.data), np.intp) if design.clusters is None else design.clusters
    rows = np.lexsort((time.data, clusters))[:: len(clusters) // MAX_SERIES_POINTS + 1]
    x, y = _map_to_axis(ax.xaxis, time, rows), _map_to_axis(ax.yaxis, column, rows)
    ax.set_ylabel(escape_label(column.name, 20))
    starts = np.flatnonzero(np.diff(clusters[rows])) + 1
    is_repeated = np.count_nonzero(np.diff(time.data[rows]) == 0) > len(starts)
    if is_repeated or len(starts) > MAX_LINES or not Variable((column,)).has_order:
        _draw_scatter(ax, x, y)
        return
    for a, b in zip(np.split(x, starts), np.split(y, starts), strict=True):
        ax.plot(a, b, color=BLUE, linewidth=0.8, alpha=0.5 if len(starts) else 1)


def _draw_table(ax: Axes, x: Column, y: Column, rows: IntArray) -> None:
    a, b = _map_to_axis(ax.xaxis, x, rows), _map_to_axis(ax.yaxis, y, rows)
    counts = np.zeros((y.n_levels, x.n_levels))
    np.add.at(counts, (b, a), 1 if x.design.freq_weights is None else x.design.freq_weights[rows])
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    residuals = (counts - expected) / np.sqrt(np.maximum(expected, 1e-12))
    color_limit = max(4.0, np.abs(residuals).max())
    ax.imshow(
        residuals, cmap="RdBu", vmin=-color_limit, vmax=color_limit, origin="lower", aspect="auto"
    )
    if max(counts.shape) <= 10:
        for (i, j), count in np.ndenumerate(counts):
            color = "white" if abs(residuals[i, j]) > 0.6 * color_limit else "black"
            ax.text(j, i, f"{count:.0f}", ha="center", va="center", fontsize=8, color=color)
    ax.set_title("Counts (blue: more than expected; red: fewer)", fontsize=10)


def outline_cells(ax: Axes, sample: Sample, cells: Any, level: float) -> None:
    """Outline the significant `cells` of `locate_dependence`, on the axes of the data."""
    x_spans, y_spans = (_compute_bin_spans(v.columns[0]) for v in (sample.x, sample.y))
    significant = cells["residual"][cells["pvalue_adjusted"] <= level]
    for index, residual in significant.items():
        spans = x_spans[index // len(y_spans)], y_spans[index % len(y_spans)]
        if spans[0] is not None and spans[1] is not None:
            color, style = (BLUE, "-") if residual > 0 else (RED, "--")
            corners = spans[0][[0, 1, 1, 0, 0]], spans[1][[0, 0, 1, 1, 0]]
            color = "black" if ax.images else color
            ax.plot(*corners, style, color=color, linewidth=1.2, scalex=False, scaley=False)
    if len(significant):
        legend = "Outlined: significantly more (solid) or fewer (dashed) rows"
        ax.set_title(f"{ax.get_title()}\n{legend}", fontsize=9)


def _compute_bin_spans(column: Column) -> list[Any]:
    """Return the first and last coordinate of each bin, or None if its levels are scattered."""
    level_bins = partition_column(column).codes[column.levels.get_representative_indices()]
    spans = []
    for code in range(level_bins.max() + 1):
        levels = np.flatnonzero(level_bins == code)
        ends = levels[[0, -1]]
        is_discrete = GROUP_POLICY.is_discrete(column)
        span = (
            ends + np.array([-0.45, 0.45])
            if is_discrete
            else column.decode_values(column.levels.values[ends])
        )
        spans.append(span if np.ptp(ends) < len(levels) else None)
    return spans


def _draw_transformation(
    ax: Axes, variable: Variable, scores: FloatArray, rows: IntArray, letter: str
) -> None:
    # Of several columns, show the one that accounts for most of the transformation.
    column = max(variable.columns, key=lambda c: _compute_explained_variance(c, scores[rows], rows))
    if variable.has_order:
        scores = _remove_ripples(column, scores)
    if len(variable.columns) == 1 and GROUP_POLICY.is_discrete(column):
        rows = np.flatnonzero(~np.isnan(scores))
        positions = _map_to_axis(ax.xaxis, column, rows)
        present = np.unique(positions)
        means = np.bincount(positions, scores[rows])[present] / np.bincount(positions)[present]
        ax.plot(present, means, "o" if column.kind == "nominal" else "o-", color=BLUE)
    else:
        _draw_scatter(ax, _map_to_axis(ax.xaxis, column, rows, jitter=0), scores[rows])
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_ylabel(f"{letter}({escape_label(variable.name, 45)})")
    ax.set_title(f"Best transformation {letter}", fontsize=10)


def _remove_ripples(column: Column, scores: FloatArray) -> FloatArray:
    """Return the monotone fit to `scores` if it has nearly all of their variance."""
    rows, fitted = ~np.isnan(scores), scores.copy()
    codes, counts, _ = find_levels(column.levels.codes[rows])
    means = np.bincount(codes, values := scores[rows]) / counts
    is_increasing = (codes - codes.mean()) @ values > 0
    fit = scipy.optimize.isotonic_regression(means, weights=counts, increasing=is_increasing)
    fitted[rows] = fit.x[codes]
    return fitted if fitted[rows].var() >= MIN_MONOTONE_SHARE * values.var() else scores


def _compute_explained_variance(column: Column, scores: FloatArray, rows: IntArray) -> float:
    groups = column.levels.codes[rows] * min(8, column.n_levels) // column.n_levels
    return float((np.bincount(groups, scores) ** 2 / np.maximum(np.bincount(groups), 1)).sum())


def draw_null_distribution(
    ax: Axes, statistics: FloatArray, statistic: float, symbol: str, summary: str
) -> None:
    """Draw the null distribution. A statistic far beyond it is shown by an arrow."""
    low, high = np.quantile(statistics, [0, 0.999])
    span = (high - low) if high - low > 1e-9 * abs(high) else max(abs(high), 1.0)
    ax.hist(statistics, bins=50, range=(low, low + span), color=GREY)
    if statistic <= high + 2 * span:
        ax.axvline(statistic, color=RED, linewidth=2, label="observed")
        ax.legend(frameon=False)
    else:
        ax.set_xlim(right=high + span)
        arrow = {"arrowstyle": "->", "color": RED}
        text = f"observed: {statistic:.5g}"
        ax.annotate(
            text, (1, 0.5), (0.5, 0.5), "axes fraction", arrowprops=arrow, color=RED, va="center"
        )
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.set(xlabel=f"{escape_label(symbol)} under independence", ylabel="draws")
    ax.set_title(escape_label(summary), fontsize=10)

"""Plots of a relation. Importing this module imports matplotlib."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateConverter
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from depstat.backend import FloatArray, IntArray
from depstat.data import Column, Sample, Variable
from depstat.data.strata import GROUP_POLICY
from depstat.effect import Effect
from depstat.localization import partition_column

BLUE, RED, GREY = "#2b6cb0", "#c53030", "#a0aec0"
MAX_POINTS = 4000
MAX_TICKS = 20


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
    sample: Sample, effect: Effect, title: str, has_null_panel: bool = False
) -> Figure:
    """Draw the data and both transformations, with an empty fourth panel if `has_null_panel`."""
    shape, size = ((2, 2), (9.5, 7.5)) if has_null_panel else ((1, 3), (12.5, 4))
    figure, grid = plt.subplots(*shape, figsize=size, layout="constrained")
    data, left, right = grid.flat[:3]
    f, g = effect.get_transformations()
    _draw_data(data, sample, f, g, _select_rows(sample.x, f))
    x, y = sample.x, sample.y
    if adjustment := effect.adjustment:
        (x, y), f, g = adjustment.variables, f[adjustment.order], g[adjustment.order]
    _draw_transformation(left, x, f, _select_rows(x, f), "f")
    _draw_transformation(right, y, g, _select_rows(y, g), "g")
    for ax in grid.flat:
        hide_spines(ax)
    subtitle = f"{escape_label(sample.name, 70)}: maximal correlation {effect.estimate:.2f}"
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
            axis.set_converter(ConciseDateConverter())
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

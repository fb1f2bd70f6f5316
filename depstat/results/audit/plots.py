"""The figures of an audit. Importing this module imports matplotlib."""

import base64
import io
import warnings
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from depstat.results.audit.details import AuditSettings, ScoreTables
from depstat.results.palette import COLORS
from depstat.results.plots import BLUE, GREY, RED, escape_label, get_or_create_axes, hide_spines

MAX_PLOTTED_GROUPS = 8


def select_plotted_groups(tables: ScoreTables, min_size: int) -> list[int]:
    largest = np.argsort(-tables.sizes, kind="stable")[:MAX_PLOTTED_GROUPS]
    return sorted(int(index) for index in largest if tables.sizes[index] >= min_size)


def render_score_figure(tables: ScoreTables, settings: AuditSettings) -> str:
    """Return a data URL of the score distributions, and of the selection ratios by threshold."""
    indices = select_plotted_groups(tables, settings.min_group_size)
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    rates = tables.selection_rates
    highest_rates = rates.loc[:, tables.sizes >= settings.min_group_size].max(axis=1)
    lines = []
    for color, index in zip((*COLORS, "black"), indices, strict=False):
        lines += left.plot(tables.histogram[index], color=color, drawstyle="steps-mid")
        right.plot(rates[index] / highest_rates, ".-", color=color)
    labels = [escape_label(tables.groups[index], 28) for index in indices]
    if settings.min_ratio:
        lines.append(right.axhline(settings.min_ratio, color="gray", linestyle="--"))
        labels.append(f"minimum ratio, {settings.min_ratio:g}")
    if settings.metric_threshold is not None:
        lines += [
            ax.axvline(settings.metric_threshold, color="gray", linestyle=":")
            for ax in (left, right)
        ][:1]
        labels.append(f"threshold, {settings.metric_threshold:g}")
    left.set(title="Distribution of scores", xlabel="score", ylabel="share of the group", ylim=0)
    left.yaxis.set_major_formatter("{x:.0%}")
    right.set(title="Selection ratio by threshold", xlabel="threshold", ylim=(0, 1.05))
    right.set_ylabel("rate / highest group's rate")
    for ax in (left, right):
        hide_spines(ax)
    figure.legend(lines, labels, loc="outside lower center", ncols=4, frameon=False)
    buffer = io.BytesIO()
    # The browser draws the text, so it can show glyphs that matplotlib's fonts lack.
    style = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "depstat"})
    with style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def plot_estimates(results: pd.DataFrame, limits: Any, ax: Axes | None) -> Axes:
    frame = results.dropna(subset="estimate").reset_index(drop=True)
    ax, positions = (
        get_or_create_axes(ax, 8, min(1.5 + 0.45 * len(frame), 30)),
        np.arange(len(frame)),
    )
    ax.hlines(positions, frame["conf_low"], frame["conf_high"], BLUE)
    ax.plot(frame["estimate"], positions, "o", color=BLUE, label="whole attribute")
    if frame["group_estimate"].notna().any():
        label = "worst group, at equal weight"
        ax.plot(frame["group_estimate"], positions + 0.25, "x", color=RED, label=label)
    for y, row in frame.dropna(subset="worst_group").iterrows():
        text = "  " + escape_label(row["worst_group"], 24)
        ax.text(row["group_estimate"], y + 0.25, text, va="center", fontsize=8, color=RED)
    values = set(limits.values()) if isinstance(limits, Mapping) else {limits} - {None}
    for index, limit in enumerate(values):
        ax.axvline(limit or 0, color=GREY, linestyle="--", label=None if index else "limit")
    names = zip(frame["attribute"], frame["criterion"].str.replace("_", " "), strict=True)
    ax.set_yticks(
        positions,
        [f"{escape_label(attribute, 30)}: {criterion}" for attribute, criterion in names],
    )
    ax.set(xlabel="maximal correlation", ylim=(len(frame) - 0.4, -0.6))
    ax.set_xlim(0, ax.get_xlim()[1] * 1.2)
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize=9)
    hide_spines(ax)
    return ax

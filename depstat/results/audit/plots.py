"""The figures of an audit's report. Importing this module imports matplotlib."""

import base64
import io
import warnings

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from depstat.results.audit.details import AuditDetails, ScoreTables
from depstat.results.palette import COLORS
from depstat.results.plots import escape_label, hide_spines

MAX_PLOTTED_GROUPS = 8


def select_plotted_groups(tables: ScoreTables, min_size: int) -> list[int]:
    largest = np.argsort(-tables.sizes, kind="stable")[:MAX_PLOTTED_GROUPS]
    return sorted(int(index) for index in largest if tables.sizes[index] >= min_size)


def render_score_figure(tables: ScoreTables, details: AuditDetails) -> str:
    """Return a data URL of the score distributions, and of the selection ratios by threshold."""
    indices = select_plotted_groups(tables, details.min_group_size)
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    rates = tables.selection_rates
    highest_rates = rates.loc[:, tables.sizes >= details.min_group_size].max(axis=1)
    lines = []
    for color, index in zip((*COLORS, "black"), indices, strict=False):
        lines += left.plot(tables.histogram[index], color=color, drawstyle="steps-mid")
        right.plot(rates[index] / highest_rates, ".-", color=color)
    labels = [escape_label(tables.groups[index], 28) for index in indices]
    if details.min_ratio:
        lines.append(right.axhline(details.min_ratio, color="gray", linestyle="--"))
        labels.append(f"minimum ratio, {details.min_ratio:g}")
    if details.threshold is not None:
        lines += [
            ax.axvline(details.threshold, color="gray", linestyle=":") for ax in (left, right)
        ][:1]
        labels.append(f"threshold, {details.threshold:g}")
    left.set(title="Distribution of scores", xlabel="score", ylabel="share of the group", ylim=0)
    left.yaxis.set_major_formatter("{x:.0%}")
    right.set(title="Selection ratio by threshold", xlabel="threshold", ylim=(0, 1.05))
    right.set_ylabel("rate / highest group's rate")
    for ax in (left, right):
        hide_spines(ax)
    figure.legend(lines, labels, loc="outside lower center", ncols=4, frameon=False)
    buffer = io.BytesIO()
    # The browser draws the text, so it can show glyphs that matplotlib's fonts lack.
    settings = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "depstat"})
    with settings, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()

"""The first screen of a report: the verdict, three findings, the next step and one chart."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from depstat.results.audit import text
from depstat.results.audit.details import AuditDetails, AuditSettings, Chart
from depstat.results.audit.markup import (
    VERDICT_SYMBOLS,
    Markup,
    element,
    render_code_spans,
    render_list,
)

MAX_CHART_ROWS = 12
MAX_PLOTTED_RATIO = 1.25
STATUS_TEXTS = {
    "exceeds": "fails",
    "undecided": "undecided",
    "within": "meets",
    "too small": "few rows",
}
STATUS_RANKS = {"exceeds": 0, "undecided": 1, "reference": 2, "too small": 4}


def render_overview(settings: AuditSettings, details: AuditDetails) -> Iterator[Markup]:
    heading = (
        f"{VERDICT_SYMBOLS.get(details.verdict or '', '')} {text.VERDICT_HEADINGS[details.verdict]}"
    )
    facts = (
        f"Limits: {text.describe_limits(settings)} Data: {text.describe_rows(settings, details)}"
    )
    yield element(
        "header",
        element("h1", heading.strip()),
        element("p", text.describe_verdict(settings, details)),
        element("small", render_code_spans(facts)),
        class_=details.verdict or "",
    )
    findings = [finding.text for finding in details.findings[: text.HEADLINE_FINDING_COUNT]]
    parts = [element("h2", "Main findings"), render_list(findings, "ol")] if findings else []
    if any("a dependence of" in finding for finding in findings):
        parts.append(
            element("small", "Dependence runs from 0 to 1; rates of 45% and 55% give 0.1.")
        )
    parts += [element("h2", "Next step"), element("p", render_code_spans(details.next_step))]
    yield element(
        "div", element("div", *parts), _render_chart(details.chart, settings), class_="overview"
    )


def _render_chart(chart: Chart, settings: AuditSettings) -> Markup:
    rows = chart.rows.reset_index(drop=True)
    ranks = rows.assign(rank=rows["status"].map(STATUS_RANKS).astype(float).fillna(3))
    shown = rows.loc[
        ranks.sort_values(["rank", "n_obs"], ascending=[True, False]).index[:MAX_CHART_ROWS]
    ].sort_index()
    end = MAX_PLOTTED_RATIO
    title = f"Share with {chart.outcome}, and its ratio to the reference group"
    if chart.quantity != "ratio":
        title = "Dependence of each group against the others, under its worst criterion"
        title = (
            f"Each group's largest gap in the {chart.outcome}" if chart.quantity == "gap" else title
        )
        end = min(1.0, max(2 * (chart.limit or 0), 1.05 * shown["high"].max(), 0.05))

    def format_position(value: float) -> str:
        return f"{100 * np.clip(np.nan_to_num(value) / end, 0, 1):.1f}%"

    def render_row(row: Any) -> Markup:
        marks = (
            [element("i", class_="limit", style=f"left:{format_position(chart.limit)}")]
            if chart.limit
            else []
        )
        if np.isfinite(row.estimate):
            style = (
                f"left:{format_position(row.low)};right:{format_position(end - min(row.high, end))}"
            )
            marks.append(element("i", class_="interval", style=style))
            marks.append(
                element("i", class_="point", style=f"left:{format_position(row.estimate)}")
            )
        status = "" if pd.isna(row.status) else row.status
        value = f"{row.estimate:.2f}" if np.isfinite(row.estimate) else "n/a"
        value = "reference" if status == "reference" else value
        rate = (
            f"{row.rate:.0%}".rjust(4, "\N{FIGURE SPACE}")
            if chart.quantity == "ratio" and not settings.given
            else ""
        )
        rate = f"{row.rate:.1%}" if rate and row.rate < 0.0995 else rate
        mark = f"{VERDICT_SYMBOLS.get(status, '')} {STATUS_TEXTS.get(status, '')}"
        label = f"{rate}\N{EN SPACE}{value} {mark}"
        return element(
            "div",
            element("span", row.group, title=f"{row.group}: {row.n_obs:,} rows"),
            element("div", *marks, class_="track"),
            element("span", label),
            class_=f"row {status}",
        )

    lines = []
    for attribute, frame in shown.groupby("attribute", sort=False):
        lines += [element("strong", attribute), *map(render_row, frame.itertuples())]
    ticks = [0, chart.limit or 0, 1 if chart.quantity == "ratio" else round(0.95 * end, 2)]
    axis = (
        element("span", f"{tick:g}", style=f"left:{format_position(tick)}")
        for tick in dict.fromkeys(ticks)
    )
    lines.append(
        element("div", element("span"), element("div", *axis, class_="axis"), class_="row")
    )
    notes = [f"Each end of a line is a {100 * settings.conf_level:g}% confidence limit."]
    if chart.limit:
        notes.append(f"The dashed line is the limit of {chart.limit:g}; marks refer to it alone.")
    if chart.quantity == "ratio" and settings.given:
        notes.append(f"Rates are compared at equal {', '.join(settings.given)}.")
    if chart.quantity == "ratio" and chart.limit and not settings.is_ratio_stated:
        notes.append("No ratio is certified, because no threshold was given.")
    if omitted_count := len(rows) - len(shown):
        notes.append(f"{omitted_count:,} more groups are in the tables below.")
    return element(
        "div",
        element("h2", title),
        element("div", *lines, class_="chart"),
        element("small", " ".join(notes)),
    )

"""The sentences that an audit's printout, report and JSON share, and the printout."""

__lazy_modules__ = ["pandas"]

import pandas as pd

from depstat.results import printing
from depstat.results.audit.details import (
    AuditDetails,
    AuditSettings,
    format_criterion,
    format_row_count,
    format_share,
)

HEADLINE_FINDING_COUNT = 3
LABEL_WIDTH = 22
VERDICT_HEADINGS = {
    "exceeds": "The model exceeds a fairness limit",
    "undecided": "The audit is undecided",
    "within": "The model is within the fairness limits",
    None: "There is no verdict",
}


def describe_verdict(settings: AuditSettings, details: AuditDetails) -> str:
    confidence = f"with {100 * settings.conf_level:g}% confidence"
    if details.verdict == "exceeds":
        return f"At least one difference between groups is larger than allowed, {confidence}."
    if details.verdict == "undecided":
        return (
            "No violation is proven, but the data cannot confirm every limit. This is not a pass."
        )
    if details.verdict is None:
        return "No limit on dependence was set, and no violation is proven. This is not a pass."
    if details.coverage == 1:
        return f"Every group meets every limit, {confidence}."
    return (
        f"The groups of {settings.min_group_size:,} rows or more meet every limit, {confidence}. "
        f"They hold {format_share(details.coverage)} of the rows."
    )


def describe_limits(settings: AuditSettings) -> str:
    rules, remark = [], ""
    if settings.max_dependence is not None:
        rules.append(f"dependence of at most {printing.format_limit(settings.max_dependence)}")
    if settings.is_ratio_stated:
        cut = "" if settings.threshold is None else f" at a threshold of {settings.threshold:g}"
        rules.append(f"ratios of rates of at least {settings.min_ratio:g}{cut}")
    elif settings.min_ratio:
        remark = " No ratio is certified without a `threshold`."
    rules += [f"{name} gaps of at most {limit:g}" for name, limit in settings.max_gap.items()]
    return f"{'; '.join(rules) or 'none'}.{remark}"


def describe_rows(settings: AuditSettings, details: AuditDetails) -> str:
    parts = [f"{settings.row_count:,} rows"]
    if settings.design:
        parts.append(f"design: {settings.design}")
    if settings.given:
        parts.append(f"given: {', '.join(settings.given)}")
    if dropped_count := details.results["n_dropped"].max():
        parts.append(f"up to {format_row_count(dropped_count)} dropped for missing values")
    return "; ".join(parts) + "."


def tabulate_verdicts(details: AuditDetails) -> pd.DataFrame:
    """Return, for each attribute and criterion, the verdict with the value that explains it."""
    leads = {
        (f.attribute, f.criterion, f.verdict): f
        for f in reversed(details.findings)
        if f.estimate >= 0
    }
    cells: dict[str, dict[str, str]] = {}
    for row in details.results.to_dict("records"):
        estimate = row["gap"] if row["criterion"].endswith(" gap") else row["estimate"]
        verdict = row["verdict"] if isinstance(row.get("verdict"), str) else ""
        value = "" if pd.isna(estimate) else f"{estimate:.2f}"
        if lead := leads.get((row["attribute"], row["criterion"], verdict)):
            value = f"{'ratio ' if lead.rule == 'min_ratio' else ''}{lead.estimate:.2f}"
        text = f"{verdict.upper() if verdict == 'exceeds' else verdict} {value}"
        cells.setdefault(row["attribute"], {})[row["criterion"]] = text.strip()
    return pd.DataFrame.from_dict(cells, orient="index")


def format_audit(settings: AuditSettings, details: AuditDetails) -> str:
    """Return at most `MAX_SUMMARY_LINES` lines. The table takes those that the sentences leave."""
    verdict = f"{details.verdict or 'none'}. {describe_verdict(settings, details)}"
    before = [
        *printing.format_heading("Fairness audit"),
        *printing.wrap_text(verdict, 2, "Verdict: "),
        *printing.wrap_text(describe_limits(settings), 2, "Limits:  "),
        *printing.wrap_text(describe_rows(settings, details), 3, "Data:    "),
        "",
    ]
    after = [""]
    for number, finding in enumerate(details.findings[:HEADLINE_FINDING_COUNT], 1):
        after += printing.wrap_text(finding.text, 3, f"{number}. ")
    if (count := len(details.findings) - HEADLINE_FINDING_COUNT) > 0:
        after.append(f"   `get_findings()` has {count:,} more.")
    after += printing.wrap_text(details.next_step, 3, "Next: ")
    line_count = printing.MAX_SUMMARY_LINES - len(before) - len(after)
    return "\n".join(before + _format_table(details, line_count) + after)


def _format_table(details: AuditDetails, line_count: int) -> list[str]:
    table = tabulate_verdicts(details)
    footer = "Values are dependences of the main finding, or else of the whole attribute."
    if (omitted_count := len(table) - (line_count - 2)) > 0:
        is_failing = table.map(lambda cell: cell.startswith("EXCEEDS")).any(axis=1)
        is_undecided = table.map(lambda cell: cell.startswith("undecided")).any(axis=1)
        order = (2 * is_failing + (is_undecided & ~is_failing)).sort_values(
            ascending=False, kind="stable"
        )
        table = table.loc[order.index[:-omitted_count]]
        footer += f" {omitted_count:,} more in `tidy()`."
    headings = [name if name.endswith(" gap") else format_criterion(name) for name in table]
    rows = [["", *headings]]
    rows += [
        [printing.shorten_label(name, LABEL_WIDTH), *cells] for name, *cells in table.itertuples()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] + [footer]

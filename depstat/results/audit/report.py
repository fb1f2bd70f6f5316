"""An audit as one HTML document. Every text passes through `_element`, which escapes it."""

from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

import pandas as pd

from depstat.results.audit.details import AuditDetails
from depstat.results.audit.plots import render_score_figure, select_plotted_groups

MAX_HEADLINE_FINDINGS = 6
MAX_TABLE_GROUPS = 15
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a202c; background: #fff;
  max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin-top: 2rem; border-bottom: 1px solid #cbd5e0 }
table { border-collapse: collapse; display: block; overflow-x: auto; margin: .5rem 0 }
th, td { padding: .3rem .7rem; text-align: left; vertical-align: top;
  border-bottom: 1px solid #e2e8f0; font-variant-numeric: tabular-nums }
td:first-child { min-width: 9rem }
small { display: block; color: #4a5568; white-space: nowrap }
img { width: 100% }
section { padding: .2rem 1.2rem; border-left: 6px solid #718096; background: #f7fafc }
section h2 { margin-top: .8rem; border: 0 }
section.exceeds { border-color: #c53030 } td.exceeds { color: #c53030; font-weight: 600 }
section.undecided { border-color: #b7791f } td.undecided { color: #975a16; font-weight: 600 }
section.within { border-color: #2f855a } td.within { color: #276749 }
"""
VERDICT_TEXTS = {
    "exceeds": (
        "The model exceeds a fairness limit",
        "The data show at least one difference between groups that is larger than the limits "
        "allow, by more than chance can explain.",
    ),
    "undecided": (
        "The audit is undecided",
        "The data show no violation, but they are not sufficient to confirm that every limit is "
        "met. This is not a pass.",
    ),
    "within": (
        "The model is within the fairness limits",
        "Every comparison that had to be confirmed is within its limit after allowing for chance, "
        "and no other comparison shows a violation.",
    ),
    None: (
        "There is no verdict",
        "No limit on dependence was set, and no other rule is shown to be violated. This is not "
        "a pass.",
    ),
}
METRIC_TEXTS = {
    "selection_rate": ("Selection rate", "the share of rows that get the favorable decision"),
    "tpr": ("True positive rate", "the selection rate where the true outcome is favorable"),
    "fpr": ("False positive rate", "the selection rate where the true outcome is unfavorable"),
    "precision": ("Precision", "the share of selected rows whose true outcome is favorable"),
    "accuracy": ("Accuracy", "the share of correct decisions"),
    "mean_prediction": ("Mean prediction", None),
    "mean_error": ("Mean error", "the prediction minus the true value"),
    "mean_absolute_error": ("Mean absolute error", None),
}


class _Markup(str):
    """Text that is already escaped."""


def _element(tag: str, *children: object, **attributes: str) -> _Markup:
    content = "".join(c if isinstance(c, _Markup) else escape(str(c)) for c in children)
    pairs = "".join(f' {name.rstrip("_")}="{escape(v)}"' for name, v in attributes.items())
    return _Markup(f"<{tag}{pairs}>" + ("" if tag in ("img", "meta") else f"{content}</{tag}>"))


def _render_list(items: Iterable[object]) -> _Markup:
    return _element("ul", *(i if isinstance(i, _Markup) else _element("li", i) for i in items))


def _render_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> _Markup:
    cells = ([c if isinstance(c, _Markup) else _element("td", c) for c in row] for row in rows)
    header = _element("tr", *(_element("th", heading, scope="col") for heading in headings))
    return _element("table", header, *(_element("tr", *row) for row in cells))


def _render_interval(estimate: float, low: float, high: float, spec: str) -> _Markup:
    if pd.isna(estimate):
        return _element("td", "n/a")
    return _element("td", f"{estimate:{spec}}", _element("small", f"{low:{spec}} to {high:{spec}}"))


def _format_criterion(name: str) -> str:
    metric = METRIC_TEXTS.get(name.removesuffix(" gap"))
    return f"{metric[0].lower()} gap" if metric else name.replace("_", " ")


def _render_finding(row: Any) -> _Markup:
    heading = _element("strong", f"{row.attribute}, {_format_criterion(row.criterion)}. ")
    return _element("li", heading, row.text)


def render_report(
    frame: pd.DataFrame, details: AuditDetails, verdict: str | None, conf_level: float
) -> str:
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    head = _element(
        "head",
        _element("meta", charset="utf-8"),
        _element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _element("meta", **{"http-equiv": "Content-Security-Policy", "content": policy}),
        _element("title", "Fairness audit"),
        _element("style", _Markup(STYLE)),
    )
    body = _element(
        "body",
        _element("h1", "Fairness audit"),
        _render_verdict(details, verdict),
        *_render_settings(details, conf_level),
        *_render_groups(details, conf_level),
        *_render_scores(details),
        *_render_results(frame, details),
        *_render_exclusions(details),
    )
    return "<!DOCTYPE html>\n" + _element("html", head, body, lang="en")


def _render_verdict(details: AuditDetails, verdict: str | None) -> _Markup:
    heading, meaning = VERDICT_TEXTS[verdict]
    reasons = details.findings[details.findings["verdict"] == (verdict or "")]
    # Each attribute's first reason comes before any attribute's second.
    order = reasons.groupby("attribute", sort=False).cumcount().argsort(kind="stable")
    items: list[object] = [_render_finding(row) for row in reasons.iloc[order].itertuples()]
    if (omitted_count := len(items) - MAX_HEADLINE_FINDINGS) > 0:
        items[MAX_HEADLINE_FINDINGS:] = [f"{omitted_count} more are listed under All findings."]
    parts = _element("h2", heading), _element("p", meaning), _render_list(items)
    return _element("section", *parts, class_=verdict or "none")


def _render_settings(details: AuditDetails, conf_level: float) -> Iterator[_Markup]:
    yield _element("h2", "What was tested")
    yield _element("p", f"The predictions for {details.row_count:,} rows were held to these rules.")
    rules = [
        f"{_format_criterion(n).capitalize()}: {text}." for n, text in details.criteria.items()
    ]
    if details.limit_text:
        rules.append(
            f"The limit on departures from each of these is a dependence of {details.limit_text}. "
            "Dependence (the maximal correlation) runs from 0, where the predictions say nothing "
            "about the group, to 1, where they identify it. Approving 55% of one group and 45% of "
            "another is a dependence of 0.1. The limit applies to each attribute as a whole, and "
            "to each group, range, extreme and frequent value of it against all other rows."
        )
    if details.min_ratio:
        rules.append(
            f"No group may get either decision at less than {details.min_ratio:g} times the rate "
            "of the group that gets it most often; other subgroups are compared with the remaining "
            "rows. Scores without a stated threshold are cut at several points."
        )
    for name, limit in details.max_gap.items():
        rules.append(
            f"Two groups' {METRIC_TEXTS[name][0].lower()} may differ by at most {limit:g}."
        )
    if details.factor_names:
        rules.append(
            f"Only rows that are equal in {', '.join(details.factor_names)} were compared, because "
            "the auditor declared these to be legitimate factors. The tables of groups and the "
            "figures are not adjusted for them."
        )
    yield _render_list(rules)
    if details.design_text:
        text = f"The figures and their intervals follow the sampling design: {details.design_text}."
        yield _element("p", text)
    risk = f"{100 * (1 - conf_level):.3g}%"
    text = f"The chances of a wrong failure and of a wrong pass are each limited to {risk}."
    yield _element("p", text)


def _render_groups(details: AuditDetails, conf_level: float) -> Iterator[_Markup]:
    if details.metrics.empty:
        return
    names = list(details.metrics["metric"].unique())
    sentences = [f"{title} is {text}." for title, text in (METRIC_TEXTS[n] for n in names) if text]
    if details.threshold is not None:
        sentences.append(f"A score of {details.threshold:g} or more is a favorable decision.")
    sentences.append(
        "The ratio divides a group's figure by the highest among the groups of at least "
        f"{details.min_group_size} rows. Each figure has its {100 * conf_level:g}% confidence "
        "interval below it."
    )
    yield _element("h2", "Groups")
    yield _element("p", " ".join(sentences))
    titles = [METRIC_TEXTS[name][0] for name in names]
    for attribute, frame in details.metrics.groupby("attribute", sort=False):
        rows = []
        for group, group_frame in frame.groupby("group", sort=False):
            first, *_ = metrics = list(group_frame.itertuples())
            cells = [
                _render_interval(
                    m.estimate, m.conf_low, m.conf_high, ".3g" if "mean" in m.metric else ".1%"
                )
                for m in metrics
            ]
            cells.insert(1, _render_interval(first.ratio, first.ratio_low, first.ratio_high, ".2f"))
            flags = [_element("small", "too few rows")] if first.n < details.min_group_size else []
            rows.append([group, _element("td", f"{first.n:,}", *flags), *cells])
        table = _render_table(["Group", "Rows", titles[0], "Ratio", *titles[1:]], rows)
        yield _element("h3", attribute)
        summary = _element("summary", f"{len(rows):,} groups")
        yield table if len(rows) <= MAX_TABLE_GROUPS else _element("details", summary, table)


def _render_scores(details: AuditDetails) -> Iterator[_Markup]:
    plotted = [t for t in details.score_tables if select_plotted_groups(t, details.min_group_size)]
    if not plotted:
        return
    yield _element("h2", "Scores")
    yield _element(
        "p",
        "Under demographic parity, the distributions on the left coincide and the ratios on the "
        "right stay near 1 at every threshold. Ratios of small groups and at high thresholds vary "
        "by chance. The largest groups are shown.",
    )
    for tables in plotted:
        yield _element("h3", tables.attribute)
        description = f"Score distributions and selection ratios by {tables.attribute}"
        yield _element("img", src=render_score_figure(tables, details), alt=description)


def _render_results(frame: pd.DataFrame, details: AuditDetails) -> Iterator[_Markup]:
    yield _element("h2", "All findings")
    rows = []
    for row in frame.fillna({"worst_group": "", "verdict": ""}).itertuples():
        verdict, has_group = getattr(row, "verdict", ""), bool(row.worst_group)
        rows.append(
            [
                row.attribute,
                _format_criterion(row.criterion),
                _render_interval(row.estimate, row.conf_low, row.conf_high, ".3f"),
                f"{row.worst_group}: {row.group_estimate:.3f}" if has_group else "",
                _element("td", verdict, class_=verdict),
            ]
        )
    yield _render_table(["Attribute", "Rule", "Dependence", "Most affected group", "Verdict"], rows)
    yield _render_list(map(_render_finding, details.findings.itertuples()))


def _render_exclusions(details: AuditDetails) -> Iterator[_Markup]:
    yield _element("h2", "What was not tested")
    items: list[object] = [
        "Attributes other than those above, and combinations of more than "
        f"{details.intersections} of them.",
        "Whether these rows represent the people that the model will be used on, whether the true "
        "outcomes are themselves biased, why a difference arises, and whether it is lawful.",
    ]
    if details.omitted_criteria:
        items.append(f"These rules: {', '.join(map(_format_criterion, details.omitted_criteria))}.")
    items += map(_render_finding, details.exclusions.itertuples())
    yield _render_list(items)
    dropped = details.dropped_rows
    counts = dropped.filter(like="missing_")
    dropped = dropped[counts.any(axis=1) | dropped["group"].isna()]
    if dropped.empty:
        yield _element("p", "No row had a missing value.")
        return
    yield _element("p", "Rows were left out of the comparisons that needed a missing value.")
    titles = {"y_pred": "No prediction", "y_true": "No true outcome", "given": "No factor"}
    titles["design"] = "No time, cluster or weight"
    headings = [titles[name.removeprefix("missing_")] for name in counts]
    rows = dropped.fillna({"group": "(attribute missing)"}).itertuples(index=False)
    yield _render_table(["Attribute", "Group", "Rows", *headings], rows)

"""An audit as one HTML document: the overview, and then folded details."""

from collections.abc import Iterator

import pandas as pd

from depstat.results import printing
from depstat.results.audit.details import (
    METRIC_TEXTS,
    PERFORMANCE_LABELS,
    AuditDetails,
    AuditSettings,
    format_criterion,
)
from depstat.results.audit.markup import (
    Markup,
    element,
    render_code_spans,
    render_document,
    render_list,
    render_table,
    render_verdict_cell,
)
from depstat.results.audit.overview import render_overview
from depstat.results.audit.plots import render_score_figure, select_plotted_groups

MAX_LISTED_FINDINGS = 40
MAX_TABLE_ROWS = 60


def render_report(settings: AuditSettings, details: AuditDetails) -> str:
    sections = {
        "Verdicts by attribute and criterion": _render_results,
        "All findings": _render_findings,
        "Rows needed": _render_required_rows,
        "Rates in each group": _render_groups,
        "Scores in each group": _render_scores,
        "What was tested": _render_settings,
        "What was not tested": _render_exclusions,
    }
    contents = {title: list(render(settings, details)) for title, render in sections.items()}
    folded = (
        element("details", element("summary", t), *parts) for t, parts in contents.items() if parts
    )
    return render_document("Fairness audit", *render_overview(settings, details), *folded)


def _render_interval(
    estimate: float, low: float, high: float, spec: str, verdict: str = ""
) -> Markup:
    if pd.isna(estimate):
        return element("td", "n/a")
    text = f"{estimate:{spec}}" + (" ✕" if verdict else "")
    return element("td", text, element("small", f"{low:{spec}} to {high:{spec}}"), class_=verdict)


def _render_results(settings: AuditSettings, details: AuditDetails) -> Iterator[Markup]:
    yield element(
        "p",
        "Each cell has the verdict, and the dependence on the whole attribute with its "
        f"{100 * settings.conf_level:g}% interval. "
        "One group can exceed a limit when the whole does not.",
    )
    rows = []
    for attribute, frame in details.results.groupby("attribute", sort=False):
        cells = []
        for row in frame.to_dict("records"):
            value = f"{row['estimate']:.2f} ({row['conf_low']:.2f} to {row['conf_high']:.2f})"
            value = f"gap of {row['gap']:.3f}" if row["criterion"].endswith(" gap") else value
            cells.append(
                render_verdict_cell(
                    row.get("verdict"), element("small", "" if "nan" in value else value)
                )
            )
        rows.append([attribute, *cells])
    criteria = [
        format_criterion(name).capitalize() for name in details.results["criterion"].unique()
    ]
    yield render_table(["Attribute", *criteria], rows)
    if details.performance:
        values = (f"{PERFORMANCE_LABELS[k]}: {v:.3f}." for k, v in details.performance.items())
        yield element("p", " ".join(values))


def _render_findings(settings: AuditSettings, details: AuditDetails) -> Iterator[Markup]:
    if not details.findings:
        return
    rows = [
        [
            render_verdict_cell(f.verdict),
            f.text,
            "" if pd.isna(f.n_affected) else f"{f.n_affected:,.0f}",
        ]
        for f in details.findings[:MAX_LISTED_FINDINGS]
    ]
    yield element(
        "p", "At the rate of all rows, at least the affected ones would have another outcome."
    )
    yield render_table(["Verdict", "Finding", "Affected rows"], rows)
    if (count := len(details.findings) - len(rows)) > 0:
        yield element(
            "p", render_code_spans(f"`get_findings()` and `to_json()` have {count:,} more.")
        )


def _render_required_rows(settings: AuditSettings, details: AuditDetails) -> Iterator[Markup]:
    if details.required_rows.empty:
        return
    yield element(
        "p",
        "With these rows, a group would be certified nine times in ten, if all groups grow in "
        "proportion and any significant difference stays as it is.",
    )
    rows = [
        [
            attribute,
            "(all)" if pd.isna(group) else group,
            *("n/a" if pd.isna(v) else f"{v:,}" for v in counts),
        ]
        for attribute, group, *counts in details.required_rows.head(MAX_TABLE_ROWS).itertuples(
            index=False
        )
    ]
    yield render_table(["Attribute", "Group", "Rows", "Rows needed", "Additional rows"], rows)


def _render_groups(settings: AuditSettings, details: AuditDetails) -> Iterator[Markup]:
    if details.metrics.empty:
        return
    names = list(details.metrics["metric"].unique())
    sentences = [f"{title} is {text}." for title, text in (METRIC_TEXTS[n] for n in names) if text]
    if settings.metric_threshold is not None:
        sentences.append(
            f"A score of {settings.metric_threshold:g} or more is a positive decision."
        )
    if settings.given:
        sentences.insert(
            0, f"Unlike the verdict, these figures ignore {', '.join(settings.given)}."
        )
    if settings.pos_label is not None:
        sentences.append(f"The auditor declared {settings.pos_label} to be the favorable outcome.")
    sentences.append(
        "The ratio divides a group's figure by the highest among the groups of at least "
        f"{settings.min_group_size} rows. Each figure has its {100 * settings.conf_level:g}% "
        "confidence interval below it. ✕ marks a group that exceeds a limit in that figure."
    )
    yield element("p", " ".join(sentences))
    failing = {
        (f.attribute, f.group, f.criterion) for f in details.findings if f.verdict == "exceeds"
    }
    for (attribute, label), frame in details.metrics.groupby(
        ["attribute", "label"], sort=False, dropna=False
    ):
        rows, groups = [], frame.groupby("group", sort=False)
        largest = set(groups["n"].first().nlargest(MAX_TABLE_ROWS).index)
        for group, group_frame in groups:
            if group not in largest:
                continue
            first, *_ = metrics = list(group_frame.itertuples())
            cells = [
                _render_interval(
                    m.estimate,
                    m.conf_low,
                    m.conf_high,
                    ".3g" if "mean" in m.metric else ".1%",
                    "exceeds" if (attribute, group, f"{m.metric} gap") in failing else "",
                )
                for m in metrics
            ]
            is_low = (attribute, group, "demographic_parity") in failing and first.ratio_high < (
                settings.min_ratio or 0
            )
            cells.insert(
                1,
                _render_interval(
                    first.ratio,
                    first.ratio_low,
                    first.ratio_high,
                    ".2f",
                    "exceeds" if is_low else "",
                ),
            )
            flags = [element("small", "too few rows")] if first.n < settings.min_group_size else []
            rows.append([group, element("td", f"{first.n:,}", *flags), *cells])
        titles = [METRIC_TEXTS[name][0] for name in frame["metric"].unique()]
        heading = attribute if pd.isna(label) else f"{attribute}: class {label}"
        yield element(
            "h3",
            heading + (f" (the {len(rows)} largest groups)" if len(rows) < len(groups) else ""),
        )
        yield render_table(["Group", "Rows", titles[0], "Ratio", *titles[1:]], rows)


def _render_scores(settings: AuditSettings, details: AuditDetails) -> Iterator[Markup]:
    plotted = [t for t in details.score_tables if select_plotted_groups(t, settings.min_group_size)]
    if not plotted:
        return
    yield element(
        "p",
        "Under demographic parity, the distributions on the left coincide and the ratios on the "
        "right stay near 1 at every threshold. Ratios of small groups and at high thresholds vary "
        "by chance. The largest groups are shown.",
    )
    for tables in plotted:
        yield element("h3", tables.attribute)
        description = f"Score distributions and selection ratios by {tables.attribute}"
        yield element("img", src=render_score_figure(tables, settings), alt=description)


def _render_settings(settings: AuditSettings, details: AuditDetails) -> Iterator[Markup]:
    yield element("p", f"The predictions for {settings.row_count:,} rows were held to these rules.")
    rules = [
        f"{format_criterion(n).capitalize()}: {text}." for n, text in settings.criteria.items()
    ]
    if settings.max_dependence is not None:
        rules.append(
            f"The limit on departures from each of these is a dependence of "
            f"{printing.format_limit(settings.max_dependence)}. "
            "Dependence (the maximal correlation) runs from 0, where the predictions say nothing "
            "about the group, to 1, where they identify it. Approving 55% of one group and 45% of "
            "another is a dependence of 0.1. The limit applies to each attribute as a whole, and "
            "to each group, range, extreme and frequent value of it against all other rows."
        )
    if settings.min_ratio:
        rules.append(
            f"No group may get a decision at less than {settings.min_ratio:g} times the rate of "
            "another group. Derived subgroups are checked for a violation against the other rows."
            + (
                ""
                if settings.is_ratio_stated
                else " Without a threshold, scores are checked for a "
                "violation at several cuts, and no ratio is certified."
            )
        )
    for name, limit in settings.max_gap.items():
        rules.append(
            f"Two groups' {METRIC_TEXTS[name][0].lower()} may differ by at most {limit:g}."
        )
    if settings.given:
        rules.append(
            f"Only rows that are equal in {', '.join(settings.given)} were compared, because "
            "the auditor declared these to be legitimate factors. The tables of rates and the "
            "figures of scores are not adjusted for them."
        )
    yield render_list(rules)
    if settings.design:
        text = f"The figures and their intervals follow the sampling design: {settings.design}."
        yield element("p", text)
    risk = f"{100 * (1 - settings.conf_level):.3g}%"
    text = f"The chances of a wrong failure and of a wrong pass are each limited to {risk}."
    yield element("p", text)


def _render_exclusions(settings: AuditSettings, details: AuditDetails) -> Iterator[Markup]:
    items: list[object] = [
        "Attributes other than those above, and combinations of more than "
        f"{settings.intersections} of them.",
        "Whether these rows represent the people that the model will be used on, whether the true "
        "outcomes are themselves biased, why a difference arises, and whether it is lawful.",
    ]
    if settings.omitted_criteria:
        items.append(f"These rules: {', '.join(map(format_criterion, settings.omitted_criteria))}.")
    items += [
        f"{e.attribute}, {format_criterion(e.criterion)}. {e.text}"
        for e in details.exclusions.head(MAX_LISTED_FINDINGS).itertuples()
    ]
    yield render_list(items)
    dropped = details.dropped_rows
    counts = dropped.filter(like="missing_")
    dropped = dropped[counts.any(axis=1) | dropped["group"].isna()]
    if dropped.empty:
        yield element("p", "No row had a missing value.")
        return
    yield element("p", "Rows were left out of the comparisons that needed a missing value.")
    titles = {"y_pred": "No prediction", "y_true": "No true outcome", "given": "No factor"}
    titles["design"] = "No time, cluster or weight"
    headings = [titles[name.removeprefix("missing_")] for name in counts]
    rows = dropped.fillna({"group": "(attribute missing)"}).itertuples(index=False)
    yield render_table(["Attribute", "Group", "Rows", *headings], rows)

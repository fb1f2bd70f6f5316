"""The verdict of one hypothesis, and the sentences that explain it."""

from typing import Any, NamedTuple

import numpy as np

from depstat.data.design import MIN_RELIABLE_CLUSTERS
from depstat.fairness.comparisons.groups import (
    FairnessHypothesis,
    GroupEstimate,
    format_group_estimates,
    get_overall_estimate,
    get_upper_limit,
    join_labels,
)
from depstat.fairness.comparisons.sampling import count_clusters

MAX_LISTED_RATIOS = 3


class Finding(NamedTuple):
    """A reason for the verdict "exceeds" or "undecided", or with None an exclusion or a remark."""

    verdict: str | None
    text: str


def summarize_groups(estimates: list[GroupEstimate], min_size: int) -> dict[str, Any]:
    """Return the headline fields, which no group under `min_size` rows sets."""
    groups = [e for e in estimates if e.group is not None and e.estimate >= 0]
    groups = [e for e in groups if e.n_obs >= min_size]
    # Among many derived subgroups, one has a high estimate by chance.
    groups = [e for e in groups if e.kind in ("group", "range") or e.is_required or e.lower_limit]
    worst = max(groups, key=lambda e: (e.lower_limit, e.estimate), default=None)
    return {
        "worst_group": worst.group if worst else None,
        "group_estimate": worst.estimate if worst else np.nan,
        "upper_limit": get_upper_limit(estimates),
    }


def list_findings(hypothesis: FairnessHypothesis, estimates: list[GroupEstimate]) -> list[Finding]:
    limit, min_ratio = hypothesis.limit, hypothesis.min_ratio
    estimates, findings = sorted(estimates, key=lambda e: -e.lower_limit), []

    def add_finding(verdict: str | None, heading: str, listed: list[GroupEstimate]) -> None:
        if listed:
            findings.append(Finding(verdict, f"{heading}: {format_group_estimates(listed)}."))

    exceeding = [e for e in estimates if e.exceeds_limit(limit)]
    add_finding(
        "exceeds", "Exceeds the limit", [e for e in exceeding if e.kind != "fine structure"]
    )
    add_finding(
        "exceeds",
        "Rows with equal or adjacent scores share their group, so the exact score reveals it",
        [e for e in exceeding if e.kind == "fine structure"],
    )
    violating = [e for e in estimates if e.violates_ratio(min_ratio)]
    if violating:
        violating.sort(key=lambda e: (e.kind != "group", e.ratio and e.ratio.upper_limit))
        condition = " at equal `given`" if hypothesis.has_factors else ""
        rates = [
            e.ratio.format_rates() + (f" where {e.stratum}" if e.stratum else condition)
            for e in violating
            if e.ratio
        ]
        text = join_labels(rates, MAX_LISTED_RATIOS, "; ")
        findings.insert(0, Finding("exceeds", f"A ratio of rates is below {min_ratio:g}: {text}."))
    if limit is None:
        overall = get_overall_estimate(estimates, 0)
        outliers = [e for e in estimates if e.group is not None and e.lower_limit > 2 * overall]
        add_finding(None, "Over twice the overall estimate", outliers)
    undecided = [e for e in estimates if e.get_verdict(limit, min_ratio) == "undecided"]
    if suspects := [
        e.ratio for e in undecided if e.is_possible_violation and e.ratio and e.ratio.violation > 1
    ]:
        text = join_labels([r.format_rates() for r in suspects], MAX_LISTED_RATIOS, "; ")
        findings.append(
            Finding("undecided", f"A ratio of rates may be below {min_ratio:g}: {text}.")
        )
    undecided = [e for e in undecided if limit and e.upper_limit > limit]
    for heading, is_large in (("Too few rows", False), ("Too near the limit", True)):
        listed = [e for e in undecided if e.is_certifiable(limit or 0) == is_large]
        add_finding("undecided", f"{heading} for a verdict", listed)
    if limit is not None and not hypothesis.sensitive.is_intersection:
        certified_count = sum(e.n_obs for e in estimates if e.kind == "attribute" and e.is_required)
        if certified_count < hypothesis.sample.n / 2:
            text = "Most rows are in strata of `given` that are too small for a verdict."
            findings.append(Finding("undecided", text))
    if (count := count_clusters(hypothesis.sample.x.design)) < MIN_RELIABLE_CLUSTERS:
        text = f"{count} clusters are too few to certify, which requires {MIN_RELIABLE_CLUSTERS}."
        findings.append(Finding(None if limit is None else "undecided", text))
    min_size, groups = hypothesis.limits.min_group_size, hypothesis.sensitive.partitions[0]
    sizes = zip(groups.labels, hypothesis.group_sizes, strict=True)
    small_groups = [f"{label!r} ({size:,} rows)" for label, size in sizes if size < min_size]
    if small_groups and groups.kind == "group":
        findings.append(
            Finding(None, f"Under {min_size} rows, so not certified: {join_labels(small_groups)}.")
        )
    return findings


def downgrade_verdicts(
    findings: list[Finding], groups: list[dict[str, Any]]
) -> tuple[list[Finding], list[dict[str, Any]]]:
    """Change "exceeds" to "undecided", for series whose persistence can explain the dependence."""
    remark = " Unrelated series of this persistence can drift together as much."
    return (
        [Finding("undecided", f.text + remark) if f.verdict == "exceeds" else f for f in findings],
        [g | {"verdict": "undecided"} if g["verdict"] == "exceeds" else g for g in groups],
    )


def list_exclusions(hypothesis: FairnessHypothesis, estimates: list[GroupEstimate]) -> list[str]:
    """Describe the comparisons that could only show a violation."""
    verdicts = [e.get_verdict(hypothesis.limit, hypothesis.min_ratio) for e in estimates]
    small = [e for e, verdict in zip(estimates, verdicts, strict=True) if verdict == "too small"]
    if not (small := [e for e in small if e.kind != "fine structure"]):
        return []
    labels = join_labels([e.format_label() for e in sorted(small, key=lambda e: -e.n_obs)], 4)
    return [f"Checked for a violation, but too small to certify: {labels}."]

"""The limits of `max_gap` on the difference between two groups in a rate."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from depstat.fairness.audit.findings import UNPROVEN, format_bounds
from depstat.fairness.audit.metrics import RowMetric
from depstat.fairness.audit.subjects import AuditedAttribute
from depstat.fairness.comparisons import rates
from depstat.fairness.comparisons.ratios import iter_worst_pairs
from depstat.fairness.comparisons.sample_size import compute_null_bound, estimate_growth
from depstat.fairness.comparisons.subgroups import (
    PRIMARY_KINDS,
    get_second_largest_size,
    mark_required_groups,
)
from depstat.fairness.limits import FairnessLimits
from depstat.fairness.verdicts import get_worst_verdict, judge_bounds
from depstat.results.audit.details import METRIC_TEXTS, Finding, format_row_count


def select_limited_metrics(metrics: list[RowMetric], name: str) -> list[RowMetric]:
    """Return the rate `name` of the positive class or, without one, that of each class."""
    named = [metric for metric in metrics if metric.name == name]
    if not named:
        raise ValueError(
            f"`max_gap` limits {name!r}, which these inputs do not define. Pass `y_true` and "
            "its `pos_label`, and a `threshold` for scores."
        )
    return [metric for metric in named if metric.label is None] or named


def compare_gaps(
    subject: AuditedAttribute, name: str, limits: FairnessLimits, alpha: float
) -> tuple[dict[str, Any], list[Finding]]:
    """Return the record and the findings of one rate. Its lower limits share `alpha`."""
    metrics = select_limited_metrics(subject.row_metrics, name)
    results = [_compare_groups(subject, m, limits, alpha / len(metrics)) for m in metrics]
    findings = [finding for result in results for finding in result]
    is_exempt = not findings and subject.sensitive.is_intersection
    record = {
        "verdict": "too small" if is_exempt else get_worst_verdict(f.verdict for f in findings),
        "n_obs": subject.groups.counts.sum(),
        "upper_limit": max((f.upper_limit for f in findings), default=1.0),
        "gap": max((f.estimate for f in findings if f.estimate >= 0), default=np.nan),
    }
    return record, [finding for finding in findings if finding.verdict != "within"]


def _compare_groups(
    subject: AuditedAttribute, metric: RowMetric, limits: FairnessLimits, alpha: float
) -> list[Finding]:
    """Describe each group that must be certified, or that is below another by over the limit."""
    partition, limit = subject.groups, (limits.max_gap or {})[metric.name]
    sizes, codes = metric.count_rows(partition), np.arange(len(partition.labels))

    def estimate_gaps(alpha: float) -> rates.Interval:
        sides = metric.estimate_groups(partition, subject.design, alpha, codes)
        own, other = (side._replace(estimate=np.nan_to_num(side.estimate)) for side in sides)
        return rates.estimate_difference(other, own)

    means = metric.estimate_means(partition, subject.design, alpha / len(codes))
    overall = np.nansum(sizes * means.estimate) / max(sizes.sum(), 1)
    gaps = estimate_gaps(1 - limits.conf_level)
    lower_limits = estimate_gaps(alpha / max(len(codes) * (len(codes) - 1), 1)).low
    is_required = mark_required_groups(partition.counts, limits.min_group_size)
    if partition.kind == "intersection":  # only cells that are large enough to certify
        is_required &= means.high - means.low <= limit
    pairs = dict(iter_worst_pairs(gaps.high, partition.counts, is_required))
    pairs = {code: pair for code, pair in pairs.items() if lower_limits[pair] <= limit}
    shortfalls = np.floor(sizes * np.fmax(np.fmax(overall - means.high, means.low - overall), 0))
    for code in np.argsort(-shortfalls, kind="stable").tolist():  # a pair goes to the more affected
        below, above = (
            (code, int(lower_limits[code].argmax())),
            (int(lower_limits[:, code].argmax()), code),
        )
        pair = max(below, above, key=lower_limits.__getitem__)
        if lower_limits[pair] > limit and pair not in pairs.values():
            pairs[code] = pair
    findings, title = [], METRIC_TEXTS[metric.name][0].lower()
    title += "" if metric.label is None else f" of class {metric.label}"
    for code, (i, j) in pairs.items():
        gap, low, high = map(float, gaps.take((i, j)))
        verdict = judge_bounds(lower_limits[i, j], high, limit, is_required=True)
        is_significant, other = lower_limits[i, j] > 0, i + j - code
        rate, reference_rate = means.estimate[[code, other]]
        conclusion = f"above the limit of {limit:g}"
        if verdict != "exceeds":
            conclusion = conclusion + UNPROVEN if low > limit else f"which may be {conclusion}"
        text = (
            f"In {format_row_count(sizes[code])} with {subject.name} = {partition.labels[code]}, "
            f"the {title} is {rate:.1%}, against {reference_rate:.1%} for {subject.name} = "
            f"{partition.labels[other]}: a gap of {format_bounds(gap, low, high, 3)}, {conclusion}."
        )
        if not sizes[[i, j]].all():
            gap = np.nan
            label = partition.labels[j if sizes[i] else i]
            text = f"No row with {subject.name} = {label} defines the {title}."
        growth = estimate_growth(
            estimate=gap,
            bound=high,
            limit=limit,
            is_significant=is_significant,
            conf_level=limits.conf_level,
            null_bound=compute_null_bound(
                (high - low) / 2 / scipy.special.ndtri(limits.conf_level), limits.conf_level
            ),
        )
        finding = Finding(
            subject.name,
            f"{metric.name} gap",
            verdict,
            "max_gap",
            text,
            group=partition.labels[code],
            n_obs=int(sizes[code]),
            estimate=gap,
            lower_limit=low,
            upper_limit=high,
            limit=limit,
            outcome=title,
            rate=rate,
            reference=partition.labels[other],
            reference_rate=reference_rate,
            n_affected=shortfalls[code] if is_significant else np.nan,
            is_stated=partition.kind in PRIMARY_KINDS,
            is_primary=partition.kind in PRIMARY_KINDS,
        )
        size = int(partition.counts[code])
        is_exemptible = size < get_second_largest_size(partition.counts) and not (
            low > limit or (is_significant and gap > limit)
        )
        findings.append(
            replace(
                finding,
                group_size=size,
                growth=np.nan if np.isnan(gap) else growth,
                is_exemptible=is_exemptible,
            )
        )
    return findings

"""The fairness audit."""

from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

__lazy_modules__ = ["pandas"]

import pandas as pd

from depstat.backend import Seed
from depstat.data.design_arguments import DesignArguments
from depstat.fairness.audit import advice
from depstat.fairness.audit.cases import build_case, select_criteria
from depstat.fairness.audit.chart import build_chart
from depstat.fairness.audit.decisions import read_decision_rule
from depstat.fairness.audit.explanation import explain_dependence
from depstat.fairness.audit.findings import sort_findings
from depstat.fairness.audit.gaps import select_limited_metrics
from depstat.fairness.audit.inputs import AuditData, read_audit_data
from depstat.fairness.audit.metrics import build_row_metrics, measure_performance
from depstat.fairness.audit.records import AuditRecords
from depstat.fairness.audit.subjects import (
    AuditedAttribute,
    iter_score_tables,
    iter_subjects,
    tabulate_dropped_rows,
    tabulate_group_metrics,
)
from depstat.fairness.comparisons.groups import allocate_error_rate
from depstat.fairness.criteria import CRITERIA
from depstat.fairness.limits import DEFAULT_MIN_GROUP_SIZE, FairnessLimits
from depstat.fairness.verdicts import get_worst_verdict
from depstat.results.audit import Audit
from depstat.results.audit.details import AuditDetails, AuditSettings
from depstat.validation import as_generator


def fairness_audit(
    *,
    y_true: Any = None,
    y_pred: Any,
    sensitive_features: Any,
    data: Any = None,
    criterion: str | Sequence[str] | None = None,
    pos_label: Any = None,
    max_dependence: float | Mapping[Any, float] | None = None,
    threshold: float | None = None,
    min_ratio: float | None = 0.8,
    max_gap: Mapping[str, float] | None = None,
    intersections: int = 2,
    min_group_size: int = DEFAULT_MIN_GROUP_SIZE,
    given: Any = None,
    time: Any = None,
    cluster: Any = None,
    freq_weights: Any = None,
    sample_weight: Any = None,
    conf_level: float = 0.95,
    rng: Seed = None,
) -> Audit:
    """Measure the dependence of predictions on sensitive attributes, and compare it with limits.

    Use rows that the model was not trained on. A row is dropped only from the comparisons that
    need one of its missing values, and is counted in its group.

    Parameters
    ----------
    y_true : array_like, optional
        The true labels or values. Every criterion except demographic parity requires them.
    y_pred : array_like
        Scores, probabilities or decisions. One column of scores is the score of `pos_label`.
        Several columns are evaluated jointly.
    sensitive_features : array_like, series or frame
        One column for each attribute. Text, categories, and numbers with at most 12 distinct
        values define groups; other numbers are continuous.
    data : frame, optional
        With it, every argument that has a value for each row may be a column name, or a list of
        names.
    criterion : str or list of str, optional
        One or more of "demographic_parity", "equalized_odds", "equal_opportunity" and
        "calibration". The default is every criterion that applies to the data.
    pos_label : object, optional
        The favorable label. Without it, no outcome is called favorable, and the positive label is
        1, True or "yes", for 0/1, -1/1, boolean or yes/no labels.
    max_dependence : float or dict, optional
        A limit on the maximal correlation, or one for each attribute by name. It applies to the
        whole attribute, and at equal weight against the rest to each group, intersection,
        frequent integer value, quartile and tail. The verdict is "exceeds" if a lower confidence
        limit is above it, "within" if no required upper limit is, and otherwise "undecided".
    threshold : float, optional
        Scores at or above it are positive decisions, for rates and for `min_ratio`. Without it, no
        ratio of scores is certified: `min_ratio` only looks for violations at 11 quantiles from
        1% to 99%, and rates are shown at 0.5 for probabilities.
    min_ratio : float or None
        The four-fifths rule, under demographic parity: each group's rate of each decision must be
        at least this multiple of every other group's. "within" certifies it. Derived subgroups
        are checked for a violation against the remaining rows. None disables the rule.
    max_gap : dict, optional
        Limits on the difference between any two groups in "selection_rate", "tpr", "fpr",
        "precision" or "accuracy", such as ``{"fpr": 0.02}``.
    intersections : int
        The largest number of attributes in an intersection. 1 audits each attribute alone.
    min_group_size : int
        A smaller group can exceed a limit by an exact test, but it need not be certified and sets
        no headline figure. It counts rows, with `freq_weights`, and not clusters or survey weights.
    given : array_like, series or frame, optional
        Legitimate factors. Every criterion then compares only rows that are equal in them.
    time : array_like or bool, optional
        The time of each row. True takes the row order, and False declares the rows independent.
        The default uses a pandas DatetimeIndex or PeriodIndex if there is one. Serial dependence
        widens the intervals; trends and cycles are not removed.
    cluster : array_like, optional
        Rows with the same label, such as those of one person, may depend on each other.
    freq_weights : array_like, optional
        Integer counts, which give the same result as repeating each row.
    sample_weight : array_like, optional
        Survey weights, whose scale has no effect. Rates, quantiles and estimates are weighted.
    conf_level : float
        The confidence level of the intervals. One minus it bounds the probability of a wrong
        "exceeds" over the whole audit, and that of a wrong "within".
    rng : int, Generator or None
        The seed of the p-values. The estimates and verdicts are deterministic.

    Returns
    -------
    Audit
        One row for each attribute or intersection, and each criterion.

    Examples
    --------
    >>> group = ["a", "b"] * 100
    >>> fairness_audit(y_pred=[1, 0] * 100, sensitive_features=group, max_dependence=0.1).verdict
    'exceeds'
    """
    design_arguments = DesignArguments(time, cluster, freq_weights, sample_weight)
    arguments = y_true, y_pred, sensitive_features, given, pos_label, design_arguments, data
    columns = read_audit_data(*arguments, detects_classes=threshold is None)
    limits = FairnessLimits(
        max_dependence=max_dependence,
        min_ratio=min_ratio,
        max_gap=max_gap,
        threshold=columns.convert_threshold(threshold),
        intersections=intersections,
        min_group_size=min_group_size,
        conf_level=conf_level,
    )
    generator = as_generator(rng)
    limits.check_attribute_names([attribute.columns[0].name for attribute in columns.attributes])
    criteria = select_criteria(criterion, pos_label, columns)
    rule = read_decision_rule(columns, pos_label, limits.threshold)
    row_metrics, gap_names = build_row_metrics(columns, rule, pos_label), list(max_gap or {})
    for name in gap_names:
        select_limited_metrics(row_metrics, name)
    subjects = list(iter_subjects(columns, limits, row_metrics))
    cases = deque(build_case(s, c, columns, limits) for s in subjects for c in criteria)
    has_stated_ratio = any(case.hypothesis.is_ratio_stated for case in cases)
    error_rate = (1 - conf_level) / (2 if gap_names else 1)
    alphas = allocate_error_rate([case.hypothesis for case in cases], error_rate)
    records = AuditRecords(limits, rule, columns.design)
    while cases:  # each case is released with its cached features
        records.add_case(cases.popleft(), alphas, generator)
    for subject, name in product(subjects, gap_names):
        records.add_gap(subject, name, error_rate / len(subjects) / len(gap_names))
    settings = AuditSettings(
        row_count=len(columns.predictions.is_present),
        design=columns.design.text,
        criteria={c.name: c.description for c in criteria},
        omitted_criteria=[name for name in CRITERIA if all(c.name != name for c in criteria)],
        given=[column.name for column in columns.factors.columns] if columns.factors else [],
        pos_label=None if pos_label is None else str(pos_label),
        max_dependence=max_dependence,
        min_ratio=min_ratio if any(c.has_ratio_rule for c in criteria) else None,
        is_ratio_stated=has_stated_ratio,
        max_gap=dict(max_gap or {}),
        threshold=None if threshold is None else float(str(threshold)),
        metric_threshold=rule.metric_threshold,
        min_group_size=limits.min_group_size,
        intersections=limits.intersections,
        conf_level=conf_level,
    )
    performance = measure_performance(columns, row_metrics, pos_label)
    details = _collect_details(settings, records, subjects, columns, performance)
    return Audit(settings, details, partial(explain_dependence, columns, criteria))


def _collect_details(
    settings: AuditSettings,
    records: AuditRecords,
    subjects: list[AuditedAttribute],
    data: AuditData,
    performance: dict[str, float],
) -> AuditDetails:
    # Several criteria can have the same remark.
    distinct = {(f.attribute, f.text): f for f in reversed(records.findings)}
    findings, limits = sort_findings(list(distinct.values())[::-1]), records.limits
    verdict = get_worst_verdict(record["verdict"] for record in records.results)
    required_rows, size = (
        advice.tabulate_required_rows(findings),
        advice.find_certifying_size(findings),
    )
    exemption = None if size is None else (size, advice.compute_coverage(subjects, size))
    return AuditDetails(
        verdict=verdict,
        coverage=advice.compute_coverage(subjects, limits.min_group_size),
        exemption=exemption,
        next_step=advice.format_next_step(verdict, findings, required_rows, exemption),
        results=_build_frame(records.results),
        groups=_build_frame(records.groups),
        findings=findings,
        required_rows=required_rows,
        chart=build_chart(records, findings, settings.is_ratio_stated),
        exclusions=pd.DataFrame(records.exclusions, columns=["attribute", "criterion", "text"]),
        metrics=tabulate_group_metrics(subjects, data, limits),
        dropped_rows=tabulate_dropped_rows(subjects, data),
        score_tables=list(iter_score_tables(subjects, data)),
        performance=performance,
    )


def _build_frame(records: list[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(records)
    return frame.drop(columns="verdict") if frame["verdict"].isna().all() else frame

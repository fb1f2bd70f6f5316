"""The fairness audit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import nan
from typing import Any

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.backend import Seed
from depstat.conditioning.series.model import MIN_SERIES_ROWS
from depstat.data.design import MIN_CLUSTERS, Design
from depstat.data.design_arguments import DesignArguments
from depstat.data.reading import Mask
from depstat.effect import estimate_effect
from depstat.fairness.audit import metrics
from depstat.fairness.audit.decisions import has_labels, mark_favorable_decisions, warn_if_inverted
from depstat.fairness.audit.findings import (
    Finding,
    downgrade_verdicts,
    list_exclusions,
    list_findings,
    summarize_groups,
)
from depstat.fairness.audit.inputs import AuditData, read_audit_data
from depstat.fairness.audit.subjects import (
    AuditedAttribute,
    iter_score_tables,
    iter_subjects,
    tabulate_dropped_rows,
    tabulate_group_metrics,
)
from depstat.fairness.comparisons.groups import (
    FairnessHypothesis,
    GroupEstimate,
    build_hypothesis,
    estimate_hypotheses,
    join_labels,
)
from depstat.fairness.comparisons.sampling import AuditDesign, count_clusters
from depstat.fairness.criteria import CRITERIA, Criterion
from depstat.fairness.limits import DEFAULT_MIN_GROUP_SIZE, FairnessLimits, format_limit
from depstat.inference import ResamplingBudget, run_test
from depstat.measures import Adaptive
from depstat.planning import plan_analysis
from depstat.results.audit.details import AuditDetails
from depstat.results.audit.result import Audit, get_worst_verdict
from depstat.validation import as_generator, check_choice, check_fraction

RESAMPLING_BUDGET = ResamplingBudget(1999, max_exceedances=30, max_operations=3e9)
DEFAULT_PROBABILITY_THRESHOLD = 0.5


def fairness_audit(
    *,
    y_true: Any = None,
    y_pred: Any,
    sensitive_features: Any,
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
    criterion : str or list of str, optional
        One or more of "demographic_parity", "equalized_odds", "equal_opportunity" and
        "calibration". The default is every criterion that applies to the data.
    pos_label : object, optional
        The favorable label. The default is 1, True or "yes", for 0/1, -1/1, boolean or yes/no
        labels.
    max_dependence : float or dict, optional
        A limit on the maximal correlation, or one for each attribute by name. It applies to the
        whole attribute, and at equal weight against the rest to each group, intersection,
        frequent integer value, quartile and tail. The verdict is "exceeds" if a lower confidence
        limit is above it, "within" if no required upper limit is, and otherwise "undecided".
    threshold : float, optional
        Scores at or above it are favorable decisions, for rates and for `min_ratio`. By default,
        `min_ratio` cuts scores at 11 quantiles from 1% to 99%, and `get_group_metrics` cuts
        probabilities at 0.5.
    min_ratio : float or None
        The four-fifths rule, under demographic parity. The verdict is "exceeds" if a group's rate
        of either outcome is shown to be below this multiple of the highest group's rate. Other
        subgroups are compared with the remaining rows. None disables the rule.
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
    limits = FairnessLimits(
        max_dependence=max_dependence,
        min_ratio=min_ratio,
        threshold=threshold,
        intersections=intersections,
        min_group_size=min_group_size,
        conf_level=conf_level,
    )
    generator = as_generator(rng)
    design_arguments = DesignArguments(time, cluster, freq_weights, sample_weight)
    data = read_audit_data(y_true, y_pred, sensitive_features, given, pos_label, design_arguments)
    limits.check_attribute_names([attribute.columns[0].name for attribute in data.attributes])
    criteria = _select_criteria(criterion, pos_label, data)
    row_metrics, metric_threshold = _build_metrics(data, pos_label, threshold)
    gap_limits = _check_gap_limits(max_gap, row_metrics)
    subjects = list(iter_subjects(data, limits, row_metrics))
    cases = [_build_case(subject, c, data, limits) for subject in subjects for c in criteria]
    error_rate = (1 - conf_level) / (2 if gap_limits else 1)
    results = estimate_hypotheses([case.hypothesis for case in cases], error_rate)
    records, group_records, finding_records, exclusions = [], [], [], []
    for case, estimates in zip(cases, results, strict=True):
        hypothesis = case.hypothesis
        key = {"attribute": case.subject.name, "criterion": hypothesis.criterion.name}
        findings = list_findings(hypothesis, estimates) + _list_incomplete_groups(case)
        test = _test_hypothesis(hypothesis, data.design, generator)
        groups = [_describe_group(e, hypothesis) for e in estimates if e.group is not None]
        if data.design.is_too_persistent and test["pvalue"] > 1 - conf_level:
            findings, groups = downgrade_verdicts(findings, groups)
        has_decisions = metric_threshold == threshold
        records.append(
            key
            | test
            | {"n_obs": hypothesis.sample.n, "n_dropped": case.dropped_count}
            | _compare_decision_rates(case, has_decisions=has_decisions)
            | summarize_groups(estimates, limits.min_group_size)
            | _summarize_findings(findings, _get_default_verdict(hypothesis, estimates))
        )
        group_records += [key | group for group in groups]
        finding_records += [key | finding._asdict() for finding in findings]
        exclusions += [key | {"text": text} for text in list_exclusions(hypothesis, estimates)]
    for subject in subjects:
        alpha = error_rate / len(subjects) / max(len(gap_limits), 1)
        for gap in metrics.iter_gap_records(
            subject.row_metrics,
            subject.groups,
            subject.design,
            gap_limits,
            limits.min_group_size,
            conf_level,
            alpha,
        ):
            key = {"attribute": subject.name, "criterion": f"{gap.pop('metric')} gap"}
            records.append(key | gap | {"n_obs": subject.groups.counts.sum()})
            if gap["verdict"] != "within":
                finding_records.append(key | {"verdict": gap["verdict"], "text": gap["note"] + "."})
    details = AuditDetails(
        row_count=len(data.predictions.is_present),
        design_text=data.design.text,
        limit_text=None if max_dependence is None else format_limit(max_dependence),
        min_ratio=min_ratio if any(c.has_ratio_rule for c in criteria) else None,
        max_gap=gap_limits,
        threshold=metric_threshold,
        min_group_size=limits.min_group_size,
        intersections=limits.intersections,
        factor_names=[column.name for column in data.factors.columns] if data.factors else [],
        criteria={c.name: c.description for c in criteria},
        omitted_criteria=[name for name in CRITERIA if all(c.name != name for c in criteria)],
        findings=pd.DataFrame(
            finding_records, columns=["attribute", "criterion", "verdict", "text"]
        ),
        exclusions=pd.DataFrame(exclusions, columns=["attribute", "criterion", "text"]),
        metrics=tabulate_group_metrics(subjects, data, limits),
        dropped_rows=tabulate_dropped_rows(subjects, data),
        score_tables=list(iter_score_tables(subjects, data)),
    )
    frames = (_drop_empty_verdicts(pd.DataFrame(rows)) for rows in (records, group_records))
    return Audit(next(frames), next(frames), details, max_dependence, conf_level)


def measure_worst_dependence(
    y_true: Any, y_pred: Any, sensitive_features: Any, criterion: str, pos_label: Any
) -> float:
    """Return the largest estimate of any attribute or pair, or lower limit of any subgroup."""
    limits = FairnessLimits(max_dependence=None, min_ratio=None)
    data = read_audit_data(y_true, y_pred, sensitive_features, None, pos_label)
    (selected,) = _select_criteria(criterion, pos_label, data)
    cases = [_build_case(s, selected, data, limits) for s in iter_subjects(data, limits, {})]
    results = estimate_hypotheses([case.hypothesis for case in cases], 1 - limits.conf_level)
    values = [e.estimate if e.kind == "attribute" else e.lower_limit for r in results for e in r]
    return float(np.nanmax(values))


@dataclass(frozen=True, eq=False)
class CompleteCaseHypothesis:
    """A hypothesis about `subject`, on the rows that have every value that it needs."""

    subject: AuditedAttribute
    hypothesis: FairnessHypothesis
    is_complete: Mask

    @property
    def dropped_count(self) -> int:
        return int((~self.is_complete).sum())


def _select_criteria(
    names: str | Sequence[str] | None, pos_label: Any, data: AuditData
) -> list[Criterion]:
    criteria = []
    for name in [] if names is None else np.atleast_1d(np.array(names, dtype=object)).tolist():
        check_choice("criterion", name, CRITERIA)
        if CRITERIA[name].requires_target and data.target is None:
            raise ValueError(
                f"`criterion` is {name!r}, which requires the true labels. Pass `y_true`."
            )
        criteria.append(CRITERIA[name](pos_label))
    defaults = (criterion_type(pos_label) for criterion_type in CRITERIA.values())
    criteria = criteria or [c for c in defaults if c.is_applicable(data.present_target)]
    for criterion in criteria:
        criterion.select_rows(data.present_target)  # validates `pos_label`
    return criteria


def _build_metrics(
    data: AuditData, pos_label: Any, threshold: float | None
) -> tuple[dict[str, metrics.RowMetric], float | None]:
    """Return the metrics of the rows, and the threshold at which they cut the scores."""
    predictions, target = data.predictions.present, data.present_target
    column, *other_columns = predictions.columns
    is_score = column.kind == "number" and not (other_columns or has_labels(column))
    is_classification = target is None or target.n_levels <= 2
    if threshold is None and is_score and is_classification:
        is_probability = column.data.min() >= 0 and column.data.max() <= 1
        threshold = DEFAULT_PROBABILITY_THRESHOLD if is_probability else None
    is_favorable = mark_favorable_decisions(predictions, target, pos_label, threshold)
    has_prediction = data.predictions.is_present
    has_target = data.target.is_present if data.target else np.zeros_like(has_prediction)
    if is_score and target and target.n_levels == 2 and pos_label is not None:
        scores = column.take(has_target[has_prediction])
        warn_if_inverted(scores, target.take(has_prediction[has_target]), pos_label)
    arguments = predictions, has_prediction, is_favorable, target, has_target, pos_label
    return metrics.build_row_metrics(*arguments), threshold


def _check_gap_limits(max_gap: Any, row_metrics: Mapping[str, Any]) -> dict[str, float]:
    if max_gap is not None and not isinstance(max_gap, Mapping):
        raise ValueError(f'`max_gap` is {max_gap!r}. Give a dict, such as {{"fpr": 0.02}}.')
    for name, limit in (max_gap or {}).items():
        check_choice("max_gap", name, metrics.RATE_METRICS)
        check_fraction("max_gap", limit, 0.02)
        if name not in row_metrics:
            raise ValueError(
                f"`max_gap` limits {name!r}, which these inputs do not define. Pass `y_true` and "
                "its `pos_label`, and a `threshold` for scores."
            )
    return dict(max_gap or {})


def _build_case(
    subject: AuditedAttribute, criterion: Criterion, data: AuditData, limits: FairnessLimits
) -> CompleteCaseHypothesis:
    target = data.target if criterion.requires_target else None
    variables = filter(None, [data.predictions, target, data.factors])
    is_complete = np.logical_and.reduce([subject.is_present, *(v.is_present for v in variables)])
    if (count := is_complete.sum()) < 3:
        raise ValueError(
            f"`{subject.name}` has {count} complete rows for {criterion.name!r}. Give at least 3."
        )
    is_kept = is_complete[subject.is_present]
    hypothesis = build_hypothesis(
        criterion,
        data.predictions.select_rows(is_complete),
        subject.sensitive if is_kept.all() else subject.sensitive.take(is_kept),
        target.select_rows(is_complete).columns[0] if target else None,
        limits,
        factors=data.factors.select_rows(is_complete) if data.factors else None,
        group_sizes=subject.groups.counts,
    )
    return CompleteCaseHypothesis(subject, hypothesis, is_complete)


def _list_incomplete_groups(case: CompleteCaseHypothesis) -> list[Finding]:
    """Name the subgroups that lost most of their rows, whose remaining rows may be atypical."""
    is_dropped, labels = ~case.is_complete[case.subject.is_present], []
    for partition in case.subject.sensitive.partitions if is_dropped.any() else []:
        sizes, dropped = partition.counts, partition.sum_rows(is_dropped).astype(np.int64)
        is_incomplete = (2 * dropped > sizes) & (sizes >= case.hypothesis.limits.min_group_size)
        for i in np.flatnonzero(is_incomplete):
            labels.append(f"{partition.labels[i]!r} ({dropped[i]:,} of {sizes[i]:,} rows)")
    verdict = None if case.hypothesis.limit is None else "undecided"
    text = f"Most rows were dropped for missing values: {join_labels(labels)}."
    return [Finding(verdict, text)] if labels else []


def _test_hypothesis(
    hypothesis: FairnessHypothesis, design: AuditDesign, rng: np.random.Generator
) -> dict[str, float]:
    sample, statistic, pvalue = hypothesis.sample, 0.0, 1.0
    if count_clusters(sample.x.design) < MIN_CLUSTERS:
        interval = {"conf_low": 0.0, "conf_high": 1.0}
        return {"estimate": nan, **interval, "statistic": statistic, "pvalue": pvalue}
    plan = plan_analysis(sample)
    if not sample.is_constant and sample.n >= 3:
        outcome = run_test(Adaptive(), plan, "auto", RESAMPLING_BUDGET, rng)
        statistic, pvalue = outcome.statistic, outcome.pvalue
        times = hypothesis.sensitive.column.design.times
        if (
            design.is_too_persistent
            and times is not None
            and len(np.unique(times)) >= MIN_SERIES_ROWS
        ):
            # Blocks of random walks are not independent, so their innovations must be related too.
            series = plan_analysis(sample.with_design(Design(times=times)))
            pvalue = max(
                pvalue, run_test(Adaptive(), series, "auto", RESAMPLING_BUDGET, rng).pvalue
            )
    effect = estimate_effect(plan, hypothesis.limits.conf_level)
    interval = {"conf_low": effect.low, "conf_high": 1.0 if sample.y.is_constant else effect.high}
    return {"estimate": effect.estimate, **interval, "statistic": statistic, "pvalue": pvalue}


def _compare_decision_rates(
    case: CompleteCaseHypothesis, *, has_decisions: bool
) -> dict[str, float]:
    subject, criterion = case.subject, case.hypothesis.criterion
    metric = subject.row_metrics.get(criterion.headline_metric or "") if has_decisions else None
    min_size = case.hypothesis.limits.min_group_size
    rates = metrics.compare_headline_rates(metric, subject.groups, subject.design, min_size)
    comparisons = {} if rates is None else criterion.compare_rates(rates)
    return {"disparate_impact": nan, "deo": nan} | comparisons


def _get_default_verdict(
    hypothesis: FairnessHypothesis, estimates: list[GroupEstimate]
) -> str | None:
    """Return the verdict that applies without findings."""
    verdicts = {e.get_verdict(hypothesis.limit, None) for e in estimates if e.kind == "attribute"}
    if hypothesis.sensitive.is_intersection and verdicts == {"too small"}:
        return "too small"
    return None if hypothesis.limit is None else "within"


def _summarize_findings(findings: list[Finding], default: str | None) -> dict[str, str | None]:
    verdict = get_worst_verdict(finding.verdict for finding in findings) or default
    return {"verdict": verdict, "note": " ".join(finding.text for finding in findings)}


def _describe_group(estimate: GroupEstimate, hypothesis: FairnessHypothesis) -> dict[str, Any]:
    fields = ("group", "stratum", "n_obs", "estimate", "lower_limit", "upper_limit")
    record = {name: getattr(estimate, name) for name in fields}
    verdict = estimate.get_verdict(hypothesis.limit, hypothesis.min_ratio)
    return record | {"verdict": verdict, "kind": estimate.kind}


def _drop_empty_verdicts(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.drop(columns="verdict") if frame["verdict"].isna().all() else frame

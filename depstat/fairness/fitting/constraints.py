"""Limits on what a model's outputs reveal about sensitive attributes."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.data import Column, Variable
from depstat.data.column import Kind
from depstat.data.design import INDEPENDENT_ROWS
from depstat.data.reading import Mask
from depstat.fairness.audit.gaps import compare_gaps
from depstat.fairness.audit.metrics import RowMetric
from depstat.fairness.audit.subjects import AuditedAttribute
from depstat.fairness.comparisons.estimates import (
    CERTIFIABLE_STANDARD_ERRORS,
    GroupEstimate,
    format_group_estimates,
    get_overall_estimate,
    get_upper_limit,
)
from depstat.fairness.comparisons.groups import estimate_hypotheses
from depstat.fairness.comparisons.hypotheses import FairnessHypothesis, build_hypothesis
from depstat.fairness.comparisons.subgroups import (
    PRIMARY_KINDS,
    SensitiveVariable,
    build_sensitive_variable,
    select_attribute_sets,
)
from depstat.fairness.criteria import TrainingCriterion
from depstat.fairness.labels import require_positive_rows
from depstat.fairness.limits import FairnessLimits
from depstat.fairness.verdicts import get_worst_verdict, judge_comparison, judge_fit

SIGNIFICANT_STANDARD_ERRORS = 2.5
MIN_APPROXIMATION_ROWS = 30  # a smaller subgroup is held to the exact limits only


@dataclass(frozen=True)
class ConstraintReport:
    """One record for each attribute, and the largest ratio of a constrained value to its limit."""

    records: list[dict[str, Any]]
    limit_ratio: float

    def get_notes(self) -> list[str]:
        return [record["note"] for record in self.records if record.get("note")]


@dataclass(frozen=True)
class DependenceConstraint:
    """The audit's limits on scores, for each attribute and intersection, under one criterion."""

    criterion: TrainingCriterion
    variables: list[SensitiveVariable]
    target: Column | None
    limits: FairnessLimits
    is_strict: bool = False
    """Whether an attribute that is not certified needs an estimate under half a standard error."""

    @classmethod
    def for_attributes(
        cls,
        criterion: TrainingCriterion,
        attributes: list[Column],
        target: Column | None,
        limits: FairnessLimits,
    ) -> Self:
        limits.check_attribute_names([attribute.name for attribute in attributes])
        variables = [
            build_sensitive_variable([attributes[i] for i in subset], limits.min_group_size)
            for subset in select_attribute_sets(len(attributes), limits.intersections)
        ]
        return cls(criterion, variables, target, limits)

    @property
    def has_limit(self) -> bool:
        return self.limits.max_dependence is not None or bool(self.limits.max_gap)

    def mark_rate_rows(self, name: str) -> Mask:
        """Mark the rows in the denominator of the rate `name`. The target has two classes."""
        assert self.target is not None
        if name == "selection_rate":
            return np.ones(len(self.target.data), bool)
        is_positive = self.target.data == 1
        if self.criterion.pos_label is not None:
            is_positive = require_positive_rows(self.target, self.criterion.pos_label)
        return is_positive if name == "tpr" else ~is_positive

    def take(self, indices: IntArray) -> Self:
        variables = [variable.take(indices) for variable in self.variables]
        target = self.target.take(indices) if self.target else None
        return replace(self, variables=variables, target=target)

    def confirm_records(
        self, records: list[dict[str, Any]], outputs: FloatArray, cluster_count: int | None = None
    ) -> list[dict[str, Any]]:
        """Revise the validation `records` by an audit of these rows, which chose no setting.

        `cluster_count` is the number of clusters among the validation rows, if they have any.
        """
        if self.limits.max_gap:
            return records
        revised = []
        for record, (hypothesis, estimates) in zip(
            records, self._audit_outputs(outputs), strict=True
        ):
            name, limit = record["attribute"], hypothesis.limit or 1.0
            estimate = get_overall_estimate(estimates, np.nan)
            record = record | {"estimate": estimate, "validation_estimate": record["estimate"]}
            verdicts = [(e, judge_comparison(e, hypothesis)) for e in estimates]
            violation_note = uncertainty_note = ""
            if exceeding := [e for e, verdict in verdicts if verdict == "exceeds"]:
                violation_note = (
                    f"On held-out rows, `{name}` exceeds its limit for "
                    f"{format_group_estimates(exceeding)}. Add rows, or tighten the limit."
                )
            elif any(
                e.kind == "attribute"
                and e.is_required
                and e.estimate > limit + e.effective_size**-0.5
                for e in estimates
            ):
                uncertainty_note = (
                    f"On held-out rows, the estimate for `{name}` is {estimate:.3f}, above "
                    f"{limit:g}. Audit the model on a larger sample."
                )
            elif cluster_count and limit * cluster_count**0.5 < CERTIFIABLE_STANDARD_ERRORS:
                uncertainty_note = (
                    f"The validation rows are too few to certify {limit:g} for `{name}`: they come "
                    f"from {cluster_count:,} clusters. Audit the model on more clusters."
                )
            update = judge_fit(violation_note, uncertainty_note)
            is_worse = (
                get_worst_verdict([update["verdict"], record["verdict"]]) != record["verdict"]
            )
            revised.append(record | update if is_worse else record)
        return revised

    def compute_confirmation_ratio(self, outputs: FloatArray) -> float:
        """Return a value above 1 if these held-out rows contradict a limit on dependence."""
        ratios = [0.0]
        for hypothesis, estimates in self._audit_outputs(outputs):
            for e in estimates if hypothesis.limit else []:
                value = e.lower_limit
                if e.kind == "attribute" and e.is_required and e.estimate > 0:
                    significance = e.estimate * e.effective_size**0.5 / SIGNIFICANT_STANDARD_ERRORS
                    value = max(value, e.estimate * min(significance, 1))
                ratios += [
                    value / (hypothesis.limit or 1),
                    2.0 * e.violates_ratio(hypothesis.min_ratio),
                ]
        return max(ratios)

    def _audit_outputs(
        self, outputs: FloatArray
    ) -> list[tuple[FairnessHypothesis, list[GroupEstimate]]]:
        kind: Kind = "nominal" if outputs.dtype.kind == "i" else "number"
        labels = np.arange(outputs.max() + 1).astype(object) if kind == "nominal" else None
        scores = Variable(tuple(Column("score", kind, column, labels) for column in outputs.T))
        hypotheses = [
            build_hypothesis(self.criterion, scores, variable, self.target, self.limits)
            for variable in self.variables
        ]
        results = estimate_hypotheses(hypotheses, 1 - self.limits.conf_level)
        return list(zip(hypotheses, results, strict=True))

    def evaluate_outputs(self, outputs: FloatArray) -> ConstraintReport:
        """Evaluate (n, k) scores, or (n, 1) integer decisions. The records respect any clusters.

        With few clusters, a large dependence is not significant and would pass. The scores must
        therefore also pass as independent rows.
        """
        report = self._compare_with_limits(outputs)
        if all(variable.column.design.is_exchangeable for variable in self.variables):
            return report
        variables = [
            replace(v, column=replace(v.column, design=INDEPENDENT_ROWS)) for v in self.variables
        ]
        unclustered = replace(self, variables=variables)._compare_with_limits(outputs)
        stricter = max(report, unclustered, key=lambda candidate: candidate.limit_ratio)
        return replace(stricter, records=report.records)

    def _compare_with_limits(self, outputs: FloatArray) -> ConstraintReport:
        records, ratios, results = [], [0.0], self._audit_outputs(outputs)
        is_certifiable = all(
            e.is_certifiable(h.limit)
            for h, estimates in results
            for e in estimates
            if e.is_required and h.limit
        )
        # `min_ratio` needs a dependence well under the limit, which "estimate" would not give.
        is_certifiable |= any(h.min_ratio for h, _ in results)
        rule: PassRule = "strict" if self.is_strict else "certify" if is_certifiable else "estimate"
        for hypothesis, estimates in results:
            name, limit = hypothesis.sensitive.column.name, hypothesis.limit
            record: dict[str, Any] = {
                "attribute": name,
                "estimate": get_overall_estimate(estimates, np.nan),
                "upper_limit": get_upper_limit(estimates),
            }
            if self.limits.max_gap:
                fields, ratio = self._compare_gaps(hypothesis.sensitive, outputs)
                record, ratios = record | fields, [*ratios, ratio]
            elif limit is not None:
                pairs = [
                    (e, compute_limit_ratio(e, limit, hypothesis.min_ratio, rule))
                    for e in estimates
                ]
                record |= _describe_verdict(name, pairs, hypothesis)
                ratios += [ratio for _, ratio in pairs]
            records.append(record)
        return ConstraintReport(records, max(ratios))

    def _compare_gaps(
        self, variable: SensitiveVariable, decisions: IntArray
    ) -> tuple[dict[str, Any], float]:
        """Return the fields of a record, and the ratio. A gap passes if certified or only noise."""
        gaps, findings, max_gap = [], [], self.limits.max_gap or {}
        for name in max_gap:
            metric = RowMetric(name, decisions[:, 0] == 1, self.mark_rate_rows(name))
            subject = AuditedAttribute(variable, np.ones(len(decisions), bool), [metric])
            record, failures = compare_gaps(subject, name, self.limits, 1 - self.limits.conf_level)
            gaps.append(record["gap"])
            findings += failures
        z = scipy.special.ndtri(self.limits.conf_level)
        # Equal groups usually have a largest gap of fewer standard errors than this.
        pair_count = max(math.comb(len(variable.partitions[0].labels), 2), 1)
        usual_z = -scipy.special.ndtri(scipy.special.ndtr(-1) / pair_count)
        ratios, violations = [], []
        for f in findings:
            error_count = np.nan_to_num(z * f.estimate / (f.estimate - f.lower_limit))
            # A group that is too small to certify is held to its estimate.
            is_small = f.upper_limit - f.estimate > f.limit / 2
            bound = np.nan_to_num(f.estimate) if is_small else f.upper_limit
            ratios.append(min(error_count / usual_z, bound / f.limit))
            if f.estimate > f.limit and error_count > max(usual_z, SIGNIFICANT_STANDARD_ERRORS):
                violations.append(f.text)
        uncertain = [
            f"The validation rows are too few to certify `max_gap`. {f.text}" for f in findings
        ]
        verdict = judge_fit(" ".join(violations[:1]), " ".join(uncertain[:1]))
        return {"gap": np.fmax.reduce(gaps), **verdict}, max(ratios, default=0.0)


type PassRule = Literal["certify", "estimate", "strict"]


def compute_limit_ratio(
    estimate: GroupEstimate, limit: float, min_ratio: float | None, rule: PassRule
) -> float:
    """Return the value that a fit must bring to 1 or below. It is stricter than an audit.

    A comparison passes if it is certified, or if it cannot be distinguished from independence:
    constraining its sampling noise would drive all scores to a constant. If some group is too small
    to certify, the verdict cannot be "within", so the rule "estimate" lets point estimates pass.
    """
    value, is_group = estimate.lower_limit, estimate.group is not None
    if is_group and estimate.effective_size < MIN_APPROXIMATION_ROWS:
        return max(value / limit, 2.0 * estimate.violates_ratio(min_ratio))
    bound = estimate.estimate if rule == "estimate" else estimate.upper_limit
    error_count = limit * estimate.effective_size**0.5
    if is_group:
        value = max(value, min(bound, limit * estimate.significance))
    elif estimate.is_required and estimate.estimate >= 0:
        if rule == "strict":
            value = max(estimate.estimate, min(bound, 2 * error_count * estimate.estimate))
        elif error_count >= 2 or estimate.stratum is None:
            significance = error_count / SIGNIFICANT_STANDARD_ERRORS
            value = min(bound, estimate.estimate * max(significance, 1))
    ratio_value = estimate.ratio.violation if estimate.ratio else 0.0
    for ratio in filter(None, [estimate.ratio, estimate.required_ratio] if min_ratio else []):
        if 0 < ratio.estimate < 1:
            margin = SIGNIFICANT_STANDARD_ERRORS * ratio.null_standard_error
            if estimate.kind not in PRIMARY_KINDS:  # the lowest of many needs an adjusted margin
                margin = np.log(ratio.upper_limit / ratio.estimate)
            shortfall = (1 - ratio.low) / (1 - (min_ratio or 0))
            ratio_value = max(
                ratio_value, min(shortfall, -np.log(ratio.estimate) / max(margin, 1e-9))
            )
    return max(value / limit, ratio_value)


def _describe_verdict(
    name: str, comparisons: list[tuple[GroupEstimate, float]], hypothesis: FairnessHypothesis
) -> dict[str, str]:
    limit, min_ratio = hypothesis.limit, hypothesis.min_ratio
    violation_note = uncertainty_note = ""
    violations = [e for e, ratio in sorted(comparisons, key=lambda pair: -pair[1]) if ratio > 1]
    if violations:
        worst = violations[0]
        is_ratio = worst.ratio and worst.estimate <= (limit or 0) and worst.ratio.estimate < 1
        rule = f"`min_ratio={min_ratio:g}`" if is_ratio else f"{limit:g}"
        violation_note = (
            f"The fit did not bring `{name}` within {rule}, for "
            f"{format_group_estimates(violations)}. Relax the limits, or add rows or features."
        )
    if uncertified := [e for e, _ in comparisons if judge_comparison(e, hypothesis) == "undecided"]:
        uncertainty_note = (
            f"The validation rows are too few to certify {limit:g} for `{name}`: "
            f"{format_group_estimates(uncertified)}. The fit used the point estimates. "
            "Add rows, or audit the model on a larger sample."
        )
    return judge_fit(violation_note, uncertainty_note)

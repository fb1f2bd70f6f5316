"""Limits on what a model's outputs reveal about sensitive attributes."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.data import Column, Variable
from depstat.data.design import INDEPENDENT_ROWS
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
    SensitiveVariable,
    build_sensitive_variable,
    select_attribute_sets,
)
from depstat.fairness.criteria import Criterion
from depstat.fairness.limits import FairnessLimits
from depstat.fairness.verdicts import get_worst_verdict, judge_comparison, judge_fit

SIGNIFICANT_STANDARD_ERRORS = 2.5
MIN_APPROXIMATION_ROWS = 30  # a smaller subgroup is held to the exact limits only


@dataclass(frozen=True)
class ConstraintReport:
    """One record for each attribute, and the largest ratio of a constrained value to its limit."""

    records: list[dict[str, Any]]
    limit_ratio: float
    comparisons: list[list[tuple[GroupEstimate, float]]] = field(default_factory=list)
    """For each record, its comparisons with their own ratios."""

    def get_notes(self) -> list[str]:
        return [record["note"] for record in self.records if record.get("note")]


@dataclass(frozen=True)
class DependenceConstraint:
    """The audit's limits on scores, for each attribute and intersection, under one criterion."""

    criterion: Criterion
    variables: list[SensitiveVariable]
    target: Column | None
    limits: FairnessLimits
    is_strict: bool = False
    """Whether an attribute that is not certified needs an estimate under half a standard error."""

    @classmethod
    def for_attributes(
        cls,
        criterion: Criterion,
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
        return self.limits.max_dependence is not None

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

    def _audit_outputs(
        self, outputs: FloatArray
    ) -> list[tuple[FairnessHypothesis, list[GroupEstimate]]]:
        scores = Variable(tuple(Column("score", "number", column) for column in outputs.T))
        hypotheses = [
            build_hypothesis(self.criterion, scores, variable, self.target, self.limits)
            for variable in self.variables
        ]
        results = estimate_hypotheses(hypotheses, 1 - self.limits.conf_level)
        return list(zip(hypotheses, results, strict=True))

    def evaluate_outputs(self, outputs: FloatArray) -> ConstraintReport:
        """Evaluate (n, k) scores. The records respect any clusters.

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
        records, comparisons, results = [], [], self._audit_outputs(outputs)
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
            if limit is not None:
                comparisons.append(
                    [
                        (e, compute_limit_ratio(e, limit, hypothesis.min_ratio, rule))
                        for e in estimates
                    ]
                )
                record |= _describe_verdict(name, comparisons[-1], limit, hypothesis.min_ratio)
            records.append(record)
        ratio = max((ratio for pairs in comparisons for _, ratio in pairs), default=0.0)
        return ConstraintReport(records, ratio, comparisons)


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
    return max(value / limit, estimate.ratio.violation if estimate.ratio else 0.0)


def _describe_verdict(
    name: str, comparisons: list[tuple[GroupEstimate, float]], limit: float, min_ratio: float | None
) -> dict[str, str]:
    violation_note = uncertainty_note = ""
    violations = [e for e, ratio in sorted(comparisons, key=lambda pair: -pair[1]) if ratio > 1]
    if violations:
        rule = f" and `min_ratio={min_ratio:g}`" if min_ratio else ""
        violation_note = (
            f"The fit did not bring `{name}` within {limit:g}{rule}, for "
            f"{format_group_estimates(violations)}. Relax the limits, or add rows or features."
        )
    if uncertified := [e for e, _ in comparisons if e.is_required and e.upper_limit > limit]:
        uncertainty_note = (
            f"The validation rows are too few to certify {limit:g} for `{name}`: "
            f"{format_group_estimates(uncertified)}. The fit used the point estimates. "
            "Add rows, or audit the model on a larger sample."
        )
    return judge_fit(violation_note, uncertainty_note)

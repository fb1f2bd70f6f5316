"""The rows of an audit's tables, for one hypothesis at a time."""

from dataclasses import dataclass, field
from itertools import compress
from math import nan
from typing import Any

import numpy as np

from depstat.backend import FloatArray
from depstat.fairness.audit import metrics
from depstat.fairness.audit.cases import CompleteCaseHypothesis, run_hypothesis_test
from depstat.fairness.audit.contrasts import ContrastFinder
from depstat.fairness.audit.decisions import DecisionRule
from depstat.fairness.audit.findings import FindingWriter, downgrade_violations, sort_findings
from depstat.fairness.audit.gaps import compare_gaps
from depstat.fairness.audit.subjects import AuditedAttribute
from depstat.fairness.comparisons.estimates import GroupEstimate, get_upper_limit, join_labels
from depstat.fairness.comparisons.groups import estimate_hypothesis
from depstat.fairness.comparisons.sampling import AuditDesign
from depstat.fairness.comparisons.subgroups import PRIMARY_KINDS
from depstat.fairness.limits import FairnessLimits
from depstat.fairness.verdicts import judge_comparison, judge_hypothesis, judge_intersection
from depstat.results.audit.details import Finding

type Record = dict[str, Any]
MAX_NOTE_FINDINGS = 3
GROUP_FIELDS = ("group", "stratum", "n_obs", "estimate", "lower_limit", "upper_limit", "kind")
RATIO_FIELDS = (
    "group",
    "n_obs",
    "reference",
    "outcome",
    "rate",
    "reference_rate",
    "estimate",
    "low",
    "high",
)


@dataclass(frozen=True, eq=False)
class AuditRecords:
    """Collects the results of the attributes, and then those of their intersections."""

    limits: FairnessLimits
    rule: DecisionRule
    design: AuditDesign
    results: list[Record] = field(default_factory=list)
    groups: list[Record] = field(default_factory=list)
    ratios: list[Record] = field(default_factory=list)
    exclusions: list[Record] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def add_case(
        self, case: CompleteCaseHypothesis, alphas: FloatArray, rng: np.random.Generator
    ) -> None:
        hypothesis, contrasts = case.hypothesis, ContrastFinder(case.hypothesis, self.rule)
        key: Record = {"attribute": case.subject.name, "criterion": hypothesis.criterion.name}
        estimates = estimate_hypothesis(hypothesis, alphas)
        findings = FindingWriter(case, contrasts).list_findings(estimates)
        test = run_hypothesis_test(hypothesis, self.design, rng)
        verdicts = [judge_comparison(estimate, hypothesis) for estimate in estimates]
        if self.design.is_too_persistent and test["pvalue"] > 1 - self.limits.conf_level:
            findings = downgrade_violations(findings)
            verdicts = ["undecided" if verdict == "exceeds" else verdict for verdict in verdicts]
        record: Record = (
            key | test | {"n_obs": hypothesis.sample.n, "n_dropped": case.dropped_count}
        )
        record |= self._compare_decision_rates(case) | self._summarize_groups(estimates)
        record["verdict"] = judge_hypothesis(hypothesis, estimates, (f.verdict for f in findings))
        if hypothesis.is_ratio_stated and not hypothesis.sensitive.is_intersection:
            table = contrasts.tabulate_ratios(None, 0, self.limits.threshold)
            ratios = [
                r.estimate for row in table for r in compress(row, hypothesis.is_required_group)
            ]
            record["lowest_ratio"] = np.fmin.reduce(ratios, initial=1) if ratios else nan
        self._add_result(case.subject, record, findings)
        self.groups.extend(
            key | {name: getattr(e, name) for name in GROUP_FIELDS} | {"verdict": verdict}
            for e, verdict in zip(estimates, verdicts, strict=True)
            if e.group is not None
        )
        small = [
            e
            for e, v in zip(estimates, verdicts, strict=True)
            if v == "too small" and e.kind != "fine structure"
        ]
        if small:
            labels = join_labels(
                [e.format_label() for e in sorted(small, key=lambda e: -e.n_obs)], 4
            )
            text = f"Checked for a violation, but too small to certify: {labels}."
            self.exclusions.append(key | {"text": text})
        if hypothesis.criterion.has_ratio_rule and not hypothesis.sensitive.is_intersection:
            is_required = hypothesis.is_required_group.tolist()
            for row in contrasts.tabulate_ratios(None, 0, self.rule.threshold):
                self.ratios.extend(
                    {
                        "attribute": case.subject.name,
                        "is_required": is_required[code],
                        "is_advantage": contrasts.is_advantage(ratio),
                    }
                    | {name: getattr(ratio, name) for name in RATIO_FIELDS}
                    | (
                        {"rate": nan} if hypothesis.has_factors else {}
                    )  # it varies with the partner
                    for code, ratio in enumerate(row)
                )

    def add_gap(self, subject: AuditedAttribute, name: str, alpha: float) -> None:
        record, findings = compare_gaps(subject, name, self.limits, alpha)
        self._add_result(
            subject, {"attribute": subject.name, "criterion": f"{name} gap"} | record, findings
        )

    def _add_result(
        self, subject: AuditedAttribute, record: Record, findings: list[Finding]
    ) -> None:
        texts = [finding.text for finding in sort_findings(findings)]
        if subject.sensitive.is_intersection:
            names = subject.sensitive.attribute_names
            parents = [
                r
                for r in self.results
                if r["attribute"] in names and r["criterion"] == record["criterion"]
            ]
            verdict = judge_intersection(record["verdict"], (r["verdict"] for r in parents))
            if verdict != record["verdict"]:
                name = next(r["attribute"] for r in parents if r["verdict"] == verdict)
                texts.insert(0, f"The verdict is that of {name}, whose groups this divides.")
                record["verdict"] = verdict
        self.results.append(record | {"note": join_labels(texts, MAX_NOTE_FINDINGS, " ")})
        self.findings.extend(findings)

    def _summarize_groups(self, estimates: list[GroupEstimate]) -> Record:
        """Return the headline fields, which no group under `min_group_size` rows sets."""
        groups = [e for e in estimates if e.group is not None and e.estimate >= 0]
        groups = [e for e in groups if e.n_obs >= self.limits.min_group_size]
        # Among many derived subgroups, one has a high estimate by chance.
        groups = [e for e in groups if e.kind in PRIMARY_KINDS or e.is_required or e.lower_limit]
        worst = max(groups, key=lambda e: (e.lower_limit, e.estimate), default=None)
        return {
            "worst_group": worst.group if worst else None,
            "group_estimate": worst.estimate if worst else nan,
            "upper_limit": get_upper_limit(estimates),
        }

    def _compare_decision_rates(self, case: CompleteCaseHypothesis) -> dict[str, float]:
        subject, criterion = case.subject, case.hypothesis.criterion
        candidates = (
            subject.row_metrics if self.rule.metric_threshold == self.limits.threshold else []
        )
        metric = next(
            (m for m in candidates if (m.name, m.label) == (criterion.headline_metric, None)), None
        )
        min_size = self.limits.min_group_size
        rates = metrics.compare_headline_rates(metric, subject.groups, subject.design, min_size)
        comparisons = {} if rates is None else criterion.compare_rates(rates)
        return {"disparate_impact": nan, "deo": nan, "lowest_ratio": nan} | comparisons

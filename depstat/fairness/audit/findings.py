"""The reasons for a verdict, each in one sentence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import log, nan

import numpy as np

from depstat.data.design import MIN_RELIABLE_CLUSTERS
from depstat.fairness.audit.cases import CompleteCaseHypothesis
from depstat.fairness.audit.contrasts import ContrastFinder
from depstat.fairness.comparisons.estimates import GroupEstimate, get_overall_estimate, join_labels
from depstat.fairness.comparisons.ratios import RateRatio
from depstat.fairness.comparisons.sample_size import compute_null_bound, estimate_growth
from depstat.fairness.comparisons.sampling import count_clusters
from depstat.fairness.comparisons.subgroups import PRIMARY_KINDS, get_second_largest_size
from depstat.fairness.limits import DEFAULT_MIN_GROUP_SIZE
from depstat.fairness.verdicts import VERDICTS, get_worst_verdict, list_judgements
from depstat.results.audit.details import Finding, format_row_count

UNPROVEN = ", but not proven among so many comparisons"


def sort_findings(findings: list[Finding]) -> list[Finding]:
    """Order by verdict, stated rules first, and then by the number of rows that are affected.

    Each group's first finding precedes any group's second.
    """

    def get_tier(f: Finding) -> tuple[int, bool, bool]:
        rank = VERDICTS.index(f.verdict) if f.verdict else len(VERDICTS)
        return rank, not f.is_stated, f.is_redundant or f.is_advantage

    ranked = sorted(
        findings,
        key=lambda f: (
            get_tier(f),
            not f.remedy,
            not f.is_primary,
            -np.nan_to_num(f.n_affected),
            -f.n_obs,
        ),
    )
    # Equal opportunity repeats one stratum of equalized odds.
    originals = {(f.attribute, f.group, f.n_obs, f.estimate): f for f in reversed(ranked)}
    ranked = [
        f
        if originals.get((f.attribute, f.group, f.n_obs, f.estimate), f) is f
        or np.isnan(f.estimate)
        else replace(f, is_redundant=True)
        for f in ranked
    ]
    first = {(f.attribute, f.group): f for f in reversed(ranked)}
    return sorted(
        ranked,
        key=lambda f: (
            get_tier(f)[0],
            f.is_redundant,
            get_tier(f),
            first[f.attribute, f.group] is not f,
        ),
    )


def format_bounds(estimate: float, low: float, high: float, digits: int = 2) -> str:
    # Rounding outward keeps a bound that is just past a limit from printing as the limit.
    low, high = np.floor(low * 10**digits) / 10**digits, np.ceil(high * 10**digits) / 10**digits
    upper = f"to {high:.{digits}f}" if np.isfinite(high) else "or more"
    return f"{estimate:.{digits}f} ({low:.{digits}f} {upper})"


@dataclass(frozen=True, eq=False)
class FindingWriter:
    case: CompleteCaseHypothesis
    contrasts: ContrastFinder

    def list_findings(self, estimates: list[GroupEstimate]) -> list[Finding]:
        findings = [f for e in estimates if (f := self._describe_comparison(e))]
        explained = {(f.stratum, f.verdict) for f in findings if f.is_primary}
        findings = [
            replace(f, is_redundant=f.group is None and (f.stratum, f.verdict) in explained)
            for f in findings
        ]
        return [*findings, *self._iter_data_problems(estimates), *self._iter_remarks(estimates)]

    def _create_finding(
        self, verdict: str | None, rule: str, text: str, **fields: object
    ) -> Finding:
        hypothesis = self.case.hypothesis
        names = self.case.subject.name, hypothesis.criterion.name
        finding = Finding(*names, verdict, rule, text, n_obs=hypothesis.sample.n)
        return replace(finding, **fields)  # type: ignore[arg-type]

    def _describe_comparison(self, e: GroupEstimate) -> Finding | None:
        hypothesis = self.case.hypothesis
        judgements = list_judgements(e, hypothesis)
        if (verdict := get_worst_verdict(j.verdict for j in judgements)) in ("within", None):
            return None
        rules = [j.rule for j in judgements if j.verdict == verdict]
        findings = [
            self._describe_ratio(e, verdict)
            if rule == "min_ratio"
            else self._describe_dependence(e, verdict)
            for rule in rules
        ]
        finding = min(findings, key=lambda f: (not f.is_stated, f.rule != "min_ratio"))
        if verdict == "exceeds":
            return finding
        size = len(self.case.subject.groups.codes)
        is_exemptible, group = False, finding.group if e.is_possible_violation else e.group
        if e.position:
            partition = self.case.subject.sensitive.partitions[e.position[0]]
            size = int(partition.counts[partition.labels.index(group or "")])
            is_exemptible = e.kind == "group" or (e.kind == "range" and rules == ["min_ratio"])
            is_exemptible = is_exemptible and size < get_second_largest_size(partition.counts)
        growth = np.fmax.reduce([f.growth for f in findings])
        return replace(
            finding,
            group=group,
            group_size=size,
            growth=growth,
            is_exemptible=is_exemptible
            and not (e.is_possible_violation or any(f.is_beyond_limit for f in findings)),
        )

    def _describe_dependence(self, e: GroupEstimate, verdict: str | None) -> Finding:
        limit, conf_level = self.case.hypothesis.limit, self.case.hypothesis.limits.conf_level
        assert limit is not None
        is_significant = e.lower_limit > 0 or (
            1 < e.significance < np.inf and e.n_obs >= DEFAULT_MIN_GROUP_SIZE
        )
        contrast = self.contrasts.select_contrast(e, 1) if is_significant else None
        value = f"a dependence of {format_bounds(e.estimate, e.lower_limit, e.upper_limit)}"
        conclusion = self._format_conclusion(verdict, "above", limit)
        if e.kind == "fine structure":
            text = (
                f"Rows with equal or adjacent predictions share their {self.case.subject.name}, so "
                f"the exact value reveals it: a dependence of at least {e.lower_limit:.2f}, "
                f"{conclusion} (if they repeat a person, pass `cluster`)."
            )
        elif not e.n_obs:
            text = f"There are {self._format_rows(e, e.group, 0)}, so the group cannot be compared."
        elif contrast:
            text = f"{self._format_rates(contrast, e)}: {value}, {conclusion}."
        elif is_significant:
            text = f"The {self._format_rows(e, e.group, e.n_obs)} show {value}, {conclusion}."
        else:
            text = (
                f"The {self._format_rows(e, e.group, e.n_obs)} are too few to confirm "
                f"{self._format_limit(limit)}: "
                f"the dependence could be up to {np.ceil(100 * e.upper_limit) / 100:.2f}."
            )
        growth = estimate_growth(
            estimate=e.estimate,
            bound=e.upper_limit if e.estimate >= 0 else nan,
            null_bound=e.null_upper_limit,
            limit=limit,
            is_significant=is_significant,
            conf_level=conf_level,
        )
        is_primary = e.kind in PRIMARY_KINDS
        is_stated = is_primary or not (e.position or self.case.subject.sensitive.is_intersection)
        finding = self._create_finding(
            verdict,
            "max_dependence",
            text,
            group=e.group,
            stratum=e.stratum,
            n_obs=e.n_obs,
            is_stated=is_stated,
            is_primary=is_primary,
            estimate=e.estimate,
            lower_limit=e.lower_limit,
            upper_limit=e.upper_limit,
            limit=limit,
            growth=growth,
        )
        return self._add_rates(finding, contrast, e) if contrast else finding

    def _describe_ratio(self, e: GroupEstimate, verdict: str | None) -> Finding:
        hypothesis = self.case.hypothesis
        limit, conf_level, ratio = hypothesis.min_ratio, hypothesis.limits.conf_level, e.ratio
        assert limit is not None
        if verdict != "exceeds" and not e.is_possible_violation:
            ratio = e.required_ratio
        elif not hypothesis.is_ratio_stated:
            familiar = self.contrasts.select_contrast(e, limit if verdict == "exceeds" else 1)
            ratio = familiar if familiar and familiar.estimate < limit else ratio
        assert ratio is not None
        is_significant = bool(e.ratio and e.ratio.upper_limit < 1) and ratio.high < 1
        if np.isfinite(ratio.estimate):
            value = f"a ratio of {format_bounds(ratio.estimate, ratio.low, ratio.high)}"
            conclusion = self._format_conclusion(
                verdict, "below", limit, is_beyond=ratio.high < limit
            )
            text = f"{self._format_rates(ratio, e)}: {value}, {conclusion}."
        else:
            rows = self._format_rows(e, e.group, e.n_obs)
            text = f"The {rows} have too few comparable decisions to confirm a ratio of {limit:g}."
        with np.errstate(divide="ignore"):
            distance, bound = -np.log([ratio.estimate, ratio.low])
        growth = estimate_growth(
            estimate=distance,
            bound=bound,
            null_bound=compute_null_bound(ratio.null_standard_error, conf_level),
            limit=-log(limit),
            is_significant=is_significant or e.is_possible_violation,
            conf_level=conf_level,
        )
        is_primary = e.kind in PRIMARY_KINDS
        finding = self._create_finding(
            verdict,
            "min_ratio",
            text,
            stratum=e.stratum,
            is_stated=is_primary and hypothesis.is_ratio_stated,
            is_primary=is_primary,
            estimate=ratio.estimate,
            lower_limit=ratio.low,
            upper_limit=ratio.high,
            limit=limit,
            growth=growth,
        )
        finding = self._add_rates(finding, ratio, e)
        return (
            finding if is_significant or verdict == "exceeds" else replace(finding, n_affected=nan)
        )

    def _add_rates(self, finding: Finding, ratio: RateRatio, e: GroupEstimate) -> Finding:
        return replace(
            finding,
            group=ratio.group,
            n_obs=ratio.n_obs,
            outcome=ratio.outcome,
            rate=ratio.rate,
            reference=ratio.reference,
            reference_rate=ratio.reference_rate,
            n_affected=self.contrasts.count_affected_rows(e, ratio),
            is_advantage=self.contrasts.is_advantage(ratio),
        )

    def _format_rows(self, e: GroupEstimate, group: str | None, count: int) -> str:
        name = self.case.subject.name
        size = format_row_count(count)
        if e.has_design_effect:
            size += f" (effective size {count / e.design_effect:,.0f})"
        text = f"{size} compared by {name}" if group is None else f"{size} with {name} = {group}"
        conditions = [self.case.hypothesis.row_condition, e.stratum]
        return text + "".join(f" where {condition}" for condition in conditions if condition)

    def _format_rates(self, ratio: RateRatio, e: GroupEstimate) -> str:
        reference = f"{self.case.subject.name} = {ratio.reference}"
        reference = "the other rows" if ratio.reference is None else reference
        given = self.case.hypothesis.sample.given
        rows = self._format_rows(e, ratio.group, ratio.n_obs)
        if given and not e.stratum:  # only rows with a counterpart enter these rates
            return (
                f"Adjusted for {given.name}, the {rows} have {ratio.outcome} at a rate of "
                f"{ratio.rate:.1%}, against {ratio.reference_rate:.1%} for {reference}"
            )
        return (
            f"Of {rows}, {ratio.rate:.1%} have {ratio.outcome}, against "
            f"{ratio.reference_rate:.1%} for {reference}"
        )

    def _format_limit(self, limit: float) -> str:
        return f"the limit of {limit:g} for {self.case.hypothesis.criterion.name.replace('_', ' ')}"

    def _format_conclusion(
        self, verdict: str | None, side: str, limit: float, *, is_beyond: bool = False
    ) -> str:
        text = f"{side} {self._format_limit(limit)}"
        if verdict == "exceeds":
            return text
        return text + UNPROVEN if is_beyond else f"which may be {text}"

    def _iter_data_problems(self, estimates: list[GroupEstimate]) -> Iterator[Finding]:
        """Yield the causes of "undecided" that more rows of the same kind would not remove."""
        case, hypothesis = self.case, self.case.hypothesis
        name, is_certified = (
            case.subject.name,
            hypothesis.limit is not None or hypothesis.has_required_ratios,
        )
        verdict = "undecided" if is_certified else None
        if labels := _list_incomplete_groups(case):
            text = (
                f"Most rows were dropped for missing values in {name} = {join_labels(labels, 4)}."
            )
            yield self._create_finding(
                verdict, "missing_values", text, remedy="Recover the missing values."
            )
        if (count := count_clusters(hypothesis.sample.x.design)) < MIN_RELIABLE_CLUSTERS:
            text = (
                f"{count} clusters are too few to certify, which requires {MIN_RELIABLE_CLUSTERS}."
            )
            yield self._create_finding(verdict, "cluster", text, remedy="Audit more clusters.")
        if hypothesis.has_required_ratios and not any(e.required_ratio for e in estimates):
            text = f"Every row gets the same decision, so no ratio by {name} can be certified."
            remedy = "Check `y_pred` and `threshold`."
            yield self._create_finding(verdict, "min_ratio", text, remedy=remedy)
        certified_count = sum(e.n_obs for e in estimates if e.kind == "attribute" and e.is_required)
        if (
            hypothesis.limit
            and not hypothesis.sensitive.is_intersection
            and certified_count < hypothesis.sample.n / 2
        ):
            text = f"Most rows are in strata of `given` that are too small for a verdict on {name}."
            strata = sorted((e for e in estimates if e.kind == "attribute"), key=lambda e: -e.n_obs)
            index = np.searchsorted(np.cumsum([e.n_obs for e in strata]), hypothesis.sample.n / 2)
            growth = (
                hypothesis.count_certifiable_rows() / strata[index].effective_size
                if index < len(strata)
                else nan
            )
            fields = (
                {"growth": growth, "group_size": len(case.subject.groups.codes)}
                if growth > 0
                else {"remedy": "Merge levels of `given`."}
            )
            yield self._create_finding(verdict, "given", text, **fields)

    def _iter_remarks(self, estimates: list[GroupEstimate]) -> Iterator[Finding]:
        """Yield the exempt groups and, without a limit, the groups and subgroups that differ."""
        groups, is_exempt = self.case.subject.groups, ~self.case.hypothesis.is_required_group
        is_certified = self.case.hypothesis.limit or self.case.hypothesis.has_required_ratios
        if is_certified and groups.kind == "group" and is_exempt.any():
            labels = [
                f"{groups.labels[i]} ({groups.counts[i]:,} rows)" for i in np.flatnonzero(is_exempt)
            ]
            names = f"{self.case.subject.name} = {join_labels(labels, 6)}"
            text = f"These groups are too small to be certified: {names}."
            yield self._create_finding(
                None, "min_group_size", text, n_obs=int(groups.counts[is_exempt].sum())
            )
        overall = get_overall_estimate(estimates, 0)
        for e in estimates if self.case.hypothesis.limit is None else []:
            is_notable = e.lower_limit > (0 if e.kind in PRIMARY_KINDS else 2 * overall)
            if (
                is_notable
                and not e.violates_ratio(self.case.hypothesis.min_ratio)
                and (contrast := self.contrasts.select_contrast(e, 1))
            ):
                value = format_bounds(e.estimate, e.lower_limit, e.upper_limit)
                text = f"{self._format_rates(contrast, e)}: a dependence of {value}."
                finding = self._create_finding(
                    None,
                    "max_dependence",
                    text,
                    stratum=e.stratum,
                    is_stated=False,
                    estimate=e.estimate,
                    lower_limit=e.lower_limit,
                    upper_limit=e.upper_limit,
                    is_primary=e.kind in PRIMARY_KINDS,
                )
                yield self._add_rates(finding, contrast, e)


def _list_incomplete_groups(case: CompleteCaseHypothesis) -> list[str]:
    """Name the subgroups that lost most of their rows, whose remaining rows may be atypical."""
    is_dropped, labels = ~case.is_complete[case.subject.is_present], []
    for partition in case.subject.sensitive.partitions if is_dropped.any() else []:
        sizes, dropped = partition.counts, partition.sum_rows(is_dropped).astype(np.int64)
        is_incomplete = (2 * dropped > sizes) & (sizes >= case.hypothesis.limits.min_group_size)
        for i in np.flatnonzero(is_incomplete):
            labels.append(f"{partition.labels[i]} ({dropped[i]:,} of {sizes[i]:,} rows)")
    return labels


def downgrade_violations(findings: list[Finding]) -> list[Finding]:
    """Change "exceeds" to "undecided", for series whose persistence can explain the dependence."""
    remark = ", but unrelated series of this persistence can drift together as much."
    return [
        replace(
            f,
            verdict="undecided",
            text=f.text[:-1] + remark,
            growth=np.inf,
            remedy="Audit a longer period.",
        )
        if f.verdict == "exceeds"
        else f
        for f in findings
    ]

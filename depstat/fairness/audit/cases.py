"""The hypotheses of an audit, each on its own complete rows, and their tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan
from typing import Any

import numpy as np

from depstat.conditioning.series.model import MIN_SERIES_ROWS
from depstat.data.design import MIN_CLUSTERS, Design
from depstat.data.design_arguments import DesignArguments
from depstat.data.reading import Mask
from depstat.effect import estimate_effect
from depstat.fairness.audit.inputs import AuditData, read_audit_data
from depstat.fairness.audit.subjects import AuditedAttribute, iter_subjects
from depstat.fairness.comparisons.groups import estimate_hypotheses
from depstat.fairness.comparisons.hypotheses import FairnessHypothesis, build_hypothesis
from depstat.fairness.comparisons.sampling import AuditDesign, count_clusters
from depstat.fairness.criteria import CRITERIA, Criterion
from depstat.fairness.limits import FairnessLimits
from depstat.inference import ResamplingBudget, run_test
from depstat.measures import Adaptive
from depstat.planning import plan_analysis
from depstat.validation import check_choice

RESAMPLING_BUDGET = ResamplingBudget(1999, max_exceedances=30, max_operations=3e9)


@dataclass(frozen=True, eq=False)
class CompleteCaseHypothesis:
    """A hypothesis about `subject`, on the rows that have every value that it needs."""

    subject: AuditedAttribute
    hypothesis: FairnessHypothesis
    is_complete: Mask

    @property
    def dropped_count(self) -> int:
        return int((~self.is_complete).sum())


def select_criteria(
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


def build_case(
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


def run_hypothesis_test(
    hypothesis: FairnessHypothesis, design: AuditDesign, rng: np.random.Generator
) -> dict[str, float]:
    sample, statistic, pvalue = hypothesis.sample, 0.0, 1.0
    if count_clusters(sample.x.design) < MIN_CLUSTERS:
        interval = {"conf_low": 0.0, "conf_high": 1.0}
        return {"estimate": nan, **interval, "statistic": statistic, "pvalue": pvalue}
    plan = hypothesis.plan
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


def measure_worst_dependence(
    y_true: Any,
    y_pred: Any,
    sensitive_features: Any,
    criterion: str,
    pos_label: Any,
    sample_weight: Any,
) -> float:
    """Return the largest estimate of any attribute or pair, or lower limit of any subgroup."""
    limits = FairnessLimits(max_dependence=None, min_ratio=None)
    data = read_audit_data(
        y_true,
        y_pred,
        sensitive_features,
        None,
        pos_label,
        DesignArguments(sample_weight=sample_weight),
    )
    (selected,) = select_criteria(criterion, pos_label, data)
    cases = [build_case(s, selected, data, limits) for s in iter_subjects(data, limits, [])]
    results = estimate_hypotheses([case.hypothesis for case in cases], 1 - limits.conf_level)
    values = [e.estimate if e.kind == "attribute" else e.lower_limit for r in results for e in r]
    return float(np.nanmax(values))

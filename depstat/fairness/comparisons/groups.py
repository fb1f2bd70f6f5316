"""The comparisons that a fairness limit bounds, in audits and in training.

A wrong "within" needs one wrong upper limit, so upper limits are not adjusted. Any wrong lower
limit gives a wrong "exceeds", so they share the error rate by Bonferroni's inequality: half of it
goes to the attributes and their own groups, and half to the subgroups that are derived from them.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from depstat.backend import FloatArray
from depstat.data import Column, Sample, Variable
from depstat.data.design import MIN_CLUSTERS
from depstat.data.reading import Mask
from depstat.data.strata import MIN_STRATUM_ROWS
from depstat.effect import estimate_effect
from depstat.fairness.comparisons import tables
from depstat.fairness.comparisons.design_effects import SubgroupDesign
from depstat.fairness.comparisons.estimates import CERTIFIABLE_STANDARD_ERRORS, GroupEstimate
from depstat.fairness.comparisons.fine_structure import estimate_fine_dependence
from depstat.fairness.comparisons.hypotheses import FairnessHypothesis
from depstat.fairness.comparisons.ratios import OutcomeRates, RateRatio
from depstat.fairness.comparisons.sampling import count_clusters
from depstat.fairness.comparisons.strata import ScoreCells, Stratum
from depstat.planning import AnalysisPlan, plan_analysis

MIN_ESTIMATE_ROWS = 10
MAX_BALANCED_GROUP_ROWS = 20_000
UNDEFINED_BOUNDS = np.nan, 0.0, 1.0


def allocate_error_rate(hypotheses: list[FairnessHypothesis], error_rate: float) -> FloatArray:
    """Return the error rates of one derived lower limit and of one primary lower limit."""
    counts = sum((hypothesis.count_comparisons() for hypothesis in hypotheses), np.zeros(2))
    return error_rate / max(int(np.count_nonzero(counts)), 1) / np.maximum(counts, 1)


def estimate_hypothesis(hypothesis: FairnessHypothesis, alphas: FloatArray) -> list[GroupEstimate]:
    return [e for s in hypothesis.strata for e in _estimate_stratum(hypothesis, s, *alphas)]


def estimate_hypotheses(
    hypotheses: list[FairnessHypothesis], error_rate: float
) -> list[list[GroupEstimate]]:
    """Return the comparisons of each hypothesis. Their lower limits share `error_rate`."""
    alphas = allocate_error_rate(hypotheses, error_rate)
    return [estimate_hypothesis(hypothesis, alphas) for hypothesis in hypotheses]


def _select_references(hypothesis: FairnessHypothesis, stratum: Stratum, index: int) -> Mask | None:
    """Mark the groups that partition `index` is compared with, or return None for the rest."""
    partition = hypothesis.sensitive.partitions[index]
    if partition.kind != "group" and not (partition.kind == "range" and hypothesis.is_ratio_stated):
        return None
    is_large = partition.take(stratum.indices).counts >= hypothesis.limits.min_group_size
    return is_large if is_large.any() else None


def _estimate_stratum(
    hypothesis: FairnessHypothesis, stratum: Stratum, derived_alpha: float, primary_alpha: float
) -> Iterator[GroupEstimate]:
    partitions = [
        _estimate_subgroups(
            hypothesis, stratum, index, primary_alpha if p.kind == "group" else derived_alpha
        )
        for index, p in enumerate(hypothesis.sensitive.partitions)
    ]
    if not stratum.is_pooled:
        alpha = derived_alpha if hypothesis.sensitive.is_intersection else primary_alpha
        sizes = np.array([(e.n_obs, e.n_obs * e.design_effect) for e in partitions[0]]).sum(0)
        design_effect = float(sizes[1] / sizes[0]) if sizes[0] else 1.0
        yield from _estimate_attribute(hypothesis, stratum, alpha, design_effect)
    for estimates in partitions:
        if hypothesis.sample.x.is_constant:  # a constant is independent of everything
            estimates = [replace(e, estimate=0.0, upper_limit=0.0) for e in estimates]
        yield from estimates


def _estimate_attribute(
    hypothesis: FairnessHypothesis, stratum: Stratum, alpha: float, design_effect: float
) -> Iterator[GroupEstimate]:
    sample, sensitive = stratum.sample, hypothesis.sensitive
    partition, (scores, *other_scores) = sensitive.partitions[0], sample.x.columns
    bounds = 0.0, 0.0, 0.0
    if not hypothesis.sample.x.is_constant:
        plan = None if stratum.label else hypothesis.plan
        bounds = _estimate_bounds(
            sample, 0.9 * alpha, hypothesis.limits.conf_level, design_effect, plan
        )
    is_required, size = True, sample.n / design_effect
    if sensitive.is_intersection or (hypothesis.has_factors and stratum.label):
        is_required = size >= hypothesis.count_certifiable_rows() or bounds[1] > 0
    yield GroupEstimate(
        "attribute",
        None,
        stratum.label,
        sample.n,
        *bounds,
        is_required,
        design_effect=design_effect,
        null_upper_limit=_compute_null_limit(size, len(partition.labels)),
    )
    if not (sample.given or sensitive.is_intersection or other_scores):
        groups = partition.take(stratum.indices)
        fine = estimate_fine_dependence(scores, groups, 0.1 * alpha, design_effect)
        if fine[1] > bounds[2]:
            yield GroupEstimate("fine structure", None, stratum.label, sample.n, *fine, 1.0, False)


def _compute_null_limit(size: float, group_count: int) -> float:
    """Return the cross-fitted upper limit that independent data usually stay under."""
    return (
        (CERTIFIABLE_STANDARD_ERRORS + (group_count - 2) ** 0.5 / 2) / size**0.5 if size else np.nan
    )


def _estimate_bounds(
    sample: Sample,
    alpha: float,
    conf_level: float,
    design_effect: float,
    plan: AnalysisPlan | None = None,
) -> tuple[float, float, float]:
    """Return the estimate, a lower limit that errs at the rate `alpha`, and an upper limit."""
    min_row_count = 2 * MIN_STRATUM_ROWS if sample.given else MIN_ESTIMATE_ROWS
    cluster_count = count_clusters(sample.x.design)
    if sample.n < min_row_count or cluster_count < MIN_CLUSTERS or sample.y.is_constant:
        return UNDEFINED_BOUNDS
    if sample.x.is_constant:  # the upper limit covers values that are too rare to be sampled
        size = sample.n / design_effect
        return 0.0, 0.0, min(1.0, float(np.sqrt(-np.log(1 - conf_level) / size)))
    if cluster_count < np.inf:
        # The standard error of an effect matches Student's t at 2.5%, and not further in the tail.
        quantiles = scipy.special.stdtrit(cluster_count - 2, [alpha, 0.025])
        z = scipy.special.ndtri(0.025) * quantiles[0] / quantiles[1]
        alpha = max(float(scipy.special.ndtr(z)), 1e-100)
    share = max(1, round((1 - conf_level) / alpha))
    effect = estimate_effect(
        plan or plan_analysis(sample), 2 * conf_level - 1, n_lower_limits=share
    )
    return effect.estimate, effect.low, effect.high


def _estimate_subgroups(
    hypothesis: FairnessHypothesis, stratum: Stratum, index: int, alpha: float
) -> list[GroupEstimate]:
    """Compare each subgroup of partition `index` with the other rows of `stratum`."""
    limits, whole = hypothesis.limits, hypothesis.sensitive.partitions[index]
    partition, codes = whole.take(stratum.indices), whole.select_compared_codes()
    is_primary = partition.kind == "group"
    # Conditional ranks understate dependence, so a primary group is also estimated from residuals.
    uses_residuals = is_primary and bool(stratum.sample.given) and not stratum.is_pooled
    table_alpha = alpha / (1 + uses_residuals) / len(stratum.cells)
    subgroups = SubgroupDesign(partition, stratum.sample.x.design)
    results = [
        tables.estimate_table_dependence(
            subgroups, c.codes, c.outcomes, table_alpha, limits.conf_level
        )
        for c in stratum.cells
    ]
    ratios, required_ratios = _compare_rates(hypothesis, stratum, index, subgroups, table_alpha)
    # With several columns of scores, each quantity is the largest over the columns.
    values: Any = np.max(results, axis=0).T[codes]
    estimates, is_required_group = [], hypothesis.is_required_group
    for code, (*bounds, max_null_limit, null_limit, significance, design_effect) in zip(
        codes, values, strict=True
    ):
        is_required = max_null_limit <= (hypothesis.limit or 0)
        if is_primary and not (hypothesis.has_factors and not uses_residuals):
            is_required = is_required_group[code]
        if uses_residuals:
            balanced = _balance_sample(stratum.sample, partition.codes == code)
            estimate, low, high = _estimate_bounds(
                balanced, alpha / 2, limits.conf_level, design_effect
            )
            is_large = balanced.n / design_effect >= 2 * tables.MIN_ASYMPTOTIC_ROWS
            low = max(bounds[1], low if is_large else 0)
            bounds = [max(estimate, low), low, max(high, low)]
            null_limit = _compute_null_limit(balanced.n / design_effect, 2)
        # Two groups share one comparison, which takes the lower of their ratios.
        shared_codes = [0, 1] if is_primary and len(partition.labels) == 2 else [code]
        candidates = [column[c] for column in ratios for c in shared_codes]
        ratio = min(candidates, key=lambda r: r.upper_limit, default=None)
        violation = max((r.violation for r in candidates), default=0)
        required = [column[c] for column in required_ratios for c in shared_codes if c in column]
        size = int(partition.counts[code])
        is_dependent = bool(significance > 1 and bounds[0] > (hypothesis.limit or 1))
        estimates.append(
            GroupEstimate(
                partition.kind,
                partition.labels[code],
                stratum.label,
                size,
                float(bounds[0]),
                float(bounds[1]),
                float(bounds[2]),
                is_required=bool(is_required),
                significance=float(significance),
                ratio=ratio and ratio._replace(violation=violation),
                position=(index, code),
                is_possible_violation=size >= limits.min_group_size
                and (is_dependent or violation > 1),
                design_effect=float(design_effect),
                null_upper_limit=float(null_limit) if size else np.nan,
                required_ratio=min(required, key=lambda r: r.low, default=None),
            )
        )
    return estimates


def _compare_rates(
    hypothesis: FairnessHypothesis,
    stratum: Stratum,
    index: int,
    subgroups: SubgroupDesign,
    alpha: float,
) -> tuple[list[list[RateRatio]], list[dict[int, RateRatio]]]:
    """Return, for each column of scores, the possible violations and the required ratios."""
    if not (min_ratio := hypothesis.min_ratio):
        return [], []
    columns = list_outcome_rates(
        stratum, subgroups, stratum.decisions, hypothesis.limits.conf_level
    )
    is_reference = _select_references(hypothesis, stratum, index)
    violations = [column.find_violations(is_reference, alpha, min_ratio) for column in columns]
    if index or stratum.label or not hypothesis.has_required_ratios:
        return violations, []
    groups = hypothesis.group_sizes, hypothesis.is_required_group
    return violations, [column.find_required_ratios(*groups) for column in columns]


def list_outcome_rates(
    stratum: Stratum, subgroups: SubgroupDesign, columns: list[ScoreCells], conf_level: float
) -> list[OutcomeRates]:
    return [
        OutcomeRates(subgroups, cells, stratum.bins[j] if stratum.bins else None, conf_level)
        for j, cells in enumerate(columns)
        if cells.is_decision.any()
    ]


def _balance_sample(sample: Sample, is_member: Mask) -> Sample:
    """Return equally many members and other rows, with their membership as y."""
    assert sample.given is not None
    cache = sample.given.cache
    if (key := ("sorted rows", sample.x)) not in cache:
        cache[key] = Variable(sample.x.columns + sample.given.columns).levels.argsort_rows()
    order = cache[key]
    sides = order[is_member[order]], order[~is_member[order]]
    size = min(*map(len, sides), MAX_BALANCED_GROUP_ROWS)
    # A systematic sample of sorted rows preserves their distribution without adding noise.
    positions = 2 * np.arange(size) + 1
    indices = np.concatenate([side[positions * len(side) // max(2 * size, 1)] for side in sides])
    membership = Variable((Column(sample.y.name, "number", np.repeat([1, 0], size)),))
    balanced = Sample(sample.x.take(indices), membership, sample.given.take(indices))
    design = balanced.x.design
    if design.sample_weights is not None and size:
        weights = design.sample_weights.reshape(2, size)
        design = replace(design, sample_weights=(weights / weights.mean(1, keepdims=True)).ravel())
    return balanced if design.is_exchangeable else balanced.with_design(design)

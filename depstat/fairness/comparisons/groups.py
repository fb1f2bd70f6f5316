"""The comparisons that a fairness limit bounds, in audits and in training.

A wrong "within" needs one wrong upper limit, so upper limits are not adjusted. Any wrong lower
limit gives a wrong "exceeds", so they share the error rate by Bonferroni's inequality: half of it
goes to the attributes and their own groups, and half to the subgroups that are derived from them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy

from depstat.backend import IntArray
from depstat.data import Column, Sample, Variable
from depstat.data.design import MIN_CLUSTERS
from depstat.data.reading import Mask
from depstat.data.strata import MIN_STRATUM_ROWS
from depstat.effect import estimate_effect
from depstat.fairness.comparisons import tables
from depstat.fairness.comparisons.design_effects import OTHER_ROWS, SubgroupDesign
from depstat.fairness.comparisons.fine_structure import estimate_fine_dependence
from depstat.fairness.comparisons.matching import count_matched_outcomes, subtract_bin_means
from depstat.fairness.comparisons.sampling import count_clusters, remove_times
from depstat.fairness.comparisons.strata import ScoreCells, Stratum, iter_strata
from depstat.fairness.comparisons.subgroups import Partition, PartitionKind, SensitiveVariable
from depstat.fairness.criteria import Criterion
from depstat.fairness.labels import select_compared_groups
from depstat.fairness.limits import FairnessLimits
from depstat.planning import plan_analysis

# The limit, in standard errors, at which independent data are usually certified.
CERTIFIABLE_STANDARD_ERRORS = 4
MIN_ESTIMATE_ROWS = 10
MAX_BALANCED_GROUP_ROWS = 20_000
MAX_LISTED_ESTIMATES = 6
MAX_LISTED_GROUPS = 12
MIN_LISTED_DESIGN_EFFECT = 1.1
UNDEFINED_BOUNDS = np.nan, 0.0, 1.0


class RateRatio(NamedTuple):
    """The rate of `outcome` in `group` against `reference`, where None is the other rows."""

    group: str
    reference: str | None
    outcome: str
    rate: float
    reference_rate: float
    upper_limit: float
    violation: float

    def format_rates(self) -> str:
        reference = "the other rows" if self.reference is None else repr(self.reference)
        return (
            f"{self.outcome} in {self.rate:.1%} of {self.group!r} and {self.reference_rate:.1%} "
            f"of {reference}"
        )


@dataclass(frozen=True)
class GroupEstimate:
    """The dependence in one `stratum` on a whole attribute, or on one `group` against the rest.

    A group and the rest have equal weight, and the limits are one-sided. Only a comparison that
    `is_required` must be certified; any can exceed the limit.
    """

    kind: PartitionKind | Literal["attribute", "fine structure"]
    group: str | None
    stratum: str | None
    n_obs: int
    estimate: float
    lower_limit: float
    upper_limit: float
    is_required: bool
    significance: float = np.inf  # above 1 if independence is rejected after adjustment
    ratio: RateRatio | None = None
    position: tuple[int, int] | None = None  # the index of the partition, and the code in it
    is_possible_violation: bool = (
        False  # whether an estimate is both beyond a limit and significant
    )
    design_effect: float = 1.0  # the number of rows that are worth one independent row

    @property
    def effective_size(self) -> float:
        return self.n_obs / self.design_effect

    def format_label(self) -> str:
        group = "the whole attribute" if self.group is None else repr(self.group)
        condition = f" where {self.stratum}" if self.stratum else ""
        size = f"{self.n_obs:,} rows"
        if self.design_effect > MIN_LISTED_DESIGN_EFFECT:
            size += f", effective size {self.effective_size:,.0f}"
        return f"{group}{condition} ({size})"

    def is_certifiable(self, limit: float) -> bool:
        row_count = self.effective_size * (1 if self.group is None else 2)
        return limit * row_count**0.5 >= CERTIFIABLE_STANDARD_ERRORS

    def exceeds_limit(self, limit: float | None) -> bool:
        return limit is not None and self.lower_limit > limit

    def violates_ratio(self, min_ratio: float | None) -> bool:
        return bool(self.ratio and min_ratio and self.ratio.upper_limit < min_ratio)

    def get_verdict(self, limit: float | None, min_ratio: float | None) -> str | None:
        if self.exceeds_limit(limit) or self.violates_ratio(min_ratio):
            return "exceeds"
        if limit is None:
            return None
        if self.is_possible_violation:
            return "undecided"
        if self.upper_limit <= limit:
            return "within"
        return "undecided" if self.is_required else "too small"


@dataclass(frozen=True, eq=False)
class FairnessHypothesis:
    """One criterion for one attribute or intersection, whose subgroups have the rows of `sample`.

    `group_sizes` holds the size of each group in the data, before any row was excluded.
    """

    criterion: Criterion
    sensitive: SensitiveVariable
    sample: Sample
    limits: FairnessLimits
    group_sizes: IntArray
    has_factors: bool = False

    @property
    def limit(self) -> float | None:
        return self.limits.get_limit(self.sensitive.attribute_names)

    @property
    def min_ratio(self) -> float | None:
        return self.limits.min_ratio if self.criterion.has_ratio_rule else None

    @cached_property
    def strata(self) -> list[Stratum]:
        threshold = self.limits.threshold if self.criterion.has_ratio_rule else None
        return list(iter_strata(self.sample, threshold, has_factors=self.has_factors))

    def count_comparisons(self) -> IntArray:
        """Return the numbers of derived comparisons and of primary ones."""
        counts = np.zeros(2, dtype=np.intp)
        counts[int(not self.sensitive.is_intersection)] += 1
        for partition in self.sensitive.partitions:
            compared_count = len(_select_compared_codes(partition))
            ratio_count = len(partition.labels) if self.min_ratio else 0
            counts[int(partition.kind == "group")] += compared_count + ratio_count
        return counts * len(self.strata)


def build_hypothesis(
    criterion: Criterion,
    scores: Variable,
    sensitive: SensitiveVariable,
    target: Column | None,
    limits: FairnessLimits,
    *,
    factors: Variable | None = None,
    group_sizes: IntArray | None = None,
) -> FairnessHypothesis:
    """Apply `criterion` to complete rows, additionally conditioning on any `factors`."""
    group_sizes = sensitive.partitions[0].counts if group_sizes is None else group_sizes
    sample = criterion.build_sample(scores, Variable((sensitive.column,)), target)
    if factors is not None:
        given = (sample.given.columns if sample.given else ()) + factors.columns
        sample = replace(sample, given=Variable(given))
    if (indices := criterion.select_rows(target)) is not None:
        sample, sensitive = sample.take(indices), sensitive.take(indices)
    if not sensitive.column.design.is_exchangeable:
        sample = sample.with_design(remove_times(sensitive.column.design))
    return FairnessHypothesis(criterion, sensitive, sample, limits, group_sizes, bool(factors))


def estimate_hypotheses(
    hypotheses: list[FairnessHypothesis], error_rate: float
) -> list[list[GroupEstimate]]:
    """Return the comparisons of each hypothesis. Their lower limits share `error_rate`."""
    counts = sum((hypothesis.count_comparisons() for hypothesis in hypotheses), np.zeros(2))
    alphas = error_rate / max(int(np.count_nonzero(counts)), 1) / np.maximum(counts, 1)
    return [
        [e for stratum in h.strata for e in _estimate_stratum(h, stratum, *alphas)]
        for h in hypotheses
    ]


def format_group_estimates(estimates: list[GroupEstimate]) -> str:
    return join_labels([estimate.format_label() for estimate in estimates], MAX_LISTED_ESTIMATES)


def join_labels(
    labels: list[str], max_count: int = MAX_LISTED_GROUPS, separator: str = ", "
) -> str:
    omitted_count = len(labels) - max_count
    return separator.join(labels[:max_count]) + (
        f" and {omitted_count} more" if omitted_count > 0 else ""
    )


def get_overall_estimate(estimates: list[GroupEstimate], default: float) -> float:
    """Return the largest estimate for the whole attribute in any stratum, ignoring NaN."""
    values = (e.estimate for e in estimates if e.kind == "attribute" and e.estimate >= 0)
    return max(values, default=default)


def get_upper_limit(estimates: list[GroupEstimate]) -> float:
    """Return the largest upper limit that must be certified or, failing that, of the attribute."""
    required = [e for e in estimates if e.is_required]
    selected = required or [e for e in estimates if e.kind == "attribute"]
    return max((e.upper_limit for e in selected), default=1.0)


def _select_compared_codes(partition: Partition) -> list[int]:
    if partition.kind == "group":
        return select_compared_groups(partition.counts)
    return list(range(len(partition.labels)))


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
        bounds = _estimate_bounds(sample, 0.9 * alpha, hypothesis.limits.conf_level, design_effect)
    is_required = True
    if sensitive.is_intersection or (hypothesis.has_factors and stratum.label):
        # Under independence, the upper limit is rarely above this many standard errors.
        error_count = 5 + len(partition.labels) ** 0.5
        size = sample.n / design_effect
        is_required = (hypothesis.limit or 0) * size**0.5 >= error_count or bounds[1] > 0
    yield GroupEstimate(
        "attribute",
        None,
        stratum.label,
        sample.n,
        *bounds,
        is_required,
        design_effect=design_effect,
    )
    if not (sample.given or sensitive.is_intersection or other_scores):
        groups = partition.take(stratum.indices)
        fine = estimate_fine_dependence(scores, groups, 0.1 * alpha, design_effect)
        if fine[1] > bounds[2]:
            yield GroupEstimate("fine structure", None, stratum.label, sample.n, *fine, 1.0, False)


def _estimate_bounds(
    sample: Sample, alpha: float, conf_level: float, design_effect: float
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
    effect = estimate_effect(plan_analysis(sample), 2 * conf_level - 1, n_lower_limits=share)
    return effect.estimate, effect.low, effect.high


def _estimate_subgroups(
    hypothesis: FairnessHypothesis, stratum: Stratum, index: int, alpha: float
) -> list[GroupEstimate]:
    """Compare each subgroup of partition `index` with the other rows of `stratum`."""
    limits, whole = hypothesis.limits, hypothesis.sensitive.partitions[index]
    partition, codes = whole.take(stratum.indices), _select_compared_codes(whole)
    is_primary = partition.kind == "group"
    # Conditional ranks understate dependence, so a primary group is also estimated from residuals.
    uses_residuals = is_primary and bool(stratum.sample.given) and not stratum.is_pooled
    table_alpha = alpha / (1 + uses_residuals) / len(stratum.cells)
    subgroups, results, ratios = SubgroupDesign(partition, stratum.sample.x.design), [], []
    for cells in stratum.cells:
        results.append(
            tables.estimate_table_dependence(
                subgroups, cells.codes, cells.outcomes, table_alpha, limits.conf_level
            )
        )
        decisions = cells.decisions or cells
        if hypothesis.min_ratio and decisions.is_decision.any():
            ratios.append(_compare_rates(subgroups, decisions, table_alpha, limits))
    # With several columns of scores, each quantity is the largest over the columns.
    values: Any = np.max(results, axis=0).T[codes]
    estimates = []
    for code, (*bounds, null_upper_limit, significance, design_effect) in zip(
        codes, values, strict=True
    ):
        is_required = null_upper_limit <= (hypothesis.limit or 0)
        if is_primary and not (hypothesis.has_factors and not uses_residuals):
            is_required = hypothesis.group_sizes[code] >= limits.min_group_size
        if uses_residuals:
            balanced = _balance_sample(stratum.sample, partition.codes == code)
            estimate, low, high = _estimate_bounds(
                balanced, alpha / 2, limits.conf_level, design_effect
            )
            is_large = balanced.n / design_effect >= 2 * tables.MIN_ASYMPTOTIC_ROWS
            low = max(bounds[1], low if is_large else 0)
            bounds = [max(estimate, low), low, max(high, low)]
        # Two groups share one comparison, which takes the lower of their ratios.
        shares_row = is_primary and len(partition.labels) == 2
        candidates = [r for column in ratios for r in (column if shares_row else [column[code]])]
        ratio = min(candidates, key=lambda r: r.upper_limit, default=None)
        size, violation = (
            int(partition.counts[code]),
            max((r.violation for r in candidates), default=0),
        )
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
            )
        )
    return estimates


def _compare_rates(
    subgroups: SubgroupDesign, cells: ScoreCells, alpha: float, limits: FairnessLimits
) -> list[RateRatio]:
    assert limits.min_ratio is not None
    partition, is_reference = subgroups.partition, None
    if partition.kind == "group" and (partition.counts >= limits.min_group_size).any():
        is_reference = partition.counts >= limits.min_group_size
    decisions = np.flatnonzero(cells.is_decision)
    masks = cells.outcomes[decisions]
    alpha /= len(masks) * (1 if is_reference is None else max(len(is_reference) - 1, 1))
    if cells.bins is None:
        table, totals = subgroups.tabulate_cells(cells.codes, masks.shape[1])
        counts, codes = tables.count_outcomes(table, totals, masks, is_reference, alpha)
        columns = np.arange(len(masks))
    else:
        candidates = [OTHER_ROWS] if is_reference is None else np.flatnonzero(is_reference).tolist()
        counts = count_matched_outcomes(subgroups, cells.bins, cells.codes, masks, candidates)
        columns = np.tile(np.arange(len(masks)), len(candidates))
        codes = np.repeat(candidates, len(masks))
    if not subgroups.is_independent:
        row_outcomes = masks.T[cells.codes]
        if cells.bins is not None:
            row_outcomes = subtract_bin_means(row_outcomes, cells.bins, subgroups.weights)
        counts = subgroups.rescale_counts(counts, row_outcomes, columns, codes, alpha)
    result = tables.select_lowest_ratios(counts, columns, codes, alpha, limits.min_ratio)
    references, outcomes = [*partition.labels, None], cells.outcome_labels
    rows = zip(partition.labels, *(values.tolist() for values in result), strict=True)
    return [
        RateRatio(label, references[reference], outcomes[decisions[outcome]], *values)
        for label, outcome, reference, *values in rows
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

"""One criterion for one attribute, on the rows that have every value."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from depstat.backend import IntArray
from depstat.data import Column, Sample, Variable
from depstat.data.reading import Mask
from depstat.fairness.comparisons.sampling import remove_times
from depstat.fairness.comparisons.strata import Stratum, iter_strata
from depstat.fairness.comparisons.subgroups import SensitiveVariable, mark_required_groups
from depstat.fairness.criteria import Criterion
from depstat.fairness.labels import get_level_labels
from depstat.fairness.limits import FairnessLimits
from depstat.planning import AnalysisPlan, plan_analysis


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
    row_condition: str | None = None  # describes the rows that the criterion selects

    @property
    def limit(self) -> float | None:
        return self.limits.get_limit(self.sensitive.attribute_names)

    @property
    def min_ratio(self) -> float | None:
        return self.limits.min_ratio if self.criterion.has_ratio_rule else None

    @property
    def is_ratio_stated(self) -> bool:
        """Whether `min_ratio` applies to actual decisions, as opposed to quantiles of scores."""
        has_classes = all(c.is_unordered or c.n_levels <= 2 for c in self.sample.x.columns)
        return bool(self.min_ratio) and (has_classes or self.limits.threshold is not None)

    @property
    def has_required_ratios(self) -> bool:
        has_limit = self.limit is not None or bool(self.limits.max_gap)
        return has_limit and self.is_ratio_stated and not self.sensitive.is_intersection

    @property
    def is_required_group(self) -> Mask:
        return mark_required_groups(self.group_sizes, self.limits.min_group_size)

    @cached_property
    def strata(self) -> list[Stratum]:
        threshold = self.limits.threshold if self.criterion.has_ratio_rule else None
        noun = self.criterion.compared_noun
        return list(iter_strata(self.sample, threshold, noun, has_factors=self.has_factors))

    @cached_property
    def plan(self) -> AnalysisPlan:
        """The plan for all rows. Like a derived subgroup, an intersection uses bins of `given`."""
        stratum, sample = self.strata[0], self.sample
        if self.sensitive.is_intersection and stratum.bins and len(stratum.bins) == 1:
            bins = Variable((Column("given", "nominal", stratum.bins[0]),))
            sample = sample if stratum.is_pooled else replace(sample, given=bins)
        return plan_analysis(sample)

    def count_certifiable_rows(self) -> float:
        """Return the rows from which independent data rarely have an upper limit over the limit."""
        error_count = 5 + len(self.sensitive.partitions[0].labels) ** 0.5
        return (error_count / self.limit) ** 2 if self.limit else np.inf

    def count_comparisons(self) -> IntArray:
        """Return the numbers of derived comparisons and of primary ones."""
        counts = np.zeros(2, dtype=np.intp)
        counts[int(not self.sensitive.is_intersection)] += 1
        for partition in self.sensitive.partitions:
            compared_count = len(partition.select_compared_codes())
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
    condition = None
    if target and (indices := criterion.select_rows(target)) is not None:
        condition = f"{target.name} is {get_level_labels(target.take(indices))[0]}"
        sample, sensitive = sample.take(indices), sensitive.take(indices)
    if not sensitive.column.design.is_exchangeable:
        sample = sample.with_design(remove_times(sensitive.column.design))
    return FairnessHypothesis(
        criterion, sensitive, sample, limits, group_sizes, bool(factors), condition
    )

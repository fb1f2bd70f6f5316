"""The two rates that show a reader what a comparison found."""

from dataclasses import dataclass, field
from typing import Any

from depstat.fairness.audit.decisions import DecisionRule
from depstat.fairness.comparisons.design_effects import SubgroupDesign
from depstat.fairness.comparisons.estimates import GroupEstimate
from depstat.fairness.comparisons.groups import list_outcome_rates
from depstat.fairness.comparisons.hypotheses import FairnessHypothesis
from depstat.fairness.comparisons.ratios import OutcomeRates, RateRatio
from depstat.fairness.comparisons.strata import Stratum
from depstat.fairness.comparisons.subgroups import PRIMARY_KINDS

type RatioTable = list[list[RateRatio]]
"""For each outcome, the ratio of every subgroup."""


@dataclass(frozen=True, eq=False)
class ContrastFinder:
    hypothesis: FairnessHypothesis
    rule: DecisionRule
    _cache: dict[tuple[Any, ...], Any] = field(default_factory=dict)

    def tabulate_ratios(self, label: str | None, index: int, threshold: float | None) -> RatioTable:
        """Return the ratios of partition `index` in the stratum `label`."""
        if (key := ("ratios", label, index, threshold)) not in self._cache:
            hypothesis, stratum = self.hypothesis, self._get_stratum(label)
            partition = hypothesis.sensitive.partitions[index].take(stratum.indices)
            is_large = partition.counts >= hypothesis.limits.min_group_size
            is_reference = is_large if partition.kind in PRIMARY_KINDS and is_large.any() else None
            columns = self._list_outcome_rates(label, index, threshold)
            self._cache[key] = [row for c in columns for row in c.tabulate_ratios(is_reference)]
        return self._cache[key]

    def count_affected_rows(self, estimate: GroupEstimate, ratio: RateRatio) -> float:
        assert estimate.position is not None
        if (key := ("affected", estimate.stratum, estimate.position[0])) not in self._cache:
            self._cache[key] = {
                pair: count
                for cut in self._list_cuts()
                for column in self._list_outcome_rates(estimate.stratum, estimate.position[0], cut)
                for pair, count in column.count_affected_rows().items()
            }
        return self._cache[key][ratio.group, ratio.outcome]

    def select_contrast(self, estimate: GroupEstimate, max_ratio: float) -> RateRatio | None:
        """Return a ratio of this subgroup that is clearly under `max_ratio`, if there is one.

        The user's own decisions come first, and then the cut of the scores with the largest gap.
        """
        if estimate.position is None:
            return None
        index, code = estimate.position
        labels = self.hypothesis.sensitive.partitions[index].labels
        codes = [0, 1] if estimate.kind == "group" and len(labels) == 2 else [code]
        for cut in self._list_cuts():
            table = self.tabulate_ratios(estimate.stratum, index, cut)
            ratios = [row[c] for row in table for c in codes if row[c].high < max_ratio]
            if ratios:
                # A cut at a quantile near 0 or 1 has a low ratio, and says little.
                gap = max(r.reference_rate - r.rate for r in ratios)
                ratios = (
                    [r for r in ratios if r.reference_rate - r.rate > 0.99 * gap]
                    if cut is None
                    else ratios
                )
                return min(ratios, key=lambda r: (self.is_advantage(r), r.high))
        return None

    def is_advantage(self, ratio: RateRatio) -> bool:
        """Whether the group has less of an outcome that `pos_label` makes unfavorable."""
        if self.rule.favorable_level is None or not self._compares_predictions:
            return False
        low, high = ratio.outcome_range
        return not low <= self.rule.favorable_level <= high

    @property
    def _compares_predictions(self) -> bool:
        return self.hypothesis.criterion.compared_noun == "prediction"

    def _list_cuts(self) -> list[float | None]:
        """Return the cut that the reader knows, if any, and then None for the quantiles."""
        has_cut = self._compares_predictions and self.rule.threshold is not None
        return [self.rule.threshold, None] if has_cut else [None]

    def _list_outcome_rates(
        self, label: str | None, index: int, threshold: float | None
    ) -> list[OutcomeRates]:
        stratum, conf_level = self._get_stratum(label), self.hypothesis.limits.conf_level
        partition = self.hypothesis.sensitive.partitions[index].take(stratum.indices)
        subgroups = SubgroupDesign(partition, stratum.sample.x.design)
        return list_outcome_rates(stratum, subgroups, stratum.bin_scores(threshold), conf_level)

    def _get_stratum(self, label: str | None) -> Stratum:
        return next(stratum for stratum in self.hypothesis.strata if stratum.label == label)

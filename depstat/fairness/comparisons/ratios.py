"""Ratios of the rates of an outcome in two subgroups, for the four-fifths rule.

Counts are (4, ...) arrays: the effective successes and size of a subgroup, then its reference's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.data.reading import Mask
from depstat.fairness.comparisons import rates
from depstat.fairness.comparisons.design_effects import OTHER_ROWS, SubgroupDesign
from depstat.fairness.comparisons.matching import count_matched_outcomes, subtract_bin_means
from depstat.fairness.comparisons.strata import ScoreCells


class RateRatio(NamedTuple):
    """The rate of `outcome` in `group` against `reference`, where None is the other rows."""

    group: str
    n_obs: int
    reference: str | None
    outcome: str
    outcome_range: tuple[float, float]
    rate: float
    reference_rate: float
    estimate: float
    low: float  # one-sided at `conf_level`, like `high`
    high: float
    null_standard_error: float  # of the log ratio, if both sides had their pooled rate
    upper_limit: float = np.inf  # adjusted for all comparisons
    violation: float = 0.0  # above 1 if it is both under the minimum and significantly under 1


def iter_worst_pairs(
    distances: FloatArray, sizes: IntArray, is_required: Mask
) -> Iterator[tuple[int, tuple[int, int]]]:
    """Yield each required group, with its ordered pair that has the largest of `distances`.

    A pair belongs to its smaller group, whose rows limit the precision. Exempting the smallest
    groups therefore leaves the pairs of the others unchanged.
    """
    order = [code for code in np.argsort(sizes, kind="stable").tolist() if is_required[code]]
    for rank, code in enumerate(order[:-1]):
        larger = order[rank + 1 :]
        side, index = np.divmod(
            np.argmax([distances[code, larger], distances[larger, code]]), len(larger)
        )
        yield code, (larger[index], code) if side else (code, larger[index])


@dataclass(frozen=True, eq=False)
class OutcomeRates:
    """The decisions of `cells` in each subgroup, compared within any `bins` of `given`."""

    subgroups: SubgroupDesign
    cells: ScoreCells
    bins: IntArray | None
    conf_level: float

    def find_violations(
        self, is_reference: Mask | None, alpha: float, min_ratio: float
    ) -> list[RateRatio]:
        """Return each subgroup's ratio with the lowest upper limit, which errs at the rate `alpha`.

        The references are the groups of `is_reference`, or else the other rows.
        """
        alpha /= self.cells.is_decision.sum() * (
            1 if is_reference is None else max(len(is_reference) - 1, 1)
        )
        counts, references, outcomes = self._count_against_highest(is_reference, alpha)
        own, other = _bound_sides(rates.approximate_rates, counts, alpha)
        ratios, differences = (
            rates.estimate_ratio(own, other),
            rates.estimate_difference(other, own),
        )
        significance = differences.estimate / (differences.estimate - differences.low + 1e-12)
        shortfall = (1 - np.nan_to_num(ratios.estimate, nan=1, posinf=1)) / (1 - min_ratio)
        violations = np.minimum(shortfall, significance)
        is_possible_violation = (violations.max(1) > 1) & (ratios.high.min(1) >= min_ratio)
        best = np.where(is_possible_violation, violations.argmax(1), ratios.high.argmin(1))
        codes = np.arange(len(best))
        counts = counts[:, codes, best]
        upper_limits = rates.estimate_ratio(*_bound_sides(rates.estimate_rates, counts, alpha)).high
        results = self._build_ratios(counts, codes, references[best], outcomes[best])
        return [
            ratio._replace(upper_limit=float(upper_limit), violation=float(violation))
            for ratio, upper_limit, violation in zip(
                results, upper_limits, violations.max(1), strict=True
            )
        ]

    def find_required_ratios(self, sizes: IntArray, is_required: Mask) -> dict[int, RateRatio]:
        """Return, by group, the ratio with the lowest lower limit among its required pairs."""
        alpha, references = 1 - self.conf_level, np.flatnonzero(is_required)
        counts, _, outcomes = self._count_pairs(references, alpha)
        lows = rates.estimate_ratio(*_bound_sides(rates.approximate_rates, counts, alpha)).low
        lows = np.nan_to_num(lows).reshape(len(sizes), len(references), -1)
        distances, columns = np.zeros((len(sizes),) * 2), np.zeros((len(sizes),) * 2, np.intp)
        distances[:, references] = -lows.min(2)
        columns[:, references] = lows.argmin(2) + lows.shape[2] * np.arange(len(references))
        pairs = dict(iter_worst_pairs(distances, sizes, is_required))
        codes, others = np.array(list(pairs.values())).T
        best = columns[codes, others]
        results = self._build_ratios(counts[:, codes, best], codes, others, outcomes[best])
        return dict(zip(pairs, results, strict=True))

    def tabulate_ratios(self, is_reference: Mask | None) -> list[list[RateRatio]]:
        """Return every subgroup's ratio for each decision, which has one reference."""
        alpha, decision_count = 1 - self.conf_level, self.cells.is_decision.sum()
        counts, references, outcomes = self._count_against_highest(is_reference, alpha)
        highs = rates.estimate_ratio(*_bound_sides(rates.approximate_rates, counts, alpha)).high
        lowest = np.nan_to_num(highs, nan=np.inf).min(0).reshape(-1, decision_count)
        codes = np.arange(len(highs))
        return [
            self._build_ratios(counts[:, :, j], codes, references[j], outcomes[j])
            for j in lowest.argmin(0) * decision_count + np.arange(decision_count)
        ]

    def count_affected_rows(self) -> dict[tuple[str, str], float]:
        """Return, by subgroup and outcome, a lower limit of its shortfall from the overall rate."""
        alpha, partition = 1 - self.conf_level, self.subgroups.partition
        counts, _, outcomes = self._count_pairs(np.array([OTHER_ROWS]), alpha)
        own, rest = _bound_sides(rates.approximate_rates, counts, alpha)
        sizes = partition.counts * (1 - partition.counts / len(partition.codes))
        shortfalls = np.floor(sizes[:, None] * rates.estimate_difference(rest, own).low.clip(0))
        keys = product(partition.labels, [self.cells.outcome_labels[j] for j in outcomes])
        return dict(zip(keys, shortfalls.ravel().tolist(), strict=True))

    def _count_against_highest(
        self, is_reference: Mask | None, alpha: float
    ) -> tuple[FloatArray, IntArray, IntArray]:
        if is_reference is None or self.bins is not None:  # matched rates have no highest group
            references = [OTHER_ROWS] if is_reference is None else np.flatnonzero(is_reference)
            return self._count_pairs(np.asarray(references), alpha)
        outcomes = np.flatnonzero(self.cells.is_decision)
        table, _ = self.subgroups.tabulate_cells(self.cells.codes, self.cells.outcomes.shape[1])
        successes, sizes = table @ self.cells.outcomes[outcomes].T, table.sum(1, keepdims=True)
        # A small group's rate is often the highest by chance, so the lower limits are compared.
        lower_limits = rates.approximate_rates(successes, sizes, alpha).low
        references = np.where(is_reference[:, None], lower_limits, -1).argmax(0)
        return self._rescale_counts(
            self._count_unmatched(references, outcomes), references, outcomes, alpha
        )

    def _count_pairs(
        self, candidates: IntArray, alpha: float
    ) -> tuple[FloatArray, IntArray, IntArray]:
        """Return (4, subgroups, comparisons) counts, and the reference and outcome of each."""
        decisions = np.flatnonzero(self.cells.is_decision)
        references, outcomes = (
            candidates.repeat(len(decisions)),
            np.tile(decisions, len(candidates)),
        )
        if self.bins is None:
            counts = self._count_unmatched(references, outcomes)
        else:
            arguments = self.bins, self.cells.codes, self.cells.outcomes[decisions]
            counts = count_matched_outcomes(self.subgroups, *arguments, candidates.tolist())
        return self._rescale_counts(counts, references, outcomes, alpha)

    def _count_unmatched(self, references: IntArray, outcomes: IntArray) -> FloatArray:
        masks = self.cells.outcomes[outcomes]
        table, totals = self.subgroups.tabulate_cells(self.cells.codes, masks.shape[1])
        own = table @ masks.T, table.sum(1, keepdims=True)
        if references[0] == OTHER_ROWS:
            rest = np.maximum(totals - table, 0)
            other = rest @ masks.T, rest.sum(1, keepdims=True)
        else:
            other = own[0][references, np.arange(len(masks))], own[1][references, 0]
        return np.array(np.broadcast_arrays(*own, *other))

    def _rescale_counts(
        self, counts: FloatArray, references: IntArray, outcomes: IntArray, alpha: float
    ) -> tuple[FloatArray, IntArray, IntArray]:
        if not self.subgroups.is_independent:
            distinct, columns = np.unique(outcomes, return_inverse=True)
            values = self.cells.outcomes[distinct].T[self.cells.codes]
            if self.bins is not None:
                values = subtract_bin_means(values, self.bins, self.subgroups.weights)
            counts = self.subgroups.rescale_counts(counts, values, columns, references, alpha)
        return np.asarray(counts), references, outcomes

    def _build_ratios(
        self, counts: FloatArray, codes: IntArray, references: Any, outcomes: Any
    ) -> list[RateRatio]:
        own, other = _bound_sides(rates.estimate_rates, counts, 1 - self.conf_level)
        with np.errstate(divide="ignore", invalid="ignore"):
            pooled = (counts[0] + counts[2]) / (counts[1] + counts[3])
            errors = np.sqrt((1 / pooled - 1).clip(0) * (1 / counts[1] + 1 / counts[3]))
        values = np.array([own.estimate, other.estimate, *rates.estimate_ratio(own, other), errors])
        partition, outcome_labels = self.subgroups.partition, self.cells.outcome_labels
        keys = np.transpose(np.broadcast_arrays(codes, references, outcomes)).tolist()
        return [
            RateRatio(
                partition.labels[code],
                int(partition.counts[code]),
                None if reference == OTHER_ROWS else partition.labels[reference],
                outcome_labels[outcome],
                self.cells.outcome_ranges[outcome],
                *row,
            )
            for (code, reference, outcome), row in zip(keys, values.T.tolist(), strict=True)
        ]


def _bound_sides(bound_rates: Any, counts: FloatArray, alpha: float) -> tuple[Any, Any]:
    return bound_rates(*counts[:2], alpha), bound_rates(*counts[2:], alpha)

"""The result of one comparison, and its description."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from depstat.fairness.comparisons.ratios import RateRatio
from depstat.fairness.comparisons.subgroups import PartitionKind

# The limit, in standard errors, at which independent data are usually certified.
CERTIFIABLE_STANDARD_ERRORS = 4
MAX_LISTED_ESTIMATES = 6
MAX_LISTED_GROUPS = 12
MIN_LISTED_DESIGN_EFFECT = 1.1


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
    is_possible_violation: bool = False  # an estimate is both beyond a limit and significant
    design_effect: float = 1.0  # the number of rows that are worth one independent row
    null_upper_limit: float = np.nan  # which independent data stay under with `PLANNED_POWER`
    required_ratio: RateRatio | None = None  # the least certain of those that must be certified

    @property
    def effective_size(self) -> float:
        return self.n_obs / self.design_effect

    @property
    def has_design_effect(self) -> bool:
        return self.design_effect > MIN_LISTED_DESIGN_EFFECT

    def format_label(self) -> str:
        group = "the whole attribute" if self.group is None else repr(self.group)
        condition = f" where {self.stratum}" if self.stratum else ""
        size = f"{self.n_obs:,} rows"
        if self.has_design_effect:
            size += f", effective size {self.effective_size:,.0f}"
        return f"{group}{condition} ({size})"

    def is_certifiable(self, limit: float) -> bool:
        row_count = self.effective_size * (1 if self.group is None else 2)
        return limit * row_count**0.5 >= CERTIFIABLE_STANDARD_ERRORS

    def violates_ratio(self, min_ratio: float | None) -> bool:
        return bool(self.ratio and min_ratio and self.ratio.upper_limit < min_ratio)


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

"""The settings and tables that an audit's printout and report share."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import floor, nan
from typing import Any, Literal, NamedTuple

__lazy_modules__ = ["pandas"]

import pandas as pd

from depstat.backend import IntArray

type Frame = pd.DataFrame  # an alias is lazy, so defining a dataclass does not import pandas

METRIC_TEXTS = {
    "selection_rate": ("Selection rate", "the share of rows that get the positive decision"),
    "tpr": ("True positive rate", "the selection rate where the true outcome is positive"),
    "fpr": ("False positive rate", "the selection rate where the true outcome is negative"),
    "precision": ("Precision", "the share of selected rows whose true outcome is positive"),
    "accuracy": ("Accuracy", "the share of correct decisions"),
    "mean_prediction": ("Mean prediction", None),
    "mean_error": ("Mean error", "the prediction minus the true value"),
    "mean_absolute_error": ("Mean absolute error", None),
}
PERFORMANCE_LABELS = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "mean_absolute_error": "Mean absolute error",
}


class ScoreTables(NamedTuple):
    """The scores in each group of one attribute. The frames have a column for each group."""

    attribute: str
    groups: list[str]
    sizes: IntArray
    histogram: Frame  # fractions, indexed by the center of the bin
    selection_rates: Frame  # indexed by the threshold


@dataclass(frozen=True)
class Finding:
    """A reason for the verdict "exceeds" or "undecided", or with None a remark.

    `Audit.get_findings` documents the fields of `FINDING_COLUMNS`.
    """

    attribute: str
    criterion: str
    verdict: str | None
    rule: str
    text: str
    group: str | None = None
    stratum: str | None = None
    n_obs: int = 0
    n_affected: float = nan
    is_stated: bool = True
    estimate: float = nan
    lower_limit: float = nan
    upper_limit: float = nan
    limit: float = nan
    outcome: str | None = None
    rate: float = nan
    reference: str | None = None
    reference_rate: float = nan
    is_primary: bool = False  # about one of an attribute's own groups
    is_redundant: bool = False  # another finding says the same, or names the group
    is_advantage: bool = False  # the group has less of an unfavorable outcome
    group_size: int = 0  # the rows of the group in all strata, if more rows could certify it
    growth: float = nan  # the factor by which they must grow
    is_exemptible: bool = False  # by a larger `min_group_size`
    remedy: str | None = None

    @property
    def is_beyond_limit(self) -> bool:
        """Whether the unadjusted interval lies wholly on the failing side of the limit."""
        return (
            self.upper_limit < self.limit
            if self.rule == "min_ratio"
            else self.lower_limit > self.limit
        )


FINDING_COLUMNS = [
    "attribute", "criterion", "group", "stratum", "verdict", "rule", "is_stated", "n_obs",
    "n_affected", "estimate", "lower_limit", "upper_limit", "limit", "outcome", "rate",
    "reference", "reference_rate", "text",
]  # fmt: skip


class Chart(NamedTuple):
    """One row for each group: its estimate, the limits `low` and `high`, and its `status`."""

    quantity: Literal["ratio", "dependence", "gap"]
    outcome: str | None
    limit: float | None
    rows: Frame


@dataclass(frozen=True, kw_only=True)
class AuditSettings:
    row_count: int
    design: str  # empty for independent, unweighted rows
    criteria: dict[str, str]  # the description of each
    omitted_criteria: list[str]
    given: list[str]
    pos_label: str | None
    max_dependence: float | Mapping[Any, float] | None
    min_ratio: float | None
    is_ratio_stated: bool  # whether `min_ratio` applies to actual decisions
    max_gap: dict[str, float]
    threshold: float | None
    metric_threshold: float | None  # at which the tables of rates cut the scores
    min_group_size: int
    intersections: int
    conf_level: float


@dataclass(frozen=True, kw_only=True)
class AuditDetails:
    verdict: str | None
    coverage: float  # the share of rows whose groups must be certified
    exemption: tuple[int, float] | None  # a `min_group_size` that gives "within", and its coverage
    next_step: str
    results: Frame
    groups: Frame
    findings: list[Finding]
    required_rows: Frame
    chart: Chart
    exclusions: Frame  # attribute, criterion, text
    metrics: Frame
    dropped_rows: Frame
    score_tables: list[ScoreTables]
    performance: dict[str, float]


def format_row_count(count: float) -> str:
    return f"{count:,.0f} row{'' if count == 1 else 's'}"


def format_share(share: float) -> str:
    """Round down, so that only a whole is 100%."""
    return f"{floor(1000 * share + 1e-9) / 10:g}%"


def format_criterion(name: str) -> str:
    metric = METRIC_TEXTS.get(name.removesuffix(" gap"))
    return f"{metric[0].lower()} gap" if metric else name.replace("_", " ")

"""The settings and tables that an audit's printout and report share."""

from dataclasses import dataclass
from typing import NamedTuple

__lazy_modules__ = ["pandas"]

import pandas as pd

from depstat.backend import IntArray

type Frame = pd.DataFrame  # an alias is lazy, so defining a dataclass does not import pandas


class ScoreTables(NamedTuple):
    """The scores in each group of one attribute. The frames have a column for each group."""

    attribute: str
    groups: list[str]
    sizes: IntArray
    histogram: Frame  # fractions, indexed by the center of the bin
    selection_rates: Frame  # indexed by the threshold


@dataclass(frozen=True, kw_only=True)
class AuditDetails:
    """The settings of an audit, and the tables behind its verdict."""

    row_count: int
    design_text: str  # empty for independent, unweighted rows
    limit_text: str | None
    min_ratio: float | None
    max_gap: dict[str, float]
    threshold: float | None
    min_group_size: int
    intersections: int
    factor_names: list[str]
    criteria: dict[str, str]  # the description of each
    omitted_criteria: list[str]
    findings: Frame  # attribute, criterion, verdict, text
    exclusions: Frame  # attribute, criterion, text
    metrics: Frame
    dropped_rows: Frame
    score_tables: list[ScoreTables]

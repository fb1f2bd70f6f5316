"""The attributes and intersections of an audit, and the tables that describe their groups."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.data.design import Design
from depstat.data.reading import Mask
from depstat.fairness.audit import metrics
from depstat.fairness.audit.inputs import AuditData
from depstat.fairness.comparisons.subgroups import (
    Partition,
    SensitiveVariable,
    build_sensitive_variable,
    select_attribute_sets,
)
from depstat.fairness.limits import FairnessLimits
from depstat.results.audit.details import ScoreTables


@dataclass(frozen=True, eq=False)
class AuditedAttribute:
    """An attribute or intersection, on the rows where it `is_present`."""

    sensitive: SensitiveVariable
    is_present: Mask
    row_metrics: list[metrics.RowMetric]

    @property
    def name(self) -> str:
        return self.sensitive.column.name

    @property
    def design(self) -> Design:
        return self.sensitive.column.design

    @property
    def groups(self) -> Partition:
        return self.sensitive.partitions[0]


def iter_subjects(
    data: AuditData, limits: FairnessLimits, row_metrics: list[metrics.RowMetric]
) -> Iterator[AuditedAttribute]:
    for subset in select_attribute_sets(len(data.attributes), limits.intersections):
        attributes = [data.attributes[index] for index in subset]
        is_present = np.logical_and.reduce([attribute.is_present for attribute in attributes])
        if is_present.sum() < 3:  # the attributes were recorded for different rows
            continue
        columns = [attribute.select_rows(is_present).columns[0] for attribute in attributes]
        sensitive = build_sensitive_variable(columns, limits.min_group_size)
        rows = slice(None) if is_present.all() else is_present
        yield AuditedAttribute(sensitive, is_present, [metric.take(rows) for metric in row_metrics])


def tabulate_group_metrics(
    subjects: list[AuditedAttribute], data: AuditData, limits: FairnessLimits
) -> pd.DataFrame:
    options = limits.min_group_size, limits.conf_level
    frames = [
        metrics.tabulate_metrics(
            s.row_metrics, s.groups, s.design, data.design.rates.take(s.is_present), *options
        )
        for s in subjects
    ]
    return _stack_subjects(subjects, frames)


def tabulate_dropped_rows(subjects: list[AuditedAttribute], data: AuditData) -> pd.DataFrame:
    frames = []
    for subject in subjects:
        groups, is_absent = subject.groups, ~subject.is_present
        frame = pd.DataFrame(
            {"group": [*groups.labels, None], "n": [*groups.counts, is_absent.sum()]}
        )
        for name, is_missing in data.missing_rows.items():
            counts = groups.sum_rows(is_missing[subject.is_present]).astype(np.int64)
            frame[f"missing_{name}"] = [*counts, is_missing[is_absent].sum()]
        frames.append(frame[frame["n"] > 0])
    return _stack_subjects(subjects, frames)


def iter_score_tables(subjects: list[AuditedAttribute], data: AuditData) -> Iterator[ScoreTables]:
    column, *other_columns = data.predictions.present.columns
    if other_columns or column.kind != "number" or column.n_levels <= 2:
        return
    for subject in subjects:
        mask = subject.is_present & data.predictions.is_present
        if not subject.sensitive.is_intersection and mask.any():
            groups = subject.groups.take(mask[subject.is_present])
            (scores,) = data.predictions.select_rows(mask).columns
            if subject.design.sample_weights is not None:
                scores = replace(scores, design=data.design.comparisons.take(mask))
            tables = metrics.tabulate_scores(scores, groups)
            yield ScoreTables(subject.name, groups.labels, groups.counts, *tables)


def _stack_subjects(subjects: list[AuditedAttribute], frames: list[pd.DataFrame]) -> pd.DataFrame:
    stacked = pd.concat(frames, keys=[subject.name for subject in subjects], names=["attribute"])
    return stacked.reset_index("attribute").reset_index(drop=True)

"""Rates, means and distributions of the predictions in each group."""

from dataclasses import dataclass, replace
from typing import Any

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.data.design import Design
from depstat.data.reading import Mask
from depstat.fairness.audit.decisions import DecisionRule
from depstat.fairness.audit.inputs import AuditData
from depstat.fairness.comparisons import rates
from depstat.fairness.comparisons.design_effects import SubgroupDesign
from depstat.fairness.comparisons.strata import MAX_CLASS_CELLS
from depstat.fairness.comparisons.subgroups import Partition
from depstat.fairness.labels import (
    get_level_labels,
    get_sort_key,
    has_groups,
    has_labels,
    mark_positive_rows,
    sum_level_weights,
)
from depstat.fairness.performance import compute_auc

METRIC_COLUMNS = ["group", "n", "metric", "estimate", "conf_low", "conf_high"]
RATIO_COLUMNS = ["ratio", "ratio_low", "ratio_high"]
COLUMNS = [*METRIC_COLUMNS, *RATIO_COLUMNS, "label"]
CURVE_QUANTILES = np.r_[np.arange(0.05, 0.951, 0.05), 0.975, 0.99]
HISTOGRAM_BIN_COUNT = 30


@dataclass(frozen=True)
class RowMetric:
    """The mean of `values` over the rows where `is_used`. Boolean values make it a rate."""

    name: str
    values: Any
    is_used: Mask
    label: str | None = None  # the class, if there are several

    def take(self, indices: IntArray | slice) -> "RowMetric":
        return replace(self, values=self.values[indices], is_used=self.is_used[indices])

    def count_rows(self, partition: Partition) -> IntArray:
        return partition.sum_rows(self.is_used).astype(np.int64)

    def estimate_groups(
        self, partition: Partition, design: Design, alpha: float, references: Any = None
    ) -> tuple[rates.Interval, rates.Interval]:
        """Return the (groups, references) means of the groups, and then those of `references`.

        Each limit errs with probability `alpha`. The effective sizes are those of a comparison
        with the reference, or without `references` those of a group's own mean.
        """
        values = self.values[self.is_used]
        subgroups = SubgroupDesign(partition.take(self.is_used), design.take(self.is_used))
        groups, weights = subgroups.partition, subgroups.weights
        row_weights = 1 if weights is None else weights
        sizes = groups.sum_rows(weights)[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            means = groups.sum_rows(row_weights * values)[:, None] / sizes
            squares = row_weights * (values - means[groups.codes, 0]) ** 2
            variances = groups.sum_rows(squares)[:, None] / sizes
        codes = np.zeros(1, np.intp) if references is None else np.asarray(references)
        own_scale, other_scale = subgroups.get_count_scales(codes)
        inflation = np.ones((len(sizes), 1))
        if len(values) and not subgroups.is_independent:
            finite_values = np.where(np.isfinite(values), values, 0)[:, None]
            effects = (
                subgroups.estimate_effects(finite_values, code)
                for code in ([None] if references is None else codes)
            )
            inflation = np.hstack([effect.compute_inflation(alpha) for effect in effects])
        return (
            self._bound_means(means, variances, sizes * own_scale / inflation, alpha),
            self._bound_means(
                means[codes, 0],
                variances[codes, 0],
                sizes[codes, 0] * other_scale / inflation,
                alpha,
            ),
        )

    def _bound_means(
        self, means: FloatArray, variances: FloatArray, sizes: FloatArray, alpha: float
    ) -> rates.Interval:
        means, sizes = np.broadcast_arrays(means, sizes)
        if self.values.dtype == bool:
            interval = rates.estimate_rates(np.nan_to_num(means) * sizes, sizes, alpha)
            return interval._replace(estimate=means)
        with np.errstate(divide="ignore", invalid="ignore"):
            margins = -scipy.special.stdtrit(sizes - 1, alpha) * np.sqrt(variances / (sizes - 1))
            return rates.Interval(means, means - margins, means + margins)

    def estimate_means(self, partition: Partition, design: Design, alpha: float) -> rates.Interval:
        """Return each group's mean, with limits that each err with probability `alpha`."""
        return self.estimate_groups(partition, design, alpha)[0].take(np.s_[:, 0])


def _scatter_rows(values: Any, mask: Mask) -> Any:
    result = np.zeros(len(mask), values.dtype)
    result[mask] = values
    return result


def build_row_metrics(data: AuditData, rule: DecisionRule, pos_label: Any) -> list[RowMetric]:
    """Return the metrics that apply, each with a value for every row."""
    (column, *other_columns), target = data.predictions.present.columns, data.present_target
    has_prediction = data.predictions.is_present
    has_target = data.target.is_present if data.target else np.zeros_like(has_prediction)
    has_both, metrics = has_prediction & has_target, []

    def add_rates(is_selected: Mask, is_positive: Mask | None, label: str | None = None) -> None:
        selected = _scatter_rows(is_selected, has_prediction)
        metrics.append(RowMetric("selection_rate", selected, has_prediction, label))
        if is_positive is not None:
            positive = _scatter_rows(is_positive, has_target)
            metrics.append(RowMetric("tpr", selected, has_both & positive, label))
            metrics.append(RowMetric("fpr", selected, has_both & ~positive, label))
            metrics.append(RowMetric("precision", positive, has_both & selected, label))

    is_positive = mark_positive_rows(target, pos_label) if target else None
    if rule.is_selected is not None:
        add_rates(rule.is_selected, is_positive)
    classes, predicted, observed = _read_classes(data)
    if predicted is not None and len(classes) > 2:
        for code in np.sort(
            np.argsort(-np.bincount(predicted, minlength=len(classes)), kind="stable")[
                :MAX_CLASS_CELLS
            ]
        ):
            add_rates(
                predicted == code,
                None if observed is None else observed == code,
                str(classes[code]),
            )
    if rule.is_selected is not None and is_positive is not None and len(classes) <= 2:
        predicted, observed = rule.is_selected, is_positive
    if predicted is not None and observed is not None:
        is_correct = _scatter_rows(predicted, has_prediction) == _scatter_rows(observed, has_target)
        metrics.append(RowMetric("accuracy", is_correct, has_both))
    is_decision = rule.is_selected is not None and has_labels(column)
    if column.kind == "number" and not (other_columns or is_decision):
        values = _scatter_rows(column.data.astype(np.float64), has_prediction)
        metrics.append(RowMetric("mean_prediction", values, has_prediction))
        if target and target.kind == "number" and target.n_levels > 2:
            with np.errstate(invalid="ignore"):
                errors = values - _scatter_rows(target.data, has_target)
            metrics.append(RowMetric("mean_error", errors, has_both))
            metrics.append(RowMetric("mean_absolute_error", np.abs(errors), has_both))
    return metrics


def _read_classes(data: AuditData) -> tuple[list[Any], Any, Any]:
    """Return the classes, and the indices of the predicted and the true ones, or None.

    Columns of scores predict their largest. They have the names of the classes, or their order.
    """
    columns, target = data.predictions.present.columns, data.present_target
    true_labels = get_level_labels(target) if target and has_groups(target) else None
    if len(columns) > 1 and all(c.kind == "number" for c in columns):
        names = [column.name for column in columns]
        predicted = np.argmax([column.data for column in columns], axis=0)
        if true_labels is None or len(true_labels) != len(columns):
            is_probability = np.allclose(sum(column.data for column in columns), 1, atol=1e-3)
            return (names, predicted, None) if is_probability else ([], None, None)
        by_name = {str(label): label for label in true_labels}
        labels = (
            [by_name[name] for name in names]
            if set(names) == set(by_name)
            else sorted(true_labels, key=get_sort_key)
        )
    elif len(columns) == 1 and has_labels(columns[0]):
        labels, predicted = get_level_labels(columns[0]), columns[0].levels.codes
        if true_labels is None or not set(labels) & set(true_labels):
            return (labels, predicted, None) if columns[0].kind == "nominal" else ([], None, None)
        if columns[0].kind != "nominal" and not set(labels) <= set(true_labels):
            return [], None, None
    else:
        return [], None, None
    assert target is not None
    classes = list(dict.fromkeys([*true_labels, *labels]))
    codes = np.array([classes.index(label) for label in labels])
    return classes, codes[predicted], target.levels.codes


def measure_performance(
    data: AuditData, metrics: list[RowMetric], pos_label: Any
) -> dict[str, float]:
    """Return the accuracy, AUC and errors that apply, over all rows and with any survey weights."""
    if data.target is None:
        return {}
    weights, results = data.design.comparisons.sample_weights, {}
    has_both = data.predictions.is_present & data.target.is_present
    weights = (np.ones(len(has_both)) if weights is None else weights)[has_both]
    for metric in metrics:
        if metric.name in ("accuracy", "mean_absolute_error"):
            results[metric.name] = float(np.average(metric.values[has_both], weights=weights))
    (column, *other_columns) = data.predictions.select_rows(has_both).columns
    (target,) = data.target.select_rows(has_both).columns
    is_score = column.kind == "number" and column.n_levels > 2 and not other_columns
    if is_score and (is_positive := mark_positive_rows(target, pos_label)) is not None:
        results["auc"] = compute_auc(column.data, is_positive, weights)
    return results


def select_headline_groups(sizes: IntArray, group_sizes: IntArray, min_size: int) -> Mask:
    """Mark the groups that may set a ratio or a gap. A metric uses `sizes` of their rows."""
    if (sizes >= min_size).sum() >= 2:
        return sizes >= min_size
    is_large = group_sizes >= min_size
    return (sizes > 0) & (is_large if is_large.any() else True)


def tabulate_metrics(
    metrics: list[RowMetric],
    partition: Partition,
    design: Design,
    rate_design: Design,
    min_size: int,
    conf_level: float,
) -> pd.DataFrame:
    """Return each metric in each group, with its ratio to the highest among the large groups."""
    frames, alpha = [], (1 - conf_level) / 2
    for metric in metrics:
        name = metric.name
        sizes = metric.count_rows(partition)
        interval = metric.estimate_means(partition, rate_design, alpha)
        is_eligible = select_headline_groups(sizes, partition.counts, min_size)
        reference = int(np.where(is_eligible, np.nan_to_num(interval.estimate), -np.inf).argmax())
        sides = metric.estimate_groups(partition, design, alpha, [reference])
        ratios = np.array(rates.estimate_ratio(*sides))[..., 0]
        ratios[:, reference] = 1
        is_signed = name == "mean_error" or (interval.estimate < 0).any()
        ratios[:, (sizes == 0) | is_signed | ~(interval.estimate[reference] > 0)] = np.nan
        columns = [partition.labels, sizes, name, *interval, *ratios, metric.label]
        frames.append(pd.DataFrame(dict(zip(COLUMNS, columns, strict=True))))
    return pd.concat(frames or [pd.DataFrame(columns=COLUMNS)])


def compare_headline_rates(
    metric: RowMetric | None, partition: Partition, design: Design, min_size: int
) -> FloatArray | None:
    """Return the rates of the groups that set a headline figure, or None if under two do."""
    if metric is None or partition.kind == "range":
        return None
    sizes = metric.count_rows(partition)
    is_eligible = select_headline_groups(sizes, partition.counts, min_size)
    if is_eligible.sum() < 2:
        return None
    weights = metric.is_used * (1 if design.sample_weights is None else design.sample_weights)
    successes, totals = (partition.sum_rows(weights * v)[is_eligible] for v in (metric.values, 1))
    return successes / totals


def tabulate_scores(scores: Column, partition: Partition) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each group's histogram, and its rates of scores at or above several thresholds."""
    codes, _, values = scores.levels
    ends = np.cumsum(weights := sum_level_weights(scores)) / weights.sum()

    def tabulate_cuts(cuts: FloatArray) -> FloatArray:
        cells = np.searchsorted(cuts, values, side="right")[codes]
        table = partition.tabulate(cells, len(cuts) + 1, scores.design.sample_weights)
        return (table / np.maximum(table.sum(1, keepdims=True), 1e-300)).T

    low, high = np.nan_to_num(values[np.searchsorted(ends, [0.001, 0.999])], posinf=0, neginf=0)
    edges = np.linspace(low, high, HISTOGRAM_BIN_COUNT + 1)
    histogram = pd.DataFrame(tabulate_cuts(edges[1:-1]), (edges[1:] + edges[:-1]) / 2)
    thresholds = np.unique(values[np.searchsorted(ends, CURVE_QUANTILES)])
    thresholds = thresholds[thresholds > values[0]]
    curves = pd.DataFrame(np.maximum(1 - tabulate_cuts(thresholds).cumsum(0)[:-1], 0), thresholds)
    return histogram, curves

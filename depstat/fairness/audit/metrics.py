"""Rates, means and distributions of the predictions in each group."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.data import Column, Variable
from depstat.data.design import Design
from depstat.data.reading import Mask
from depstat.fairness.audit.decisions import has_labels
from depstat.fairness.comparisons import rates
from depstat.fairness.comparisons.design_effects import SubgroupDesign
from depstat.fairness.comparisons.subgroups import Partition
from depstat.fairness.labels import (
    get_level_labels,
    has_groups,
    mark_positive_rows,
    sum_level_weights,
)

RATE_METRICS = ("selection_rate", "tpr", "fpr", "precision", "accuracy")
METRIC_COLUMNS = ["group", "n", "metric", "estimate", "conf_low", "conf_high"]
RATIO_COLUMNS = ["ratio", "ratio_low", "ratio_high"]
CURVE_QUANTILES = np.r_[np.arange(0.05, 0.951, 0.05), 0.975, 0.99]
HISTOGRAM_BIN_COUNT = 30


@dataclass(frozen=True)
class RowMetric:
    """The mean of `values` over the rows where `is_used`. Boolean values make it a rate."""

    values: Any
    is_used: Mask

    def take(self, indices: IntArray | slice) -> "RowMetric":
        return RowMetric(self.values[indices], self.is_used[indices])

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


def build_row_metrics(
    predictions: Variable,
    has_prediction: Mask,
    is_favorable: Mask | None,
    target: Column | None,
    has_target: Mask,
    pos_label: Any,
) -> dict[str, RowMetric]:
    """Return the metrics that apply. Each column holds only the rows of its mask."""
    (column, *other_columns), metrics = predictions.columns, {}
    has_both = has_prediction & has_target
    is_positive = mark_positive_rows(target, pos_label) if target else None
    if is_favorable is not None:
        selected = _scatter_rows(is_favorable, has_prediction)
        metrics["selection_rate"] = RowMetric(selected, has_prediction)
        if is_positive is not None:
            positive = _scatter_rows(is_positive, has_target)
            metrics["tpr"] = RowMetric(selected, has_both & positive)
            metrics["fpr"] = RowMetric(selected, has_both & ~positive)
            metrics["precision"] = RowMetric(positive, has_both & selected)
            metrics["accuracy"] = RowMetric(selected == positive, has_both)
    if other_columns:
        return metrics
    has_classes = target is not None and has_groups(target)
    if target and has_classes and has_labels(column):
        classes, labels = pd.Index(get_level_labels(target), object), get_level_labels(column)
        if set(labels) <= set(classes) and ("accuracy" not in metrics or len(classes) > 2):
            predicted = np.array([list(classes).index(v) for v in labels])[column.levels.codes]
            observed = _scatter_rows(target.levels.codes, has_target)
            is_correct = _scatter_rows(predicted, has_prediction) == observed
            metrics["accuracy"] = RowMetric(is_correct, has_both)
    if column.kind == "number" and not (is_favorable is not None and has_labels(column)):
        values = _scatter_rows(column.data.astype(np.float64), has_prediction)
        metrics["mean_prediction"] = RowMetric(values, has_prediction)
        if target and target.kind == "number" and target.n_levels > 2:
            with np.errstate(invalid="ignore"):
                errors = values - _scatter_rows(target.data, has_target)
            metrics["mean_error"] = RowMetric(errors, has_both)
            metrics["mean_absolute_error"] = RowMetric(np.abs(errors), has_both)
    return metrics


def select_headline_groups(sizes: IntArray, group_sizes: IntArray, min_size: int) -> Mask:
    """Mark the groups that may set a ratio or a gap. A metric uses `sizes` of their rows."""
    if (sizes >= min_size).sum() >= 2:
        return sizes >= min_size
    is_large = group_sizes >= min_size
    return (sizes > 0) & (is_large if is_large.any() else True)


def tabulate_metrics(
    metrics: dict[str, RowMetric],
    partition: Partition,
    design: Design,
    rate_design: Design,
    min_size: int,
    conf_level: float,
) -> pd.DataFrame:
    """Return each metric in each group, with its ratio to the highest among the large groups."""
    frames, alpha = [], (1 - conf_level) / 2
    for name, metric in metrics.items():
        sizes = metric.count_rows(partition)
        interval = metric.estimate_means(partition, rate_design, alpha)
        is_eligible = select_headline_groups(sizes, partition.counts, min_size)
        reference = int(np.where(is_eligible, np.nan_to_num(interval.estimate), -np.inf).argmax())
        sides = metric.estimate_groups(partition, design, alpha, [reference])
        ratios = np.array(rates.estimate_ratio(*sides))[..., 0]
        ratios[:, reference] = 1
        is_signed = name == "mean_error" or (interval.estimate < 0).any()
        ratios[:, (sizes == 0) | is_signed | ~(interval.estimate[reference] > 0)] = np.nan
        columns = [partition.labels, sizes, name, *interval, *ratios]
        frames.append(pd.DataFrame(dict(zip(METRIC_COLUMNS + RATIO_COLUMNS, columns, strict=True))))
    return pd.concat(frames or [pd.DataFrame(columns=METRIC_COLUMNS + RATIO_COLUMNS)])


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


def iter_gap_records(
    metrics: dict[str, RowMetric],
    partition: Partition,
    design: Design,
    max_gap: Mapping[str, float],
    min_size: int,
    conf_level: float,
    alpha: float,
) -> Iterator[dict[str, Any]]:
    """Yield the largest difference between two groups in each metric of `max_gap`."""

    def estimate_gaps(metric: RowMetric, alpha: float) -> rates.Interval:
        sides = metric.estimate_groups(partition, design, alpha, np.arange(group_count))
        own, other = (side._replace(estimate=np.nan_to_num(side.estimate)) for side in sides)
        return rates.estimate_difference(own, other)

    group_count = len(partition.labels)
    for name, limit in max_gap.items():
        metric, is_pair = metrics[name], ~np.eye(group_count, dtype=bool)
        gaps = estimate_gaps(metric, 1 - conf_level)
        lower_limits = estimate_gaps(metric, alpha / max(is_pair.sum(), 1)).low
        is_required = partition.counts >= min_size
        if partition.kind == "intersection":  # only cells that are large enough to certify
            interval = metric.estimate_means(partition, design, alpha / group_count)
            is_required &= interval.high - interval.low <= limit
        required_pairs = is_pair & is_required & is_required[:, None]
        is_eligible = select_headline_groups(
            metric.count_rows(partition), partition.counts, min_size
        )
        is_shown = lower_limits > limit
        ranking = np.where(is_eligible & is_eligible[:, None], gaps.estimate, -1)
        i, j = np.unravel_index(
            (lower_limits if is_shown.any() else ranking).argmax(), is_pair.shape
        )
        upper_limit = gaps.high[required_pairs if required_pairs.any() else is_pair].max(initial=0)
        is_exempt = partition.kind == "intersection" and not required_pairs.any()
        verdict = "within" if upper_limit <= limit or is_exempt else "undecided"
        yield {
            "metric": name,
            "verdict": "exceeds" if is_shown.any() else verdict,
            "upper_limit": upper_limit,
            "note": f"{name} is higher by {gaps.estimate[i, j]:.3f} for {partition.labels[i]!r} "
            f"than for {partition.labels[j]!r}, with a limit of {limit:g}",
        }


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

"""Tests of the cells of a partition of x and y, which show where the dependence lies."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.adjustment import Adjustment
from depstat.data import Column, Sample
from depstat.data.strata import GROUP_POLICY, MIN_STRATUM_ROWS
from depstat.features.ranks import compute_midranks
from depstat.multiple_testing import adjust_pvalues
from depstat.planning import AnalysisPlan

MAX_LABELS = 30  # these limits keep the table of cells readable, and its adjustment mild
MAX_STRATA = 30
MAX_COLUMN_PAIRS = 100


class Partition(NamedTuple):
    codes: IntArray  # (n,)
    labels: list[str]


def partition_column(column: Column) -> Partition:
    """Give each frequent label a bin, or cut an ordered column at up to six quantiles."""
    codes, counts, values = column.levels
    if column.kind == "nominal" or (GROUP_POLICY.is_discrete(column) and len(counts) <= MAX_LABELS):
        frequent = np.sort(np.argsort(-counts, kind="stable")[:MAX_LABELS])
        level_bins = np.full(len(counts), len(frequent))
        level_bins[frequent] = np.arange(len(frequent))
        labels = [
            f"{column.name} = {_format_value(v)}" for v in column.decode_values(values[frequent])
        ]
        return Partition(
            level_bins[codes],
            labels + ([f"{column.name}: other"] if len(counts) > MAX_LABELS else []),
        )
    bin_count = int(np.clip((counts.sum() / 15) ** 0.5, 2, 6))
    quantile_bins = (compute_midranks(counts) * bin_count).astype(np.intp)
    _, starts, level_bins = np.unique(quantile_bins, return_index=True, return_inverse=True)
    lows, highs = (column.decode_values(values[i]) for i in (starts, np.r_[starts[1:], 0] - 1))
    bounds = zip(map(_format_value, lows), map(_format_value, highs), strict=True)
    return Partition(
        level_bins[codes], [f"{column.name} in [{low}, {high}]" for low, high in bounds]
    )


def _format_value(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def locate_dependence(plan: AnalysisPlan) -> pd.DataFrame:
    """Return the test of every cell. The index numbers the cells in row-major order."""
    sample = plan.sample
    if len(sample.x.columns) * len(sample.y.columns) > MAX_COLUMN_PAIRS:
        raise ValueError(
            f"`locate_dependence` has a limit of {MAX_COLUMN_PAIRS} pairs of a column of `x` and "
            "one of `y`. Find the related columns with `pairwise_test`, and test those."
        )
    if not sample.x.design.is_exchangeable:
        raise ValueError(
            "`locate_dependence` requires independent, unweighted rows, and the test has `time`, "
            "`cluster` or `sample_weight`. `plot()` shows the transformations under any design."
        )
    frame = pd.concat(_iter_cell_tests(plan), ignore_index=True)
    frame["pvalue_adjusted"] = adjust_pvalues(frame["pvalue"].to_numpy(), "holm")
    return frame.iloc[np.lexsort((-frame["residual"].abs(), frame["pvalue"]))]


def _iter_cell_tests(plan: AnalysisPlan) -> Iterator[pd.DataFrame]:
    sample = plan.sample
    if sample.given is None or sample.is_constant:
        yield from _iter_table_tests(sample)
        return
    strata = sample.given.levels
    if plan.route != "strata" or len(strata.counts) > min(MAX_STRATA, sample.n / MIN_STRATUM_ROWS):
        yield from _iter_residual_tests(plan.restore_orientation(plan.adjustments[0]))
        return
    labels = sample.given.as_categories().labels
    assert labels is not None
    for code, label in enumerate(labels):
        for frame in _iter_table_tests(sample.take(np.flatnonzero(strata.codes == code))):
            frame.insert(0, "stratum", label)
            yield frame


def _iter_table_tests(sample: Sample) -> Iterator[pd.DataFrame]:
    """Test each cell against the rest of its table, by the hypergeometric distribution."""
    n, weights = sample.n, sample.x.design.freq_weights
    for x, y in product(*(map(partition_column, v.columns) for v in (sample.x, sample.y))):
        shape = len(x.labels), len(y.labels)
        observed = np.bincount(x.codes * shape[1] + y.codes, weights, np.prod(shape)).reshape(shape)
        rows, columns = observed.sum(axis=1, keepdims=True), observed.sum(axis=0)
        expected = rows / n * columns
        errors = np.sqrt(expected * (1 - rows / n) * (1 - columns / n))
        null = scipy.stats.hypergeom(n, rows, columns)
        pvalues = 2 * np.minimum(null.cdf(observed), null.sf(observed - 1))
        yield _build_frame(x, y, observed, expected, errors, pvalues)


def _iter_residual_tests(residuals: Adjustment) -> Iterator[pd.DataFrame]:
    """Test the covariance of each pair of bin indicators, after both are adjusted for `given`."""
    projection = residuals.projection
    for x, y in product(*(map(partition_column, v.columns) for v in residuals.variables)):
        indicators = [np.eye(len(side.labels))[side.codes] for side in (x, y)]
        a, b = map(projection.compute_residuals, indicators)
        observed, excess = indicators[0].T @ indicators[1], a.T @ b
        empirical = (a**2 / (1 - projection.leverages)[:, None]).T @ b**2
        homogeneous = np.outer(np.vecdot(a.T, a.T), np.vecdot(b.T, b.T)) / max(
            projection.residual_df, 1
        )
        errors = np.sqrt(np.maximum(empirical, homogeneous) * (1 + residuals.bias_bound**2))
        # Half a row is the continuity correction, which protects cells with few rows.
        pvalues = 2 * scipy.special.ndtr(-(abs(excess) - 0.5) / errors.clip(1e-9))
        if residuals.is_determined:
            excess, pvalues = 0 * excess, np.ones(excess.shape)
        yield _build_frame(x, y, observed, observed - excess, errors, pvalues)


def _build_frame(
    x: Partition,
    y: Partition,
    observed: FloatArray,
    expected: FloatArray,
    errors: FloatArray,
    pvalues: FloatArray,
) -> pd.DataFrame:
    frame = pd.DataFrame(list(product(x.labels, y.labels)), columns=["x", "y"])
    return frame.assign(
        observed=observed.ravel().astype(np.int64),
        expected=expected.ravel(),
        residual=((observed - expected) / errors.clip(1e-6)).ravel(),
        pvalue=pvalues.ravel().clip(max=1),
    )

"""The sampling design of an audit, reduced to weights and independent clusters.

A disparity that follows a trend or a season affects the groups like any other, so an audit does not
detrend. It treats blocks of consecutive times as clusters.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.projection import Projection
from depstat.conditioning.series.autoregression import (
    MIN_SERIAL_EVIDENCE,
    compute_persistence,
    compute_serial_evidence,
    fit_autoregression,
)
from depstat.conditioning.series.deterministic_terms import build_break_terms
from depstat.conditioning.series.model import MIN_SERIES_ROWS
from depstat.data import Column, Variable
from depstat.data.column import MAX_ROWS, find_levels
from depstat.data.containers import NamedColumns
from depstat.data.design import INDEPENDENT_ROWS, MIN_CLUSTERS, MIN_RELIABLE_CLUSTERS, Design
from depstat.data.design_arguments import DesignArguments
from depstat.data.reading import Mask
from depstat.features.spectrum import get_response_features
from depstat.validation import warn_caller

MAX_BLOCK_COUNT = 100
MIN_FULL_BLOCK_COUNT = 3  # of the required length; a random walk has fewer
BLOCK_LENGTH_FACTOR = 25  # times per unit of `compute_persistence` above `BASE_PERSISTENCE`
BASE_PERSISTENCE = 0.8  # white noise has about 1
MAX_CHECKED_COLUMNS = 8

type PresentColumn = tuple[Column, Mask]
"""A column with a row for every observation, and the mask of the rows that have a value."""


class AuditDesign(NamedTuple):
    """Designs of weights and clusters, and the description that an audit prints."""

    comparisons: Design
    """If its clusters are blocks, it keeps the times for `remove_times`."""
    rates: Design
    """A rate needs longer blocks than a comparison, in which a drift of all groups cancels."""
    text: str
    is_too_persistent: bool = False
    """Whether the blocks are much shorter than the serial dependence requires."""


def count_clusters(design: Design) -> float:
    """Return the number of clusters, or infinity if the design has none."""
    return np.inf if design.clusters is None else len(find_levels(design.clusters).counts)


def thin_by_weight(
    indices: IntArray, weights: FloatArray | None, rng: np.random.Generator
) -> IntArray:
    """Keep rows in proportion to their weights, which leaves a sample of the weighted population.

    Weights are capped at their 99th percentile, so that one outlier cannot discard most rows.
    """
    if weights is None or not len(indices):
        return indices
    subset = weights[indices]
    return indices[rng.random(len(indices)) * np.quantile(subset, 0.99, method="higher") <= subset]


def read_row_design(
    arguments: DesignArguments, frame: NamedColumns | None, reference: NamedColumns
) -> tuple[Design, Mask, IntArray | None]:
    """Return the design of the observations, those that lack it, and the row of each if weighted.

    A row of weight 0 is no observation, and a row with a frequency weight is that many.
    """
    design, is_missing = arguments.read_design(frame, reference)
    if is_missing is None or design.time_source == "index":  # an index never drops a row
        is_missing = np.zeros(len(reference[0][1]), bool)
    if design.freq_weights is None and design.sample_weights is None:
        return design, is_missing, None
    counts = np.ones(len(is_missing), int) if design.freq_weights is None else design.freq_weights
    if design.sample_weights is not None:
        counts = counts * (design.sample_weights > 0)
    counts = np.where(is_missing, np.maximum(counts, 1), counts)
    if not 3 <= counts.sum() <= MAX_ROWS:
        raise ValueError(
            f"`freq_weights` and `sample_weight` leave {counts.sum():,} observations. An audit "
            f"requires from 3 to {MAX_ROWS:,}: check the weights, or audit a random sample."
        )
    indices = np.arange(len(counts)).repeat(counts)
    return design.take(indices), is_missing[indices], indices


def resolve_design(
    design: Design, has_design: Mask, outputs: list[PresentColumn], attributes: list[PresentColumn]
) -> AuditDesign:
    """Reduce `design` to weights and clusters. `outputs` are the predictions and the target."""
    weights, clusters, times = design.sample_weights, design.clusters, design.times
    texts = ["frequency weights"] if design.freq_weights is not None else []
    if weights is not None:
        texts.append("survey weights")
        # Single precision removes the rounding errors by which two scales would differ.
        weights = (weights / weights[has_design].mean()).astype(np.float32).astype(np.float64)
        weights = weights if np.ptp(weights[has_design]) else None
    source = " from the index" if design.time_source == "index" else ""
    if clusters is not None:
        clusters = find_levels(clusters).codes
        count = len(find_levels(clusters[has_design]).counts)
        is_attribute = bool(source) and any(_matches_clusters(*a, clusters) for a in attributes)
        if times is None or (count >= MIN_RELIABLE_CLUSTERS and not is_attribute):
            if count < MIN_CLUSTERS:
                raise ValueError(
                    f"`cluster` has {count} clusters, which are too few: an audit requires "
                    f"{MIN_CLUSTERS}. To audit within these clusters, pass them as `given`."
                )
            resolved = Design(None, weights, clusters if count < has_design.sum() else None)
            return AuditDesign(
                resolved, resolved, ", ".join([f"{count:,} clusters{source}", *texts])
            )
    if times is None:
        independent = Design(None, weights)
        return AuditDesign(independent, independent, ", ".join(texts))
    series = _divide_into_blocks(find_levels(times).codes, source, has_design, outputs, attributes)
    first, second = (replace(part, sample_weights=weights) for part in series[:2])
    return AuditDesign(first, second, ", ".join([series.text, *texts]), series.is_too_persistent)


def _divide_into_blocks(
    time_levels: IntArray,
    source: str,
    has_design: Mask,
    outputs: list[PresentColumn],
    attributes: list[PresentColumn],
) -> AuditDesign:
    """Return the design of a series. `source` is empty unless an index gave the times."""
    text, independent = f"time series{source}", INDEPENDENT_ROWS
    # With few times a trend resembles noise, and a mere index must not hide its disparity.
    min_time_count = MIN_SERIES_ROWS if source else MIN_RELIABLE_CLUSTERS
    if (count := len(find_levels(time_levels[has_design]).counts)) < min_time_count:
        if not source:
            warn_caller(
                f"`time` has {count} distinct values, and serial dependence requires "
                f"{MIN_RELIABLE_CLUSTERS}. The audit treats the rows as independent, so it "
                "describes these times only. Pass finer times, or `time=False`."
            )
        return AuditDesign(independent, independent, f"{text}, ignored: only {count} times")
    # A trend in the outputs is not noise. A trend in an attribute exposes their persistent noise.
    rate_length, attribute_length = (
        max(
            _select_block_length(c, mask & has_design, time_levels, removes_trend)
            for c, mask in columns
        )
        for columns, removes_trend in ((outputs[-MAX_CHECKED_COLUMNS:], True), (attributes, False))
    )
    if not rate_length:
        return AuditDesign(independent, independent, f"{text}, without serial dependence")
    length = min(rate_length, attribute_length)
    blocks, rate_blocks = (_assign_blocks(time_levels, value) for value in (length, rate_length))
    text = f"{text}, in {blocks.max() + 1} blocks, not detrended"
    if is_too_persistent := count < MIN_FULL_BLOCK_COUNT * length:
        text += ", and so persistent that the intervals may be too narrow"
    text += " (`time=False` ignores the index)" if source else ""
    return AuditDesign(
        Design(clusters=blocks, times=time_levels),
        Design(clusters=rate_blocks),
        text,
        is_too_persistent,
    )


def remove_times(design: Design) -> Design:
    """Drop the times of a subset of the rows, after dividing them again if few blocks remain."""
    if design.times is None:
        return design
    if count_clusters(design) >= MIN_RELIABLE_CLUSTERS:
        return replace(design, times=None)
    time_levels = find_levels(design.times)
    if len(time_levels.counts) < MIN_RELIABLE_CLUSTERS:
        return replace(design, clusters=None, times=None)
    return replace(design, clusters=_assign_blocks(time_levels.codes, np.inf), times=None)


def _matches_clusters(attribute: Column, is_present: Mask, clusters: IntArray) -> bool:
    """Whether the groups of `attribute` are the clusters, which would leave no replication."""
    pair = Variable((attribute, Column("", "nominal", clusters))).take(is_present)
    return all(column.n_levels == len(pair.levels.counts) for column in pair.columns)


def _select_block_length(column: Column, mask: Mask, times: IntArray, removes_trend: bool) -> float:
    """Return the number of times in a block, or 0 if `column` does not depend on time."""
    column, time_levels = column.take(mask), find_levels(times[mask])
    if column.n_levels < 2 or compute_serial_evidence(column, time_levels) <= MIN_SERIAL_EVIDENCE:
        return 0.0
    codes, features = get_response_features(column)
    sums = np.bincount(time_levels.codes, features.values[0][codes])
    series, count = sums / np.sqrt(time_levels.counts), len(sums)
    model = Projection.for_intercept(count)
    if removes_trend:
        model = model.add_terms(np.vander(np.linspace(-1, 1, count), 3))
        model = model.add_terms(build_break_terms(series, max_count=1))
    residuals = model.compute_residuals(series)
    if not len(fit_autoregression(residuals)):
        return 1.0
    return max(BLOCK_LENGTH_FACTOR * (compute_persistence(residuals) - BASE_PERSISTENCE), 1.0)


def _assign_blocks(time_levels: IntArray, length: float) -> IntArray:
    """Return the block of each row, from the ranks `time_levels` of the distinct times."""
    time_count = int(time_levels.max()) + 1
    count = time_count / max(length, 1)
    return time_levels * int(np.clip(count, MIN_RELIABLE_CLUSTERS, MAX_BLOCK_COUNT)) // time_count

"""How a column depends on time: not at all, at random, or as a function of it."""

from collections.abc import Iterator
from math import inf

import numpy as np

from depstat.conditioning.projection import Projection
from depstat.conditioning.series.autoregression import MAX_FIT_ROWS, compute_serial_evidence
from depstat.conditioning.series.deterministic_terms import MAX_PERIOD, select_season
from depstat.conditioning.series.model import encode_frequent_levels, is_numeric
from depstat.conditioning.transformations import standardize_values
from depstat.data import Column, Sample
from depstat.data.column import Levels, find_levels
from depstat.data.timeline import build_timeline

MIN_CHANGE_RATE = 0.2  # so that an event in up to 3% of the times is a fixed regressor
MAX_DIFFERENCE_RATIO = 0.25  # of third to second differences: 1.8 for noise, 0 for a smooth curve


def iter_serial_evidence(sample: Sample, times: Levels) -> Iterator[float]:
    """Yield the evidence of serial dependence in each column, and in their joint magnitude."""
    columns = [*sample.x.columns, *sample.y.columns]
    levels = [column.levels for column in columns if not column.is_unordered]
    if len(levels) > 1:  # a shared change in scale
        distances = (abs(2 * np.cumsum(k) - k - len(codes))[codes] for codes, k, _ in levels)
        columns.append(Column("", "number", np.asarray(sum(distances)), design=sample.x.design))
    yield from (compute_serial_evidence(column, times) for column in columns)
    if len(times.counts) == sample.n:  # a monthly spike spreads its power over many frequencies
        yield from (inf for column in columns if _has_season(column, times))


def _has_season(column: Column, times: Levels) -> bool:
    rows = times.get_representative_indices()[:MAX_FIT_ROWS]
    values = standardize_values(column) if is_numeric(column) else encode_frequent_levels(column)[0]
    timeline = build_timeline(column.design.take(rows))
    return select_season(values[rows].clip(-4, 4), timeline) is not None


def compute_change_ratio(column: Column, times: Levels) -> float:
    """Return how often the column differs from an earlier time, relative to a shuffled one.

    The lag is the best of all up to a week of hours, so a season has a low ratio too. The ratio is
    0 for a trend, and infinite if the column varies within a time.
    """
    rows = times.get_representative_indices()
    series = column.levels.codes[rows]
    if column.n_levels < 2 or (series[times.codes] != column.levels.codes).any():
        return inf
    if is_trend(column, times):
        return 0.0
    # A rare event changes seldom in any order, so it is compared with a frequent one.
    chance = max(1 - ((np.bincount(series) / len(series)) ** 2).sum(), MIN_CHANGE_RATE)
    rates = [np.mean(series[1:] != series[:-1])]
    if column.n_levels <= min(MAX_PERIOD, len(series) / 2):
        head, lags = series[:MAX_FIT_ROWS], range(2, min(MAX_PERIOD, len(series) // 2) + 1)
        rates += [np.mean(head[lag:] != head[:-lag]) for lag in lags]
        for codes in build_timeline(column.design.take(rows[:MAX_FIT_ROWS])).calendar:
            if 2 * len((cycle := find_levels(codes)).counts) <= len(head):
                rates.append(np.mean(head != head[cycle.get_representative_indices()][cycle.codes]))
    return float(min(rates) / chance)


def is_trend(column: Column, times: Levels) -> bool:
    """Return whether the column is the time: in other units, rounded, or smoothly transformed."""
    rows = times.get_representative_indices()
    changes = np.diff(column.levels.codes[rows])
    if column.is_unordered or changes.min() < 0 < changes.max():
        return False
    values, clock = standardize_values(column)[rows], (times.values - times.values[0]) * 1.0
    errors = Projection.for_intercept(len(rows)).add_terms(clock[:, None]).compute_residuals(values)
    # Rounding errs by up to half a unit, and months differ in length by less than a quarter.
    tolerance = 0.75 - 0.5 * column.n_levels / len(rows)
    if abs(errors).max() < tolerance * np.median(abs(np.diff(values))[changes != 0]):
        return True
    second, third = (np.median(abs(np.diff(values, order))) for order in (2, 3))
    return bool(third < MAX_DIFFERENCE_RATIO * second)

"""How a column depends on time: not at all, at random, or as a function of it."""

from collections.abc import Iterator
from math import inf

import numpy as np

from depstat.conditioning.projection import Projection
from depstat.conditioning.series.autoregression import MAX_FIT_ROWS, compute_serial_evidence
from depstat.conditioning.series.deterministic_terms import select_season
from depstat.conditioning.series.model import encode_frequent_levels, is_numeric
from depstat.conditioning.transformations import standardize_values
from depstat.data import Column, Sample
from depstat.data.column import Levels
from depstat.data.timeline import build_timeline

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
        yield from (inf for column in columns if _fit_season(column, times) < 1)


def _fit_season(column: Column, times: Levels) -> float:
    """Return the share of the variance that the column's season leaves, or 1 if it has none."""
    rows = times.get_representative_indices()[:MAX_FIT_ROWS]
    values = standardize_values(column) if is_numeric(column) else encode_frequent_levels(column)[0]
    values = values[rows].clip(-4, 4)
    season = select_season(values, build_timeline(column.design.take(rows)))
    return float(Projection(season).compute_residuals(values).var() / values.var()) if season else 1


def compute_change_ratio(column: Column, times: Levels) -> float:
    """Return how often the column changes from one time to the next, relative to a shuffled one.

    It is 0 for a trend or an exact season, and infinite if the column varies within a time.
    """
    codes, counts, _ = column.levels
    series = codes[times.get_representative_indices()]
    if len(counts) < 2 or (series[times.codes] != codes).any():
        return inf
    if is_trend(column, times) or (
        len(counts) <= len(series) / 2 and _fit_season(column, times) < 1e-9
    ):
        return 0.0
    expected = (len(series) - 1) * (1 - ((np.bincount(series) / len(series)) ** 2).sum())
    return np.count_nonzero(np.diff(series)) / expected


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

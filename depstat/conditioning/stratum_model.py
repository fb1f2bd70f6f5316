"""The nuisance model of a discrete `given`: one mean in each stratum."""

from dataclasses import replace
from functools import partial

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.adjustment import MIN_EXACT_VARIANCE, Adjustment
from depstat.conditioning.projection import Projection, Rows
from depstat.conditioning.transformations import subtract_stratum_means
from depstat.data import Column, Sample
from depstat.data.column import compute_canonical_order

MAX_MODIFIERS = 40  # each one adds a row of moments to every resample


def sort_rows_by_stratum(sample: Sample, strata: Column) -> IntArray:
    """Return a row order that is sorted by stratum, and does not depend on the input order."""
    assert sample.given is not None
    order = compute_canonical_order(sample.given, sample.x, sample.y)
    return order[strata.permute(order).levels.argsort_rows()]


def fit_stratum_model(strata: Column, sample: Sample) -> list[Adjustment]:
    order = sort_rows_by_stratum(sample, strata)
    codes, counts, _ = levels = strata.permute(order).levels
    projection, groups = Projection(levels), np.arange(len(counts))
    variables = [variable.permute(order).nonconstant for variable in (sample.x, sample.y)]
    variables = [subtract_stratum_means(variable, projection) for variable in variables]
    if len(counts) > MAX_MODIFIERS:  # adjacent strata are merged
        groups = (np.cumsum(counts) - counts) * MAX_MODIFIERS // sample.n
    modifiers = partial(_build_indicators, groups[codes], groups[-1] + 1)
    first_rows, sides = order[np.cumsum(counts) - counts][codes], (sample.x, sample.y)
    is_determined = any((v.levels.codes[order] == v.levels.codes[first_rows]).all() for v in sides)
    fields = variables, projection, order, groups[codes], modifiers
    adjustment = Adjustment(*fields, is_determined=is_determined)
    is_exact = sample.given is not None and len(counts) == len(sample.given.levels.counts)
    return [replace(adjustment, min_variance=MIN_EXACT_VARIANCE) if is_exact else adjustment]


def _build_indicators(codes: IntArray, count: int, rows: Rows) -> FloatArray:
    return 1.0 * (codes[rows, None] == np.arange(count))

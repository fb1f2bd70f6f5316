"""Strata of adjacent values of one continuous column, which replace a regression on many rows."""

import numpy as np

from depstat.backend import IntArray
from depstat.conditioning.stratum_model import sort_rows_by_stratum
from depstat.data import Column, Sample
from depstat.features.ranks import compute_normal_scores

MIN_ROWS = 100_000  # a regression on fewer takes under a second
STRATUM_ROW_COUNT = 50  # loses 2% of the rows to the means
MAX_VARIOGRAM_Z = 2.5  # a p-value of 0.006


def select_narrow_strata(sample: Sample) -> Column | None:
    """Return the strata, or None if x or y may still vary with `given` within them."""
    assert sample.given is not None
    given, *others = sample.given.columns
    if others or sample.n < MIN_ROWS or given.kind != "number":  # dates have short cycles
        return None
    order = sort_rows_by_stratum(sample, given)
    if any(_varies_locally(column, order) for column in sample.x.columns + sample.y.columns):
        return None
    codes, counts, _ = given.levels
    starts = np.cumsum(counts) - counts
    # A frequent value has its own stratum, since its rows may differ from the adjacent ones.
    is_frequent = counts >= STRATUM_ROW_COUNT
    strata = starts // STRATUM_ROW_COUNT + is_frequent.cumsum()
    return Column(given.name, "nominal", strata[codes])


def _varies_locally(column: Column, order: IntArray) -> bool:
    """Test whether adjacent rows are more similar than rows that are four strata apart.

    That distance amplifies a smooth signal, so an undetected one is negligible within a stratum.
    """
    (codes, counts, _), lag = column.levels, 4 * STRATUM_ROW_COUNT
    # The strata in the tails of `given` are wide, which normal scores show and ranks do not.
    values = compute_normal_scores(counts)[codes[order]]
    near, far = (abs(values[k : k - lag or None] - values[:-lag]) for k in (1, lag))
    excess = np.sign(far) - np.sign(near) if column.kind == "nominal" else far - near
    return bool(excess.mean() * np.sqrt(len(excess)) > MAX_VARIOGRAM_Z * excess.std())

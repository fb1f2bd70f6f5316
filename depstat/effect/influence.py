"""Whether a few rows carry the maximal correlation."""

import numpy as np

from depstat.effect.interval import Effect

MAX_ROW_SHARE = 0.03  # without so many extreme rows, a normal pair keeps 80% of its correlation
MAX_ROWS = 100
MAX_REMAINING_SHARE = 0.5  # of the correlation


def count_decisive_rows(effect: Effect, row_count: int) -> int:
    """Return the number of extreme rows whose omission halves the correlation, or 0 if many."""
    f, g = effect.get_transformations()
    if len(f) != row_count or effect.low == 0:  # the rows are the cells of a table, or noise
        return 0
    f, g = f[is_used := ~np.isnan(f)], g[is_used]
    if not (count := min(int(MAX_ROW_SHARE * len(f)), MAX_ROWS)):
        return 0
    leverages = f * f + g * g
    rows = np.argpartition(-leverages, count)[:count]
    a, b = (values[rows[np.argsort(-leverages[rows])]] for values in (f, g))
    totals = np.array([len(f), f.sum(), g.sum(), f @ f, g @ g, f @ g])[:, None]
    omitted = np.array([a**0, a, b, a * a, b * b, a * b]).cumsum(axis=1)
    n, sf, sg, ff, gg, fg = np.hstack([totals, totals - omitted])
    variances = ((ff - sf * sf / n) * (gg - sg * sg / n)).clip(1e-6)
    correlations = (fg - sf * sg / n) / np.sqrt(variances)
    return int(np.argmax(correlations < MAX_REMAINING_SHARE * correlations[0]))

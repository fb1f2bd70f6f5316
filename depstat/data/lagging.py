"""The rows that lie a number of sampling steps earlier, within each cluster."""

import numpy as np

from depstat.backend import IntArray
from depstat.data.column import Column, find_levels
from depstat.data.design import Design
from depstat.data.reading import Mask
from depstat.data.timeline import build_timeline

MAX_LAG = 1000


class LagIndex:
    """Steps count on a regular grid of times or, if the times are irregular, in rows."""

    def __init__(self, design: Design, is_used: Mask) -> None:
        assert design.times is not None
        self._row_count, rows = len(is_used), np.flatnonzero(is_used)
        clusters = (
            np.zeros(len(rows), np.intp) if design.clusters is None else design.clusters[rows]
        )
        order = np.lexsort((design.times[rows], clusters))
        self._rows, clusters = rows[order], clusters[order]
        is_repeated = (np.diff(design.times[self._rows]) == 0) & (np.diff(clusters) == 0)
        if len(rows) < 3 or is_repeated.any():
            raise ValueError(
                "`time` repeats a value or has under 3, so the lags are undefined. Aggregate the "
                "rows of each time, or name the units of a panel as `cluster`."
            )
        self._requested_lags: set[int] = set()
        steps, is_grid, _ = build_timeline(design.take(self._rows))
        steps = steps.astype(np.int64) if is_grid else np.arange(len(rows))
        self._keys = find_levels(clusters).codes * (steps.max() + MAX_LAG + 1) + steps

    def find_earlier_rows(self, lag: int) -> IntArray:
        """Return for each row the index of the row `lag` steps before it, or -1."""
        self._requested_lags.add(lag)
        positions = np.searchsorted(self._keys, self._keys - lag).clip(max=len(self._keys) - 1)
        is_found, earlier = self._keys[positions] == self._keys - lag, np.full(self._row_count, -1)
        earlier[self._rows[is_found]] = self._rows[positions[is_found]]
        return earlier

    def contains_past(self, columns: list[tuple[Column, Mask]], y: tuple[Column, Mask]) -> bool:
        """Return whether one of the masked `columns` is an earlier value of the masked `y`."""
        for lag in self._requested_lags - {0}:
            earlier = self.find_earlier_rows(lag)
            for column, is_missing in columns:
                rows = np.flatnonzero((earlier >= 0) & ~is_missing & ~y[1][earlier])
                a, b = (find_levels(v) for v in (column.data[rows], y[0].data[earlier[rows]]))
                if np.array_equal(a.codes, b.codes):
                    return True
        return False

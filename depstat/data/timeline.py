"""The times of the rows, as sampling steps and as calendar cycles on the local clock."""

from typing import NamedTuple

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.data.column import Column, Levels
from depstat.data.design import Design

MAX_SKIPPED_STEPS = 8  # between typical rows of a regular grid
GRID_TOLERANCE = 0.15  # of a step, since months differ in length by a tenth
MIN_SLOT_SHARE = 0.25  # of the most frequent slot's count; a rarer slot is an exception
TIME_BLOCK_COUNT = 20  # long enough to be nearly independent, and enough for a standard error


class Timeline(NamedTuple):
    steps: FloatArray
    """The time of each row, in sampling steps from the first."""
    is_grid: bool
    calendar: list[IntArray]

    def compute_log_gaps(self, starts: IntArray) -> FloatArray:
        """Return the binary log of the gap before each row, which is 0 at the indices `starts`."""
        gaps = np.diff(self.steps, prepend=0)
        gaps[starts] = 1
        return np.log2(gaps.clip(2.0**-10, 32))


def list_calendar_codes(column: Column) -> list[IntArray]:
    """Return the hour, weekday, month, hour by weekend and day of the month, if there are dates."""
    if (dates := column.decode_local_dates()) is None:
        return []
    hours, days, months = (dates.astype(f"M8[{unit}]") for unit in "hDM")
    cycles = [values.view(np.int64) % k for values, k in ((hours, 24), (days, 7), (months, 12))]
    is_weekend = (cycles[1] == 2) | (cycles[1] == 3)  # day 0 is a Thursday
    return [*cycles, 2 * cycles[0] + is_weekend, (days - months.astype("M8[D]")).view(np.int64)]


def assign_time_blocks(time_levels: Levels, block_count: int = TIME_BLOCK_COUNT) -> IntArray:
    return time_levels.codes * min(block_count, len(time_levels.counts)) // len(time_levels.counts)


def build_timeline(design: Design) -> Timeline:
    """Count absent steps, but not the part of a cycle that never has rows, such as a weekend."""
    assert design.times is not None
    column = Column("time", "date", design.times, None, design.time_unit, timezone=design.timezone)
    dates = column.decode_local_dates()
    times, codes = np.unique(
        column.data if dates is None else dates.view(np.int64), return_inverse=True
    )
    offsets = times - times[0]
    if dates is not None:
        offsets = _remove_unused_slots(offsets, round(7 / column.days_per_tick))
    steps, is_grid = _count_steps(offsets)
    if dates is None and is_grid and len(resumptions := steps[1:][np.diff(steps) > 2]) > 1:
        cycle = round(np.median(np.diff(resumptions)))  # 100 for months such as 202412
        steps, is_grid = _count_steps(_remove_unused_slots(steps.astype(np.int64), cycle))
    return Timeline(steps[codes], is_grid, list_calendar_codes(column))


def _remove_unused_slots(offsets: IntArray, cycle: int) -> FloatArray:
    """Number the phases of `cycle` that recur, if nearly all times are in them."""
    cycle_indices, phases = np.divmod(offsets, cycle)
    slots, counts = np.unique(phases, return_counts=True)
    is_used = counts >= max(2, MIN_SLOT_SHARE * counts.max())
    if counts[is_used].sum() < 0.9 * len(offsets):
        return offsets
    slots = slots[is_used]
    ranks = np.interp(
        phases, np.r_[slots[-1] - cycle, slots, slots[0] + cycle], np.arange(len(slots) + 2)
    )
    return cycle_indices * len(slots) + ranks - ranks[0]


def _count_steps(offsets: FloatArray) -> tuple[FloatArray, bool]:
    """Return the steps of a regular grid with absent rows, or else multiples of the median gap."""
    if not len(gaps := np.diff(offsets).astype(np.float64)):
        return np.zeros(1), True
    shortest = np.quantile(gaps, 0.1, method="lower")
    ratios = gaps / gaps[abs(gaps / shortest - 1) < 0.3].mean()
    is_grid = np.quantile(abs(ratios - ratios.round()), 0.9) < GRID_TOLERANCE
    if is_grid and np.median(ratios) <= MAX_SKIPPED_STEPS:
        return np.r_[0, ratios.round().cumsum()], True
    return offsets / np.median(gaps), False

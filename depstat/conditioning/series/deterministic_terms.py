"""The deterministic parts of a series: seasons, cycles, breaks and smooth trends."""

from collections.abc import Callable
from itertools import chain, pairwise
from math import log

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.change_points import find_best_split
from depstat.conditioning.projection import Projection
from depstat.conditioning.regression.splines import compute_chernoff_exponent, create_spline
from depstat.conditioning.series.autoregression import (
    MAX_FIT_ROWS,
    compute_gls_statistics,
    solve_least_squares,
)
from depstat.data.column import Levels, find_levels
from depstat.data.timeline import Timeline

MAX_CYCLES = 6  # a fundamental frequency and its strong harmonics
MAX_PERIOD = 170  # covers the hours of a week
COMMON_PERIODS = (4, 5, 7, 12, 24, 52, 168)  # need less evidence than the others
HARMONIC_COUNT = 4  # for a declared period that is too long or fractional for fixed effects
MAX_BREAKS = 5  # more resemble a random walk, which the autoregression removes
MAX_SEARCHED_BLOCKS = 4096  # a longer series is searched in the means of blocks of rows
MIN_BREAK_STATISTIC = 16  # four standard errors, since every split is tried
MIN_EPISODE_ROWS = 8  # a shorter one is a few outliers to the ranks
EPISODE_PENALTY = 1.3  # for searching over two ends
MIN_GLS_STATISTIC = 12  # a random walk has apparent breaks, and no jumps in its innovations
SPLINE_INTERVAL_COUNTS = (2, 4, 8, 16)  # powers of 2 give nested splines
MAX_SPLINE_AUTOCORRELATION = 0.95  # above it, the autoregression removes a trend at less cost
MIN_SPLINE_EVIDENCE = 3.0  # a p-value of about 0.005


def list_declared_seasons(
    timeline: Timeline, periods: tuple[float, ...]
) -> list[Levels | FloatArray]:
    """Return the phases of each short whole period, and sinusoids of each other one."""
    seasons: list[Levels | FloatArray] = []
    for period in periods:
        if period % 1 == 0 and period <= min(MAX_PERIOD, len(timeline.steps) / 3):
            seasons.append(find_levels(timeline.steps.round().astype(np.intp) % int(period)))
        else:
            angles = np.outer(2 * np.pi / period * timeline.steps, np.arange(HARMONIC_COUNT) + 1)
            seasons.append(np.hstack([np.cos(angles), np.sin(angles)]))
    return seasons


def add_season(projection: Projection, season: Levels | FloatArray | None) -> Projection:
    if isinstance(season, Levels):
        return projection.add_factor(season) or projection
    return projection if season is None else projection.add_terms(season)


def add_seasons(
    projection: Projection,
    columns: list[FloatArray],
    timeline: Timeline,
    whiten: Callable[[FloatArray], FloatArray],
) -> Projection:
    """Add the seasons and the other cycles of `columns`.

    `whiten` removes the similarity of rows with close times, which would pass for a season.
    """
    for series in columns:
        projection = add_season(projection, select_season(whiten(series), timeline))
        residuals = whiten(projection.compute_residuals(series))
        projection = projection.add_terms(build_cycle_terms(residuals, timeline.steps))
    return projection


def add_trends(
    projection: Projection, columns: list[FloatArray], positions: FloatArray
) -> tuple[Projection, IntArray]:
    """Add the breaks and smooth trends of `columns`. Also return the row after each break."""
    breaks = [np.empty(0)]
    for series in columns:
        steps, spline = _select_trend(projection, series, positions)
        projection = projection.add_terms(np.hstack([steps, spline]))
        breaks.append(steps.sum(axis=0))
    return projection, np.unique(np.concatenate(breaks)).astype(np.intp)


def _select_trend(
    projection: Projection, series: FloatArray, positions: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Select steps and a spline, the better fit first, since each can approximate the other."""
    rows = slice(0, None, len(series) // MAX_FIT_ROWS + 1)
    # A polynomial trend absorbs most of a break, so the breaks are located without it.
    steps = build_break_terms(series)

    def select_steps(model: Projection) -> tuple[float, FloatArray]:
        if not steps.size:
            return 0.0, steps
        residuals, terms = (model.compute_residuals(v)[rows] for v in (series, steps))
        statistics, total, _ = compute_gls_statistics(residuals, terms)
        return total - MIN_GLS_STATISTIC * steps.shape[1], steps[:, statistics > MIN_GLS_STATISTIC]

    def select_spline(model: Projection) -> tuple[float, FloatArray]:
        residuals, best_evidence = model.compute_residuals(series)[rows], MIN_SPLINE_EVIDENCE
        gain, best = 0.0, None
        for count in (count for count in SPLINE_INTERVAL_COUNTS if 12 * count <= len(series)):
            spline = create_spline(np.linspace(0, positions.max(), count + 1), np.eye(count + 3))
            _, statistic, coefficient = compute_gls_statistics(residuals, spline(positions[rows]))
            evidence = compute_chernoff_exponent(statistic, count + 2)
            if evidence > best_evidence and coefficient < MAX_SPLINE_AUTOCORRELATION:
                best_evidence, gain, best = evidence, statistic - count, spline
        return gain, steps[:, :0] if best is None else best(positions)

    (step_gain, sharp), (spline_gain, smooth) = select_steps(projection), select_spline(projection)
    if sharp.size and step_gain > spline_gain:
        return sharp, select_spline(projection.add_terms(sharp))[1]
    return select_steps(projection.add_terms(smooth))[1] if smooth.size else sharp, smooth


def build_cycle_terms(values: FloatArray, positions: FloatArray) -> FloatArray:
    """Return sinusoids at the peaks that stand out from the surrounding spectrum of `values`.

    `positions` are the times in units of the sampling step, from 0.
    """
    grid = positions.round().astype(np.intp)
    terms, length = [np.empty((len(values), 0))], int(grid.max()) + 1
    for _ in range(MAX_CYCLES if 24 <= length <= 8 * len(values) else 0):
        series = np.bincount(grid, values) * scipy.signal.windows.tukey(length, 0.2)
        size = 2 * scipy.fft.next_fast_len(length, real=True)
        power = abs(scipy.fft.rfft(series, size)) ** 2
        blocks = np.pad(power, (0, -len(power) % 24), "reflect").reshape(-1, 24)
        medians = np.median(blocks, axis=1)
        background = np.maximum(medians, np.r_[2 * medians[0], medians[:-1]])
        background = background.repeat(24)[: len(power)]
        ratios = power / (background + 1e-12 * power.max() + 1e-300)
        ratios[:5] = 0  # slower cycles are indistinguishable from a trend
        ratios[5:24] *= power[5:24] > 3 * power[:4].max()
        peak = int(ratios.argmax())
        if ratios[peak] < 3 * (log(length) + 3):
            break
        angles = 2 * np.pi * _refine_peak(power, peak) / size * positions
        waves = np.column_stack([np.cos(angles), np.sin(angles)])
        # The products with time absorb the error of the frequency, and a drifting amplitude.
        terms.append(np.hstack([waves, waves * (positions / length - 0.5)[:, None]]))
        values = values - terms[-1] @ solve_least_squares(terms[-1], values)
    return np.hstack(terms)


def select_season(values: FloatArray, timeline: Timeline) -> Levels | None:
    """Return the phases of the whole period or calendar cycle that `values` follow, if any."""
    head = values[:MAX_FIT_ROWS] - values[:MAX_FIT_ROWS].mean()
    steps, calendar = timeline.steps.round().astype(np.intp), timeline.calendar
    # A first-order filter whitens a persistent series, and keeps its period.
    head = head[1:] - max(float(head[1:] @ head[:-1] / (head @ head + 1e-300)), 0.0) * head[:-1]
    head = (head - head.mean()) / (head.std() + 1e-12)
    periods, rows = range(2, min(MAX_PERIOD, len(head) // 4) + 1), slice(1, MAX_FIT_ROWS)
    statistics = np.zeros((len(periods) + len(calendar), 2))
    candidates = chain((steps[rows] % k for k in periods), (c[rows] for c in calendar))
    for row, codes in zip(statistics, candidates, strict=True):
        counts = np.bincount(codes)
        row[:] = np.bincount(codes, head) ** 2 @ (1 / (counts + 1e-9)), np.count_nonzero(counts) - 1
    is_common = np.r_[np.isin(periods, COMMON_PERIODS), np.ones(len(calendar), dtype=bool)]
    evidence = compute_chernoff_exponent(statistics[:, 0], statistics[:, 1].clip(1))
    evidence -= np.where(is_common, 3, 7)
    evidence[statistics[:, 1] > len(head) / 3] = -1
    if evidence.max(initial=0) <= 0:
        return None
    best = int(evidence.argmax())
    is_period = best < len(periods)
    return find_levels(steps % periods[best] if is_period else calendar[best - len(periods)])


def build_break_terms(values: FloatArray, max_count: int = MAX_BREAKS) -> FloatArray:
    """Return indicators of the rows before each large shift in the mean."""
    n, size = len(values), len(values) // MAX_SEARCHED_BLOCKS + 1
    edges = _segment_series(values[: n - n % size].reshape(-1, size).mean(axis=1), max_count)
    if size > 1:
        edges = _refine_edges(values, [size * edge for edge in edges[:-1]] + [n])
    return 1.0 * (np.arange(n)[:, None] < np.array(edges[1:-1]))


def _segment_series(values: FloatArray, max_count: int) -> list[int]:
    """Return the edges of segments of constant mean, by up to `max_count` binary splits."""
    edges = [0, len(values)]
    for _ in range(max_count):
        sizes = np.diff(edges)
        residuals = values - (np.add.reduceat(values, edges[:-1]) / sizes).repeat(sizes)
        splits = ((*find_best_split(values[a:b]), a) for a, b in pairwise(edges))
        gain, cuts = max((gain, [start + size]) for gain, size, start in splits)
        if max_count > 1:
            gain, cuts = max((gain, cuts), _find_episode(np.r_[0, residuals.cumsum()]))
        if gain <= MIN_BREAK_STATISTIC * residuals.var() + 1e-9:
            break
        edges = _refine_edges(values, sorted({*edges, *cuts}))
    return edges


def _refine_edges(values: FloatArray, edges: list[int]) -> list[int]:
    """Move each inner edge to its best index between the adjacent ones."""
    for k in range(1, len(edges) - 1):
        edges[k] = edges[k - 1] + find_best_split(values[edges[k - 1] : edges[k + 1]])[1]
    return edges


def _find_episode(totals: FloatArray) -> tuple[float, list[int]]:
    """Return the gain and the ends of the best window, which a single cut would dilute."""
    best, width = (0.0, [0]), MIN_EPISODE_ROWS
    while width <= len(totals) // 3:
        starts = np.arange(0, len(totals) - width, width // 16 + 1)
        gains = (totals[starts + width] - totals[starts]) ** 2 / (width * EPISODE_PENALTY)
        start = int(starts[gains.argmax()])
        best, width = max(best, (gains.max(), [start, start + width])), width * 5 // 4
    return best


def _refine_peak(power: FloatArray, peak: int) -> float:
    """Interpolate the position of a peak by a parabola through three log powers."""
    if peak == len(power) - 1:
        return peak
    left, center, right = np.log(power[peak - 1 : peak + 2] + 1e-300)
    offset = (left - right) / min(2 * (left - 2 * center + right), -1e-9)
    return peak + float(np.clip(offset, -1, 1))

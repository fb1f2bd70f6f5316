"""The shape of y along x, from order-restricted fits to the mean rank of y in bins of x."""

from math import log
from typing import Literal, NamedTuple

import numpy as np
import scipy

from depstat.backend import FloatArray
from depstat.conditioning.transformations import standardize_values
from depstat.data.column import find_levels
from depstat.effect.adjusted_pair import AdjustedPair
from depstat.features.ranks import compute_midranks

type Shape = Literal[
    "increasing", "decreasing", "U-shaped", "inverted U", "periodic", "spread", "other"
]
MAX_BINS = 32
MIN_BIN_ROWS = 6
MIN_SHARE = 0.1  # of the explained variance, which a more complex shape must add
MIN_SPREAD_RATIO = 3.0  # of the variance that the spread explains to that of the location
MAX_BRANCH_VARIATION = 0.45  # of the distance from the centre; uniform noise has 0.58
MIN_CYCLES = 1.4  # fewer cannot be told from a cubic
MIN_PERIODIC_SHARE = 0.5  # a sawtooth has 0.61 of its variance at one frequency
MIN_TREND = 2.7  # a squared z, with a one-sided p-value of 0.05
MAX_FREQUENCIES = 4096
MIN_DIFFERENCED_BINS = 12  # with fewer, second differences are mostly signal


class _Fit(NamedTuple):
    shape: Shape
    gain: float
    """The explained sum of squares, in units of the noise variance."""
    penalty: float
    """About the 95th percentile of what noise adds to the gain of a monotone fit."""


def classify_shape(
    pair: AdjustedPair | None, *, is_exchangeable: bool = True, uses_values: bool = False
) -> Shape:
    """Return the simplest shape that no other one exceeds both significantly and materially.

    With `uses_values`, the shape is that of the mean of y, and not of its mean rank.
    """
    if pair is None:
        return "other"
    bins, (codes, counts, _) = _Bins(pair, is_exchangeable), pair.y.levels
    ranks = compute_midranks(counts)
    location = pair.compute_residuals(standardize_values(pair.y) if uses_values else ranks[codes])
    means, noise = bins.compute_means(location)
    monotone, *others = _fit_curves(means, bins.totals / noise)
    positions = compute_midranks(bins.totals) - 0.5
    trend = (positions * means @ bins.totals) ** 2 / (positions**2 @ bins.totals + 1e-9) / noise
    best = max(
        monotone, *others, key=lambda f: f.gain * (1 - MIN_SHARE * (f != monotone)) - f.penalty
    )
    if best.shape in ("other", monotone.shape):
        cycle = _fit_cycle(pair, location, noise)
        is_clear = cycle.gain * (1 - MIN_SHARE) - cycle.penalty > monotone.gain
        if is_clear and cycle.gain > MIN_PERIODIC_SHARE * (best.gain - best.penalty):
            return cycle.shape
    distances = abs(ranks - 0.5)[codes]
    if len(counts) > 2:
        means, noise = bins.compute_means(pair.compute_residuals(distances))
        spread = max(fit.gain - fit.penalty for fit in _fit_curves(means, bins.totals / noise))
        if spread > MIN_SPREAD_RATIO * max(best.gain - best.penalty, 1):
            return "other" if bins.has_branches(distances) else "spread"
    # Opposite directions in different strata leave no common one.
    return "other" if trend < MIN_TREND and best.gain < 1 + 2 * log(len(means)) else best.shape


class _Bins:
    """Bins of x with about equal numbers of rows."""

    def __init__(self, pair: AdjustedPair, is_exchangeable: bool) -> None:
        self._pair, self._is_exchangeable = pair, is_exchangeable
        codes, counts, _ = pair.x.levels
        count = min(MAX_BINS, max(counts.sum() // MIN_BIN_ROWS, 4))
        if len(counts) > count:
            codes = find_levels((compute_midranks(counts) * count).astype(np.intp)).codes[codes]
        self.codes, self.totals = codes, np.bincount(codes, pair.weights)
        self._weights = 1 if pair.weights is None else pair.weights

    def _average_bins(self, values: FloatArray) -> FloatArray:
        return np.bincount(self.codes, values * self._weights) / self.totals

    def compute_means(self, values: FloatArray) -> tuple[FloatArray, float]:
        """Return the means of centred `values`, and their variance times the size of a bin."""
        means, n = self._average_bins(values), self.totals.sum()
        errors = values - means[self.codes]
        if self._is_exchangeable:
            return means, self._pair.average_rows(errors**2) * n / max(n - len(means), 1) + 1e-9
        errors *= self._weights
        variances = [errors @ errors / n]
        if (blocks := self._pair.blocks) is not None:
            sums = np.bincount(find_levels(blocks * len(means) + self.codes).codes, errors)
            variances.append(sums @ sums / n)
        if len(means) >= MIN_DIFFERENCED_BINS:  # these include the noise that a bin's rows share
            variances.append(np.median(np.diff(means, 2) ** 2 * self.totals[1:-1]) / 6 / 0.455)
        return means, float(max(variances)) + 1e-9

    def has_branches(self, distances: FloatArray) -> bool:
        """Return whether y avoids its centre where it is widest, as on a circle or a cross."""
        codes, counts, values = self._pair.y.levels
        median = values[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
        is_wide = (widths := self._average_bins(distances)) >= np.median(widths)
        with np.errstate(all="ignore"):
            deviations = abs(values * 1.0 - median)[codes]
            variation = self._average_bins(deviations**2) / self._average_bins(deviations) ** 2 - 1
        return bool(np.median(variation[is_wide]) < MAX_BRANCH_VARIATION**2)


def _fit_curves(means: FloatArray, precisions: FloatArray) -> list[_Fit]:
    """Return the better monotone fit, the better fit with one turn, and the fit of any curve."""
    k = len(means)
    rising, falling, rising_tail, falling_tail = (
        _compute_isotonic_gains((sign * means[::step]).tolist(), precisions[::step].tolist())
        for step, sign in ((1, 1), (1, -1), (-1, -1), (-1, 1))
    )
    valley = max(map(sum, zip(falling, reversed(rising_tail), strict=True)))
    peak = max(map(sum, zip(rising, reversed(falling_tail), strict=True)))
    df = max(k - 2 - log(k), 0)
    return [
        _Fit(
            "increasing" if rising[k] > falling[k] else "decreasing", max(rising[k], falling[k]), 0
        ),
        _Fit("U-shaped" if valley > peak else "inverted U", max(valley, peak), 1 + 2.5 * log(k)),
        _Fit("other", float(means**2 @ precisions), 4 + df + 3 * (2 * df) ** 0.5),
    ]


def _compute_isotonic_gains(values: list[float], weights: list[float]) -> list[float]:
    """Return the sum of squares of the increasing fit to each prefix (Stout 2008)."""
    blocks: list[tuple[float, float, float]] = []  # the sum, the weight and the gain before it
    gains = [0.0]
    for value, weight in zip(values, weights, strict=True):
        total, gain = value * weight, gains[-1]
        while blocks and blocks[-1][0] * weight >= total * blocks[-1][1]:
            previous_total, previous_weight, gain = blocks.pop()
            total, weight = total + previous_total, weight + previous_weight
        blocks.append((total, weight, gain))
        gains.append(gain + total * total / weight)
    return gains


def _fit_cycle(pair: AdjustedPair, values: FloatArray, noise: float) -> _Fit:
    """Return the highest peak of the periodogram along the values of x."""
    codes, counts, levels = pair.x.levels
    finite = np.isfinite(levels)
    if finite.sum() < MIN_BIN_ROWS:
        return _Fit("periodic", 0, 0)
    # The outermost rows would leave most of the grid empty.
    ends = np.searchsorted(np.cumsum(counts), np.array([0.01, 0.99]) * counts.sum())
    low, high = levels[ends].clip(*levels[finite][[0, -1]]).tolist()
    size = min(MAX_FREQUENCIES, 1 << (2 * len(counts)).bit_length())
    is_inside = (levels >= low) & (levels <= high)
    cells = ((levels.clip(low, high) - low) / ((high - low) or 1) * size).astype(np.intp)
    weights = 1 if pair.weights is None else pair.weights
    sums = np.bincount(cells, np.bincount(codes, values * weights) * is_inside)
    power = abs(scipy.fft.rfft(sums, 4 * size)[: 2 * min(len(counts), size)]) ** 2
    peak = int(power.argmax())
    total = len(codes) if pair.weights is None else pair.weights.sum()
    gain = 2 * power[peak] / total / noise * (peak / 4 >= MIN_CYCLES)
    return _Fit("periodic", float(gain), 2 * log(20 * len(power)))

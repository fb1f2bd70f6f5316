"""A test for dependence that is too fine for smooth features: excess power in spectral bands.

Under independence the cosine coefficients of a function of y, in the order of x, are nearly
independent standard normals. The bands are combined by a weighted Bonferroni correction.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import scipy

from depstat.backend import Array, Constants, FloatArray, IntArray, get_namespace, to_numpy
from depstat.data import Column, Sample
from depstat.data.batch import SampleBatch
from depstat.features.spectrum import (
    compute_spectrum,
    get_bands,
    get_fine_cells,
    get_response_features,
    has_fine_levels,
)
from depstat.inference.outcome import Outcome

LEVEL_SHARE = 0.12  # of the significance level; the smooth statistic has the rest
FEATURE_PRIORS = np.array([0.8, 0.2])  # of a trend and a bend of y, as in the smooth statistic
MIN_ROWS = 50  # with fewer, the 24 smooth cosines cover half of the spectrum


def is_applicable(sample: Sample) -> bool:
    columns = sample.x.columns + sample.y.columns
    return len(columns) == 2 and sample.n >= MIN_ROWS and any(map(has_fine_levels, columns))


def combine_pvalues(smooth: Array, fine: Array) -> Array:
    """Apply the weighted Bonferroni correction."""
    return np.minimum(np.minimum(smooth / (1 - LEVEL_SHARE), fine / LEVEL_SHARE), 1)


def add_fine_scale_test(outcome: Outcome, sample: Sample, design_effect: float) -> Outcome:
    (x,), (y,) = sample.x.columns, sample.y.columns
    directions = [(a, b) for a, b in ((x, y), (y, x)) if has_fine_levels(a)]
    fine = len(directions) * min(compute_fine_pvalue(a, b, design_effect) for a, b in directions)
    pvalue = float(combine_pvalues(outcome.pvalue, fine))
    if pvalue < outcome.pvalue and outcome.pvalue > 1e-6 and fine < LEVEL_SHARE / 10:
        return replace(outcome, pvalue=pvalue, qualifier="fine-scale component")
    return replace(outcome, pvalue=pvalue)


def compute_fine_pvalue(x: Column, y: Column, design_effect: float = 1) -> float:
    """Return the p-value for y being a rough or periodic function of x, plus noise."""
    (codes, counts), (y_codes, features) = get_fine_cells(x), get_response_features(y)
    weights, sums, diagonal = x.design.freq_weights, np.empty((2, len(counts))), np.ones(2)
    for k, feature in enumerate(features.values):
        values = feature.take(y_codes)
        weighted = values if weights is None else values * weights
        sums[k] = np.bincount(codes, weighted)
        # The squares of single rows contribute equally to each band, unless the counts differ.
        if has_unequal_counts(counts):
            diagonal[k] = np.bincount(codes, weighted * values) @ (1 / counts) / len(counts)
    sums /= design_effect**0.5
    return float(get_band_test(counts).compute_pvalues(sums, features.skewness, diagonal))


def compute_batch_pvalues(batch: SampleBatch) -> FloatArray:
    """Return the p-value, over both directions, of each replicate of a batch without ties."""
    column = Column("", "number", np.arange(batch.n))
    (codes, features), counts = get_response_features(column), get_fine_cells(column)[1]
    test, pvalues, inverse = get_band_test(counts), [], np.empty_like(batch.y_ranks_by_x)
    np.put_along_axis(inverse, batch.y_ranks_by_x, column.data[None], axis=1)
    for ranks in (batch.y_ranks_by_x, inverse):
        sums = sum_cells(features.values[:, codes].take(ranks, axis=1), counts)
        pvalues.append(test.compute_pvalues(sums.swapaxes(0, 1), features.skewness, np.ones(2)))
    return 2 * np.minimum(*pvalues)


def has_unequal_counts(counts: IntArray) -> bool:
    """Return whether the cells differ in size. The last one may be smaller than the others."""
    return bool(counts[:-1].min() != counts.max())


def sum_cells(values: Array, counts: IntArray) -> Array:
    """Sum runs of `counts` consecutive entries along the last axis."""
    if len(counts) == values.shape[-1]:
        return values
    xp = get_namespace(values)
    ends = xp.asarray(np.r_[0, np.cumsum(counts)], device=values.device)
    return xp.diff(xp.cumulative_sum(values, axis=-1, include_initial=True)[..., ends], axis=-1)


class BandTest:
    """The null distributions of the bands, for cells with `counts` rows."""

    def __init__(self, counts: IntArray) -> None:
        length = len(counts)
        self._starts, self._stops, priors = get_bands(length)
        self._widths = widths = 1.0 * (self._stops - self._starts)
        variances = 2 * widths * (1 - widths / length * np.mean(1 / counts) * (1 + 1 / length))
        # The band of all frequencies is constant without ties.
        gains = np.sqrt(2 * widths / variances.clip(1)) * (variances > 2 + 8 * widths / length)
        # One coincidence of two rows adds up to this much, which matters for a rare outcome.
        self._jumps = 2 * np.minimum(widths / length, 0.5) / counts.min() * gains + 1e-6
        self._gains, self._priors = gains, FEATURE_PRIORS[:, None] * priors
        self._selection_scales = gains / get_critical_excesses(length, LEVEL_SHARE)
        self._constants = Constants(counts**-0.5, widths, self._selection_scales)
        self._length = length

    def compute_pvalues(
        self, sums: Array, skewness: FloatArray, diagonal: Array, max_pvalue: float = LEVEL_SHARE
    ) -> FloatArray:
        """Return the (...) p-values of the (..., 2, cells) sums of two standardized features.

        `skewness` and `diagonal`, the mean over the cells of a feature's mean square, broadcast to
        (..., 2). A p-value above `max_pvalue` may be returned as 1.
        """
        xp = get_namespace(sums)
        (scales, widths, selection_scales) = self._constants.cast_like(sums)
        starts, stops = (xp.asarray(v - 1, device=sums.device) for v in (self._starts, self._stops))
        power = xp.cumulative_sum(compute_spectrum(sums * scales) ** 2, axis=-1)
        excess = xp.take(power, stops, axis=-1)
        excess -= xp.take(power, starts, axis=-1)
        excess -= widths * diagonal[..., None]
        # Any band's adjusted p-value bounds the Bonferroni minimum, so one band suffices.
        best = xp.argmax(excess * selection_scales, axis=-1)
        excess = to_numpy(xp.take_along_axis(excess, best[..., None], axis=-1)[..., 0])
        best, feature = np.broadcast_arrays(to_numpy(best), np.arange(2))
        excess = excess * self._gains[best]
        is_large = excess > get_critical_excesses(self._length, max_pvalue)[feature, best]
        best, feature, excess = best[is_large], feature[is_large], excess[is_large]
        widths, pvalues = self._widths[best], np.ones(is_large.shape)
        jumps = self._jumps[best] * np.broadcast_to(skewness**2, is_large.shape)[is_large].clip(0.1)
        # Bennett's inequality turns a Poisson tail into the normal tail of a smaller excess.
        ratio = excess * jumps / (2 * widths)
        excess = 2 * widths / jumps * np.sqrt(2 * ((1 + ratio) * np.log1p(ratio) - ratio).clip(0))
        tails = scipy.special.chdtrc(widths, widths + excess)
        pvalues[is_large] = tails / self._priors[feature, best]
        return np.minimum(pvalues[..., 0], pvalues[..., 1])


def get_band_test(counts: IntArray) -> BandTest:
    """Return the test for `counts`. Columns without ties share it, since their counts are equal."""
    if has_unequal_counts(counts):
        return BandTest(counts)
    return _get_uniform_test(len(counts), int(counts[0]), int(counts[-1]))


@lru_cache(maxsize=16)
def _get_uniform_test(length: int, count: int, last_count: int) -> BandTest:
    return BandTest(np.append(np.full(length - 1, count), last_count))


@lru_cache(maxsize=256)
def get_critical_excesses(length: int, pvalue: float) -> FloatArray:
    """Return the (2, bands) excess powers whose adjusted p-value is `pvalue`."""
    starts, stops, priors = get_bands(length)
    # Bands of equal width and prior share one quantile.
    keys, inverse = np.unique(stops - starts + 1j * priors, return_inverse=True)
    quantiles = scipy.special.chdtri(keys.real, pvalue * FEATURE_PRIORS[:, None] * keys.imag)
    return (quantiles - keys.real)[:, inverse]
